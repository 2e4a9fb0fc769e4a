package tokenize

import (
	"errors"
	"slices"
	"unicode/utf8"
)

// unknownPenalty is how far an unknown character scores below the rarest piece.
const unknownPenalty = 10

// unigram cuts a word into the pieces whose scores have the highest sum.
type unigram struct {
	pieces       trie
	scores       []float64
	unknown      int32
	unknownScore float64
}

func newUnigram(spec *modelSpec) (model, error) {
	if spec.unknownID < 0 || spec.unknownID >= len(spec.scores) {
		return nil, errors.New("the Unigram model in tokenizer.json has no unk_id, so it would fail on any new character: " +
			"train it with an unk_token")
	}
	u := &unigram{scores: spec.scores, unknown: int32(spec.unknownID), unknownScore: slices.Min(spec.scores) - unknownPenalty}
	u.pieces.edges = make(map[uint64]trieNode, 2*len(spec.names))
	for id, name := range spec.names {
		u.pieces.put(name, int32(id))
	}
	return u, nil
}

func (u *unigram) fuses(id int32) bool { return id == u.unknown }

// A path is the best way found to reach a byte of the word, by its last piece.
type path struct {
	score  float64
	id     int32
	length int32 // of that piece; 0 until there is one
}

func (u *unigram) cut(word []byte, work *workspace) {
	paths := append(work.paths[:0], make([]path, len(word)+1)...)
	offer := func(start, end int, id int32, score float64) {
		if score += paths[start].score; paths[end].length == 0 || score > paths[end].score {
			paths[end] = path{score, id, int32(end - start)}
		}
	}
	for start := 0; start < len(word); {
		_, first := utf8.DecodeRune(word[start:])
		known := false
		for node, ok, end := (trieNode{}), true, start; end < len(word); {
			r, size := utf8.DecodeRune(word[end:])
			if node, ok = u.pieces.step(node, r); !ok {
				break
			}
			if end += size; node.value >= 0 {
				offer(start, end, node.value, u.scores[node.value])
				known = known || end == start+first
			}
		}
		if !known {
			offer(start, start+first, u.unknown, u.unknownScore)
		}
		start += first
	}
	for end, later := int32(len(word)), int32(-1); end > 0; end -= paths[end].length {
		id := paths[end].id
		if id != later || !u.fuses(id) {
			work.pieces = append(work.pieces, piece{id, end})
		}
		later = id
	}
	slices.Reverse(work.pieces)
	work.paths = paths
}
