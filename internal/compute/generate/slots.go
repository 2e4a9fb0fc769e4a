package generate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// A shelf is some slots and their memory, in the order of the cache's names.
type shelf struct {
	kvcache.Shelf
	memory []device.Tensor
}

// view gives each tensor, in a shape, one of the names.
func (s *shelf) view(names []string, shape ...int) residents {
	views := residents{}
	for i, tensor := range s.memory {
		views[names[i]] = tensor.View(shape...)
	}
	return views
}

// A rack has a slot for each beam, and one for each row's source. A step reads all of a rack, so lanes cannot share one.
type rack struct {
	beams, sources shelf
	// held and used, its blocks that the slots take up, are guarded by the generator's mutex.
	held bool
	used int
}

func newRack(blocks int, beams, sources []device.Tensor) *rack {
	return &rack{beams: shelf{kvcache.Shelf{Capacity: blocks}, beams}, sources: shelf{kvcache.Shelf{Capacity: blocks}, sources}}
}

// slots is the store of a lane with graph.Slotted attention. It holds a rack for as long as it has rows running.
type slots struct {
	*Lane
	rack *rack
	// promised counts the beams that those rows can come to have.
	promised int
}

func (s *slots) find(r *Row) (kvcache.Table, error) {
	shelf := kvcache.Shelf{Capacity: s.racks[0].beams.Capacity}
	if shelf.Holds(1, s.blocksFor(len(r.IDs))) && shelf.Holds(r.settings.beams(), s.blocksFor(len(r.beams[0].tokens))) {
		return kvcache.Table{}, nil
	}
	return kvcache.Table{}, fmt.Errorf("the row does not fit in the cache, which holds a source of %d tokens and an output of %d: %s",
		shelf.Capacity/2*s.Block, shelf.Capacity/(1+r.settings.beams())*s.Block, cureForTooLarge)
}

func (s *slots) admit(r *Row, _ *kvcache.Table, ahead int) bool {
	if s.rack == nil {
		free := slices.IndexFunc(s.racks, func(k *rack) bool { return !k.held })
		if free < 0 {
			return false
		}
		s.rack, s.racks[free].held = s.racks[free], true
	}
	_, _, output, source := s.standing()
	output, source = max(output, len(r.beams[0].tokens)+ahead), max(source, len(r.IDs))
	if len(s.running) > 0 && (!s.rack.beams.Holds(s.promised+r.settings.beams(), s.blocksFor(output)) || !s.rack.sources.Holds(len(s.running)+1, s.blocksFor(source))) {
		return false
	}
	s.promised += r.settings.beams()
	return true
}

func (s *slots) extend(r *Row) (bool, error) {
	if s.rack.beams.Holds(s.promised, s.blocksFor(len(r.beams[0].tokens))) {
		return true, nil
	}
	_, err := s.find(r)
	return false, err
}

// Tables that name one slot get their own in prepare, and a slot that none names is free.
func (s *slots) fork(t kvcache.Table) kvcache.Table { return t }
func (s *slots) free(t *kvcache.Table)              { *t = kvcache.Table{} }

func (s *slots) leave(r *Row) {
	if s.promised -= r.settings.beams(); s.promised == 0 {
		s.rack.held, s.rack.used, s.rack = false, 0, nil
	}
}

// standing gives the tables of the rows that go on, and the longest of their beams and of their sources.
func (s *slots) standing() (beams, sources []*kvcache.Table, output, source int) {
	for _, r := range s.running {
		if !r.ended() {
			for i := range r.tables {
				beams = append(beams, &r.tables[i])
			}
			sources, output, source = append(sources, &r.source), max(output, len(r.beams[0].tokens)), max(source, len(r.IDs))
		}
	}
	return beams, sources, output, source
}

func (s *slots) prepare(ctx context.Context) error {
	beams, sources, output, source := s.standing()
	if beams == nil {
		return nil
	}
	k := s.rack
	err := s.arrange(ctx, &k.beams, beams, output)
	if err == nil {
		err = s.arrange(ctx, &k.sources, sources, source)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	k.used = len(beams)*k.beams.Blocks + len(sources)*k.sources.Blocks
	return err
}

func (s *slots) arrange(ctx context.Context, on *shelf, tables []*kvcache.Table, tokens int) error {
	shape := func() []int { return []int{max(on.Slots, 1), s.KeyHeads, max(on.Blocks, 1) * s.Block, s.HeadSize} }
	before := shape()
	copies, from := on.Arrange(tables, s.blocksFor(tokens))
	if length := on.Blocks * s.Block; from == nil {
		return s.copy(ctx, copies, 1, length, on.view(s.Cache(), on.Slots, s.KeyHeads*length*s.HeadSize))
	}
	lengths := make([]int32, len(from))
	for i, slot := range from {
		lengths[i] = min(slot, 1) * int32(before[2])
	}
	// A run holds its tensor a few times over, so it moves only one.
	for _, tensor := range on.memory {
		views := residents{graph.Before: tensor.View(before...), graph.After: tensor.View(shape()...)}
		if _, err := s.mover.RunWith(ctx, tensors{graph.CopyFrom: list(from), graph.Lengths: list(lengths)}, views); err != nil {
			on.Slots, on.Blocks = 0, 0
			return fmt.Errorf("moving the cache's slots: %w", err)
		}
	}
	return nil
}

// places adds where each head of a token lies.
func (s *slots) places(places []int32, on *shelf, t *kvcache.Table, at int) []int32 {
	for head := range s.KeyHeads {
		places = append(places, int32((int(t.Slot)*s.KeyHeads+head)*on.Blocks*s.Block+at))
	}
	return places
}

func (s *slots) bound(on *shelf, names []string) residents {
	return on.view(names, s.CacheShape(on.Slots*on.Blocks)...)
}

func (s *slots) forSources(rows []*Row) (places []int32, bound residents) {
	for _, r := range rows {
		for at := range r.IDs {
			places = s.places(places, &s.rack.sources, &r.source, at)
		}
	}
	return places, s.bound(&s.rack.sources, s.Cache())
}

// forStep takes entries of one token each.
func (s *slots) forStep(entries []entry) (tensors, residents) {
	var places []int32
	own, sources := make([]seat, len(entries)), make([]seat, len(entries))
	for i, e := range entries {
		places = s.places(places, &s.rack.beams, e.table, e.table.Length)
		own[i], sources[i] = seat{e.table.Slot, e.table.Length}, seat{e.source.Slot, e.source.Length - 1}
	}
	inputs, bound := tensors{graph.Slots: list(places)}, s.bound(&s.rack.beams, s.Cache())
	inputs[graph.Spread], inputs[graph.Kept], inputs[graph.Places] = seating(own, s.rack.beams.Slots)
	inputs[graph.SourceSpread], inputs[graph.SourceKept], inputs[graph.SourcePlaces] = seating(sources, s.rack.sources.Slots)
	maps.Copy(bound, s.bound(&s.rack.sources, s.SourceCache()))
	return inputs, bound
}

// A seat is the slot that a token attends to, and the last place there that it sees.
type seat struct {
	slot int32
	last int
}

// seating gives every slot as many queries as the fullest has. Those that no token takes are computed, and dropped.
func seating(seats []seat, slots int) (spread, kept, places messages.Tensor) {
	taken, at := make([]int32, slots), make([]int32, len(seats))
	for i, s := range seats {
		at[i] = taken[s.slot]
		taken[s.slot]++
	}
	width := int(slices.Max(taken))
	tokens, lasts := make([]int32, slots*width), make([]int32, slots*width)
	for i, s := range seats {
		at[i] += s.slot * int32(width)
		tokens[at[i]], lasts[at[i]] = int32(i), int32(s.last)
	}
	return messages.NewTensor(tokens, slots, width), list(at), messages.NewTensor(lasts, slots, width)
}
