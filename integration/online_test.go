package integration

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

func failureCode(err error) messages.FailureCode {
	var failure *messages.Failure
	if errors.As(err, &failure) {
		return failure.Code
	}
	return ""
}

func TestARequestGivesWhatAJobGivesForEveryTask(t *testing.T) {
	t.Parallel()
	texts, pairs := []string{"my card was charged twice in Köln", "", "support replied"}, []string{"a refund", "late", "one day"}
	var lines []byte
	for i := range texts {
		line, _ := json.Marshal(map[string]string{"text": texts[i], "pair": pairs[i]})
		lines = append(append(lines, line...), '\n')
	}
	input := filepath.Join(t.TempDir(), "in.jsonl")
	must(t, os.WriteFile(input, lines, 0o600))
	f := newFleet(t)
	for _, c := range []struct {
		model        string
		service, job []string
		request      map[string]any
	}{
		{"bert-embed", nil, []string{"--dimensions=5"}, map[string]any{"options": map[string]any{"dimensions": 5}}},
		{"bert-classify", nil, []string{"--top-k=2"}, map[string]any{"options": map[string]any{"top_k": 2}}},
		{"distilbert-ner", nil, nil, map[string]any{}},
		{"bert-rerank", []string{"--task=rerank"}, []string{"--pair-column=pair"}, map[string]any{"pairs": pairs}},
		{"onnx-custom-head", []string{"--task=raw"}, nil, map[string]any{}},
	} {
		f.model = testenv.Tiny(c.model)
		f.worker(c.service...)
		want := readJSONLines(t, undisturbed(t, input, f.model, append(c.service, c.job...)...))
		for _, row := range want {
			delete(row, "text")
			delete(row, "pair")
			delete(row, "error")
		}
		c.request["texts"] = texts
		requireSameRows(t, f.ask(c.request), want)
	}
}

func TestWaitingRequestsAreMergedAndAnsweredThoughTheWorkerStops(t *testing.T) {
	t.Parallel()
	f, metrics := newFleet(t), freeAddress(t)
	worker := f.slowWorker(100*time.Millisecond, "--metrics", metrics)
	inbox := f.conn.NewInbox()
	replies, err := f.conn.SubscribeSync(inbox)
	must(t, err)
	send := func(count int) {
		for i := range count {
			data, _ := (&messages.Request{Texts: []string{"my card"}, Options: messages.Options{Dimensions: 2 + i%2}}).Encode(messages.Msgpack)
			must(t, f.conn.PublishRequest(jetstream.InferSubject("bert-embed"), inbox, data))
		}
		must(t, f.conn.Flush())
	}
	// receive counts the batches of each width of vector.
	receive := func(count int) map[string]int {
		widths := map[string]int{}
		for range count {
			msg, err := replies.NextMsg(patience)
			must(t, err)
			reply, err := messages.DecodeReply(msg.Data)
			must(t, err)
			width := reply.Outcomes[0].Values[0].Tensor.Shape[0]
			if known := widths[reply.Origin.Batch]; known != 0 && known != width {
				t.Fatal("requests with different options shared a batch")
			}
			widths[reply.Origin.Batch] = width
		}
		return widths
	}
	send(40)
	if batches := receive(40); len(batches) > 8 {
		t.Fatalf("40 requests ran in %d batches", len(batches))
	}
	if rows := metric(t, metrics, "stoker_rows_total"); rows != 40 {
		t.Fatalf("/metrics counts %v rows", rows)
	}
	send(10)
	worker.signal(syscall.SIGTERM)
	receive(10)
	worker.exits(0)
	if _, err := f.infer(messages.Request{Texts: []string{"a"}}); failureCode(err) != messages.Unavailable {
		t.Fatalf("with no worker: %v", err)
	}
}

func TestARequestGoesAheadOfBulkWork(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.preprocessor()
	// Each batch takes this worker about a minute.
	f.service("simworker", "--delay=50ms", "--threads=1", "--slice-tokens=1")
	f.submit(writeRows(t, 20000), "-o", filepath.Join(t.TempDir(), "out.jsonl"))
	eventually(t, "the worker is full of batches", func() bool {
		queue := f.queue("BATCHES")
		return queue.NumAckPending >= 2 && queue.NumPending >= 2
	})
	before := f.queue("BATCHES").Delivered.Consumer
	reply, err := f.infer(messages.Request{Texts: []string{"my card"}})
	must(t, err)
	if taken := f.queue("BATCHES").Delivered.Consumer - before; taken > 1 || reply.QueueSeconds > 2 {
		t.Fatalf("the request waited %.1f s, and for %d batches", reply.QueueSeconds, taken)
	}
}

func TestAWorkerRefusesWhatItCannotHoldAndRecovers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.slowWorker(500 * time.Millisecond)
	var mu sync.Mutex
	codes := map[messages.FailureCode]int{}
	var callers sync.WaitGroup
	for range 2560 {
		callers.Go(func() {
			_, err := f.infer(messages.Request{Texts: []string{"my card"}})
			mu.Lock()
			defer mu.Unlock()
			if codes[failureCode(err)]++; err != nil && failureCode(err) == "" {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if len(codes) != 2 || codes[""] < 256 || codes[messages.Overloaded] == 0 {
		t.Fatalf("the answers were %v", codes)
	}
	reply, err := f.infer(messages.Request{Texts: []string{"my card", strings.Repeat("my card ", 500)}, Options: messages.Options{Long: "error"}})
	must(t, err)
	if reply.Outcomes[0].Error != "" || !strings.Contains(reply.Outcomes[1].Error, "longer than the limit") {
		t.Fatalf("got %+v", reply.Outcomes)
	}
	for code, request := range map[messages.FailureCode]messages.Request{
		messages.WrongModel: {Model: "another/bert-embed", Texts: []string{"a"}},
		messages.BadRequest: {Options: messages.Options{TopK: 1}, Texts: []string{"a"}},
		messages.TooLarge:   {Texts: []string{strings.Repeat("a", 2<<20)}},
	} {
		if _, err := f.infer(request); failureCode(err) != code {
			t.Errorf("got %v, want %s", err, code)
		}
	}
}
