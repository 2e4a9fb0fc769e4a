package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/messages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// api is a gateway in front of real workers.
type api struct {
	*testfleet.Fleet
	url    string
	header http.Header
}

// newAPI serves each tiny model under its own name. The key is as it comes from a file.
func newAPI(t *testing.T, models ...string) *api {
	t.Parallel()
	a := &api{Fleet: testfleet.New(t), header: http.Header{"Authorization": {"Bearer secret"}}}
	for _, name := range models {
		a.Serve(name, testenv.Tiny(name))
	}
	flags := Flags{HTTP: "0", APIKey: "secret\r\n", MaxBody: 100_000, MaxRows: 4, MaxRequests: 8, RequestTimeout: time.Minute}
	server, err := Listen(flags, zap.NewNop())
	a.Must(err)
	a.url, server.Version = "http://"+server.listener.Addr().String(), "v1.2.3"
	a.Go(func(ctx context.Context) error { return server.Run(ctx, a.Conn, a.Bus, a.Roster) })
	return a
}

// call posts a body, or without one gets.
func (a *api) call(path, body string) (status int, data []byte, header http.Header) {
	a.T.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequest(method, a.url+path, strings.NewReader(body))
	a.Must(err)
	request.Header, request.Close = a.header, true
	response, err := http.DefaultClient.Do(request)
	a.Must(err)
	defer response.Body.Close()
	data, err = io.ReadAll(response.Body)
	a.Must(err)
	return response.StatusCode, data, response.Header
}

func (a *api) expect(path, body string, status int, phrases ...string) ([]byte, http.Header) {
	a.T.Helper()
	got, data, header := a.call(path, body)
	for _, phrase := range append(phrases, "") {
		if got != status || !strings.Contains(string(data), phrase) {
			a.T.Fatalf("%s %.80s: got %d %.600s, want %d with %q", path, body, got, data, status, phrase)
		}
	}
	return data, header
}

func fetch[T any](a *api, path, body string) (value T) {
	a.T.Helper()
	data, _ := a.expect(path, body, http.StatusOK)
	a.Must(json.Unmarshal(data, &value))
	return value
}

type scored struct {
	Label string
	Score float64
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-5 }

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func TestRerankGivesTheLogitOrItsSigmoidWhateverTheModelApplies(t *testing.T) {
	a := newAPI(t, "st-old-cross", "bert-rerank")
	// Trainer saves a model with one label as a regression.
	regression := t.TempDir()
	a.Must(os.CopyFS(regression, os.DirFS(testenv.Tiny("bert-rerank"))))
	config, err := os.ReadFile(filepath.Join(regression, "config.json"))
	a.Must(err)
	a.Must(os.WriteFile(filepath.Join(regression, "config.json"), append([]byte(`{"problem_type":"regression",`), config[1:]...), 0o600))
	a.Serve("regression", regression)

	for name, activation := range map[string]func(float64) float64{
		"st-old-cross": math.Tanh, "bert-rerank": sigmoid, "regression": func(x float64) float64 { return x },
	} {
		const body = `{"query":"my card","texts":["late"]`
		own := fetch[struct{ Results []scored }](a, "/v1/infer", `{"model":"`+name+`","texts":["my card"],"pairs":["late"]}`).Results[0].Score
		logit := fetch[[]scored](a, "/models/"+name+"/rerank", body+`,"raw_scores":true}`)[0].Score
		score := fetch[[]scored](a, "/models/"+name+"/rerank", body+"}")[0].Score
		predicted := fetch[[]scored](a, "/models/"+name+"/predict", `{"inputs":["my card","late"],"raw_scores":true}`)[0].Score
		if !near(activation(logit), own) || !near(sigmoid(logit), score) || !near(predicted, logit) {
			t.Errorf("%s scores %v itself; /rerank gave the logit %v and the score %v, and /predict %v", name, own, logit, score, predicted)
		}
	}
}

func TestAClassifiersRawScoresAreTheLogitsOfItsScores(t *testing.T) {
	a := newAPI(t, "bert-classify")
	scores := fetch[[]scored](a, "/predict", `{"inputs":"my card"}`)
	const raw = `{"inputs":"my card","raw_scores":true}`
	for _, logits := range [][]scored{fetch[[]scored](a, "/predict", raw), fetch[[][]scored](a, "/", raw)[0]} {
		var sum float64
		for _, logit := range logits {
			sum += math.Exp(logit.Score)
		}
		for i, score := range scores {
			if logits[i].Label != score.Label || !near(math.Exp(logits[i].Score)/sum, score.Score) {
				t.Fatalf("%v are not the logits of %v", logits, scores)
			}
		}
	}
}

func TestABatchOfTextsAndPairsIsReportedAsAWhole(t *testing.T) {
	a := newAPI(t, "bert-classify")
	long := strings.Repeat("my card ", 200)
	body := `{"inputs":[["a","b"],["` + long + `"]]`
	if _, header := a.expect("/predict", body+"}", http.StatusOK); header.Get("X-Stoker-Truncated") != "1" {
		t.Errorf("the headers are %v", header)
	}
	a.expect("/predict", body+`,"truncate":false}`, http.StatusUnprocessableEntity, "text 1: ")
	a.expect("/", `{"inputs":"`+long+`","truncate":false}`, http.StatusUnprocessableEntity, "longer than the limit", `send \"truncate\": true`)
}

func TestARequestIsToldOfOptionsByItsOwnKeys(t *testing.T) {
	a := newAPI(t, "bert-embed")
	ask := func(keys string) string { return `{"model":"bert-embed","texts":["my card was late"],` + keys + "}" }
	a.expect("/v1/infer", ask(`"pairs":["a"]`), http.StatusBadRequest, `"pairs does not apply to embed`)
	a.expect("/v1/infer", ask(`"options":{"top_k":2}`), http.StatusBadRequest, `"top_k does not apply to embed`)
	a.expect("/v1/infer", ask(`"options":{"prompt_name":"--top-k"}`), http.StatusBadRequest, `"prompt_name \"--top-k\"`)
	a.expect("/v1/infer", ask(`"options":{"max_length":3,"long":"error"}`), http.StatusOK, "3 tokens (long error)")
}

func TestOnlyTheModelAndRevisionThatWereNamedAnswer(t *testing.T) {
	a := newAPI(t)
	fromHub := func(source, revision, commit string) func(*service.Env) {
		return func(env *service.Env) { env.Source, env.Revision, env.Commit = source, revision, commit }
	}
	embed := func(model string) string { return `{"input":"a","model":"` + model + `"}` }
	a.Serve("old", testenv.Tiny("bert-embed"), fromHub("org/m", "v1", "aaaaaaaaaa"))
	a.expect("/v1/embeddings", embed("org/m@v1"), http.StatusOK)
	a.expect("/v1/embeddings", embed("org/m@v2"), http.StatusNotFound, "model_not_found")
	a.Serve("new", testenv.Tiny("bert-embed"), fromHub("org/m", "", "bbbbbbbbbb"))
	a.expect("/v1/embeddings", embed("org/m@bbbbbbb"), http.StatusOK)
	a.expect("/v1/embeddings", embed("org/m"), http.StatusBadRequest, "several models fit")

	// Two models end up under one name when their ids end alike.
	a.Serve("same", testenv.Tiny("bert-embed"), fromHub("one/same", "", "cccccccccc"))
	a.Serve("same", testenv.Tiny("bert-embed"), fromHub("two/same", "", "dddddddddd"))
	a.Await("both are on the roster", func() bool { return len(a.Roster.Present(messages.WorkerRole, "same")) == 2 })
	source := a.Roster.Present(messages.WorkerRole, "same")[0].Model
	a.Await("the other model's worker refuses", func() bool {
		status, data, _ := a.call("/v1/embeddings", embed(source))
		if status == http.StatusOK && !strings.Contains(string(data), `"model":"`+source+`"`) {
			t.Fatalf("a request for %s got %s", source, data)
		}
		return status == http.StatusNotFound
	})
}

func TestARefusalOfAnUnreadBodyIsInTheFormatThatWasDeclared(t *testing.T) {
	a := newAPI(t)
	request, err := (&messages.Request{Texts: []string{strings.Repeat("a", 100_000)}}).Encode(messages.Msgpack)
	a.Must(err)
	a.header.Set("Content-Type", "application/msgpack")
	data, _ := a.expect("/v1/infer", string(request), http.StatusRequestEntityTooLarge)
	var failure *messages.Failure
	if _, err := messages.DecodeReply(data); messages.FormatOf(data) != messages.Msgpack || !errors.As(err, &failure) || failure.Code != messages.TooLarge {
		t.Fatalf("got %q", data)
	}
}

func TestNoModelsAreListedWithoutABroker(t *testing.T) {
	a := newAPI(t)
	a.expect("/v1/models", "", http.StatusOK, `"data":[]`)
	a.Conn.Close()
	a.expect("/v1/models", "", http.StatusServiceUnavailable, "the broker is away")
}

func TestABlankKeyIsNotTakenForNone(t *testing.T) {
	flags := Flags{APIKey: "\n", MaxBody: 1, MaxRows: 1, MaxRequests: 1, RequestTimeout: time.Second}
	if err := flags.Validate(nil); err == nil || !strings.Contains(err.Error(), "--api-key") {
		t.Fatalf("got %v", err)
	}
}

func TestARequestCarriesWholeConversations(t *testing.T) {
	a := newAPI(t, "llama-generate")
	ask := func(rows, options string) []struct{ Output, Error string } {
		body := `{` + rows + `,"options":{"max_new_tokens":6` + options + `}}`
		return fetch[struct {
			Results []struct{ Output, Error string }
		}](a, "/v1/infer", body).Results
	}
	plain, instructed := ask(`"texts":["my card"]`, "")[0], ask(`"texts":["my card"]`, `,"system":"Be brief."`)[0]
	const user = `{"role":"user","content":"my card"}`
	got := ask(`"conversations":[[`+user+`],[{"role":"system","content":"Be brief."},`+user+`],[{"content":"a"}]]`, "")
	if plain == instructed || got[0] != plain || got[1] != instructed || !strings.Contains(got[2].Error, "no role") {
		t.Errorf("got %q, and for the texts %q and %q", got, plain, instructed)
	}
}
