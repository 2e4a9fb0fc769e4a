package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

var embed = definition{
	name: "embed",
	head: graph.Embedding,
	suits: func(m *config.Model) bool {
		return m.Config.Head == graph.Embedding || (m.Sentence.HasModules && !m.Sentence.CrossEncoder)
	},
	images:  true,
	prepare: prepareEmbed,
	load:    onePass(bindEmbed),
}

// The names that exports give to vectors, which are never logits. BERT's pooler_output is no sentence embedding either.
var (
	tokenVectorNames = []string{"last_hidden_state", "token_embeddings"}
	rowVectorNames   = []string{"sentence_embedding", "embedding", "embeddings"}
	vectorNames      = slices.Concat(tokenVectorNames, rowVectorNames, []string{"pooler_output"})
)

func prepareEmbed(j *job) (prepareFunc, error) {
	// An exported graph's width is known only to a worker, which checks again.
	if j.model.ONNX == "" {
		if err := j.checkDimensions(embeddingWidth(j.model, j.model.Config.Width)); err != nil {
			return nil, err
		}
	}
	return prepareInput(j)
}

func (j *job) checkDimensions(width int) error {
	if j.Dimensions > width {
		return option.Errorf("%s is more than the %d that the model has", option.Key("dimensions").Is(j.Dimensions), width)
	}
	return nil
}

func embeddingWidth(m *config.Model, tokenWidth int) int {
	if dense := m.Sentence.Dense; len(dense) > 0 {
		return dense[len(dense)-1].Out
	}
	return tokenWidth * len(m.Sentence.Pooling.Modes)
}

// promptLength counts the prompt's tokens and those before it, as sentence-transformers does.
func (j *job) promptLength() int {
	if j.Prefix == "" {
		return 0
	}
	const closingToken = 1
	return len(j.encode("", "").IDs) - min(closingToken, j.tokenizer.SpecialTokens(false))
}

func bindEmbed(ctx context.Context, m *config.Model, r *runner) (reader, error) {
	vectors, err := pickVectors(m, r)
	if err != nil {
		return nil, err
	}
	r.use(vectors)
	r.meanPooledByDefault = !m.Sentence.HasModules && !m.Config.Images && (!r.exported || vectors.perToken())
	width, vectorOf := vectors.width(), func(row row) ([]float32, error) { return row.floats(vectors, row.from) }
	if vectors.perToken() {
		if vectorOf, err = newPooler(ctx, m, r, vectors); err != nil {
			return nil, err
		}
		width = embeddingWidth(m, width)
	}
	pooledInside := r.exported && vectors.perRow()
	normalized := (m.Sentence.Normalize && m.Sentence.Unsupported == nil) || (pooledInside && vectors.unitLength)
	columns := []messages.Column{{Name: "embedding", Type: messages.TensorColumn, DType: messages.Float32, Rank: 1}}

	return func(j *job) ([]messages.Column, decodeFunc, error) {
		unit := *cmp.Or(j.Normalize, &normalized)
		switch {
		case pooledInside && vectors.unitLength && !unit:
			return nil, nil, option.Errorf("%s cannot apply: the graph normalizes its own output", option.Key("normalize").Is(false))
		case pooledInside && m.Sentence.Pooling.ExcludePrompt && j.Prefix != "":
			return nil, nil, errors.New("the model leaves its prompt out of the pooling, and a graph that pools by itself cannot: export it with last_hidden_state as its output")
		}
		shape := []int{min(width, cmp.Or(j.Dimensions, m.Sentence.TruncateDim, width))}
		// A cut that was saved with the model comes after its Normalize module. One that a job asks for comes before.
		normalizeFirst := j.Dimensions == 0 && j.Normalize == nil
		return columns, func(row row, values []messages.Value) error {
			vector, err := vectorOf(row)
			if err != nil {
				return err
			}
			switch {
			case unit && normalizeFirst:
				normalize(vector)
			case unit:
				normalize(vector[:shape[0]])
			}
			tensor := messages.NewTensor(vector[:shape[0]], shape...)
			values[0].Tensor = &tensor
			return nil
		}, j.checkDimensions(width)
	}, nil
}

// pickVectors prefers token vectors when the folder says how to pool them, and otherwise the graph's own pooling.
func pickVectors(m *config.Model, r *runner) (*output, error) {
	if !r.exported {
		return r.outputs[0], nil
	}
	perToken := r.pick(func(o *output) bool {
		return o.perToken() && o.name != "logits" && (m.Config.Width == 0 || o.width() == m.Config.Width)
	}, tokenVectorNames...)
	perRow := r.pick(func(o *output) bool { return o.perRow() && slices.Contains(rowVectorNames, o.name) }, rowVectorNames...)
	switch s := &m.Sentence; {
	case s.Unsupported != nil && perRow == nil:
		return nil, fmt.Errorf("%w, and %w", s.Unsupported, r.lacks("an output named sentence_embedding instead"))
	case perToken != nil && s.Unsupported == nil && (s.HasModules || perRow == nil):
		return perToken, nil
	case perRow != nil && s.HasModules && s.Unsupported == nil && m.Config.Width > 0 && perRow.width() != embeddingWidth(m, m.Config.Width):
		return nil, fmt.Errorf("modules.json makes %d values, and the output is %v: export the model again", embeddingWidth(m, m.Config.Width), perRow)
	case perRow != nil:
		return perRow, nil
	}
	return nil, r.lacks("an output named last_hidden_state, of shape [rows, length, width], or sentence_embedding, of shape [rows, width]")
}
