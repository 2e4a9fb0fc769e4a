package graph

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/model/weights"
)

// params hands out a model's tensors under a prefix of their names, and remembers which were taken.
type params struct {
	ctx     context.Context
	tensors map[string]weights.Tensor
	unused  map[string]bool
	prefix  string
	// finiteOnly refuses a NaN or an infinity in a tensor.
	finiteOnly bool
}

func newParams(ctx context.Context, c *weights.Files) params {
	w := params{ctx: ctx, tensors: map[string]weights.Tensor{}, unused: map[string]bool{}}
	modern := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	for name, tensor := range c.Tensors {
		name = modern.Replace(name)
		// Older releases of transformers saved these buffers, which follow from the config.
		if !strings.HasSuffix(name, "rotary_emb.inv_freq") && !strings.HasSuffix("."+name, ".position_ids") {
			w.tensors[name], w.unused[name] = tensor, true
		}
	}
	return w
}

// in narrows to a module. The name ends in a dot.
func (w params) in(format string, args ...any) params {
	w.prefix += fmt.Sprintf(format, args...)
	return w
}

// find narrows to the outermost module that has the named tensor.
func (w params) find(name string) params {
	var prefixes []string
	for _, full := range slices.Sorted(maps.Keys(w.tensors)) {
		if prefix, ok := strings.CutSuffix(full, name); ok {
			prefixes = append(prefixes, prefix)
		}
	}
	if len(prefixes) > 0 {
		w.prefix = slices.MinFunc(prefixes, func(a, b string) int { return len(a) - len(b) })
	}
	return w
}

// tie lets a tied head stand for the token embeddings, named table, where only the head was saved. The module that
// should hold them is the one that has the tensor sibling.
func (w params) tie(table, sibling string, heads ...string) {
	for _, head := range heads {
		if holder := w.find(head); holder.has(head) && !w.find(table).has(table) {
			w.tensors[w.find(sibling).prefix+table] = w.tensors[holder.prefix+head]
		}
	}
}

// parent widens to the enclosing module, and returns the name that this module has in it.
func (w params) parent() (params, string) {
	path := strings.TrimSuffix(w.prefix, ".")
	cut := strings.LastIndex(path, ".") + 1
	w.prefix = path[:cut]
	return w, path[cut:]
}

func (w params) has(name string) bool {
	_, ok := w.tensors[w.prefix+name]
	return ok
}

func (w params) take(name string, shape ...int) tensor {
	name = w.prefix + name
	t, ok := w.tensors[name]
	if !ok {
		fail(ErrMissingWeights, "it has no tensor %s", name)
	}
	if !slices.Equal(t.Shape, shape) {
		fail(ErrMissingWeights, "%s has the shape %v, and config.json asks for %v", name, t.Shape, shape)
	}
	delete(w.unused, name)
	return tensor{t, w.ctx, name, w.finiteOnly}
}

// ignore lets the tensors that begin with any of the prefixes go unused.
func (w params) ignore(prefixes ...string) {
	for _, prefix := range prefixes {
		maps.DeleteFunc(w.unused, func(name string, _ bool) bool { return strings.HasPrefix(name, w.prefix+prefix) })
	}
}

func (w params) requireAllUsed() {
	const shown = 6
	names := slices.Sorted(maps.Keys(w.unused))
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	if len(names) > 0 {
		fail(ErrUnusedWeights, "%s", strings.Join(names, ", "))
	}
}

// tensor is a model's tensor that has the expected shape.
type tensor struct {
	weights.Tensor
	ctx        context.Context
	name       string
	finiteOnly bool
}

func (t tensor) part(start, count int) []float32 {
	check(t.ctx.Err())
	values := make([]float32, count)
	if err := t.Read(values, start); err != nil {
		check(fmt.Errorf("cannot read the tensor %s: %w", t.name, err))
	}
	if t.finiteOnly && slices.ContainsFunc(values, func(v float32) bool { return v*0 != 0 }) {
		fail(ErrPrecision, "the tensor %s has a NaN or an infinity, which quantizing would hide: use --precision fp32", t.name)
	}
	return values
}

func (t tensor) values() []float32 { return t.part(0, t.Len()) }

// norm is a torch.nn.LayerNorm.
type norm struct {
	weight, bias []float32 // bias is nil if it has none
	epsilon      float32
}

func (w params) norm(name string, width int, epsilon float32, bias bool) norm {
	n := norm{weight: w.take(name+".weight", width).values(), epsilon: epsilon}
	if bias {
		n.bias = w.take(name+".bias", width).values()
	}
	return n
}

// withHead finds a decoder's layers, and the table that turns its states into logits. That is its token embeddings,
// named table, if they are tied and only they were saved. sibling is another tensor of the module that holds them.
func (w params) withHead(table, sibling string, tied bool, s sizes) (params, tensor) {
	if tied {
		w.tie(table, sibling, llamaHead)
	}
	body, holder, name := w.find(table), w.find(llamaHead), llamaHead
	if tied && !holder.has(llamaHead) {
		holder, name = body, table
	}
	return body, holder.take(name, s.vocabulary, s.width)
}
