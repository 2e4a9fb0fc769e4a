package graph

import (
	"cmp"
	"slices"
)

// This file writes the cache, and reads one that is in blocks: see [Attention].

// nextLayer gives the names of a layer's tensors as they come in, and sets those under which they go out.
func (s *step) nextLayer() (keys, values string) {
	keys, values, s.cache = s.cache[0], s.cache[1], s.cache[2:]
	s.layerKeys, s.layerValues, s.keys, s.values = keys, values, value(keys+Written), value(values+Written)
	return keys, values
}

// flat gives x as [tokens, heads * HeadSize], in the cache's type.
func (s *step) flat(x value, heads int) value {
	return s.b.reshape(s.b.narrow(x), -1, heads*s.layout.HeadSize)
}

// write puts the next layer's keys and values into Slots.
func (s *step) write(k, v value) {
	b, d := s.b, s.layout
	keys, values := s.nextLayer()
	if d.Attention == OnHost {
		b.node(own+"WriteCache", []value{s.keys, s.values}, s.flat(k, d.KeyHeads), s.flat(v, d.KeyHeads), value(keys), value(values), value(Slots), attr{"head_size", d.HeadSize})
		return
	}
	width := d.CacheShape(1)[1]
	b.scatter(keys, Slots, b.reshape(b.narrow(k), -1, width), 2)
	b.scatter(values, Slots, b.reshape(b.narrow(v), -1, width), 2)
}

// scatter writes updates into a tensor of that rank in place, at some places along its first axis.
func (b *builder) scatter(tensor string, places, updates value, rank int) {
	written := []value{value(tensor + Written)}
	if !b.ScatterElements {
		b.node("ScatterND", written, value(tensor), b.once("places "+string(places), func() value { return b.cast(b.reshape(places, -1, 1), typeInt64) }), updates)
		return
	}
	b.node("ScatterElements", written, value(tensor), b.once("places "+string(places), func() value {
		return b.op("Expand", b.reshape(places, append([]int{-1}, slices.Repeat([]int{1}, rank-1)...)...), b.op("Shape", updates))
	}), updates)
}

func (s *step) attendOnHost(q value, a scoring, tables, lengths value, causal bool) value {
	return s.b.reshape(s.b.op(own+"Attend", s.flat(q, a.heads), s.keys, s.values, value(Starts), lengths, tables, a.bias,
		attr{"head_size", s.layout.HeadSize}, attr{"causal", map[bool]int{true: 1}[causal]},
		attr{"window", a.window}, attr{"scale", a.scale}, attr{"softcap", a.softCap}), -1, a.heads*s.layout.HeadSize)
}

func (s *step) attendPaged(q, k, v value, a scoring) value {
	const boundsInput = 16
	b, d := s.b, s.layout
	keys, values := s.nextLayer()
	args := []any{s.flat(q, a.heads), s.flat(k, d.KeyHeads), s.flat(v, d.KeyHeads), value(keys), value(values), value(Starts), value(Past), value(Tables)}
	if b.Paging.Bounds {
		args = append(append(args, slices.Repeat([]any{value("")}, boundsInput-len(args))...), value(Bounds))
	}
	mixed := b.name("mixed")
	b.node(contrib+"PagedAttention", []value{mixed, s.keys, s.values}, append(args, attr{"num_heads", a.heads}, attr{"kv_num_heads", d.KeyHeads},
		attr{"scale", a.scale}, attr{"softcap", a.softCap}, attr{"local_window_size", cmp.Or(a.window, -1)})...)
	return mixed
}

// keyPlaces counts through all the places that Tables has room for.
func (s *step) keyPlaces() value {
	b := s.b
	return b.once("key places", func() value { return b.countTo(b.op("Mul", b.sizeOf(Tables, 1), b.ints(s.layout.Block))) })
}

// distances is [entries, queries, keys]: how far each key lies before each query.
func (s *step) distances() value {
	if s.layout.Attention == Slotted {
		return s.slotDistances("")
	}
	b := s.b
	return b.once("distances", func() value {
		return b.op("Min", b.op("Sub", b.op("Unsqueeze", value(Places), b.ints(2)), s.keyPlaces()), value(Reach))
	})
}

// attendGathered repeats an entry's first key as its padding, since a place that was not written may hold a NaN.
func (s *step) attendGathered(q value, a scoring) value {
	b := s.b
	slots := b.once("gathered slots", func() value {
		places, size := s.keyPlaces(), b.scalarInt(s.layout.Block)
		blocks := b.op("Div", places, size)
		all := b.op("Add", places, b.op("Mul", b.op("Sub", b.op("Gather", value(Tables), blocks, attr{"axis", 1}), blocks), size))
		return b.op("Where", b.op("Less", places, b.reshape(Lengths, -1, 1)), all, b.slice(all, 1, 0, 1))
	})
	return s.mix(q, b.op("Gather", s.keys, slots), b.op("Gather", s.values, slots), a)
}
