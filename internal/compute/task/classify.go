package task

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

var classify = definition{
	name:      "classify",
	head:      graph.Sequence,
	suits:     func(m *config.Model) bool { return m.Config.Head == graph.Sequence },
	takesPair: true,
	images:    true,
	prepare:   prepareClassify,
	load:      onePass(bindClassify),
}

func prepareClassify(j *job) (prepareFunc, error) {
	if j.Choices != "" {
		return prepareEntailment(j)
	}
	return prepareInput(j)
}

func bindClassify(_ context.Context, m *config.Model, r *runner) (reader, error) {
	logits, labels, err := bindLogits(m, r, isRowLogits, "[rows, labels]")
	if err != nil {
		return nil, err
	}
	activate := softmax
	switch {
	case m.Config.ProblemType == "regression":
		activate = func([]float32) {}
	case m.Config.ProblemType == "multi_label_classification" || len(labels) == 1:
		activate = sigmoids
	}
	return func(j *job) ([]messages.Column, decodeFunc, error) {
		if j.Choices != "" {
			return readEntailment(j, logits)
		}
		columns, decode := labelling(j, labels, activate, func(row row) ([]float32, error) { return row.floats(logits, row.from) })
		return columns, decode, nil
	}, nil
}

// labelling gives a classifier's columns, from a row's logit for each label.
func labelling(j *job, labels []string, activate func([]float32), logits func(row) ([]float32, error)) ([]messages.Column, decodeFunc) {
	return j.labelColumns(), func(row row, values []messages.Value) error {
		scores, err := logits(row)
		if err != nil {
			return err
		}
		if !j.RawScores {
			activate(scores)
		}
		j.putLabel(values, labels, scores)
		return nil
	}
}

func (j *job) labelColumns() []messages.Column {
	columns := []messages.Column{{Name: "label", Type: messages.TextColumn}, {Name: "score", Type: messages.NumberColumn}}
	if j.TopK > 0 {
		columns = append(columns, messages.Column{Name: "scores", Type: messages.ScoresColumn})
	}
	return columns
}

func (j *job) putLabel(values []messages.Value, labels []string, scores []float32) {
	best := argmax(scores)
	values[0].Text, values[1].Number = labels[best], scores[best]
	if j.TopK > 0 {
		values[2].Scores = topScores(labels, scores, j.TopK)
	}
}

// isRowLogits admits a graph that returns one number for each row, with no axis for it.
func isRowLogits(o *output) bool {
	return o.perRow() || (o.unusable == nil && o.dtype == messages.Float32 && len(o.shape) == 0)
}

// bindLogits finds a classifier's output, and its labels.
func bindLogits(m *config.Model, r *runner, fits func(*output) bool, shape string) (*output, []string, error) {
	logits := r.pick(func(o *output) bool { return fits(o) && !slices.Contains(vectorNames, o.name) }, "logits")
	if logits == nil {
		return nil, nil, r.lacks("logits of shape " + shape)
	}
	r.use(logits)
	count, labels := 1, m.Config.Labels
	if r.labels != nil {
		labels = r.labels
	}
	if len(logits.shape) > 0 {
		count = logits.width()
	}
	if len(labels) == 0 {
		labels = config.NumberedLabels(count)
	}
	if len(labels) != count {
		return nil, nil, fmt.Errorf("config.json has %d labels, and the output is %v: correct its id2label", len(labels), logits)
	}
	return logits, labels, nil
}

func topScores(labels []string, scores []float32, k int) []messages.Score {
	ranked := make([]messages.Score, len(scores))
	for i, score := range scores {
		ranked[i] = messages.Score{Label: labels[i], Score: score}
	}
	slices.SortStableFunc(ranked, func(a, b messages.Score) int { return cmp.Compare(b.Score, a.Score) })
	return ranked[:min(k, len(ranked))]
}
