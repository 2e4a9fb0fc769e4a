package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/messages"
)

// hypotheses puts each of a job's choices into its hypothesis, or into the usual one.
func (j *job) hypotheses(usual string) []string {
	texts := j.ChoiceList()
	for i, choice := range texts {
		texts[i] = strings.Replace(cmp.Or(j.Hypothesis, usual), messages.ChoiceMark, choice, 1)
	}
	return texts
}

// entailment is the place of that label among an NLI model's.
func (j *job) entailment() (int, error) {
	labels := j.model.Config.Labels
	i := slices.IndexFunc(labels, func(label string) bool { return strings.HasPrefix(strings.ToLower(label), "entail") })
	if i < 0 || len(labels) < 2 {
		return 0, option.Errorf("%s needs an NLI model, with the label entailment in its config.json, such as facebook/bart-large-mnli; this one has %.200s",
			option.Key("choices"), fmt.Sprint(labels))
	}
	return i, nil
}

// prepareEntailment makes a window of the text with each hypothesis.
func prepareEntailment(j *job) (prepareFunc, error) {
	if _, err := j.entailment(); err != nil {
		return nil, err
	}
	if j.pairs {
		given := option.Key("pair_column")
		if j.Query != "" {
			given = "query"
		}
		return nil, option.Errorf("%s makes each text's pair itself: leave out %s", option.Key("choices"), given)
	}
	hypotheses, options := j.hypotheses("This example is {}."), tokenize.Options{MaxLength: j.MaxLength, KeepSecond: true}
	for _, hypothesis := range hypotheses {
		if len(j.tokenizer.EncodePair("", hypothesis, options).IDs) >= j.MaxLength {
			return nil, option.Errorf("the hypothesis %.80q leaves no room for a text within %s", hypothesis, option.Key("max_length").Is(j.MaxLength))
		}
	}
	return func(source batch.Source) (batch.Prepared, error) {
		windows, truncated := make([]tokenize.Encoding, len(hypotheses)), false
		for i, hypothesis := range hypotheses {
			windows[i] = j.tokenizer.EncodePair(j.Prefix+source.Text, hypothesis, options)
			truncated = truncated || windows[i].Truncated
		}
		if truncated && j.Long == "error" {
			return batch.Prepared{}, j.tooLong()
		}
		row, err := j.row(windows...)
		row.Truncated = truncated
		return row, err
	}, nil
}

// readEntailment shares a score among the choices by how far each is entailed, or weighs each against its own contradiction.
func readEntailment(j *job, logits *output) ([]messages.Column, decodeFunc, error) {
	entailed, err := j.entailment()
	choices, activate, contradicted := j.ChoiceList(), softmax, 0
	if j.MultiLabel {
		activate = sigmoids
	}
	if entailed == 0 {
		contradicted = len(j.model.Config.Labels) - 1
	}
	columns, decode := labelling(j, choices, activate, func(row row) ([]float32, error) {
		if row.to-row.from != len(choices) {
			return nil, fmt.Errorf("%w: the row has %d windows for %d choices", messages.ErrMalformed, row.to-row.from, len(choices))
		}
		scores := make([]float32, len(choices))
		for i := range scores {
			all, err := row.floats(logits, row.from+i)
			if err != nil {
				return nil, err
			}
			if scores[i] = all[entailed]; j.MultiLabel {
				scores[i] -= all[contradicted]
			}
		}
		return scores, nil
	})
	return columns, decode, err
}
