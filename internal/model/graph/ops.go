package graph

import "fmt"

// builder is the op layer. Architectures are written in its methods, which choose the kernels for the device and the
// precision. Hidden states are [tokens, width], with the rows of the batch one after another, padded unless Packed.
type builder struct {
	*writer
	Target
	float elemType // of hidden states and weights
	// rounded, if set, is the precision of a CPU's linear layers. All else there is in float32.
	rounded  Precision
	computed map[string]value
	// gains has those of the norm that made a value, which tell where its outliers are.
	gains map[value][]float32
}

// newBuilder starts a graph.
func newBuilder(w *weightsWriter, target Target, precision Precision) *builder {
	b := &builder{
		writer: &writer{weightsWriter: w}, Target: target, float: typeFloat32,
		computed: map[string]value{}, gains: map[value][]float32{},
	}
	switch {
	case precision == FP32:
	case !target.OffHost:
		b.rounded = precision
	case precision == FP16:
		b.float = typeFloat16
	case precision == BF16:
		b.float = typeBFloat16
	}
	return b
}

// once adds the nodes of a value that several layers share.
func (b *builder) once(key string, compute func() value) value {
	if b.computed[key] == "" {
		b.computed[key] = compute()
	}
	return b.computed[key]
}

// exact is the builder for heads and pooling, which cost little: unquantized fp32, where sums cannot overflow.
func (b *builder) exact() *builder {
	exact := *b
	exact.float, exact.rounded = typeFloat32, ""
	return &exact
}

// unquantized is the builder for layers that cost little, and whose errors every later layer would inherit.
func (b *builder) unquantized() *builder {
	plain := *b
	plain.rounded = ""
	return &plain
}

// foldable is exact for work on constants. ONNX Runtime does that once, at loading, but only with its own operators.
func (b *builder) foldable() *builder {
	plain := b.exact()
	plain.Panel = 0
	return plain
}

// forAttention converts x for ONNX Runtime's fused attention, which lacks bf16.
func (b *builder) forAttention(x value) value {
	if b.float == typeBFloat16 {
		return b.widen(x)
	}
	return x
}

func (b *builder) constant(values []float32, dims ...int) value {
	return b.external(b.float, dims, func(write func([]byte)) { write(encodeFloats(b.float, values)) })
}

// vector is the empty value for nil.
func (b *builder) vector(values []float32) value {
	if values == nil {
		return ""
	}
	return b.constant(values, len(values))
}

func (b *builder) matrix(l linear) value {
	return b.constant(transposed(l.weight, l.out, l.in), l.in, l.out)
}

func (b *builder) cast(x value, to elemType) value { return b.op("Cast", x, attr{"to", to}) }

// widen gives x as float32, and narrow as the type of the weights.
func (b *builder) widen(x value) value  { return b.convert(x, typeFloat32) }
func (b *builder) narrow(x value) value { return b.convert(x, b.float) }

func (b *builder) convert(x value, to elemType) value {
	if b.float == typeFloat32 {
		return x
	}
	return b.cast(x, to)
}

func (b *builder) reshape(x value, dims ...int) value { return b.op("Reshape", x, b.ints(dims...)) }

func (b *builder) slice(x value, axis, from, to int) value {
	return b.op("Slice", x, b.ints(from), b.ints(to), b.ints(axis))
}

// sizeOf is one axis of x's shape, as a list of one int64.
func (b *builder) sizeOf(x value, axis int) value {
	return b.op("Shape", x, attr{"start", axis}, attr{"end", axis + 1})
}

// dimension is the number of rows (axis 0) or their length (axis 1), as a list of one int64.
func (b *builder) dimension(axis int) value { return b.sizeOf(InputIDs, axis) }

// countTo counts from 0 to a size, in int32.
func (b *builder) countTo(size value) value {
	return b.op("Range", b.scalarInt(0), b.cast(b.op("Squeeze", size), typeInt32), b.scalarInt(1))
}

// positions counts from 0 along a row: int32 [length].
func (b *builder) positions() value {
	return b.once("positions", func() value { return b.countTo(b.dimension(1)) })
}

// floatMask is one of the mask inputs as float32.
func (b *builder) floatMask(input string) value {
	return b.once(input, func() value { return b.cast(value(input), typeFloat32) })
}

// table is a tensor as it is stored, once however often it is used. It can be gigabytes, so it is copied in pieces.
func (b *builder) table(t tensor) value {
	const piece = 1 << 21
	return b.once(fmt.Sprint("table ", t.name, b.float), func() value {
		return b.external(b.float, t.Shape, func(write func([]byte)) {
			for start := 0; start < t.Len(); start += piece {
				write(encodeFloats(b.float, t.part(start, min(piece, t.Len()-start))))
			}
		})
	})
}

// lookup is a torch.nn.Embedding.
func (b *builder) lookup(table tensor, ids value) value { return b.op("Gather", b.table(table), ids) }

// unembed multiplies x by each of a table's rows.
func (b *builder) unembed(x value, table tensor) value {
	if b.rounded == "" && b.Panel == 0 {
		return b.op("Gemm", x, b.table(table), attr{"transB", 1})
	}
	l := linear{in: table.Shape[1], out: table.Shape[0], weight: table.values()}
	if b.rounded != Int8 && b.rounded != Int4 { // 4 bits would reorder the likeliest tokens
		return b.linear(x, l)
	}
	x = b.finished(x, finish{times: b.evenChannels(x, l)})
	return b.int8Product(b.mixChannels(x, l), "", l, finish{})
}

func (b *builder) linear(x value, l linear) value { return b.layer(x, l, finish{}) }

// dense is a linear layer and then an activation.
func (b *builder) dense(x value, l linear, a activation) value { return b.layer(x, l, finish{act: a}) }

// gated is the first half of a gated feed-forward layer.
func (b *builder) gated(x value, gate, up linear, a activation) value {
	return b.layer(x, gate, finish{act: a, times: b.linear(x, up)})
}

func (b *builder) norm(x value, n norm) value {
	if b.Panel > 0 {
		x = b.op(own+"Normalize", x, b.vector(n.weight), b.vector(n.bias), attr{"epsilon", n.epsilon}, attr{"centered", 1})
	} else {
		x = b.op("LayerNormalization", x, b.vector(n.weight), b.vector(n.bias), attr{"epsilon", n.epsilon})
	}
	b.gains[x] = n.weight
	return x
}

// branch is the output of an attention or feed-forward block before its last layer, and the residual it is added to.
type branch struct {
	residual, x value
	last        linear
}

// addNorm closes a branch and normalizes the sum.
func (b *builder) addNorm(br branch, n norm) value {
	if !b.FusedLayers {
		return b.norm(b.add(br), n)
	}
	return b.op(contrib+"SkipLayerNormalization", b.op("MatMul", br.x, b.matrix(br.last)), br.residual,
		b.vector(n.weight), b.vector(n.bias), b.vector(br.last.bias), attr{"epsilon", n.epsilon})
}

// add closes a branch of a residual stream that is never normalized. Such a stream grows into the thousands, where the
// fused norm of older CUDA runtimes overflows fp16 and returns zeros.
func (b *builder) add(br branch) value {
	return b.layer(br.x, br.last, finish{plus: br.residual})
}
