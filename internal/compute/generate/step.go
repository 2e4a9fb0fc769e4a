package generate

import (
	"context"
	"fmt"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

func list(values []int32) messages.Tensor { return messages.NewTensor(values, len(values)) }

func count(n int) messages.Tensor { return messages.NewTensor([]int64{int64(n)}, 1) }

// stepInputs is all that goes to the device for a step, and what is there already.
func (l *Lane) stepInputs(entries []entry) (tensors, residents) {
	var tokens, positions, scored []int32
	for _, e := range entries {
		for at := e.table.Length; at < e.table.Length+e.count; at++ {
			token, position := e.tokens[at], e.nextPosition+int32(at-len(e.prompt))
			if at < len(e.prompt) {
				token, position = e.fed[at], int32(l.FirstPosition+at)
			}
			tokens = append(tokens, token)
			for axis := range l.PositionAxes {
				if at < len(e.prompt) && e.Positions != nil {
					position = e.Positions[at*l.PositionAxes+axis]
				}
				positions = append(positions, position)
			}
		}
		if e.scored() {
			scored = append(scored, int32(len(tokens)-1))
		}
	}
	if scored == nil {
		scored = []int32{0} // some kernels refuse to compute nothing
	}
	inputs, bound := l.store.forStep(entries)
	inputs[graph.Tokens], inputs[graph.Scored] = list(tokens), list(scored)
	inputs[graph.PositionIDs] = messages.NewTensor(positions, len(tokens), l.PositionAxes)
	return inputs, bound
}

// run feeds the entries, and advances the rows whose entries are scored.
func (l *Lane) run(ctx context.Context, entries []entry) error {
	inputs, bound := l.stepInputs(entries)
	logits, err := l.top.Allocate(graph.AllLogits, false, inputs[graph.Scored].Shape[0], l.Vocabulary)
	if err != nil {
		return err
	}
	defer logits.Free()
	if bound[graph.AllLogits] = logits; l.features != nil {
		bound[graph.Features] = l.features
	}
	if _, err := l.step.RunWith(ctx, inputs, bound); err != nil {
		return fmt.Errorf("running the model: %w", err)
	}
	var ranked, picked []*Row
	scored := 0
	for _, e := range entries {
		if e.scored() && e.table == &e.tables[0] {
			if e.at, scored = scored, scored+len(e.beams); e.picks() {
				picked = append(picked, e.Row)
			} else {
				ranked = append(ranked, e.Row)
			}
		}
		e.table.Length += e.count
		e.seeing = e.seeing && e.table.Length < len(e.prompt)
	}
	top, err := l.rank(ctx, ranked, logits)
	if err == nil {
		err = l.pickAll(ctx, picked, logits)
	}
	if err != nil {
		return err
	}
	for _, r := range ranked {
		for i := range r.logits {
			r.logits[top[r.at].ids[i]] = top[r.at].logits[i]
		}
		l.advance(r, top[r.at:])
	}
	for _, r := range picked {
		l.advance(r, nil)
	}
	return nil
}

func (l *Lane) advance(r *Row, top []candidates) {
	// A NaN can reach earlier tokens of its step, so a prompt is shared only once it has proved sound.
	if !r.published && l.shares() && r.sound {
		l.pool.Publish(r.seed, r.tables[0], r.prompt)
	}
	r.published = true
	if r.advance(top); !r.ended() {
		l.followBeams(r)
	}
}

// rank fetches each beam's best candidates, and more of them for as long as penalties leave a row's next token in doubt.
func (l *Lane) rank(ctx context.Context, rows []*Row, logits device.Tensor) (top []candidates, err error) {
	wanted, normalized := 1, 1
	var asked []int32
	for _, r := range rows {
		if wanted = max(wanted, r.wanted); r.settings.beams() > 1 {
			normalized = l.Vocabulary
		}
		for i := 0; r.Choices != nil && i < len(r.beams); i++ {
			for _, token := range r.asked(r.beams[i]) {
				asked = append(asked, int32((r.at+i)*l.Vocabulary)+token)
			}
		}
	}
	inputs := tensors{graph.Normalized: count(normalized), graph.Asked: list(append(asked, 0))}
	for settled := len(rows) == 0; !settled; wanted = min(8*wanted, l.Vocabulary) {
		inputs[graph.Wanted] = count(wanted)
		outputs, err := l.top.RunWith(ctx, inputs, residents{graph.AllLogits: logits})
		if err != nil {
			return nil, fmt.Errorf("ranking the model's logits: %w", err)
		}
		ids, best := messages.Elements[int64](outputs[graph.Candidates]), messages.Elements[float32](outputs[graph.Logits])
		top, settled = top[:0], true
		for i, normalizer := range messages.Elements[float32](outputs[graph.Normalizer]) {
			top = append(top, candidates{ids: ids[i*wanted:][:wanted], logits: best[i*wanted:][:wanted], normalizer: normalizer, all: wanted == l.Vocabulary})
		}
		answers := messages.Elements[float32](outputs[graph.AskedLogits])
		for _, r := range rows {
			for i := 0; r.Choices != nil && i < len(r.beams); i++ {
				count := len(r.asked(r.beams[i]))
				top[r.at+i].asked, answers = answers[:count], answers[count:]
			}
			settled = settled && r.rank(top[r.at:])
		}
	}
	return top, nil
}
