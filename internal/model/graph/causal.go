package graph

import (
	"cmp"
	"fmt"
)

// causalStep runs a generator's forward pass over InputIDs, with no cache. No token sees the padding on its right.
func (b *builder) causalStep(d Decoder) *step {
	return &step{b: b, layout: d, ids: b.byToken(InputIDs), positions: b.tokenPositions(1)}
}

// attendCausally is attend without a cache. GroupQueryAttention works in tiles, so that a long text does not need
// memory for all of its scores. It takes only some sizes of head, and no float32 on CUDA.
func (s *step) attendCausally(q, k, v value, a scoring) value {
	const none = value("")
	b, d := s.b, s.layout
	byRow := func(x value, heads int) value { return b.byRow(b.narrow(x), heads*d.HeadSize) }
	if d.HeadSize%8 != 0 || b.PlainAttention || b.OffHost && b.float == typeFloat32 {
		a.bias = s.mask(b.once("distances", func() value { return b.op("Sub", b.reshape(b.positions(), 1, -1, 1), b.positions()) }), a.window)
		return s.mix(q, b.byRow(k, d.KeyHeads*d.HeadSize), b.byRow(v, d.KeyHeads*d.HeadSize), a)
	}
	length := b.once("length", func() value { return b.cast(b.dimension(1), typeInt32) })
	last := b.once("last tokens", func() value { return b.op("Expand", b.op("Sub", length, b.scalarInt(1)), b.dimension(0)) })
	mixed := b.outputs(contrib+"GroupQueryAttention", 3,
		byRow(q, a.heads), byRow(k, d.KeyHeads), byRow(v, d.KeyHeads), none, none, last, length,
		attr{"num_heads", a.heads}, attr{"kv_num_heads", d.KeyHeads},
		attr{"scale", a.scale}, attr{"softcap", a.softCap}, attr{"local_window_size", cmp.Or(a.window, -1)})
	return b.byToken(mixed[0], a.heads*d.HeadSize)
}

// attendBothWays is attend for a decoder that was trained to read whole texts.
func (s *step) attendBothWays(q, k, v value, a scoring) value {
	b, width := s.b, s.layout.KeyHeads*s.layout.HeadSize
	distances := b.once("distances both ways", func() value {
		return b.op("Abs", b.op("Sub", b.reshape(b.positions(), 1, -1, 1), b.positions()))
	})
	a.bias = b.once(fmt.Sprint("padding and window ", a.window), func() value { return b.op("Add", s.mask(distances, a.window), b.widen(b.paddingBias())) })
	return s.mix(q, b.byRow(k, width), b.byRow(v, width), a)
}
