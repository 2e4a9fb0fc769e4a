package task

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/messages"
)

// qa finds the answer to a row's text in its pair. An exported graph's default is raw, which checkpoints hold.
var qa = definition{
	name:      "qa",
	head:      graph.Span,
	suits:     func(m *config.Model) bool { return m.Config.Head == graph.Span && m.ONNX == "" },
	takesPair: true,
	needsPair: true,
	prepare:   prepareQA,
	load:      onePass(bindQA),
}

// These are the question-answering pipeline's.
const (
	usualPassage, usualOverlap, usualAnswer = 384, 128, 15
	// spansPerWindow compete. Several can be one answer, once they are widened to whole words.
	spansPerWindow = 12
)

func prepareQA(j *job) (prepareFunc, error) {
	stride := *cmp.Or(j.Stride, new(min(j.MaxLength/2, usualOverlap)))
	if room := j.MaxLength - j.tokenizer.SpecialTokens(true); j.Stride != nil && stride >= room {
		return nil, option.Errorf("%s must be less than the %d tokens of text that a window holds", option.Key("stride").Is(stride), room)
	}
	return func(source batch.Source) (batch.Prepared, error) {
		if strings.TrimSpace(source.Text) == "" {
			return batch.Prepared{}, errors.New("the question is empty")
		}
		asked := len(j.tokenizer.EncodePair(source.Text, "", tokenize.Options{MaxLength: j.MaxLength}).IDs)
		// A byte is at most one token, and each window moves on by this many.
		if len(source.Pair)/max(j.MaxLength-asked-stride, 1)*j.MaxLength > maxWindowTokens {
			return batch.Prepared{}, option.Errorf("a context of %d bytes makes too many windows at %s: lower that, or split the text",
				len(source.Pair), option.Key("stride").Is(stride))
		}
		passages, err := j.tokenizer.Passages(source.Text, source.Pair, j.MaxLength, stride)
		if err != nil {
			return batch.Prepared{}, err
		}
		if slices.Max(passages[0].Words) == 0 {
			return batch.Prepared{}, errors.New("the context is empty")
		}
		windows := make([]tokenize.Encoding, len(passages))
		for w, p := range passages {
			windows[w] = p.Encoding
			for i, word := range p.Words {
				if p.Special[i] = word == 0; p.Special[i] {
					p.Offsets[i] = tokenize.Span{} // the question's are not into this text
				}
			}
		}
		row, err := j.row(windows...)
		row.Extra = encodeSpans(source.Pair, windows, func(w, i int) role {
			if words := passages[w].Words; i > 0 && words[i] == words[i-1] {
				return continuation
			}
			return wordStart
		})
		return row, err
	}, nil
}

// An answer is a run of a context's code points, or before it is aligned, of a window's tokens.
type answer struct {
	start, end int
	score      float32
}

func bindQA(_ context.Context, _ *config.Model, r *runner) (reader, error) {
	logitsOf, err := spanLogits(r)
	columns := []messages.Column{
		{Name: "answer", Type: messages.TextColumn}, {Name: "score", Type: messages.NumberColumn},
		{Name: "start", Type: messages.TensorColumn, DType: messages.Int64}, {Name: "end", Type: messages.TensorColumn, DType: messages.Int64},
	}
	return func(j *job) ([]messages.Column, decodeFunc, error) {
		return columns, func(row row, values []messages.Value) error {
			text, windows, err := decodeSpans(row.extra, row.in.lengths[row.from:row.to])
			if err != nil {
				return err
			}
			var answers []answer
			places, none := map[string]int{}, answer{score: 1}
			for w, spans := range windows {
				starts, ends, err := logitsOf(row, row.from+w)
				if err != nil {
					return err
				}
				classToken := j.tokenizer.Token(row.in.ids[(row.from+w)*row.in.width]) == j.classToken
				none.score = min(none.score, likelihoods(starts, spans, classToken)*likelihoods(ends, spans, classToken))
				for _, found := range bestSpans(starts, ends, spans, cmp.Or(j.MaxAnswerLength, usualAnswer)) {
					found = found.inWords(spans)
					words := lowerCase(string(text[found.start:found.end]))
					if place, seen := places[words]; seen {
						answers[place].score += found.score
					} else {
						places[words], answers = len(answers), append(answers, found)
					}
				}
			}
			if j.AllowNoAnswer || answers == nil {
				answers = append(answers, none)
			}
			best := slices.MaxFunc(answers, func(a, b answer) int { return cmp.Compare(a.score, b.score) })
			values[0].Text, values[1].Number = string(text[best.start:best.end]), best.score
			values[2].Tensor, values[3].Tensor = new(messages.NewTensor([]int64{int64(best.start)})), new(messages.NewTensor([]int64{int64(best.end)}))
			return nil
		}, nil
	}, err
}

// spanLogits reads a built graph's one output, or the two that an exported one has.
func spanLogits(r *runner) (func(r row, entry int) (starts, ends []float32, err error), error) {
	if !r.exported {
		r.use(r.outputs[0])
		return func(row row, entry int) (starts, ends []float32, err error) {
			both, err := row.floats(r.outputs[0], entry)
			for pair := range slices.Chunk(both, 2) {
				starts, ends = append(starts, pair[0]), append(ends, pair[1])
			}
			return starts, ends, err
		}, nil
	}
	var outputs [2]*output
	for i, name := range []string{"start_logits", "end_logits"} {
		outputs[i] = r.pick(func(o *output) bool {
			return o.name == name && o.unusable == nil && o.dtype == messages.Float32 && slices.Equal(o.shape, []int{tokenAxis})
		})
		if outputs[i] == nil {
			return nil, r.lacks("start_logits and end_logits, of shape [rows, length]")
		}
		r.use(outputs[i])
	}
	return func(row row, entry int) (starts, ends []float32, err error) {
		starts, startErr := row.floats(outputs[0], entry)
		ends, err = row.floats(outputs[1], entry)
		return starts[:row.in.lengths[entry]], ends[:row.in.lengths[entry]], cmp.Or(startErr, err)
	}, nil
}

// likelihoods turns logits into shares among the context and a leading class token, which stands for no answer. It
// returns that token's.
func likelihoods(logits []float32, spans []span, classToken bool) float32 {
	const excluded = -10000
	for i, s := range spans {
		if s.role == special && (i > 0 || !classToken) {
			logits[i] = excluded
		}
	}
	softmax(logits)
	return logits[0]
}

// bestSpans are runs of a window's tokens, the best first. Their ends are inclusive.
func bestSpans(starts, ends []float32, spans []span, longest int) (best []answer) {
	for start := range spans {
		for end := start; end < len(spans) && end-start < longest && spans[end].role != special; end++ {
			found := answer{start, end, starts[start] * ends[end]}
			place := len(best)
			for place > 0 && best[place-1].score < found.score {
				place--
			}
			if place < spansPerWindow {
				best = slices.Insert(best[:min(len(best), spansPerWindow-1)], place, found)
			}
		}
	}
	return best
}

// inWords widens a run of tokens to the words that it touches.
func (a answer) inWords(spans []span) answer {
	for a.start > 0 && spans[a.start].role == continuation {
		a.start--
	}
	for a.end+1 < len(spans) && spans[a.end+1].role == continuation {
		a.end++
	}
	return answer{spans[a.start].start, max(spans[a.start].start, spans[a.end].end), a.score}
}
