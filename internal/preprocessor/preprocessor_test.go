package preprocessor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/batch"
	"github.com/stoker/stoker/messages"
)

func TestTheMark(t *testing.T) {
	replicas := func(n int, rate float64) []messages.Presence {
		return slices.Repeat([]messages.Presence{{MessagesPerSecond: rate}}, n)
	}
	for name, c := range map[string]struct{ got, want int }{
		"a fleet at zero":     {mark(nil, 0), 8},
		"slow workers":        {mark(replicas(3, 1), 64<<10), 24},
		"two seconds of work": {mark(replicas(2, 100), 64<<10), 400},
		"large batches":       {mark(replicas(2, 100), 4<<20), 32},
	} {
		if c.got != c.want {
			t.Errorf("%s: %d, want %d", name, c.got, c.want)
		}
	}
}

func TestBadRowsFailAloneAndLargeBatchesAreSplit(t *testing.T) {
	long := strings.Repeat("x", 100)
	chunk := &messages.Chunk{Header: messages.Header{Rows: []int64{0, 1, 2, 3, 4, 5}}, Texts: []string{long, "bad", long, "panic", long, long + long + long}}
	out := &outputs{limit: 1000}
	for _, b := range out.cut(chunk, func(text, _ string) (batch.Row, error) {
		switch text {
		case "bad":
			return batch.Row{}, errors.New("bad")
		case "panic":
			panic("oops")
		}
		return batch.Row{Sequences: []batch.Sequence{{Name: "ids", Windows: [][]int32{make([]int32, len(text))}}}}, nil
	}, batch.DefaultTokens) {
		if err := out.encode(b); err != nil {
			t.Fatal(err)
		}
	}
	var published []int64
	for _, message := range out.batches {
		var b messages.Batch
		if err := messages.Decode(message.Data, &b); err != nil || len(message.Data) > out.limit {
			t.Fatalf("%d bytes: %v", len(message.Data), err)
		}
		published = append(published, b.Rows...)
	}
	if got := fmt.Sprint(published, out.failed.Rows); got != "[0 2 4] [1 3 5]" || !strings.Contains(out.failed.Outcomes[2].Error, "max_payload") {
		t.Fatal(got, out.failed.Outcomes)
	}
}
