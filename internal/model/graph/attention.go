package graph

import (
	"cmp"
	"math"
)

// hiddenScore is added to the score of a key that must not be seen. Two of them still fit in fp16.
const hiddenScore = -30000

// selfAttention is one bidirectional attention block.
type selfAttention struct {
	heads                     int
	query, key, value, output linear
	rotary                    rotary // optional
	bias                      value  // optional, from distanceBias
	// source, if set, gives the keys and the values. Its rows are as long as those of the queries.
	source value
	// firstOnly computes the block for each row's first token alone.
	firstOnly bool
}

// folded is the same block with fewer biases to add.
func (a selfAttention) folded() selfAttention {
	// Attention weights add up to one, so the bias of the values passes through them unchanged.
	a.output, a.value.bias = a.output.shifted(a.value.bias), nil
	if a.rotary == (rotary{}) {
		a.key.bias = nil // it moves all of a query's scores alike, which softmax ignores
	}
	return a
}

// attend runs a block over x, as a branch from residual.
func (b *builder) attend(x, residual value, a selfAttention) branch {
	a = a.folded()
	attend := b.attendPadded
	if b.Packed {
		attend = b.attendPacked
	}
	if a.firstOnly {
		residual = b.firstTokens(residual, a.query.in)
	}
	return branch{residual: residual, x: attend(x, a), last: a.output}
}

// attendPadded uses ONNX's own Attention on a CPU, which reads the heads in place. Transpose, MatMul and Softmax are a little
// slower there, and so is MultiHeadAttention.
func (b *builder) attendPadded(x value, a selfAttention) value {
	width := a.query.out
	var q value
	if a.firstOnly {
		q = b.reshape(b.linear(b.firstTokens(x, a.query.in), a.query), -1, 1, width) // position 0 is not rotated
	} else {
		q = b.rotate(b.byRow(b.linear(x, a.query), width), a.rotary)
	}
	x = cmp.Or(a.source, x)
	k, v := b.rotate(b.byRow(b.linear(x, a.key), width), a.rotary), b.byRow(b.linear(x, a.value), width)
	bias := b.once("padding and "+string(a.bias), func() value {
		padding := b.paddingBias()
		if a.bias != "" {
			return b.op("Add", a.bias, padding)
		}
		return b.op("Expand", padding, b.op("Concat", b.dimension(1), b.dimension(1), attr{"axis", 0}))
	})
	if a.firstOnly {
		bias = b.op("Slice", bias, b.ints(0), b.ints(1), b.ints(2))
	}
	if b.OffHost {
		return b.reshape(b.multiHead(q, k, v, bias, a.heads, width), -1, width)
	}
	return b.reshape(b.op("Attention", q, k, v, bias, attr{"q_num_heads", a.heads}, attr{"kv_num_heads", a.heads}), -1, width)
}

// paddingBias hides the keys that are padding: [rows, 1, 1, length].
func (b *builder) paddingBias() value {
	return b.once("padding", func() value {
		padding := b.op("Mul", b.op("Sub", b.scalar(1), b.floatMask(AttentionMask)), b.scalar(hiddenScore))
		return b.narrow(b.reshape(padding, 0, 1, 1, -1))
	})
}

// causalBias hides the keys after each query.
func (b *builder) causalBias(positions int) value {
	return b.distanceBias(1, positions, func(_, distance int) float32 { return float32(min(max(distance, 0), 1) * hiddenScore) })
}

// multiHead attends within each row of [rows, tokens, width]. bias is optional.
func (b *builder) multiHead(q, k, v, bias value, heads, width int) value {
	if !b.PlainAttention {
		return b.op(contrib+"MultiHeadAttention", q, k, v, value(""), value(""), bias, attr{"num_heads", heads})
	}
	size := width / heads
	a := scoring{heads: heads, scale: float32(math.Pow(float64(size), -0.5))}
	if bias != "" {
		a.bias = b.widen(bias)
	}
	return b.narrow(b.attendPlainly(b.byHead(q, heads, size), b.byHead(k, heads, size), b.byHead(v, heads, size), heads, a))
}

func (b *builder) attendPacked(x value, a selfAttention) value {
	width := a.query.out
	convert := b.forAttention
	rotated := func(x value, l linear) value {
		if a.rotary == (rotary{}) {
			return convert(b.linear(x, l))
		}
		// The kernel takes no more tokens than its tables have rows, so each token gets a row.
		forTokens := func(table value) value {
			return b.once("packed "+string(table), func() value { return b.op("Gather", table, b.tokenPositions()) })
		}
		return convert(b.reshape(b.rotate(b.reshape(b.linear(x, l), 1, -1, width), rotary{forTokens(a.rotary.cos), forTokens(a.rotary.sin)}), -1, width))
	}
	bias := a.bias
	if bias != "" {
		bias = b.once("converted "+string(bias), func() value { return convert(a.bias) })
	}
	source := cmp.Or(a.source, x)
	k, v, size := rotated(source, a.key), convert(b.linear(source, a.value)), attr{"head_size", width / a.heads}
	switch {
	case b.Panel > 0 && a.firstOnly: // position 0 is not rotated
		return b.op(own+"AttendRows", b.linear(b.firstTokens(x, a.query.in), a.query), k, v, value(Starts), bias, size)
	case b.Panel > 0:
		return b.op(own+"AttendRows", rotated(x, a.query), k, v, value(Starts), bias, size)
	}
	mixed := b.narrow(b.op(contrib+"PackedMultiHeadAttention", rotated(x, a.query), k, v, value(""), value(TokenOffsets), value(Starts), bias, attr{"num_heads", a.heads}))
	if a.firstOnly {
		return b.firstTokens(mixed, width)
	}
	return mixed
}
