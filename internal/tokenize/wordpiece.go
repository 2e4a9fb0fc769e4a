package tokenize

import (
	"fmt"
	"unicode/utf8"

	sugarme "github.com/sugarme/tokenizer/model"
	"github.com/sugarme/tokenizer/model/wordpiece"
)

// maxWordPieceRunes is the most that max_input_chars_per_word may be.
const maxWordPieceRunes = 1000

type wordPiece struct {
	inner    wordpiece.WordPiece
	unknown  int32
	maxRunes int
}

func newWordPiece(spec *modelSpec) (model, error) {
	unknown, ok := spec.ids[spec.unknown]
	if !ok {
		return nil, fmt.Errorf("the unknown token %q is not in the vocabulary: correct unk_token in tokenizer_config.json", spec.unknown)
	}
	if spec.maxWordRunes >= maxWordPieceRunes {
		return nil, unsupported("model", fmt.Sprintf("WordPiece with max_input_chars_per_word of %d", spec.maxWordRunes))
	}
	vocab := sugarme.Vocab(spec.ids)
	inner := wordpiece.NewWordPieceBuilder().Vocab(&vocab).UnkToken(spec.unknown).
		ContinuingSubwordPrefix(spec.subwordPrefix).MaxInputCharsPerWord(spec.maxWordRunes).Build()
	return &wordPiece{inner, int32(unknown), spec.maxWordRunes}, nil
}

func (w *wordPiece) fuses(id int32) bool { return id == w.unknown }

func (w *wordPiece) cut(word []byte, work *workspace) {
	if len(word) > utf8.UTFMax*w.maxRunes {
		work.pieces = append(work.pieces, piece{w.unknown, int32(len(word))})
		return
	}
	// Its only error is a missing unknown token, which newWordPiece rules out.
	tokens, _ := w.inner.Tokenize(string(word))
	end := 0
	for _, tok := range tokens {
		for range tok.Offsets[1] - tok.Offsets[0] {
			_, size := utf8.DecodeRune(word[end:])
			end += size
		}
		work.pieces = append(work.pieces, piece{int32(tok.Id), int32(end)})
	}
}
