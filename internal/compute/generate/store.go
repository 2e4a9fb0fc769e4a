package generate

import (
	"context"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
)

// A store keeps the keys and values of one lane's rows, in blocks or in slots. Each step extends the rows that run, admits
// others, prepares, and then runs the graphs.
type store interface {
	// find gives what the cache has of a row's prompt, or an error if the row could not start even alone.
	find(r *Row) (kvcache.Table, error)
	// admit makes room for a row's source and its table, and if it can, for some tokens ahead. It and leave, which follows the
	// freeing of the row's tables, are called with the generator's mutex held.
	admit(r *Row, table *kvcache.Table, ahead int) bool
	leave(r *Row)
	// extend makes room for a row's next tokens. Its error says that there will never be enough.
	extend(r *Row) (bool, error)
	fork(kvcache.Table) kvcache.Table
	free(*kvcache.Table)
	// prepare makes the copies that rows need before they write.
	prepare(ctx context.Context) error
	// forSources and forStep say where a run writes and reads, and give it the cache. forStep's maps are the caller's.
	forSources(rows []*Row) (slots []int32, bound residents)
	forStep(entries []entry) (tensors, residents)
}

const cureForTooLarge = "give the worker more --cache-memory, or shorten the row or its output"

func (m *Generator) blocksFor(tokens int) int { return (tokens + m.Block - 1) / m.Block }

// allocate makes the cache: one pool, or two shelves for each lane.
func (m *Generator) allocate() (err error) {
	parts := 1
	if m.Attention == graph.Slotted {
		lanes, _ := m.profile.Parallel()
		parts = 2 * 2 * lanes // as many lanes again serve requests, which must not wait for a batch's rack
	}
	each := m.profile.CacheBlocks(m.Decoder, m.step.FreeMemory()) / parts
	m.stats = Stats{Tokens: parts * each * m.Block, Bytes: parts * each * m.Block * m.TokenBytes()}
	if each < 2 {
		return fmt.Errorf("the cache needs at least %.3g MB for this model: raise --cache-memory, or free some memory", float64(2*parts*m.Block*m.TokenBytes())/1e6)
	}
	memory := make([][]device.Tensor, parts)
	for part := range memory {
		for _, name := range m.Cache() {
			tensor, err := m.step.Allocate(name, true, m.CacheShape(each)...)
			if err != nil {
				return fmt.Errorf("cannot make a cache of %d MB; --cache-memory sets another size: %w", m.stats.Bytes/1e6, err)
			}
			memory[part] = append(memory[part], tensor)
		}
	}
	if m.Attention == graph.Slotted {
		for pair := range slices.Chunk(memory, 2) {
			m.racks = append(m.racks, newRack(each, pair[0], pair[1]))
		}
		return nil
	}
	m.pool = kvcache.New(each, m.Block)
	for i, name := range m.Cache() {
		m.cache[name] = memory[0][i]
	}
	if m.Images {
		m.cache[graph.Features], err = m.step.Allocate(graph.Features, true, 1, m.Width)
	}
	return err
}

// usedShare needs the generator's mutex.
func (m *Generator) usedShare() float64 {
	used := 0
	if m.pool != nil {
		used = m.pool.Total() - m.pool.Available()
	}
	for _, k := range m.racks {
		used += k.used
	}
	return float64(used*m.Block) / float64(m.stats.Tokens)
}

// copy copies blocks or slots of so many tokens, each of which is so many places along the first axis of the cache. A run copies
// only some, since it holds them all once more.
func (m *Generator) copy(ctx context.Context, copies []kvcache.Copy, places, tokens int, cache residents) error {
	const mostElements = 1 << 24
	for some := range slices.Chunk(copies, max(1, mostElements/(tokens*m.KeyHeads*m.HeadSize))) {
		if _, err := m.copier.RunWith(ctx, copyInputs(some, places), cache); err != nil {
			return fmt.Errorf("copying within the cache: %w", err)
		}
	}
	return nil
}

func copyInputs(copies []kvcache.Copy, places int) tensors {
	var from, to []int32
	for _, c := range copies {
		for i := range int32(places) {
			from, to = append(from, c.From*int32(places)+i), append(to, c.To*int32(places)+i)
		}
	}
	return tensors{graph.CopyFrom: list(from), graph.CopyTo: list(to)}
}
