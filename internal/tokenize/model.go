package tokenize

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
)

// A piece is one token of a word. It starts where the one before it ends.
type piece struct {
	id  int32
	end int32 // in bytes
}

// A model cuts words into pieces. It is safe for concurrent use, given a workspace for each caller.
type model interface {
	// cut appends the pieces of a word, which is never empty, to work.pieces.
	cut(word []byte, work *workspace)
	// fuses says whether neighbouring pieces with this id are one token.
	fuses(id int32) bool
}

// workspace is memory that a model reuses from word to word.
type workspace struct {
	pieces  []piece
	symbols []symbol
	queue   mergeQueue
	paths   []path
}

const (
	cacheSlots    = 1 << 17
	maxCachedWord = 48 // bytes
)

// wordCache remembers the pieces of short words in a fixed number of slots, without locks.
// A word has two slots to choose from, and evicts another when both are taken.
type wordCache struct {
	seed  maphash.Seed
	slots [cacheSlots]atomic.Pointer[cachedWord]
}

type cachedWord struct {
	hash   uint64
	word   string
	pieces []piece
}

// pieces returns a slice that the caller must not change, and that is valid until work is used again.
func (c *wordCache) pieces(m model, word []byte, work *workspace) []piece {
	work.pieces = work.pieces[:0]
	if len(word) > maxCachedWord {
		m.cut(word, work)
		return work.pieces
	}
	hash := maphash.Bytes(c.seed, word)
	var slot *atomic.Pointer[cachedWord]
	for way := range uint64(2) {
		slot = &c.slots[hash%cacheSlots^way]
		entry := slot.Load()
		if entry == nil {
			break
		}
		if entry.hash == hash && entry.word == string(word) {
			return entry.pieces
		}
	}
	m.cut(word, work)
	slot.Store(&cachedWord{hash, string(word), slices.Clone(work.pieces)})
	return work.pieces
}
