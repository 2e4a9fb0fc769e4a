package graph

// This file has the graphs' side of [Slotted]. A tensor of that cache is [slots, KeyHeads, length, HeadSize], and is given as
// [places, HeadSize], in which form it is written.

// The inputs that seat a step's tokens at the slots of their sources, as Spread, Kept and Places do at their own.
const (
	SourceSpread = ofSource + Spread
	SourceKept   = ofSource + Kept
	SourcePlaces = ofSource + Places
	ofSource     = "source_"
)

// MoveFile changes the slots of one tensor of the cache, Before, into After, which may be the same memory. Slot i gets the
// first Lengths[i] tokens of slot CopyFrom[i], and then zeros.
const MoveFile, Before, After = "move.onnx", "before", "after"

// SourceCache names the tensors that hold the sources' keys and values, in the order of Cache.
func (d Decoder) SourceCache() (names []string) {
	for _, name := range d.Cache() {
		names = append(names, ofSource+name)
	}
	return names
}

func (d Decoder) sourceCachePorts(kind elemType) (ports []port) {
	for _, name := range d.SourceCache() {
		ports = append(ports, port{name, kind, []any{"source cache", d.HeadSize}})
	}
	return ports
}

// slotDistances is distances for the slots of the rows themselves, or with the prefix ofSource, of their sources.
func (s *step) slotDistances(prefix string) value {
	b := s.b
	return b.once(prefix+"distances", func() value {
		places := value(prefix + Places)
		length := b.op("Div", b.sizeOf(value(prefix+s.layout.Cache()[0]), 0), b.op("Mul", b.sizeOf(places, 0), b.ints(s.layout.KeyHeads)))
		return b.op("Sub", b.op("Unsqueeze", places, b.ints(2)), b.countTo(length))
	})
}

// attendInSlots takes the queries to the slots, since ONNX Runtime's fused attention reads keys in this order where they lie.
func (s *step) attendInSlots(q, keys, values value, prefix string, a scoring) value {
	b, spread, width := s.b, value(prefix+Spread), a.heads*s.layout.HeadSize
	shape := b.once(prefix+"slots", func() value {
		return b.op("Concat", b.sizeOf(spread, 0), b.ints(a.heads, -1, s.layout.HeadSize), attr{"axis", 0})
	})
	q, keys, values = b.op("Gather", q, spread), b.op("Reshape", keys, shape), b.op("Reshape", values, shape)
	var mixed value
	if b.PlainAttention || b.float == typeBFloat16 {
		mixed = b.narrow(b.attendPlainly(b.byHead(q, a.heads, s.layout.HeadSize), b.widen(keys), b.widen(values), a.heads, a))
	} else {
		bias := b.once("narrow "+string(a.bias), func() value { return b.narrow(b.op("Max", a.bias, b.scalar(hiddenScore))) })
		mixed = b.op(contrib+"MultiHeadAttention", q, keys, values, value(""), value(""), bias, attr{"num_heads", a.heads}, attr{"scale", a.scale})
	}
	return b.op("Gather", b.reshape(mixed, -1, width), value(prefix+Kept))
}

func (b *builder) moveGraph(d Decoder) []byte {
	const alongLength = 2
	places := b.countTo(b.sizeOf(After, alongLength))
	last := b.op("Sub", b.cast(b.sizeOf(Before, alongLength), typeInt32), b.scalarInt(1))
	moved := b.op("Gather", b.op("Gather", value(Before), value(CopyFrom)), b.op("Min", places, last), attr{"axis", alongLength})
	kept := b.op("Less", b.reshape(places, 1, 1, -1, 1), b.reshape(Lengths, -1, 1, 1, 1))
	zero := b.forAttention(b.narrow(b.scalar(0))) // Where lacks bf16 too
	slots := func(name string) port { return port{name, b.float, []any{nil, d.KeyHeads, nil, d.HeadSize}} }
	b.node("Cast", []value{After + Written}, b.op("Where", kept, b.forAttention(moved), zero), attr{"to", b.float})
	return b.model(b.Opset, append(lists(CopyFrom, Lengths), slots(Before), slots(After)), slots(After+Written))
}
