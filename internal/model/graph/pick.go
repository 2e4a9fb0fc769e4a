package graph

// These graphs lie beside a generator's. They choose a row's next token on the device, by lot or under a mask.
const (
	// PickFile draws one token for each of some rows of AllLogits.
	PickFile = "pick.onnx"
	// NucleusFile is the same for top-p. It also takes Floor and gives Above.
	NucleusFile = "nucleus.onnx"
	// MaskFile writes Allowed, bool [masks, Vocabulary], to the rows CopyTo of Masks.
	MaskFile = "mask.onnx"
)

// Their inputs. Those that are not described are int32 [rows].
const (
	// Masks stays on the device: float32 [slots, Vocabulary], to be added to logits.
	Masks   = "masks"
	Allowed = "allowed"
	// Picked has each row's place in AllLogits, MaskSlots its mask, and Order counts from 0.
	Picked    = "picked"
	MaskSlots = "mask_slots"
	Order     = "order"
	// Edited is int32 [edits]: places among the rows' logits. Edits is float32 [edits, 2]: a repetition penalty, and then
	// a number to add.
	Edited = "edited"
	Edits  = "edits"
	// Sharpness is float32 [rows, 1]: one over the temperature.
	Sharpness = "sharpness"
	// Lots is float32 [rows, LotCount]. With the inverses of exponential draws, a token is chosen with its probability.
	Lots = "lots"
	// Floor is float32 [rows, 1]. Only a likelier token is drawn.
	Floor = "floor"
)

// Their outputs, each [rows, 1].
const (
	// Chosen is an int32 token, and Share its probability, which is not finite if any logit is not.
	Chosen = "chosen"
	Share  = "share"
	// Above is the probability of all the tokens that are likelier.
	Above = "above"
)

// Forbidden is added to the logit of a token that must not be chosen.
const Forbidden = unseen

// A token is drawn in three rounds: a group, a part of that, and a token of that. So few lots go to the device, and no
// running sum is needed, which rounding would shift from one token to the next.
const partSize, groupSize = 32, 32 * 32

// LotCount is the number of lots for one draw.
func (d Decoder) LotCount() int { return (d.Vocabulary+groupSize-1)/groupSize + 2*partSize }

func (b *builder) pickGraph(d Decoder, nucleus bool) []byte {
	column := func(name string) port { return port{name, typeFloat32, []any{nil, 1}} }
	inputs := append(lists(Picked, MaskSlots, Order, Edited), column(Sharpness), port{Edits, typeFloat32, []any{nil, 2}},
		port{AllLogits, typeFloat32, []any{nil, d.Vocabulary}}, d.maskPort(""), port{Lots, typeFloat32, []any{nil, d.LotCount()}})

	logits := b.op("Gather", value(AllLogits), value(Picked))
	finite := b.op("Mul", b.op("ReduceSum", logits, b.ints(1)), b.scalar(0))
	logits = b.edit(b.reshape(b.op("Add", logits, b.op("Gather", value(Masks), value(MaskSlots))), -1))
	shares := b.op("Softmax", b.op("Mul", b.reshape(logits, -1, d.Vocabulary), value(Sharpness)))
	likelier := func(than value) value { return b.op("Mul", shares, b.cast(b.op("Greater", shares, than), typeFloat32)) }
	left := shares
	if nucleus {
		left = likelier(Floor)
	}
	groups := d.LotCount() - 2*partSize
	if padding := groups*groupSize - d.Vocabulary; padding > 0 {
		left = b.op("Pad", left, b.ints(0, 0, 0, padding))
	}
	token, drawn := value(""), 0
	for _, round := range [][2]int{{groups, groupSize}, {partSize, partSize}, {partSize, 1}} {
		count, size := round[0], round[1]
		raced := b.op("Mul", b.op("ReduceSum", b.reshape(left, -1, count, size), b.ints(2), attr{"keepdims", 0}), b.slice(Lots, 1, drawn, drawn+count))
		winner := b.cast(b.op("ArgMax", raced, attr{"axis", 1}, attr{"keepdims", 0}), typeInt32)
		left, drawn = b.op("Gather", b.reshape(left, -1, size), b.op("Add", b.op("Mul", value(Order), b.scalarInt(count)), winner)), drawn+count
		if token != "" {
			winner = b.op("Add", b.op("Mul", token, b.scalarInt(count)), winner)
		}
		token = winner
	}
	outputs := []port{b.output(b.reshape(token, -1, 1), Chosen, typeInt32, nil, 1), b.output(b.op("Add", left, finite), Share, typeFloat32, nil, 1)}
	if nucleus {
		inputs, outputs = append(inputs, column(Floor)), append(outputs, b.output(b.op("ReduceSum", likelier(left), b.ints(1)), Above, typeFloat32, nil, 1))
	}
	return b.model(b.Opset, inputs, outputs...)
}

// edit applies Edits to a list of logits.
func (b *builder) edit(logits value) value {
	old, penalty := b.op("Gather", logits, value(Edited)), b.reshape(b.slice(Edits, 1, 0, 1), -1)
	penalized := b.op("Where", b.op("Less", old, b.scalar(0)), b.op("Mul", old, penalty), b.op("Div", old, penalty))
	return b.op("ScatterND", logits, b.cast(b.reshape(Edited, -1, 1), typeInt64), b.op("Add", penalized, b.reshape(b.slice(Edits, 1, 1, 2), -1)))
}

func (d Decoder) maskPort(suffix string) port {
	return port{Masks + suffix, typeFloat32, []any{"slots", d.Vocabulary}}
}

func (b *builder) maskGraph(d Decoder) []byte {
	b.scatter(Masks, CopyTo, b.op("Where", value(Allowed), b.scalar(0), b.scalar(Forbidden)), 2)
	return b.model(b.Opset, append(lists(CopyTo), port{Allowed, typeBool, []any{nil, d.Vocabulary}}, d.maskPort("")), d.maskPort(Written))
}
