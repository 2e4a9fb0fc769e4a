package gateway

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// pictured is what transformers computes for a tiny model and an image.
type pictured struct {
	Image, Prompt, Text string
	FinishReason        string `json:"finish_reason"`
	Output              []float64
}

// pictures gives three of a model's cases, and the request for them.
func (a *api) pictures(model string) ([]pictured, messages.Request) {
	var reference struct {
		MaxNewTokens int `json:"max_new_tokens"`
		Models       map[string][]pictured
	}
	testdata := filepath.Join(testenv.Root(), "testdata")
	data, err := os.ReadFile(filepath.Join(testdata, "vision.json"))
	a.Must(err)
	a.Must(json.Unmarshal(data, &reference))
	cases, request := reference.Models[model][:3], messages.Request{Model: model}
	for _, c := range cases {
		image, err := os.ReadFile(filepath.Join(testdata, "images", c.Image))
		a.Must(err)
		if request.Images = append(request.Images, image); c.Prompt != "" {
			request.Texts, request.Options.MaxNewTokens = append(request.Texts, c.Prompt), reference.MaxNewTokens
		}
	}
	return cases, request
}

func (a *api) encode(request messages.Request, format messages.Format) string {
	data, err := request.Encode(format)
	a.Must(err)
	return string(data)
}

func TestInferEmbedsImagesAndFailsOnlyABrokenOne(t *testing.T) {
	a := newAPI(t, "vit-embed")
	want, request := a.pictures("vit-embed")
	request.Images = append(request.Images, []byte("not an image"))
	got := fetch[struct {
		Results []struct {
			Embedding []float64
			Error     string
		}
	}](a, "/v1/infer", a.encode(request, messages.JSON)).Results
	for i := range want {
		for j, value := range want[i].Output {
			if difference := got[i].Embedding[j] - value; max(difference, -difference) > 1e-3 {
				t.Fatalf("%s: got %v, want %v", want[i].Image, got[i].Embedding, want[i].Output)
			}
		}
	}
	if got[len(want)].Error == "" {
		t.Fatalf("the broken image gave %+v", got[len(want)])
	}
	request.Images = append(request.Images, request.Images[0])
	a.expect("/v1/infer", a.encode(request, messages.JSON), http.StatusBadRequest, "5 rows", "--max-rows")
}

func TestInferAnswersPromptsAboutImages(t *testing.T) {
	a := newAPI(t, "smolvlm")
	want, request := a.pictures("smolvlm")
	data, _ := a.expect("/v1/infer", a.encode(request, messages.Msgpack), http.StatusOK)
	reply, err := messages.DecodeReply(data)
	a.Must(err)
	for i, got := range reply.Outcomes {
		if got.Error != "" || got.Values[0].Text != want[i].Text || got.Values[1].Text != want[i].FinishReason {
			t.Errorf("got %+v, want %+v", got, want[i])
		}
	}
}

func TestTextRoutesPassOverModelsThatGenerateOrReadImages(t *testing.T) {
	a := newAPI(t, "bert-embed", "vit-embed", "vit-classify", "t5")
	const text = `{"inputs":"my card"}`
	a.expect("/v1/embeddings", `{"input":"my card"}`, http.StatusOK, `bert-embed"`)
	a.expect("/v1/embeddings", `{"input":"my card","model":"vit-embed"}`, http.StatusBadRequest, "embed on images", "/v1/infer")
	a.expect("/models/vit-classify/predict", text, http.StatusFailedDependency, "classify on images", "/v1/infer")
	a.expect("/models/vit-classify", "\x89PNG", http.StatusFailedDependency, "/v1/infer")
	a.expect("/models/t5", text, http.StatusFailedDependency, "is generate", "/v1/infer")
	a.expect("/v1/responses", text, http.StatusNotFound, "/v1/infer")

	a.expect("/models/t5/info", "", http.StatusOK, `"model_type":{"generate":{}}`, `"images":false`, `"model_dtype":"float32"`, `"version":"v1.2.3"`)
	a.expect("/models/vit-classify/info", "", http.StatusOK, `"classifier":{"id2label":{"0":`, `"images":true`)
	a.expect("/v1/models/vit-embed", "", http.StatusOK, `"images":true`, `"task":"embed"`)
	a.expect("/v1/infer", `{"model":"t5","texts":["my card"],"options":{"max_new_tokens":1,"min_new_tokens":1}}`, http.StatusOK, `"finish_reason":"length"`)
}
