package graph

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// This file puts a head on an encoder of text.

// states runs the encoder, and returns its result as float32.
func (m *model) states(b *builder, body params, firstOnly bool) value {
	return b.widen(m.encoder.encode(b, body, firstOnly))
}

func (m *model) pooled(b *builder, body params, p Pooling) value {
	if slices.Equal(p.Modes, []Mode{CLS}) && !p.ExcludePrompt {
		return m.states(b, body, true)
	}
	mask := AttentionMask
	if p.ExcludePrompt {
		mask = PoolingMask
	}
	x := m.states(b, body, false)
	args := []any{attr{"axis", 1}}
	for _, mode := range p.Modes {
		args = append(args, b.pool(x, m.encoder.dimensions().width, mode, b.floatMask(mask)))
	}
	return b.op("Concat", args...)
}

func (m *model) embedding(ctx context.Context, b *builder, body params) (value, int) {
	if len(m.Pooling.Modes) == 0 {
		check(errors.New("an embedding graph needs a pooling mode"))
	}
	x, width := m.pooled(b, body, m.Pooling), len(m.Pooling.Modes)*m.encoder.dimensions().width
	for _, dense := range m.folders[1:] {
		x, width = b.exact().denseModule(x, width, dense.config, newParams(ctx, dense.files))
	}
	return x, width
}

func (m *model) logits(b *builder, body params) (value, int) {
	c := m.folders[0].config
	encoder, ok := m.encoder.(classifier)
	if !ok || m.arch.generator != nil && m.Head != Sequence {
		fail(ErrUnsupported, "%s is built %s", setting(c, "", "model_type"), map[bool]string{false: "for embeddings only", true: "with no " + string(m.Head) + " head"}[ok])
	}
	whole := m.trainedHead(body)
	var x value
	labels := c.labels()
	switch picks, picky := encoder.(picker); {
	case m.Head == Span:
		x, labels = m.states(b, body, false), 2
	case m.Head == Token:
		x = m.states(b, body, false)
	case picky:
		x = b.pool(m.states(b, body, false), encoder.dimensions().width, encoder.sequencePooling(), picks.sequenceMask(b))
	default:
		x = m.pooled(b, body, Pooling{Modes: []Mode{encoder.sequencePooling()}})
	}
	return encoder.head(b.exact(), whole, m.Head, x, labels), labels
}

func (c config) labels() int {
	if named := len(setting(c, config{}, "id2label")); named > 0 {
		return named
	}
	return c.size(2, "num_labels")
}

// classSuffixes are the classes of transformers whose heads can have the same tensors, and differ in meaning.
var classSuffixes = map[string]Head{
	"ForSequenceClassification": Sequence,
	"ForTokenClassification":    Token,
	"ForQuestionAnswering":      Span,
	"ForMultipleChoice":         "multiple-choice",
}

// lastLayers are the names that the last layer of a head has.
var lastLayers = []string{"classifier.weight", "classifier.out_proj.weight", "qa_outputs.weight", "score.weight", "classification_head.out_proj.weight"}

// trainedHead returns the module that holds the encoder and the head that was asked for.
func (m *model) trainedHead(body params) params {
	for _, class := range setting[[]string](m.folders[0].config, nil, "architectures") {
		for suffix, head := range classSuffixes {
			if strings.HasSuffix(class, suffix) && head != m.Head {
				fail(ErrNoHead, "it is a %s, and the task needs a %s head", class, m.Head)
			}
		}
	}
	whole, module := body.parent()
	if !slices.ContainsFunc(lastLayers, whole.has) {
		fail(ErrNoHead, "it has no %s head of transformers", m.Head)
	}
	if module != m.arch.module {
		fail(ErrUnusedWeights, "its encoder is named %q and not %q, so its head is not one of transformers", module, m.arch.module)
	}
	return whole
}

// verdict is the logit of one token less that of another, after each row's last token: [rows, 1].
func (m *model) verdict(b *builder, body params) value {
	decoder, ok := m.encoder.(llama)
	if !ok {
		fail(ErrUnsupported, "only a decoder of Llama's kind is built to score by a token's logit")
	}
	whole, _ := body.parent()
	_, table := whole.withHead(llamaEmbeddings, llamaSibling, decoder.tied, decoder.sizes)
	x := m.pooled(b, body, Pooling{Modes: []Mode{LastToken}})
	logit := func(token int) value {
		if token < 0 || token >= decoder.vocabulary {
			fail(ErrMissingWeights, "it scores by the token %d, and has only %d", token, decoder.vocabulary)
		}
		y := b.exact().linear(x, linear{in: decoder.width, out: 1, weight: table.part(token*decoder.width, decoder.width)})
		if limit := decoder.logitCap(); limit != 0 {
			return b.softCap(y, limit)
		}
		return y
	}
	if len(m.Verdict) == 1 {
		return logit(m.Verdict[0])
	}
	return b.op("Sub", logit(m.Verdict[0]), logit(m.Verdict[1]))
}
