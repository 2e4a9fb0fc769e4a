package tokenize

import "fmt"

// bpe is byte-level BPE: a word starts as bytes, and neighbours are merged in the order that training found.
type bpe struct {
	byteIDs [256]int32 // -1 for a byte that is dropped
	merges  map[[2]int32]merge
}

type merge struct{ rank, id int32 }

func newBPE(spec *modelSpec) (model, error) {
	b := &bpe{merges: make(map[[2]int32]merge, len(spec.merges))}
	// The vocabulary spells a printable Latin-1 byte as itself, and the others as U+0100 onwards.
	substitute := rune(0x100)
	for i := range b.byteIDs {
		r := rune(i)
		if r <= ' ' || r >= 0x7F && r <= 0xA0 || r == 0xAD {
			r = substitute
			substitute++
		}
		if b.byteIDs[i] = spec.id(string(r)); b.byteIDs[i] < 0 && spec.unknown != "" {
			b.byteIDs[i] = spec.id(spec.unknown)
		}
	}
	for rank, pair := range spec.merges {
		left, right, joined := spec.id(pair[0]), spec.id(pair[1]), spec.id(pair[0]+pair[1])
		if min(left, right, joined) < 0 {
			return nil, fmt.Errorf("the merge of %q and %q is not in the vocabulary: use the files of one tokenizer", pair[0], pair[1])
		}
		b.merges[[2]int32{left, right}] = merge{int32(rank), joined}
	}
	return b, nil
}

func (*bpe) fuses(int32) bool { return false }

// A symbol is a node of a linked list, indexed by its first byte. Merging into its left neighbour sets its id to -1.
type symbol struct{ id, previous, next int32 }

func (b *bpe) cut(word []byte, work *workspace) {
	symbols, queue := work.symbols[:0], work.queue[:0]
	for _, c := range word {
		if i := int32(len(symbols)); b.byteIDs[c] >= 0 {
			symbols = append(symbols, symbol{b.byteIDs[c], i - 1, i + 1})
		}
	}
	n := int32(len(symbols))
	mergeAt := func(i int32) (merge, bool) {
		if i < 0 || symbols[i].next == n {
			return merge{}, false
		}
		m, ok := b.merges[[2]int32{symbols[i].id, symbols[symbols[i].next].id}]
		return m, ok
	}
	offer := func(i int32) {
		if m, ok := mergeAt(i); ok {
			queue.push(m.rank, i)
		}
	}
	for i := range n {
		offer(i)
	}
	for len(queue) > 0 {
		rank, i := queue.pop()
		m, ok := mergeAt(i)
		if !ok || m.rank != rank {
			continue // an earlier merge took one of the two
		}
		left, right := &symbols[i], &symbols[symbols[i].next]
		left.id, left.next, right.id = m.id, right.next, -1
		if left.next < n {
			symbols[left.next].previous = i
		}
		offer(left.previous)
		offer(i)
	}
	for i := int32(0); i < n; i = symbols[i].next {
		work.pieces = append(work.pieces, piece{symbols[i].id, symbols[i].next})
	}
	work.symbols, work.queue = symbols, queue
}

// mergeQueue is a heap ordered by rank, then position. Package heap would allocate for every entry.
type mergeQueue []uint64

func (q *mergeQueue) push(rank, position int32) {
	*q = append(*q, uint64(rank)<<32|uint64(position))
	h := *q
	for i := len(h) - 1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
}

func (q *mergeQueue) pop() (rank, position int32) {
	h, n := *q, len(*q)-1
	top := h[0]
	h[0], *q = h[n], h[:n]
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return int32(top >> 32), int32(top)
}
