// Package batch sorts tokenized rows by length, pads them into batches, and slices those again.
package batch

import (
	"cmp"
	"slices"

	"github.com/stoker/stoker/messages"
)

// DefaultTokens is the usual budget of a batch: enough to fill a GPU.
const DefaultTokens = 16384

// Row is one input row as a task prepared it. All rows of a job have the same sequences in the
// same order. The first sequence's length is the row's length.
type Row struct {
	Sequences []Sequence
	// Extra is for the task's other half, on the worker.
	Extra     []byte
	Truncated bool
}

// Sequence is a row's part of one model input: one window, or several for a long text.
type Sequence struct {
	Name    string
	Windows [][]int32
}

// extent is the block of a padded tensor that a row takes up.
type extent struct{ entries, length int }

func (s *Sequence) extent() extent {
	e := extent{entries: len(s.Windows)}
	for _, window := range s.Windows {
		e.length = max(e.length, len(window))
	}
	return e
}

// Cut sorts rows, longest first, and pads them into batches of at most budget positions each. A
// row over the budget is a batch alone. header.Rows has the rows' numbers.
func Cut(header messages.Header, rows []Row, budget int) []*messages.Batch {
	type ranked struct {
		extent
		index int
	}
	order := make([]ranked, len(rows))
	for i := range rows {
		order[i] = ranked{rows[i].Sequences[0].extent(), i}
	}
	slices.SortFunc(order, func(a, b ranked) int { return cmp.Or(b.length-a.length, a.index-b.index) })

	var batches []*messages.Batch
	for len(order) > 0 {
		count := fit(len(order), budget, false, func(i int) extent { return order[i].extent })
		b := &messages.Batch{Header: header}
		b.Rows = make([]int64, count)
		members := make([]*Row, count)
		for i, r := range order[:count] {
			b.Rows[i], members[i] = header.Rows[r.index], &rows[r.index]
		}
		fill(b, members)
		batches = append(batches, b)
		order = order[count:]
	}
	return batches
}

// fit counts the leading rows that fit the budget once padded; it is at least one. When tight, it
// also stops before a row that would take the padding past a thirty-second of the budget.
func fit(rows, budget int, tight bool, extentOf func(int) extent) int {
	var entries, longest, used int
	for i := range rows {
		e := extentOf(i)
		entries, longest, used = entries+e.entries, max(longest, e.length), used+e.entries*e.length
		padded := entries * longest
		if i > 0 && (padded > budget || (tight && padded-used > budget/32)) {
			return i
		}
	}
	return rows
}

func fill(b *messages.Batch, rows []*Row) {
	for s := range rows[0].Sequences {
		b.Inputs = append(b.Inputs, pad(rows, s))
	}
	for i, row := range rows {
		if row.Extra != nil {
			if b.Extra == nil {
				b.Extra = make([][]byte, len(rows))
			}
			b.Extra[i] = row.Extra
		}
		if row.Truncated {
			if b.Truncated == nil {
				b.Truncated = make([]bool, len(rows))
			}
			b.Truncated[i] = true
		}
	}
}

func pad(rows []*Row, sequence int) messages.Input {
	in := messages.Input{Name: rows[0].Sequences[sequence].Name, Lengths: make([]int, 0, len(rows))}
	splits, oneEach, width := make([]int, 1, len(rows)+1), true, 0
	for _, row := range rows {
		windows := row.Sequences[sequence].Windows
		for _, window := range windows {
			in.Lengths = append(in.Lengths, len(window))
			width = max(width, len(window))
		}
		splits, oneEach = append(splits, len(in.Lengths)), oneEach && len(windows) == 1
	}
	if !oneEach {
		in.RowSplits = splits
	}
	values := make([]int32, len(in.Lengths)*width)
	at := 0
	for _, row := range rows {
		for _, window := range row.Sequences[sequence].Windows {
			copy(values[at:], window)
			at += width
		}
	}
	in.Tensor = messages.NewTensor(values, len(in.Lengths), width)
	return in
}
