package graph

import "fmt"

// step is what a generator's forward pass is written against. Hidden states are [tokens, width].
type step struct {
	b      *builder
	layout Decoder
	// ids is int32 [tokens], and positions int32 [tokens, PositionAxes].
	ids, positions value
	// logitCap, if a generator sets it, caps the logits softly.
	logitCap float32
	// logitBias, likewise, is added to them.
	logitBias []float32

	// cache names the tensors of the layers that have yet to attend. It is nil when there is no cache.
	cache []string
	// layerKeys and layerValues name the last layer's tensors, and keys and values are those once written.
	layerKeys, layerValues string
	keys, values           value
}

func newStep(b *builder, d Decoder) *step {
	s := &step{b: b, layout: d, ids: Tokens, positions: PositionIDs, cache: d.Cache()}
	if d.Images {
		s.ids = b.op("Max", s.ids, b.scalarInt(0))
	}
	return s
}

// withImages puts features in place of the image tokens' float32 embeddings.
func (s *step) withImages(x value) value {
	if !s.layout.Images {
		return x
	}
	b, zero := s.b, s.b.scalarInt(0)
	features := b.op("Gather", value(Features), b.op("Min", value(Tokens), zero))
	return b.op("Where", b.op("Less", b.reshape(Tokens, -1, 1), zero), features, x)
}

// scored keeps the tokens that get logits.
func (s *step) scored(x value) value {
	if s.cache == nil {
		return x
	}
	return s.b.op("Gather", x, value(Scored))
}

// attend is self-attention for the next layer, whose keys and values it adds to the cache.
func (s *step) attend(q, k, v value, a scoring) value {
	switch {
	case a.bothWays:
		return s.attendBothWays(q, k, v, a)
	case s.cache == nil:
		return s.attendCausally(q, k, v, a)
	case s.layout.Attention == Paged:
		return s.attendPaged(q, k, v, a)
	}
	if s.write(k, v); s.layout.Attention == OnHost {
		return s.attendOnHost(q, a, Tables, Lengths, !s.layout.PrefixPrompt)
	}
	if a.bias == "" {
		a.bias = s.mask(s.distances(), a.window)
	}
	if s.layout.Attention == Slotted {
		return s.attendInSlots(q, s.keys, s.values, "", a)
	}
	return s.attendGathered(q, a)
}

// attendToSource is cross-attention, for the layer that last attended to itself.
func (s *step) attendToSource(q value, a scoring) value {
	if a.bias = ""; s.layout.Attention == OnHost {
		return s.attendOnHost(q, a, SourceTables, SourceLengths, false)
	}
	a.bias = s.mask(s.slotDistances(ofSource), 0)
	return s.attendInSlots(q, value(ofSource+s.layerKeys), value(ofSource+s.layerValues), ofSource, a)
}

// unseen is added to the float32 score of a key that must not be seen.
const unseen = -1e30

// mask is the bias, [rows, 1, queries, keys], that hides the keys at a negative distance, and those outside a window.
func (s *step) mask(distances value, window int) value {
	b := s.b
	return b.once(fmt.Sprint("mask ", distances, window), func() value {
		hidden := b.cast(b.op("Less", distances, b.scalarInt(0)), typeFloat32)
		if window > 0 {
			hidden = b.op("Add", hidden, b.cast(b.op("Greater", distances, b.scalarInt(window-1)), typeFloat32))
		}
		return b.op("Unsqueeze", b.op("Mul", hidden, b.scalar(unseen)), b.ints(1))
	})
}

// learnedBias gives each head a bias for each distance, which stays the same from farthest on.
func (s *step) learnedBias(heads, farthest int, bias func(head, distance int) float32) value {
	var table []float32
	for head := range heads {
		for distance := range farthest + 1 {
			table = append(table, bias(head, distance))
		}
	}
	b := s.b
	biases := b.exact().constant(table, heads, farthest+1)
	if s.layout.Attention == OnHost {
		return biases
	}
	index := b.op("Max", b.op("Min", s.distances(), b.scalarInt(farthest)), b.scalarInt(0))
	return b.op("Add", b.op("Transpose", b.op("Gather", biases, index, attr{"axis", 1}), attr{"perm", []int{1, 0, 2, 3}}), s.mask(s.distances(), 0))
}

// mix is attention in plain operators, over keys and values of [rows, keys, KeyHeads * HeadSize].
func (s *step) mix(q, k, v value, a scoring) value {
	b, d := s.b, s.layout
	width := a.heads * d.HeadSize
	q, k, v = b.byHead(b.byRow(q, width), a.heads, d.HeadSize), b.byHead(k, d.KeyHeads, d.HeadSize), b.byHead(v, d.KeyHeads, d.HeadSize)
	return b.narrow(b.byToken(b.attendPlainly(q, k, v, d.KeyHeads, a), width))
}
