package task

import (
	"errors"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/tokenize"
)

// prepareInput is the first half of every task that reads an image, or one window of a text or of a pair.
func prepareInput(j *job) (prepareFunc, error) {
	if j.pictures != nil && (!j.imageless || !j.model.Config.Captions) {
		return prepareImage(j)
	}
	return func(source batch.Source) (batch.Prepared, error) {
		encoding := j.encode(source.Text, source.Pair)
		if encoding.Truncated && j.Long == "error" {
			return batch.Prepared{}, j.tooLong()
		}
		return j.row(encoding)
	}, nil
}

func (j *job) tooLong() error {
	return option.Errorf("the text is longer than the limit of %d tokens (%s)", j.MaxLength, option.Key("long").Is("error"))
}

var errNoTokens = errors.New("the text has no tokens, and this model's tokenizer adds none")

// row makes a row of one or more windows. Token types travel only if the tokenizer gives them, which it does for all
// of a job's rows or for none.
func (j *job) row(windows ...tokenize.Encoding) (batch.Prepared, error) {
	if len(windows[0].IDs) == 0 {
		return batch.Prepared{}, errNoTokens
	}
	ids := make([][]int32, len(windows))
	for i := range windows {
		ids[i] = windows[i].IDs
	}
	row := batch.Prepared{Sequences: []batch.Sequence{{Name: graph.InputIDs, Windows: ids}}, Truncated: len(windows) == 1 && windows[0].Truncated}
	if j.model.TokenTypes && windows[0].TypeIDs != nil {
		types := make([][]int32, len(windows))
		for i := range windows {
			types[i] = windows[i].TypeIDs
		}
		row.Sequences = append(row.Sequences, batch.Sequence{Name: graph.TokenTypeIDs, Windows: types})
	}
	return row, nil
}

func (j *job) encode(text, pair string) tokenize.Encoding {
	text = j.Prefix + text
	if j.model.Sentence.LowerCase {
		text, pair = lowerCase(text), lowerCase(pair)
	}
	options := tokenize.Options{MaxLength: j.MaxLength, Language: j.SourceLanguage}
	if j.pairs {
		return j.tokenizer.EncodePair(text, pair, options)
	}
	encoding := j.tokenizer.Encode(text, options)
	if c := &j.model.Config; c.FullRows { // SigLIP was trained to read its padding
		encoding.IDs = append(encoding.IDs, slices.Repeat([]int32{max(j.tokenizer.PadID(), 0)}, max(c.Positions-len(encoding.IDs), 0))...)
	}
	return encoding
}

// lowerCase follows the Lowercase normalizer, which differs from Go's only in keeping the dot of İ.
func lowerCase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}
