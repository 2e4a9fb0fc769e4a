package producer

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/messages"
)

type answer struct {
	ID       string
	CustomID string `json:"custom_id"`
	Worker   string
	Error    struct{ Message string }
	Response struct {
		Status int `json:"status_code"`
		Body   struct {
			Choices []struct {
				Text    string
				Message struct{ Content string }
			}
			Data []struct{ Embedding []float32 }
		}
	}
}

func requestLine(id any, route, keys string) string {
	return fmt.Sprintf(`{"custom_id":"%v","method":"POST","url":"/v1/%s","body":{"model":"gpt-4o",%s}}`+"\n", id, route, keys)
}

func batchJob(output string, inputs ...string) Job {
	return with(job(output, inputs...), func(f *Flags) { f.InputFormat = batchFormat })
}

func (f *fleet) infer(text string, options messages.Options) messages.Value {
	reply, err := client.Infer(f.t.Context(), f.conn, "tiny", messages.Request{Texts: []string{text}, Options: options})
	must(f.t, err)
	return reply.Outcomes[0].Values[0]
}

func TestEachLineOfAnOpenAIBatchHasItsOwnOptionsAndFaults(t *testing.T) {
	f := newFleet(t, "llama-generate")
	const card = `"messages":[{"role":"user","content":"my card"}]`
	lines := []struct {
		line, fault string
		options     messages.Options
	}{
		{line: requestLine(0, "chat/completions", card), options: messages.Options{MaxNewTokens: 3}},
		{line: requestLine(1, "chat/completions", card+`,"max_tokens":9,"n":2`), options: messages.Options{MaxNewTokens: 9}},
		{line: requestLine(2, "completions", `"prompt":"my card","max_tokens":7`), options: messages.Options{MaxNewTokens: 7, NoChatTemplate: true}},
		{line: requestLine(3, "chat/completions", card+`,"max_tokens":99999`), fault: "more than the limit"},
		{line: requestLine(4, "chat/completions", card+`,"logprobs":true`), fault: `does not follow "logprobs"`},
		{line: requestLine(5, "chat/completions", card+`,"stream":true`), fault: "cannot stream"},
		{line: requestLine(6, "completions", `"prompt":[]`), fault: "has 0 texts"},
		{line: requestLine(7, "embeddings", `"input":"a"`), fault: "whose task is embed"},
		{line: requestLine(8, "responses", card), fault: "is not /v1/chat/completions"},
		{line: `{"custom_id":"9","url":"/v1/completions","body":"text"}` + "\n", fault: "not a JSON object"},
		{line: `{"custom_id":"10","url":"/v1/completions"}` + "\n", fault: `"body" is missing`},
		{line: "{broken\n", fault: "line 12"},
	}
	var input string
	for _, c := range lines {
		input += c.line
	}
	write(t, "in.jsonl", input)
	summary := f.run(with(batchJob("o.jsonl", "in.jsonl"), func(f *Flags) { f.MaxNewTokens, f.Attribution = 3, true }))
	got := jsonRows[answer](t, "o.jsonl")
	equal(t, "lines and failures", []int64{int64(len(got)), summary.Failed}, []int64{12, 9})
	for i, c := range lines {
		if got[i].CustomID != fmt.Sprint(i) && i < 11 || !strings.Contains(got[i].Error.Message, c.fault) || (got[i].Response.Status == 200) != (c.fault == "") {
			t.Errorf("%s gives %+v", c.line, got[i])
		}
		for _, choice := range got[i].Response.Body.Choices {
			equal(t, c.line, choice.Text+choice.Message.Content, f.infer("my card", c.options).Text)
		}
	}
	if len(got[1].Response.Body.Choices) != 2 || got[0].Worker == "" || summary.CutOff == 0 || len(summary.RenamedColumns) > 0 {
		t.Errorf("got %+v and %+v", got[:2], summary)
	}
	f.fails(batchJob("o.csv", "in.jsonl"), "end its name in .jsonl")
	f.fails(with(batchJob("p.jsonl", "in.jsonl"), func(f *Flags) { f.Column = "body" }), "--column does not apply")
	f.fails(with(batchJob("p.jsonl", "in.jsonl"), func(f *Flags) { f.Dimensions = 3 }), "--dimensions does not apply")
}

func TestAnOpenAIBatchOfEmbeddingsResumes(t *testing.T) {
	f := newFleet(t, "bert-embed")
	var input strings.Builder
	for i := range 300 {
		input.WriteString(requestLine(i, "embeddings", `"input":"my card","dimensions":2,"user":"`+strings.Repeat("x", 8000)+`"`))
	}
	// Only this line has a second row, which the model holds back. It lies beyond the window, or it could take the lane first.
	input.WriteString(requestLine("last", "embeddings", `"input":["my card","my card"],"dimensions":2`))
	write(t, "in.jsonl", input.String())
	narrow := with(batchJob("o.jsonl", "in.jsonl"), func(f *Flags) { f.Window = 1 })
	f.interrupt(narrow, 1, journaled("o.jsonl"))
	if summary := f.run(narrow); summary.ResumedRows == 0 || summary.Failed > 0 {
		t.Fatalf("got %+v", summary)
	}
	piped := batchJob("p.jsonl", "-")
	file, err := os.Open("in.jsonl")
	must(t, err)
	defer file.Close()
	piped.Stdin = file
	f.run(piped)
	want := messages.Elements[float32](*f.infer("my card", messages.Options{Dimensions: 2, Normalize: new(true)}).Tensor)
	resumed, whole := jsonRows[answer](t, "o.jsonl"), jsonRows[answer](t, "p.jsonl")
	equal(t, "lines", len(resumed), 301)
	for i, got := range resumed {
		equal(t, "ids", got.ID+got.CustomID, whole[i].ID+whole[i].CustomID)
		equal(t, "the vector", fmt.Sprintf("%.3f", got.Response.Body.Data[0].Embedding), fmt.Sprintf("%.3f", want))
	}
}

func TestTheLinesOfAnOpenAIBatchAreSampledApartAndRepeatably(t *testing.T) {
	f := newFleet(t, "llama-generate")
	const hot = `"prompt":"my card","temperature":3`
	write(t, "in.jsonl", requestLine("a", "completions", hot)+requestLine("b", "completions", hot)+requestLine("c", "completions", hot+`,"seed":5`)+
		requestLine("d", "completions", `"prompt":"a","response_format":{"type":"json_schema","json_schema":{"schema":{"const":true}}}`))
	texts := func(seed *int) (all []string) {
		f.run(with(overwriting(batchJob("o.jsonl", "in.jsonl")), func(f *Flags) { f.Seed = seed }))
		for _, line := range jsonRows[answer](t, "o.jsonl") {
			all = append(all, line.Response.Body.Choices[0].Text)
		}
		return all
	}
	first, other := texts(nil), texts(new(1))
	equal(t, "a second run", texts(nil), first)
	own := f.infer("my card", messages.Options{NoChatTemplate: true, MaxNewTokens: 16, Temperature: new(3.0), Seed: new(5)}).Text
	if first[0] == first[1] || first[0] == other[0] || first[2] != own || other[2] != own || first[3] != "true" {
		t.Errorf("got %q, and with another seed %q", first, other)
	}
}
