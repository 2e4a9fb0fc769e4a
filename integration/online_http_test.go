package integration

import (
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

func vectorLength[T float32 | float64](vector []T) (length float64) {
	for _, value := range vector {
		length = math.Hypot(length, float64(value))
	}
	return length
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-5 }

func TestOneGatewayServesEveryModelInEachAPI(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	for _, model := range []string{"bert-embed", "bert-classify", "distilbert-ner", "st-new-cross"} {
		f.model = testenv.Tiny(model)
		f.worker()
	}
	address, metrics := freeAddress(t), freeAddress(t)
	f.serve("--http", address, "--api-key", "secret", "--max-rows=4", "--max-body=10000", "--metrics", metrics)
	if status, _ := get(t, metrics, "/readyz"); status != http.StatusOK {
		t.Fatalf("/readyz gave %d", status)
	}
	long := strings.Repeat("my card ", 500)
	type own struct {
		Results []struct {
			Embedding []float64
			Label     string
			Score     float64
		}
	}

	t.Run("OpenAI", func(t *testing.T) {
		a := api{t, address, "secret"}
		type response[T any] struct {
			Data []struct {
				Index     int
				Embedding T
			}
			Usage map[string]int
		}
		const body = `{"model":"Bert-Embed","input":["a","my card"],"dimensions":4`
		floats, encoded := fetch[response[[]float64]](a, "/v1/embeddings", body+"}"), fetch[response[string]](a, "/v1/embeddings", body+`,"encoding_format":"base64"}`)
		raw, err := base64.StdEncoding.DecodeString(encoded.Data[1].Embedding)
		must(t, err)
		decoded, vector := messages.Elements[float32](messages.Tensor{DType: messages.Float32, Data: raw}), floats.Data[1].Embedding
		pooled := fetch[own](a, "/v1/infer", `{"model":"bert-embed","texts":["my card"],"options":{"normalize":false}}`).Results[0].Embedding[:4]
		if len(vector) != 4 || len(decoded) != 4 || floats.Data[1].Index != 1 || floats.Usage["prompt_tokens"] < 7 {
			t.Fatalf("got %+v and %+v", floats, encoded)
		}
		for i, value := range pooled {
			if want := value / vectorLength(pooled); !near(vector[i], want) || !near(float64(decoded[i]), want) {
				t.Fatalf("got %v and %v, want the direction of %v", vector, decoded, pooled)
			}
		}
		a.expect("/v1/models", "", 200, `"id":"distilbert-ner"`, `"id":"bert-embed"`, `"object":"list"`)
		a.expect("/v1/models/distilbert-ner", "", 200, `"object":"model"`)
		a.expect("/v1/models/other", "", 404, `"code":"model_not_found"`)
		a.expect("/v1/embeddings", `{"input":[[1,2]]}`, 400, "token ids", `"param":"input"`, `"type":"invalid_request_error"`)
		a.expect("/v1/embeddings", `{"input":[1,2]}`, 400, "token ids")
		a.expect("/v1/embeddings", `{"input":["a",null]}`, 400, "list of strings")
		a.expect("/v1/embeddings", `{"input":"a","dimensions":9999}`, 400, `"dimensions 9999 is more`)
		a.expect("/v1/embeddings", `{"input":"a","dimensions":0}`, 400, "at least 1")
		a.expect("/v1/embeddings", `{"input":"`+long+`"}`, 400, "longer than the limit")
		a.expect("/v1/embeddings", `{"input":"`+long+`","truncate":true}`, 200)
		a.expect("/v1/embeddings", `{"input":"a","model":"distilbert-ner"}`, 400, "the task of distilbert-ner is ner")
		a.expect("/v1/embeddings", `{"input":"a","model":"other/bert-embed"}`, 503, "no worker serves", `"server_error"`)
		a.expect("/v1/embeddings", `{"input":"a","model":"*.>"}`, 503)
		a.expect("/v1/embeddings", "", 405, `"message"`)
		api{t, address, "wrong"}.expect("/v1/models", "", 401, `"invalid_api_key"`)
	})

	t.Run("Text Embeddings Inference", func(t *testing.T) {
		a := api{t, address, "secret"}
		unit, pooled := fetch[[][]float64](a, "/embed", `{"inputs":"my card"}`), fetch[[][]float64](a, "/models/bert-embed/embed", `{"inputs":["my card"],"normalize":false}`)
		if !near(vectorLength(unit[0]), 1) || near(vectorLength(pooled[0]), 1) {
			t.Fatalf("the lengths are %v and %v", vectorLength(unit[0]), vectorLength(pooled[0]))
		}
		header := a.expect("/embed", `{"inputs":"`+long+`"}`, 200).header
		if header.Get("X-Stoker-Worker") == "" || header.Get("X-Stoker-Device") != "cpu" || header.Get("X-Stoker-Truncated") != "1" ||
			!strings.Contains(header.Get("Server-Timing"), "compute;dur=") {
			t.Fatalf("the headers are %v", header)
		}
		a.expect("/models/bert-embed/info", "", 200, `"pooling":"mean"`, `"model_dtype":"float32"`, `"max_input_length":`+header.Get("X-Compute-Tokens")+",")
		a.expect("/models/bert-classify/info", "", 200, `"classifier":{"id2label":{"0":`)

		single, pair := fetch[[]messages.Score](a, "/predict", `{"inputs":"my card"}`), fetch[[]messages.Score](a, "/predict", `{"inputs":["my card","late"]}`)
		mixed := fetch[[][]messages.Score](a, "/predict", `{"inputs":[["my card","late"],["my card"]]}`)
		best := fetch[own](a, "/v1/infer", `{"model":"bert-classify","texts":["my card"]}`).Results[0]
		if len(single) < 2 || single[0].Label != best.Label || !near(float64(single[0].Score), best.Score) || single[0] == pair[0] ||
			!near(float64(mixed[0][0].Score), float64(pair[0].Score)) || !near(float64(mixed[1][0].Score), best.Score) {
			t.Fatalf("got %v, %v and %v; the best is %v", single, pair, mixed, best)
		}

		type rank struct {
			Index int
			Text  string
			Score float64
		}
		texts := []string{"late", "a full refund", "one day"}
		const body = `{"query":"my card","texts":["late","a full refund","one day"],"return_text":true`
		ranks, raw := fetch[[]rank](a, "/rerank", body+"}"), fetch[[]rank](a, "/rerank", body+`,"raw_scores":true}`)
		logits := fetch[own](a, "/v1/infer", `{"model":"st-new-cross","texts":["my card","my card","my card"],"pairs":["late","a full refund","one day"]}`).Results
		for i := range texts {
			logit := logits[ranks[i].Index].Score
			if !near(raw[i].Score, logit) || !near(ranks[i].Score, 1/(1+math.Exp(-logit))) || ranks[i].Text != texts[ranks[i].Index] || ranks[i].Score > ranks[max(i-1, 0)].Score {
				t.Fatalf("got %v and %v for the logits %v", ranks, raw, logits)
			}
		}

		a.expect("/models/bert-classify", `{"inputs":"my card","parameters":{"top_k":1}}`, 200, `[[{"label":"`+best.Label)
		a.expect("/models/distilbert-ner", `{"inputs":"my card was charged twice"}`, 200, `"entity_group"`)
		a.expect("/models/bert-classify/rerank", body+"}", 424, "a reranker has one")
		a.expect("/models/st-new-cross/predict", `{"inputs":["my card","late"]}`, 200, `[{"label":"`)
		a.expect("/info", "", 422, "several models fit")
		a.expect("/embed", `{"inputs":"`+long+`","truncate":false}`, 422, `"error_type":"Validation"`)
		a.expect("/embed", `{"inputs":"a","truncation_direction":"Left"}`, 422, "on the right")
		a.expect("/embed", `{"inputs":["a","b","c","d","e"]}`, 422, "--max-rows")
		a.expect("/embed", `{"inputs":"`+strings.Repeat(long, 3)+`"}`, 413, "--max-body")
		a.expect("/embed", `{"inputs":[]}`, 400, `"error_type":"Empty"`)
		a.expect("/embed", `{"inputs":`, 400, "not valid JSON")
		a.expect("/predict", `{"inputs":["a","b","c"]}`, 422, "a pair")
		a.expect("/models/distilbert-ner/embed", `{"inputs":"a"}`, 424, `"error_type":"Backend"`)
		a.expect("/models/other/health", "", 503, `"error_type":"Unhealthy"`)
		api{t, address, ""}.expect("/health", "", 200)
		api{t, address, ""}.expect("/models/distilbert-ner/health", "", 200)
		api{t, address, ""}.expect("/models/distilbert-ner/info", "", 401)
		api{t, address, ""}.expect("/embed", `{"inputs":"a"}`, 401)
	})

	t.Run("stoker", func(t *testing.T) {
		a := api{t, address, "secret"}
		data, _ := (&messages.Request{Model: "distilbert-ner", Texts: []string{"my card was charged twice"}}).Encode(messages.Msgpack)
		reply, err := messages.DecodeReply(a.expect("/v1/infer", string(data), 200).body)
		must(t, err)
		if len(reply.Outcomes[0].Values[0].Entities) == 0 {
			t.Fatalf("got %+v", reply)
		}
		a.expect("/v1/infer", `{"texts":["a"]}`, 400, "several models fit")
		a.expect("/v1/infer", `{"model":"st-new-cross","texts":["a"]}`, 400, `"code":"bad_request"`, "second texts as pairs")
	})
}

func TestTheGatewayShedsLoadTimesOutAndRecovers(t *testing.T) {
	t.Parallel()
	f, address := newFleet(t), freeAddress(t)
	a := api{t: t, address: address}
	_, port, _ := strings.Cut(address, ":")
	f.serve("--http", port, "--max-requests=3", "--request-timeout=1s").logs("http://" + address)
	const body = `{"inputs":"a"}`
	a.expect("/embed", body, 503, "no worker serves")
	a.expect("/health", "", 503)

	worker := f.worker()
	eventually(t, "the gateway finds the worker", func() bool { return a.call("/embed", body).status == http.StatusOK })
	worker.signal(syscall.SIGSTOP)
	answers := make(chan answer, 30)
	var callers sync.WaitGroup
	for range cap(answers) {
		callers.Go(func() { answers <- a.call("/embed", body) })
	}
	callers.Wait()
	worker.signal(syscall.SIGCONT)
	var order string
	for range cap(answers) {
		got := <-answers
		order += fmt.Sprint(got.status, got.header.Get("Retry-After"), " ")
	}
	if want := strings.Repeat("4291 ", 27) + strings.Repeat("504 ", 3); order != want {
		t.Fatalf("the answers, in order and with Retry-After, were %s", order)
	}
	a.expect("/embed", body, 200)

	// The roster still has a worker that was killed, and the broker knows better.
	worker.kill()
	started := time.Now()
	eventually(t, "the gateway says that no worker is left", func() bool { return a.call("/embed", body).status == http.StatusServiceUnavailable })
	if took := time.Since(started); took > 3*time.Second {
		t.Fatalf("that took %s", took)
	}
}
