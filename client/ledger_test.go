package client

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stoker/stoker/messages"
)

type fataler interface{ Fatalf(string, ...any) }

var textOnly, both = messages.Parts{Text: true}, messages.Parts{Text: true, Image: true}

// echo answers rows with their own text and image, as a worker would with values.
func echo(t fataler, l *ledger, fingerprint string, rows []int64, texts []string, images ...[]byte) error {
	result := &messages.Result{Fingerprint: fingerprint, Rows: rows, Schema: []messages.Column{{Name: "echo", Type: messages.TextColumn}}}
	for i, text := range texts {
		if len(images) > 0 {
			text += "|" + string(images[i])
		}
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
		l, _ := newLedger(Config{Window: rapid.Int64Range(1, 5000).Draw(t, "window"), NoDedupe: rapid.Bool().Draw(t, "no dedupe"), Parts: both}, 1<<20)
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
				if output.Data != returned || output.Skipped != row.Skip || (!row.Skip && output.Values[0].Text != row.Text+"|"+string(row.Image)) {
					t.Fatalf("row %d, %+v, came out as %+v", returned, row, output)
				}
				returned++
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				row := Row{Text: rapid.StringMatching(`[a-c]{0,2}`).Draw(t, "text"), Skip: rapid.IntRange(0, 5).Draw(t, "skip") == 5, Data: len(sent)}
				row.Image = []byte(rapid.StringMatching(`[a-c]{0,2}`).Draw(t, "image"))
				if l.add(row) == nil {
					sent = append(sent, row)
				}
			},
			"publish": func(*rapid.T) { inFlight = append(inFlight, take(l)) },
			"answer, perhaps in part or again": func(t *rapid.T) {
				if len(inFlight) > 0 {
					chunk := rapid.SampledFrom(inFlight).Draw(t, "chunk")
					from := rapid.IntRange(0, len(chunk.Rows)).Draw(t, "from")
					if err := echo(t, l, "f", chunk.Rows[from:], chunk.Texts[from:], chunk.Images[from:]...); err != nil {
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
			if err := echo(t, l, "f", last.Rows, last.Texts, last.Images...); err != nil {
				t.Fatal(err)
			}
		}
		drain(t)
		if returned != len(sent) || l.used != 0 || l.heldBytes != 0 || len(l.spill.files) != 0 {
			t.Fatalf("%d of %d rows; %d and %d bytes and %d files are still held", returned, len(sent), l.used, l.heldBytes, len(l.spill.files))
		}
	})
}

func TestSendWaitsForASlowReaderButNotForALateRow(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 30, Parts: textOnly, NoDedupe: true}, 1<<20)
	l.maxHeldBytes = 1 << 20
	for l.add(Row{Text: "a"}) == nil {
	}
	rows := take(l).Rows
	large := slices.Repeat([]string{strings.Repeat("x", 2000)}, len(rows))
	if err := echo(t, l, "f", rows[1:], large[1:]); err != nil || l.add(Row{}) != nil {
		t.Fatalf("behind a late row, Send waits: %v", err)
	}
	if err := echo(t, l, "f", rows[:1], large[:1]); err != nil || l.add(Row{}) == nil {
		t.Fatalf("with half of the memory for results ready, Send goes on: %v", err)
	}
	<-l.room
	for len(l.room) == 0 {
		if _, ok, _ := l.next(); !ok {
			t.Fatal("Send was never woken")
		}
	}
	if l.add(Row{}) != nil {
		t.Fatal("Send was woken too early")
	}
}

func TestAResultFromAnotherModelIsNeverKept(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20, Parts: textOnly}, 1<<20)
	if err := echo(t, l, "first", nil, nil); err != nil {
		t.Fatal(err)
	}
	l.add(Row{Text: "a"})
	err := echo(t, l, "second", []int64{0}, []string{"a"})
	if _, ok, _ := l.next(); ok || !errors.Is(err, ErrModelChanged) {
		t.Fatalf("returned: %v, error: %v", ok, err)
	}
}

func TestARowTooLargeForAMessageFailsAlone(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20, Parts: textOnly}, 2000)
	l.add(Row{Text: strings.Repeat("a", 2000)})
	l.add(Row{Text: "b"})
	if output, _, _ := l.next(); !strings.Contains(output.Error, "max_payload") || fmt.Sprint(take(l).Texts) != "[b]" {
		t.Fatalf("%+v", output)
	}
}

func TestChunksOfImagesStartSmallAndAreBoundedInBytes(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 30, Parts: messages.Parts{Image: true}, NoDedupe: true}, 1<<20)
	var rows []int
	for _, bytes := range []int{1, 1, 1, 1, 300 << 10, 5 << 20} {
		for l.add(Row{Image: make([]byte, bytes)}) == nil {
		}
		rows = append(rows, len(take(l).Rows))
	}
	// The fourth image of 300 kB waits for the next chunk, and one that is larger than a message goes alone.
	if rows = append(rows, len(take(l).Rows)); fmt.Sprint(rows) != "[8 16 32 32 3 1 1]" {
		t.Fatal(rows)
	}
}

func TestAnImageLeavesTheWindowWhenItsResultIsIn(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20, Parts: both}, 1<<20)
	l.add(Row{Text: "late"})
	l.add(Row{Image: make([]byte, 1<<20)})
	take(l)
	take(l)
	full := l.add(Row{}) != nil
	if err := echo(t, l, "f", []int64{1}, []string{""}); err != nil || !full || l.add(Row{}) != nil {
		t.Fatalf("full before: %v; %d bytes are held after, %v", full, l.used, err)
	}
}

func TestAPartThatWouldBeIgnoredFailsItsRow(t *testing.T) {
	l, _ := newLedger(Config{Window: 1 << 20, Parts: textOnly}, 1<<20)
	l.add(Row{Text: "a", Image: []byte{1}})
	if output, _, _ := l.next(); !strings.Contains(output.Error, "Parts") {
		t.Fatalf("%+v", output)
	}
}

func TestTheMemoryOfRepeatsIsBoundedAndKeepsWhatRecurs(t *testing.T) {
	m := newMemos()
	m.find(content{text: "often"})
	for i := range 100000 {
		m.find(content{text: fmt.Sprint(i)})
		if i%1000 == 0 {
			if _, seen := m.find(content{text: "often"}); !seen {
				t.Fatalf("forgotten after %d others", i)
			}
		}
	}
	if _, seen := m.find(content{text: "of", pair: "ten"}); seen {
		t.Fatal("a pair was taken for its texts joined")
	}
	if bytes := float64(len(m.newer)+len(m.older)) * m.meanBytes; bytes > memoBudget {
		t.Fatalf("%.0f bytes are remembered", bytes)
	}
}
