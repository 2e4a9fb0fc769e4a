package kvcache

// A Shelf keeps each sequence whole in a slot, for attention that cannot follow a table of blocks. Its slots lie end to end and
// are of one length. Attention reads them all, so they are kept few and short. One goroutine uses it.
//
// Slot 0 stays empty, and every other begins as a copy of it: a masked key would still spread a NaN that was left there.
type Shelf struct {
	// Capacity is the most blocks that the slots can take up.
	Capacity int
	// Slots counts them up to the last that is in use, and Blocks is the length of each. Both are 0 while the memory is undefined.
	Slots, Blocks int
}

// Holds says that there is room for so many sequences, the longest of which takes so many blocks.
func (s *Shelf) Holds(sequences, blocks int) bool { return (1+sequences)*blocks <= s.Capacity }

// Arrange gives each table a slot of its own, of at least so many blocks, which the shelf must hold. Either it returns the slots
// to copy, or it lays all of them out anew, and returns the slot that each comes from.
func (s *Shelf) Arrange(tables []*Table, blocks int) (copies []Copy, from []int32) {
	needed := 1 + len(tables)
	taken, slots := make([]bool, max(s.Slots, needed)), needed
	for _, t := range tables {
		taken[t.Slot], slots = true, max(slots, int(t.Slot)+1)
	}
	if s.Blocks < blocks || slots*s.Blocks > min(s.Capacity, 2*needed*blocks) {
		from = make([]int32, needed)
		for i, t := range tables {
			from[i+1], t.Slot = t.Slot, int32(i+1)
		}
		s.Slots, s.Blocks = needed, min(blocks+blocks/4, s.Capacity/needed)
		return nil, from
	}
	owned, free := make([]bool, slots), int32(1)
	for _, t := range tables {
		if t.Slot == 0 || owned[t.Slot] {
			for taken[free] {
				free++
			}
			copies, t.Slot, taken[free] = append(copies, Copy{t.Slot, free}), free, true
		}
		owned[t.Slot] = true
	}
	s.Slots = slots
	return copies, nil
}
