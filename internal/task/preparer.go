package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/batch"
	"github.com/stoker/stoker/internal/graph"
	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/internal/tokenize"
	"github.com/stoker/stoker/messages"
)

// Preparer turns rows into model inputs. It is safe for concurrent use.
type Preparer struct {
	model       *model.Model
	task        *definition
	tokenizer   *tokenize.Tokenizer
	maxLength   int
	fingerprint string
}

// NewPreparer loads the model's tokenizer. An empty task is read from the model's files.
func NewPreparer(m *model.Model, task string) (*Preparer, error) {
	definition, err := find(m, task)
	if err != nil {
		return nil, err
	}
	tokenizer, err := tokenize.Load(m.EncoderDir)
	if err != nil {
		return nil, err
	}
	s := m.Sentence
	const usualMaxLength = 512
	maxLength := cmp.Or(s.MaxLength, tokenizer.ModelMaxLength(), m.Config.Positions, usualMaxLength)
	maxLength = min(maxLength, cmp.Or(m.Config.Positions, maxLength))
	fingerprint := digest(definition.name, tokenizer.Fingerprint(), maxLength, m.TokenTypes, s.LowerCase, s.Prompts, s.DefaultPrompt)
	return &Preparer{m, definition, tokenizer, maxLength, fingerprint}, nil
}

// Task is the task's name.
func (p *Preparer) Task() string { return p.task.name }

// Fingerprint covers everything, other than a job's options, that decides a row's inputs.
func (p *Preparer) Fingerprint() string { return p.fingerprint }

// For returns the function that prepares a job's rows, which is safe for concurrent use. An error from For refuses
// the whole job, and one from the function fails its row.
func (p *Preparer) For(opts messages.Options, parts batch.Parts) (func(batch.Source) (batch.Row, error), error) {
	if parts.Image {
		return nil, fmt.Errorf("%s reads only text: leave out --image-column, or use a model that reads images", p.model.Source)
	}
	if p.task.needsPair && !parts.Pair {
		return nil, fmt.Errorf("%s scores pairs of texts: name the second text's column with --pair-column", p.task.name)
	}
	j, err := p.newJob(opts, parts.Pair)
	if err != nil {
		return nil, err
	}
	return p.task.prepare(j)
}

// Probe is a row that costs next to nothing, with its options, for checking a device.
func (p *Preparer) Probe() (messages.Options, batch.Row, error) {
	prepare, err := p.For(messages.Options{}, batch.Parts{Text: true, Pair: p.task.needsPair})
	if err != nil {
		return messages.Options{}, batch.Row{}, err
	}
	row, err := prepare(batch.Source{Text: "a", Pair: "a"})
	return messages.Options{}, row, err
}

// A job is a job's options, checked, with the model's defaults filled in.
type job struct {
	*Preparer
	messages.Options
	pairs bool
}

// textFlags apply to every task that reads one window of a text.
var textFlags = []string{"--prefix", "--prompt-name", "--long"}

func (p *Preparer) newJob(opts messages.Options, pairs bool) (*job, error) {
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"--pair-column", pairs}, {"--prefix", opts.Prefix != ""}, {"--prompt-name", opts.PromptName != ""},
		{"--long", opts.Long != ""}, {"--[no-]normalize", opts.Normalize != nil}, {"--dimensions", opts.Dimensions != 0},
		{"--top-k", opts.TopK != 0}, {"--aggregation", opts.Aggregation != ""}, {"--stride", opts.Stride != nil},
		{"--raw-scores", opts.RawScores}, {"--strip", opts.Strip != ""}, {"--num-beams", opts.NumBeams != 0},
		{"--max-new-tokens", opts.MaxNewTokens != 0}, {"--min-new-tokens", opts.MinNewTokens != nil},
		{"--length-penalty", opts.LengthPenalty != nil}, {"--repetition-penalty", opts.RepetitionPenalty != nil},
		{"--no-repeat-ngram-size", opts.NoRepeatNGramSize != nil}, {"--max-pixels", opts.MaxPixels != 0}, {"--min-pixels", opts.MinPixels != 0},
	} {
		if flag.given && !slices.Contains(p.task.flags, flag.name) {
			return nil, fmt.Errorf("%s does not apply to %s, which is this model's task: leave it out, or choose another --task",
				flag.name, p.task.name)
		}
	}
	if opts.Long != "" && opts.Long != "truncate" && opts.Long != "error" {
		return nil, fmt.Errorf("--long is truncate or error, not %q", opts.Long)
	}
	if opts.Dimensions < 0 || opts.TopK < 0 {
		return nil, errors.New("--dimensions and --top-k cannot be negative")
	}
	j := &job{p, opts, pairs}
	return j, errors.Join(j.settleLength(), j.settlePrefix())
}

func (j *job) settleLength() error {
	j.MaxLength = cmp.Or(j.MaxLength, j.maxLength)
	if positions := j.model.Config.Positions; positions > 0 && j.MaxLength > positions {
		return fmt.Errorf("--max-length %d is more than the %d positions that the model has", j.MaxLength, positions)
	}
	if special := j.tokenizer.SpecialTokens(j.pairs); j.MaxLength <= special {
		return fmt.Errorf("--max-length %d leaves no room for text beside the model's %d special tokens", j.MaxLength, special)
	}
	return nil
}

func (j *job) settlePrefix() error {
	sentence := &j.model.Sentence
	prompt, known := sentence.Prompts[j.PromptName]
	switch {
	case j.PromptName == "":
		j.Prefix = cmp.Or(j.Prefix, sentence.DefaultPrompt)
	case j.Prefix != "":
		return errors.New("--prefix and --prompt-name both say what comes before the text: give one of them")
	case len(sentence.Prompts) == 0:
		return fmt.Errorf("--prompt-name %q: the model names no prompts; give the prompt's text with --prefix", j.PromptName)
	case !known:
		return fmt.Errorf("--prompt-name %q is not one of the model's prompts: %s",
			j.PromptName, strings.Join(slices.Sorted(maps.Keys(sentence.Prompts)), ", "))
	default:
		j.Prefix = prompt
	}
	return nil
}

// prepareText is the first half of every task that reads one window of a text or of a pair.
func prepareText(j *job) (prepareFunc, error) {
	return func(source batch.Source) (batch.Row, error) {
		encoding := j.encode(source.Text, source.Pair)
		if encoding.Truncated && j.Long == "error" {
			return batch.Row{}, fmt.Errorf("the text is longer than the limit of %d tokens (--long error)", j.MaxLength)
		}
		return j.row(encoding)
	}, nil
}

var errNoTokens = errors.New("the text has no tokens, and this model's tokenizer adds none")

// row makes a row of one or more windows. Token types travel only if the tokenizer gives them, which it does for all
// of a job's rows or for none.
func (j *job) row(windows ...tokenize.Encoding) (batch.Row, error) {
	if len(windows[0].IDs) == 0 {
		return batch.Row{}, errNoTokens
	}
	ids := make([][]int32, len(windows))
	for i := range windows {
		ids[i] = windows[i].IDs
	}
	row := batch.Row{Sequences: []batch.Sequence{{Name: graph.InputIDs, Windows: ids}}, Truncated: len(windows) == 1 && windows[0].Truncated}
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
	options := tokenize.Options{MaxLength: j.MaxLength}
	if j.pairs {
		return j.tokenizer.EncodePair(text, pair, options)
	}
	return j.tokenizer.Encode(text, options)
}

// lowerCase follows the Lowercase normalizer, which differs from Go's only in keeping the dot of İ.
func lowerCase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", parts))
	return hex.EncodeToString(sum[:16])
}
