package kvcache

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Sequences start, grow, fork and end on a shelf whose blocks hold one token each, in memory that begins as rubbish.
func TestASlotHoldsItsSequenceAndThenZeros(t *testing.T) {
	type sequence struct {
		Table
		tokens []int
	}
	rapid.Check(t, func(t *rapid.T) {
		s := Shelf{Capacity: rapid.IntRange(2, 200).Draw(t, "capacity")}
		memory := slices.Repeat([]int{-1}, s.Capacity)
		slot := func(i int32) []int { return memory[int(i)*s.Blocks:][:s.Blocks] }
		var live []*sequence
		for token := 1; token < 40; token++ {
			next := []*sequence{{}}
			for _, q := range live {
				for range rapid.SampledFrom([]int{0, 1, 1, 1, 2, 3}).Draw(t, "heirs") {
					next = append(next, &sequence{q.Table, slices.Clone(q.tokens)})
				}
			}
			var tables []*Table
			longest := 0
			live = nil
			for _, q := range rapid.Permutation(next).Draw(t, "order") {
				if s.Holds(len(live)+1, max(longest, len(q.tokens)+1)) {
					live, tables, longest = append(live, q), append(tables, &q.Table), max(longest, len(q.tokens)+1)
				}
			}

			before, old := s, slices.Clone(memory)
			copies, from := s.Arrange(tables, longest)
			for _, c := range copies {
				copy(slot(c.To), slot(c.From))
			}
			for to, from := range from {
				if clear(slot(int32(to))); from > 0 {
					copy(slot(int32(to)), old[int(from)*before.Blocks:][:before.Blocks])
				}
			}
			for _, q := range live {
				slot(q.Slot)[len(q.tokens)], q.tokens = token, append(q.tokens, token)
			}
			for _, q := range live {
				if want := append(slices.Clone(q.tokens), make([]int, s.Blocks-len(q.tokens))...); int(q.Slot) >= s.Slots || !slices.Equal(slot(q.Slot), want) {
					t.Fatalf("slot %d of %d has %v, want %v", q.Slot, s.Slots, slot(q.Slot), want)
				}
			}
			if s.Slots*s.Blocks > min(s.Capacity, 2*(1+len(live))*longest) {
				t.Fatalf("%d sequences of up to %d blocks take up %+v", len(live), longest, s)
			}
		}
	})
}
