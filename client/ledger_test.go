package client

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stoker/stoker/messages"
)

type fataler interface{ Fatalf(string, ...any) }

// echo answers rows with their own text, as a worker would with values.
func echo(t fataler, l *ledger, fingerprint string, rows []int64, texts []string) error {
	result := &messages.Result{Fingerprint: fingerprint, Rows: rows, Schema: []messages.Column{{Name: "echo", Type: messages.TextColumn}}}
	for _, text := range texts {
		result.Outcomes = append(result.Outcomes, messages.Outcome{Values: []messages.Value{{Text: text}}})
	}
	encoded, err := messages.Encode(result)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return l.record(result, encoded)
}

func take(l *ledger) *messages.Chunk {
	var chunk messages.Chunk
	l.takeChunk(&chunk, 0)
	return &chunk
}

func TestEveryRowComesOutOnceAndInOrderWhateverTheFleetDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, _ := newLedger(Config{Window: rapid.Int64Range(1, 5000).Draw(t, "window"), NoDedupe: rapid.Bool().Draw(t, "no dedupe")}, 1<<20)
		defer l.release()
		l.maxHeldBytes = rapid.IntRange(0, 500).Draw(t, "held")
		var sent []Row
		var inFlight []*messages.Chunk
		returned := 0
		drain := func(*rapid.T) {
			for {
				output, ok, err := l.next()
				if err != nil && !errors.Is(err, io.EOF) {
					t.Fatal(err)
				}
				if !ok {
					return
				}
				row := sent[returned]
				if output.Data != returned || output.Skipped != row.Skip || (!row.Skip && output.Values[0].Text != row.Text) {
					t.Fatalf("row %d, %+v, came out as %+v", returned, row, output)
				}
				returned++
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				row := Row{Text: rapid.StringMatching(`[a-c]{0,2}`).Draw(t, "text"), Skip: rapid.IntRange(0, 5).Draw(t, "skip") == 5, Data: len(sent)}
				if l.add(row) == nil {
					sent = append(sent, row)
				}
			},
			"publish": func(*rapid.T) { inFlight = append(inFlight, take(l)) },
			"answer, perhaps in part or again": func(t *rapid.T) {
				if len(inFlight) > 0 {
					chunk := rapid.SampledFrom(inFlight).Draw(t, "chunk")
					from := rapid.IntRange(0, len(chunk.Rows)).Draw(t, "from")
					if err := echo(t, l, "f", chunk.Rows[from:], chunk.Texts[from:]); err != nil {
						t.Fatal(err)
					}
				}
			},
			"stall": func(t *rapid.T) { l.requeue(rapid.Int64Range(0, l.tail).Draw(t, "below")) },
			"read":  drain,
		})
		l.finish()
		l.requeue(l.tail)
		for last := take(l); len(last.Rows) > 0; last = take(l) {
			if err := echo(t, l, "f", last.Rows, last.Texts); err != nil {
				t.Fatal(err)
			}
		}
		drain(t)
		if returned != len(sent) || l.used != 0 || l.heldBytes != 0 || len(l.spill.files) != 0 {
			t.Fatalf("%d of %d rows; %d and %d bytes and %d files are still held", returned, len(sent), l.used, l.heldBytes, len(l.spill.files))
		}
	})
}

func TestAResultFromAnotherModelIsNeverKept(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20, Fingerprint: "first"}, 1<<20)
	l.add(Row{Text: "a"})
	err := echo(t, l, "second", []int64{0}, []string{"a"})
	if _, ok, _ := l.next(); ok || !errors.Is(err, ErrModelChanged) {
		t.Fatalf("returned: %v, error: %v", ok, err)
	}
}

func TestARowTooLargeForAMessageFailsAlone(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20}, 2000)
	l.add(Row{Text: strings.Repeat("a", 2000)})
	l.add(Row{Text: "b"})
	if output, _, _ := l.next(); !strings.Contains(output.Error, "max_payload") || fmt.Sprint(take(l).Texts) != "[b]" {
		t.Fatalf("%+v", output)
	}
}

func TestTheMemoryOfRepeatsIsBoundedAndKeepsWhatRecurs(t *testing.T) {
	m := newMemos()
	m.find("often", "")
	for i := range 100000 {
		m.find(fmt.Sprint(i), "")
		if i%1000 == 0 {
			if _, seen := m.find("often", ""); !seen {
				t.Fatalf("forgotten after %d others", i)
			}
		}
	}
	if _, seen := m.find("of", "ten"); seen {
		t.Fatal("a pair was taken for its texts joined")
	}
	if bytes := float64(len(m.newer)+len(m.older)) * m.meanBytes; bytes > memoBudget {
		t.Fatalf("%.0f bytes are remembered", bytes)
	}
}
