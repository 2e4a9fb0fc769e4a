package generate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// blocks is a lane's store in the pool that all lanes share.
type blocks struct {
	*Generator
	copies []kvcache.Copy
}

func (b *blocks) sourceBlocks(r *Row) int {
	if b.Source {
		return b.blocksFor(len(r.IDs))
	}
	return 0
}

func (b *blocks) errTooLarge() error {
	return fmt.Errorf("the row does not fit in the cache, which holds %d tokens: %s", b.stats.Tokens, cureForTooLarge)
}

func (b *blocks) find(r *Row) (table kvcache.Table, err error) {
	switch spare := b.pool.Total() - b.blocksFor(len(r.beams[0].tokens)) - b.sourceBlocks(r); {
	case spare < 0:
		return table, b.errTooLarge()
	case b.shares() && spare > 0: // a block that matches in part takes one more, to be copied to
		table = b.pool.Match(r.seed, r.prompt[:len(r.prompt)-1])
	}
	return table, nil
}

func (b *blocks) admit(r *Row, table *kvcache.Table, ahead int) bool {
	length := len(r.beams[0].tokens)
	ahead = min(ahead, (b.pool.Total()-b.sourceBlocks(r)-1)*b.Block-length)
	forBeams := (r.settings.beams() - 1) * (1 + b.blocksFor(min(r.limit, b.profile.TokensAhead)))
	return (len(b.started) == 0 || b.pool.Available() >= max(r.needs, forBeams)) &&
		b.pool.Reserve(&r.source, b.sourceBlocks(r)*b.Block, nil) && b.pool.Reserve(table, length+max(ahead, 0), &b.copies)
}

func (b *blocks) extend(r *Row) (bool, error) {
	for i := range r.tables {
		if b.pool.Reserve(&r.tables[i], len(r.beams[i].tokens), &b.copies) {
			continue
		}
		if r.blocks() >= b.pool.Total() {
			return false, b.errTooLarge()
		}
		return false, nil
	}
	return true, nil
}

func (b *blocks) fork(t kvcache.Table) kvcache.Table { return b.pool.Fork(t) }
func (b *blocks) free(t *kvcache.Table)              { b.pool.Release(t) }
func (b *blocks) leave(*Row)                         {}

func (b *blocks) prepare(ctx context.Context) error {
	copies := b.copies
	b.copies = nil
	defer b.pool.Copied(copies)
	return b.copy(ctx, copies, b.CacheShape(1)[0], b.Block, b.cache)
}

func (b *blocks) slot(t *kvcache.Table, place int) int32 {
	return t.Blocks[place/b.Block]*int32(b.Block) + int32(place%b.Block)
}

func (b *blocks) forSources(rows []*Row) (slots []int32, bound residents) {
	for _, r := range rows {
		for at := range r.IDs {
			slots = append(slots, b.slot(&r.source, at))
		}
	}
	return slots, b.cache
}

func (b *blocks) forStep(entries []entry) (tensors, residents) {
	var slots, past, lengths, sourceLengths []int32
	var tables, sources []*kvcache.Table
	starts, counts := []int32{0}, make([]int, len(entries))
	for i, e := range entries {
		from := e.table.Length
		for at := range e.count {
			slots = append(slots, b.slot(e.table, from+at))
		}
		counts[i], starts, past, lengths = e.count, append(starts, int32(len(slots))), append(past, int32(from)), append(lengths, int32(from+e.count))
		tables, sources, sourceLengths = append(tables, e.table), append(sources, &e.source), append(sourceLengths, int32(e.source.Length))
	}
	longest := slices.Max(counts)
	inputs := tensors{
		graph.Slots: list(slots), graph.Starts: list(starts), graph.Past: list(past), graph.Lengths: list(lengths),
		graph.Tables: b.tablesOf(tables, lengths), graph.Bounds: list([]int32{int32(longest), slices.Max(lengths)}),
		graph.SourceTables: b.tablesOf(sources, sourceLengths), graph.SourceLengths: list(sourceLengths),
	}
	if b.Attention != graph.Gathered {
		return inputs, maps.Clone(b.cache)
	}
	maps.Copy(inputs, graph.Packing(counts, longest))
	places, reach := make([]int32, 0, len(entries)*longest), int32(math.MaxInt32)
	bothWays := b.PrefixPrompt && longest > 1
	for i := range entries {
		for query := range int32(longest) {
			if bothWays { // it sees the whole prompt, whatever a layer's window
				query, reach = lengths[i], 0
			}
			places = append(places, min(past[i]+query, lengths[i]-1))
		}
	}
	inputs[graph.Places], inputs[graph.Reach] = messages.NewTensor(places, len(entries), longest), list([]int32{reach})
	return inputs, maps.Clone(b.cache)
}

// tablesOf lays out the blocks that hold each table's first tokens.
func (b *blocks) tablesOf(tables []*kvcache.Table, lengths []int32) messages.Tensor {
	width := b.blocksFor(int(slices.Max(lengths)))
	ids := make([]int32, len(tables)*width)
	for i, t := range tables {
		copy(ids[i*width:][:width], t.Blocks)
	}
	return messages.NewTensor(ids, len(tables), width)
}

// blocks counts those that a row holds.
func (r *Row) blocks() int {
	all := slices.Clone(r.source.Blocks)
	for _, t := range r.tables {
		all = append(all, t.Blocks...)
	}
	slices.Sort(all)
	return len(slices.Compact(all))
}
