// Package gateway is the HTTP API: OpenAI's routes, Text Embeddings Inference's, Cohere's rerank and
// stoker's own, for every model on the bus.
package gateway

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// gateway is safe for concurrent use.
type gateway struct {
	Flags
	version string
	conn    *nats.Conn
	bus     *jetstream.Bus
	roster  *jetstream.Roster
	// inFlight has an item for each request whose body or reply is held.
	inFlight chan struct{}
	// bodies counts the bytes that those requests have sent.
	bodies *semaphore.Weighted
}

// call is one HTTP request.
type call struct {
	*gateway
	*http.Request
	w    http.ResponseWriter
	body []byte
	// named is the model as the caller wrote it.
	named string
	// places, if set, has the place in the body of each row that is being asked for.
	places []int
	spent  spent
	// streaming says that the response has begun, as events.
	streaming bool
}

// A handler returns what to send as JSON, or nil if it has answered.
type handler func(*call) (any, *problem)

// A dialect words a problem as one of the APIs does.
type dialect func(*call, *problem)

func (g *gateway) routes() http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, d dialect, h handler) {
		mux.Handle(method+" "+path, g.serve(d, g.guarded(h)))
		mux.Handle(path, g.serve(d, onlyMethod(method)))
	}
	route(http.MethodPost, "/v1/infer", stokerError, infer)
	route(http.MethodPost, "/v1/embeddings", openAIError, embeddings)
	route(http.MethodPost, string(openai.Chat), openAIError, complete(openai.Chat))
	route(http.MethodPost, string(openai.Completions), openAIError, complete(openai.Completions))
	route(http.MethodGet, "/v1/models", openAIError, listModels)
	route(http.MethodGet, "/v1/models/{model...}", openAIError, showModel)
	route(http.MethodPost, "/v1/rerank", cohereError, cohereRerank)
	route(http.MethodPost, "/v2/rerank", cohereError, cohereRerank)
	mux.Handle("/v1/", g.serve(openAIError, noRoute))
	for _, prefix := range []string{"", "/models/{model}"} {
		route(http.MethodPost, prefix+"/embed", teiError, embed)
		route(http.MethodPost, prefix+"/predict", teiError, predict)
		route(http.MethodPost, prefix+"/rerank", teiError, rerank)
		route(http.MethodGet, prefix+"/info", teiError, info)
		route(http.MethodPost, prefix+"/{$}", teiError, byTask)
		route(http.MethodPost, prefix+"/embeddings", openAIError, teiEmbeddings)
		route(http.MethodPost, prefix+"/tokenize", teiError, tokenize)
		for _, probe := range []string{"/health", "/ping", "/{$}"} {
			mux.Handle("GET "+prefix+probe, g.serve(teiError, health))
		}
	}
	route(http.MethodPost, "/models/{model}", teiError, byTask)
	mux.Handle("/", g.serve(teiError, noRoute))
	return mux
}

func (g *gateway) serve(refuse dialect, h func(*call) *problem) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), g.RequestTimeout)
		defer cancel()
		c := &call{gateway: g, Request: r.WithContext(ctx), w: w}
		if p := h(c); p != nil {
			if p.kind == overloaded {
				w.Header().Set("Retry-After", "1")
			}
			if p.kind != slowBody {
				c.discardBody()
			}
			refuse(c, p)
		}
	}
}

// guarded applies the key and the limits, reads the body and sends the response.
func (g *gateway) guarded(h handler) func(*call) *problem {
	return func(c *call) *problem {
		scheme, key, _ := strings.Cut(c.Header.Get("Authorization"), " ")
		if g.APIKey != "" && (!strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(strings.TrimSpace(key)), []byte(g.APIKey)) != 1) {
			c.w.Header().Set("WWW-Authenticate", "Bearer")
			return unauthorized.because("send the gateway's --api-key in the header `Authorization: Bearer KEY`")
		}
		select {
		case g.inFlight <- struct{}{}:
			defer func() { <-g.inFlight }()
		default:
			return overloaded.because("the gateway has %d requests in flight: try again shortly", g.MaxRequests)
		}
		held := &heldBytes{room: g.bodies}
		defer held.release()
		if p := c.readBody(held); p != nil {
			return p
		}
		response, p := h(c)
		if p == nil && response != nil {
			c.sendJSON(http.StatusOK, response)
		}
		return p
	}
}

func (c *call) sendJSON(status int, response any) {
	data, err := json.Marshal(response)
	if err != nil {
		http.Error(c.w, "cannot write the response: "+err.Error(), http.StatusInternalServerError)
		return
	}
	c.send(status, messages.JSON, append(data, '\n'))
}

func (c *call) send(status int, format messages.Format, data []byte) {
	header := c.w.Header()
	if header.Set("Content-Type", "application/json"); format == messages.Msgpack {
		header.Set("Content-Type", "application/msgpack")
	}
	header.Set("Content-Length", fmt.Sprint(len(data)))
	header.Set("X-Content-Type-Options", "nosniff")
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.RequestTimeout))
	c.w.WriteHeader(status)
	_, _ = c.w.Write(data) // the caller has gone
}

func onlyMethod(method string) func(*call) *problem {
	return func(c *call) *problem {
		c.w.Header().Set("Allow", method)
		return wrongMethod.because("%s takes %s", c.URL.Path, method)
	}
}

func noRoute(c *call) *problem {
	return notFound.because("there is no route %s: stoker has /v1/infer for any task, /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/models; "+
		"and /embed, /predict, /rerank, /tokenize, /info and /health, which may follow /models/NAME, with a name from /v1/models", c.URL.Path)
}
