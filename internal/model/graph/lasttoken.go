package graph

// lastTokenClassifier is a decoder's Sequence head: one layer over the last token that is not padding.
type lastTokenClassifier struct {
	config config
	states int // their width
}

func (lastTokenClassifier) sequencePooling() Mode { return LastToken }

// sequenceMask leaves out the padding token even where a text or a template spells it, as transformers does.
func (m lastTokenClassifier) sequenceMask(b *builder) value {
	unpadded := b.op("Sub", b.scalar(1), b.isToken(setting(m.config, -1, "pad_token_id")))
	first := b.cast(b.op("Equal", b.positions(), b.scalarInt(0)), typeFloat32)
	return b.op("Max", b.op("Mul", unpadded, b.floatMask(AttentionMask)), first)
}

func (m lastTokenClassifier) head(b *builder, w params, _ Head, x value, labels int) value {
	return b.linear(x, w.linear("score", m.states, labels, false))
}

// isToken is float32 [rows, length]: 1 where the input has that id.
func (b *builder) isToken(id int) value {
	return b.cast(b.op("Equal", value(InputIDs), b.scalarInt(id)), typeFloat32)
}
