package task

import (
	"context"
	"fmt"
	"slices"

	"github.com/stoker/stoker/messages"
)

// A runner feeds one graph, built or exported, and checks what comes back.
type runner struct {
	loadedGraph
	session Session
	// packed says that the graph drops the padding, and takes the inputs that tell it how.
	exported, packed bool
	// images says that it reads those, and no text.
	images bool

	inputs             []input
	outputs            []*output
	pad, firstPosition int32
	// windowTokens bounds one run over a row's windows. Nothing else does: a row is never sliced.
	windowTokens int
	// meanPooledByDefault says that the pooling is a guess, which the log should mention.
	meanPooledByDefault bool
}

// pick returns the output that fits and has one of the names, else the only one that fits, else nil.
func (r *runner) pick(fits func(*output) bool, names ...string) *output {
	fitting := slices.DeleteFunc(slices.Clone(r.outputs), func(o *output) bool { return !fits(o) })
	for _, o := range fitting {
		if slices.Contains(names, o.name) {
			return o
		}
	}
	if len(fitting) == 1 {
		return fitting[0]
	}
	return nil
}

// lacks is the error for a graph that has no output for its task.
func (r *runner) lacks(needed string) error {
	return fmt.Errorf("it needs %s, and the graph's outputs are %v. Choose another --task: raw returns them as they are", needed, r.outputs)
}

// use makes an output one of those that rows are given.
func (r *runner) use(o *output) {
	for _, other := range r.outputs {
		o.slot = max(o.slot, other.slot)
	}
	o.slot++
}

// run returns the outputs in use, by slot.
func (r *runner) run(ctx context.Context, in *tokens, windowed bool) ([]messages.Tensor, error) {
	count := len(in.lengths)
	step := count
	if windowed {
		step = max(1, r.windowTokens/in.width)
	}
	outputs := r.newOutputs()
	for from := 0; from < count; from += step {
		part := in.entries(from, min(from+step, count))
		if err := r.runInto(ctx, outputs, r.feed(part), len(part.lengths), in.width); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

func (r *runner) newOutputs() []messages.Tensor { return make([]messages.Tensor, len(r.outputs)+1) }

// runInto runs the graph once, over that many entries of that length, and appends to the outputs in use.
func (r *runner) runInto(ctx context.Context, outputs []messages.Tensor, feed map[string]messages.Tensor, entries, length int) error {
	results, err := r.session.Run(ctx, feed)
	if err != nil {
		return fmt.Errorf("running the model: %w", err)
	}
	for _, o := range r.outputs {
		if o.slot == 0 {
			continue
		}
		got, want := results[o.name], append([]int{entries}, o.sized(length)...)
		if got.DType != o.dtype || !slices.Equal(got.Shape, want) {
			return fmt.Errorf("the graph's output %s is %s%v, where %s%v was expected", o.name, got.DType, got.Shape, o.dtype, want)
		}
		if all := &outputs[o.slot]; all.Shape == nil {
			*all = got
		} else {
			all.Data, all.Shape[0] = append(all.Data, got.Data...), all.Shape[0]+entries
		}
	}
	return nil
}
