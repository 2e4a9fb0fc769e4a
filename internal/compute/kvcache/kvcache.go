// Package kvcache keeps the accounts of a generator's cache: which blocks or which slot a sequence has, what it shares, and
// what can be used again. It holds no tensor.
package kvcache

import (
	"container/list"
	"slices"
	"sync"

	"github.com/stoker/stoker/messages"
)

// Pool is a fixed number of blocks. It is safe for concurrent use, but a Table belongs to one goroutine.
type Pool struct {
	size, total int

	mu sync.Mutex
	// blocks has those that were ever used, so that the rest of a large pool is never touched.
	blocks []*block
	free   []*block
	// idle has the blocks that nobody holds and that can still be found, the least recently used first.
	idle list.List
	held int

	serials uint64
	known   map[content]*block
	// recent has the blocks that last followed a prefix, which are searched for one that matches only in part.
	recent map[prefix][]*block
}

// A prefix names all that comes before a block: a seed, and the serial of the block before it, if any.
type prefix struct{ seed, serial uint64 }

type content struct {
	prefix
	tokens string
}

type block struct {
	id int32
	// holders counts tables and copies, and copies only those.
	holders, copies int32
	// copied is the most tokens that those copies will read, which nobody may write over meanwhile.
	copied int
	// A block that can be found has a serial, which no other will ever have.
	content
	tokens []int32
	serial uint64
	idle   *list.Element
}

const recentBlocks = 16

// Table is one sequence's blocks in a Pool, or its slot on a Shelf. Its first Length tokens are written, which its owner keeps count of.
type Table struct {
	Blocks []int32
	Slot   int32
	Length int
}

// Copy is a block or a slot that must be copied before its table is read or written. Both blocks are held until [Pool.Copied].
type Copy struct{ From, To int32 }

// New makes a pool of total blocks, each of size tokens.
func New(total, size int) *Pool {
	return &Pool{size: size, total: total, known: map[content]*block{}, recent: map[prefix][]*block{}}
}

func (p *Pool) blocksFor(tokens int) int { return (tokens + p.size - 1) / p.size }

// Total is the number of blocks.
func (p *Pool) Total() int { return p.total }

// Available is the number of blocks that no table holds.
func (p *Pool) Available() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.total - p.held
}

func contentOf(before prefix, tokens []int32) content {
	return content{before, string(messages.NewTensor(tokens).Data)}
}

// Match returns a table of as many of the first tokens as were published under the same seed.
func (p *Pool) Match(seed uint64, tokens []int32) (t Table) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := prefix{seed: seed}
	for piece := range slices.Chunk(tokens, p.size) {
		found, common := p.known[contentOf(before, piece)], len(piece)
		if found == nil {
			common = p.size/16 - 1 // less saves no more than the copy costs
			for _, b := range p.recent[before] {
				if n := Common(b.tokens, piece); n > max(common, 0) {
					found, common = b, n
				}
			}
		}
		if found == nil {
			break
		}
		p.hold(found)
		if t.Blocks, t.Length, before.serial = append(t.Blocks, found.id), t.Length+common, found.serial; common < p.size {
			break
		}
	}
	return t
}

// Common is the length of the start that two sequences share.
func Common(a, b []int32) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// Publish lets others find the first tokens of a table, which must be written.
func (p *Pool) Publish(seed uint64, t Table, tokens []int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := prefix{seed: seed}
	for i := range p.blocksFor(len(tokens)) {
		b, piece := p.blocks[t.Blocks[i]], tokens[i*p.size:min((i+1)*p.size, len(tokens))]
		if c := contentOf(before, piece); p.known[c] != nil {
			b = p.known[c]
		} else {
			p.forget(b)
			p.serials++
			b.content, b.tokens, b.serial, p.known[c] = c, slices.Clone(piece), p.serials, b
			recent := p.recent[before]
			p.recent[before] = append(recent[max(0, len(recent)+1-recentBlocks):], b)
		}
		before.serial = b.serial
	}
}

// Reserve lets a table be written up to a length. It reports false, and changes nothing, if too few blocks are available.
func (p *Pool) Reserve(t *Table, length int, copies *[]Copy) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	needed, last := max(0, p.blocksFor(length)-len(t.Blocks)), t.Length/p.size
	var shared *block
	if written := t.Length % p.size; written > 0 && length > t.Length {
		if b := p.blocks[t.Blocks[last]]; b.holders-b.copies > 1 || max(len(b.tokens), b.copied) > written {
			shared, needed = b, needed+1
		}
	}
	if needed > p.total-p.held {
		return false
	}
	if shared != nil {
		own := p.take()
		p.hold(own)
		shared.copies, shared.copied = shared.copies+1, max(shared.copied, t.Length%p.size)
		own.copies++
		t.Blocks[last], *copies = own.id, append(*copies, Copy{shared.id, own.id})
	}
	for len(t.Blocks) < p.blocksFor(length) {
		t.Blocks = append(t.Blocks, p.take().id)
	}
	return true
}

// Copied says that the copies were made, or never will be.
func (p *Pool) Copied(copies []Copy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range copies {
		for _, b := range []*block{p.blocks[c.From], p.blocks[c.To]} {
			if b.copies--; b.copies == 0 {
				b.copied = 0
			}
			p.letGo(b)
		}
	}
}

// Fork returns another table of the tokens that one has written.
func (p *Pool) Fork(t Table) Table {
	p.mu.Lock()
	defer p.mu.Unlock()
	t.Blocks = slices.Clone(t.Blocks[:p.blocksFor(t.Length)])
	for _, id := range t.Blocks {
		p.hold(p.blocks[id])
	}
	return t
}

// Release empties a table. Its last blocks will be the first to be forgotten.
func (p *Pool) Release(t *Table) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range slices.Backward(t.Blocks) {
		p.letGo(p.blocks[id])
	}
	*t = Table{}
}

func (p *Pool) letGo(b *block) {
	if b.holders--; b.holders > 0 {
		return
	}
	if p.held--; b.serial == 0 {
		p.free = append(p.free, b)
	} else {
		b.idle = p.idle.PushBack(b)
	}
}

func (p *Pool) hold(b *block) {
	if b.holders++; b.holders == 1 {
		p.held++
	}
	if b.idle != nil {
		p.idle.Remove(b.idle)
		b.idle = nil
	}
}

// take keeps up to a quarter of the pool for prefixes that nobody holds, rather than touch more memory for them.
func (p *Pool) take() (b *block) {
	switch last := len(p.free) - 1; {
	case last >= 0:
		b, p.free = p.free[last], p.free[:last]
	case len(p.blocks) < p.total && p.idle.Len() <= p.total/4:
		b = &block{id: int32(len(p.blocks))}
		p.blocks = append(p.blocks, b)
	default:
		b = p.idle.Front().Value.(*block)
		p.forget(b)
	}
	p.hold(b)
	return b
}

func (p *Pool) forget(b *block) {
	if b.serial == 0 {
		return
	}
	delete(p.known, b.content)
	if p.recent[b.prefix] = slices.DeleteFunc(p.recent[b.prefix], func(other *block) bool { return other == b }); len(p.recent[b.prefix]) == 0 {
		delete(p.recent, b.prefix)
	}
	b.content, b.tokens, b.serial = content{}, nil, 0
}
