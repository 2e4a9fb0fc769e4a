package graph

import (
	"context"
	"slices"
)

// generator is one model of an architecture that generates text. Its methods get the whole model.
type generator interface {
	layout() Decoder
	// masks says that some layer has a window or a soft cap.
	masks() bool
	// step returns the final states of the scored tokens, and the table, [vocabulary, width], that turns them into logits.
	step(b *builder, w params, s *step) (value, tensor)
}

// sourceEncoder is a generator whose layout has Source.
type sourceEncoder interface {
	// encodeSource gives write the keys and values, [tokens, width], that each layer attends to. kept drops any padding.
	encodeSource(b *builder, w params, kept func(value) value, write func(k, v value))
}

// The files beside a generator's step graph.
const (
	// EncoderFile is the graph that a row passes through first, if there is one: the encoder of its source, or of its image.
	EncoderFile = "encoder.onnx"
	// TopFile picks the best of a step's logits, so that the rest stay on the device.
	TopFile = "top.onnx"
	// CopyFile copies blocks or slots of the cache.
	CopyFile = "copy.onnx"
)

// decoder picks the fastest attention that the device has for the model.
func (m *model) decoder() Decoder {
	d, paging, half := m.generator.layout(), m.Target.Paging, m.Target.OffHost && m.Precision != FP32
	d.Images, d.Block, d.ElementBytes = m.arch.see != nil, 16, map[bool]int{true: 2, false: 4}[half]
	switch {
	case m.Target.OffHost && d.Source:
		d.Attention = Slotted
	case paging.Block > 0 && half && d.HeadSize%8 == 0 && d.HeadSize <= 256 && !d.PrefixPrompt && (paging.Masks || !m.generator.masks()):
		d.Attention, d.Block = Paged, paging.Block
	case m.Target.OffHost:
		d.Attention = Gathered
	}
	return d
}

func (m *model) encoderInputs() []port {
	switch {
	case !m.decoder().Source:
		return m.arch.imageInputs
	case m.Target.Packed:
		return slices.Concat(tokenPorts(InputIDs), lists(Slots), packingPorts())
	}
	return append(tokenPorts(InputIDs, AttentionMask), lists(Slots, Kept)...)
}

func (m *model) writeGenerator(ctx context.Context, w *weightsWriter) map[string][]byte {
	whole, d := newParams(ctx, m.folders[0].files), m.decoder()
	whole.finiteOnly = m.Precision == Int8 || m.Precision == Int4 // quantizing makes a number of anything, so the logits would not tell
	graphs := map[string][]byte{}
	begin := func() *builder { return newBuilder(w, m.Target, m.Precision) }
	withCache := func(b *builder, inputs []port, outputs ...port) []byte {
		return b.model(b.Opset, append(inputs, d.cachePorts(b.float, "")...), append(outputs, d.cachePorts(b.float, Written)...)...)
	}

	switch b := begin(); {
	case d.Images:
		graphs[EncoderFile] = m.imageGraph(b, whole)
	case d.Source:
		s := &step{b: b, layout: d, cache: d.Cache()}
		m.generator.(sourceEncoder).encodeSource(b, whole, func(x value) value {
			if b.Packed {
				return x
			}
			return b.op("Gather", x, value(Kept))
		}, func(k, v value) { s.write(k, v) })
		graphs[EncoderFile] = withCache(b, m.encoderInputs())
	}

	b := begin()
	b.Packed = true
	s := newStep(b, d)
	logits := b.widen(b.unembed(m.generator.step(b, whole, s)))
	if slices.ContainsFunc(s.logitBias, func(bias float32) bool { return bias != 0 }) {
		logits = b.op("Add", logits, b.exact().vector(s.logitBias))
	}
	if s.logitCap != 0 { // the cap would hide an overflow
		logits = b.op("Add", b.softCap(logits, s.logitCap), b.op("Mul", logits, b.scalar(0)))
	}
	inputs := d.stepInputs(m.Target)
	if d.Attention == Slotted {
		inputs, graphs[MoveFile] = append(inputs, d.sourceCachePorts(b.float)...), begin().moveGraph(d)
	}
	graphs[graphFile] = withCache(b, inputs, b.output(logits, AllLogits, typeFloat32, nil, d.Vocabulary))
	whole.requireAllUsed()

	graphs[CopyFile] = begin().copyGraph(d)
	graphs[TopFile] = begin().topGraph(d.Vocabulary)
	graphs[PickFile], graphs[NucleusFile], graphs[MaskFile] = begin().pickGraph(d, false), begin().pickGraph(d, true), begin().maskGraph(d)
	return graphs
}

func (b *builder) copyGraph(d Decoder) []byte {
	inputs, outputs := d.cachePorts(b.float, ""), d.cachePorts(b.float, Written)
	if d.Attention == Slotted { // it is given a whole slot as one place
		for _, p := range slices.Concat(inputs, outputs) {
			p.dims[1] = "slot"
		}
	}
	for _, name := range d.Cache() {
		b.scatter(name, CopyTo, b.op("Gather", value(name), value(CopyFrom)), len(d.CacheShape(1)))
	}
	return b.model(b.Opset, append(lists(CopyFrom, CopyTo), inputs...), outputs...)
}

func (b *builder) topGraph(vocabulary int) []byte {
	const logits = value(AllLogits)
	top := b.outputs("TopK", 2, logits, value(Wanted))
	// A logit minus its log probability is the same for every token, and the best one's probability cannot underflow.
	likeliest := b.op("ReduceMax", b.op("Softmax", b.op("Slice", logits, b.ints(0), value(Normalized), b.ints(1))), b.ints(1))
	normalizer := b.op("Sub", b.slice(top[0], 1, 0, 1), b.op("Log", likeliest))
	// Zero times the sum is zero only if all its terms are finite.
	normalizer = b.op("Add", normalizer, b.op("Mul", b.op("ReduceSum", logits, b.ints(1)), b.scalar(0)))
	return b.model(b.Opset,
		[]port{{AllLogits, typeFloat32, []any{nil, vocabulary}}, {Wanted, typeInt64, []any{1}}, {Normalized, typeInt64, []any{1}}, lists(Asked)[0]},
		b.output(b.op("Gather", b.reshape(logits, -1), value(Asked)), AskedLogits, typeFloat32, nil),
		b.output(top[1], Candidates, typeInt64, nil, nil), b.output(top[0], Logits, typeFloat32, nil, nil), b.output(normalizer, Normalizer, typeFloat32, nil, 1))
}
