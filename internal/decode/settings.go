package decode

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// EarlyStopping says when a beam search that has enough finished beams ends.
type EarlyStopping int

// The values of transformers' early_stopping.
const (
	Heuristic EarlyStopping = iota // false: when no running beam scores better at its present length
	Early                          // true: at once
	Never                          // "never": when no running beam could score better at any length
)

// Settings are the part of transformers' GenerationConfig that is followed.
type Settings struct {
	// Start is the first token of an encoder-decoder's output. It stands for the prompt in the settings below.
	Start int32
	EOS   []int32

	// MaxLength and MinLength count the prompt too. Zero is no limit, but one of the two maxima must be set.
	MaxNewTokens, MinNewTokens int
	MaxLength, MinLength       int

	// NumBeams under 2 is greedy search.
	NumBeams int
	// LengthPenalty is the power of its length that divides a finished beam's score. transformers' default is 1.
	LengthPenalty float64
	EarlyStopping EarlyStopping

	// RepetitionPenalty is off at 0 and at 1.
	RepetitionPenalty float64
	NoRepeatNGramSize int
	BadWords          [][]int32
	// Suppress are never generated, and BeginSuppress never first.
	Suppress, BeginSuppress []int32
	// ForcedBOS follows a prompt of one token. ForcedEOS is the last token that the limits allow.
	ForcedBOS, ForcedEOS []int32
}

// Validate refuses settings that cannot be followed for a model with that many tokens.
func (s Settings) Validate(vocabulary int) error {
	switch {
	case min(s.MaxNewTokens, s.MinNewTokens, s.MaxLength, s.MinLength, s.NumBeams, s.NoRepeatNGramSize) < 0:
		return errors.New("lengths, num_beams and no_repeat_ngram_size cannot be negative")
	case s.MaxNewTokens == 0 && s.MaxLength == 0:
		return errors.New("max_new_tokens or max_length must be set")
	case !(s.RepetitionPenalty >= 0) || math.IsInf(s.RepetitionPenalty, 0):
		return fmt.Errorf("repetition_penalty is %g, and must be a positive number", s.RepetitionPenalty)
	case s.LengthPenalty*0 != 0:
		return fmt.Errorf("length_penalty is %g, and must be a number", s.LengthPenalty)
	case slices.ContainsFunc(s.BadWords, func(word []int32) bool { return len(word) == 0 }):
		return errors.New("bad_words_ids has an empty word")
	}
	for _, list := range []struct {
		name string
		ids  []int32
	}{
		{"decoder_start_token_id", []int32{s.Start}},
		{"bad_words_ids", slices.Concat(s.BadWords...)},
		{"forced_bos_token_id", s.ForcedBOS},
		{"forced_eos_token_id", s.ForcedEOS},
	} {
		if i := slices.IndexFunc(list.ids, outside(vocabulary)); i >= 0 {
			return fmt.Errorf("%s has the token %d, and the model has only %d", list.name, list.ids[i], vocabulary)
		}
	}
	return nil
}

func outside(vocabulary int) func(id int32) bool {
	return func(id int32) bool { return id < 0 || int(id) >= vocabulary }
}

func (s *Settings) beams() int { return max(1, s.NumBeams) }

// limit is the most new tokens after a prompt of that length, in a model with that many positions (0 for any).
func (s *Settings) limit(prompt, positions int) int {
	limit := math.MaxInt32
	if s.MaxNewTokens > 0 {
		limit = s.MaxNewTokens
	}
	for _, length := range []int{s.MaxLength, positions} {
		if length > 0 {
			limit = min(limit, length-prompt)
		}
	}
	return limit
}
