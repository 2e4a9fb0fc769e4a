package messages

import (
	"errors"
	"fmt"
	"math"
	"regexp"
)

// Options are a job's choices about how its rows are computed. The zero value of each means the
// model's own default. A task refuses an option that does not apply to it.
type Options struct {
	// Prefix is put before every text.
	Prefix string `msgpack:"prefix,omitempty" json:"prefix,omitempty"`
	// PromptName picks a prefix from the model's config_sentence_transformers.json.
	PromptName string `msgpack:"prompt_name,omitempty" json:"prompt_name,omitempty"`
	// MaxLength is the most tokens that the model reads at once.
	MaxLength int `msgpack:"max_length,omitempty" json:"max_length,omitempty"`
	// Long says what happens to a longer text: "truncate" or "error".
	Long string `msgpack:"long,omitempty" json:"long,omitempty"`

	// Normalize scales embeddings to unit length, or leaves them as pooled.
	Normalize *bool `msgpack:"normalize,omitempty" json:"normalize,omitempty"`
	// Dimensions keeps an embedding's first values.
	Dimensions int `msgpack:"dimensions,omitempty" json:"dimensions,omitempty"`

	// TopK adds a column with this many of a classifier's best labels.
	TopK int `msgpack:"top_k,omitempty" json:"top_k,omitempty"`
	// RawScores gives a classifier's or a reranker's logits, with no softmax or other activation.
	RawScores bool `msgpack:"raw_scores,omitempty" json:"raw_scores,omitempty"`

	// Aggregation groups tokens into entities: "none", "simple", "first", "average" or "max".
	Aggregation string `msgpack:"aggregation,omitempty" json:"aggregation,omitempty"`
	// Stride is the number of tokens that neighbouring windows of a long text share.
	Stride *int `msgpack:"stride,omitempty" json:"stride,omitempty"`

	// These take the place of the same settings in a model's generation_config.json.
	MaxNewTokens      int      `msgpack:"max_new_tokens,omitempty" json:"max_new_tokens,omitempty"`
	MinNewTokens      *int     `msgpack:"min_new_tokens,omitempty" json:"min_new_tokens,omitempty"`
	NumBeams          int      `msgpack:"num_beams,omitempty" json:"num_beams,omitempty"`
	LengthPenalty     *float64 `msgpack:"length_penalty,omitempty" json:"length_penalty,omitempty"`
	RepetitionPenalty *float64 `msgpack:"repetition_penalty,omitempty" json:"repetition_penalty,omitempty"`
	NoRepeatNGramSize *int     `msgpack:"no_repeat_ngram_size,omitempty" json:"no_repeat_ngram_size,omitempty"`
	// Strip is a regular expression whose matches are removed from generated text.
	Strip string `msgpack:"strip,omitempty" json:"strip,omitempty"`

	// MaxPixels and MinPixels bound the area that an image is resized to.
	MaxPixels int `msgpack:"max_pixels,omitempty" json:"max_pixels,omitempty"`
	MinPixels int `msgpack:"min_pixels,omitempty" json:"min_pixels,omitempty"`
}

// Check refuses values that no model could follow. Its errors name a job's flags.
func (o *Options) Check() error {
	for _, count := range []struct {
		flag  string
		value *int
	}{
		{"--max-length", &o.MaxLength}, {"--dimensions", &o.Dimensions}, {"--top-k", &o.TopK}, {"--stride", o.Stride},
		{"--max-new-tokens", &o.MaxNewTokens}, {"--min-new-tokens", o.MinNewTokens}, {"--num-beams", &o.NumBeams},
		{"--no-repeat-ngram-size", o.NoRepeatNGramSize}, {"--max-pixels", &o.MaxPixels}, {"--min-pixels", &o.MinPixels},
	} {
		if count.value != nil && *count.value < 0 {
			return fmt.Errorf("%s cannot be negative", count.flag)
		}
	}
	finite := func(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
	switch {
	case o.Long != "" && o.Long != "truncate" && o.Long != "error":
		return fmt.Errorf("--long is truncate or error, not %q", o.Long)
	case o.LengthPenalty != nil && !finite(*o.LengthPenalty):
		return errors.New("--length-penalty must be a finite number")
	case o.RepetitionPenalty != nil && (!finite(*o.RepetitionPenalty) || *o.RepetitionPenalty <= 0):
		return errors.New("--repetition-penalty must be a number above 0, and 1 means none")
	case o.MinNewTokens != nil && o.MaxNewTokens > 0 && *o.MinNewTokens > o.MaxNewTokens:
		return fmt.Errorf("--min-new-tokens %d is more than --max-new-tokens %d", *o.MinNewTokens, o.MaxNewTokens)
	case o.MaxPixels > 0 && o.MinPixels > o.MaxPixels:
		return fmt.Errorf("--min-pixels %d is more than --max-pixels %d", o.MinPixels, o.MaxPixels)
	case o.Strip == "":
		return nil
	}
	if _, err := regexp.Compile(o.Strip); err != nil {
		return fmt.Errorf("--strip needs a regular expression in RE2's syntax, which has no lookaround or backreference: %w", err)
	}
	return nil
}
