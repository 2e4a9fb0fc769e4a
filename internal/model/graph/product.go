package graph

import (
	"encoding/binary"
	"math"
)

// finish is what follows a linear layer: its activation, then a gate's values to multiply by, then a residual to add.
// Each is optional.
type finish struct {
	act         activation
	times, plus value
}

// layer is a linear layer and its finish, in one pass where the device has a kernel for that.
func (b *builder) layer(x value, l linear, f finish) value {
	_, fused := fusedActivations[f.act]
	switch {
	case !fused:
		return b.finished(b.linear(x, l), f)
	case b.rounded == Int4:
		return b.finished(b.int4Product(x, l), f)
	case b.rounded == Int8:
		return b.int8Product(x, b.evenChannels(x, l), l, f)
	case b.rounded == BF16:
		weights := b.external(typeUint8, []int{l.out, 2 * l.in}, func(write func([]byte)) { write(encodeFloats(typeBFloat16, l.weight)) })
		return b.ownProduct("BF16Product", l, f, x, weights)
	case b.Panel > 0:
		weights := b.panels(typeFloat32, l.out, l.in, func(column, word int) uint32 { return math.Float32bits(l.weight[column*l.in+word]) })
		return b.ownProduct("Product", l, f, x, weights)
	case l.bias == nil:
		return b.finished(b.op("MatMul", x, b.matrix(l)), f)
	case b.FusedLayers && activations[f.act] == contrib+"Gelu":
		return b.finished(b.op(contrib+"BiasGelu", b.op("MatMul", x, b.matrix(l)), b.vector(l.bias)), finish{times: f.times, plus: f.plus})
	}
	return b.finished(b.op("Gemm", x, b.matrix(l), b.vector(l.bias)), f)
}

func (b *builder) finished(y value, f finish) value {
	switch kind := activations[f.act]; {
	case f.act == quickGELU:
		y = b.op(kind, y, attr{"alpha", float32(1.702)})
	case kind == contrib+"QuickGelu":
		y = b.op(kind, y, attr{"alpha", float32(1)}) // x * sigmoid(alpha * x)
	case f.act != "":
		y = b.op(kind, y)
	}
	if f.times != "" {
		y = b.op("Mul", y, f.times)
	}
	if f.plus != "" {
		y = b.op("Add", y, f.plus)
	}
	return y
}

// ownProduct adds one of the operators of engine/product.c, which all end in the same inputs.
func (b *builder) ownProduct(kind string, l linear, f finish, inputs ...any) value {
	return b.op(own+kind, append(inputs, b.vector(l.bias), f.times, f.plus, attr{"depth", l.in}, attr{"columns", l.out}, attr{"activation", fusedActivations[f.act]})...)
}

// panels writes a layer's weights in the order in which engine/product.c reads them, so that they are used from the mapped file
// as they lie. Each column has that many words of four bytes.
func (b *builder) panels(kind elemType, columns, words int, at func(column, word int) uint32) value {
	const group = 64
	deepest := 384
	if b.Panel == 16 { // with AVX2, a layer of 512 inputs is about 3% faster in one chunk
		deepest = 512
	}
	panel, chunks, padded := b.Panel, divideUp(words, deepest), divideUp(columns, group)*group
	depth := 2 * divideUp(words, 2*chunks) // int8 takes words in pairs
	return b.external(kind, []int{chunks, padded / panel, depth, panel}, func(write func([]byte)) {
		raw := make([]byte, 4*depth*panel)
		for first := 0; first < chunks*depth; first += depth {
			for left := 0; left < padded; left += panel {
				clear(raw)
				for column := range min(panel, columns-left) {
					for word := range min(depth, words-first) {
						binary.LittleEndian.PutUint32(raw[4*(word*panel+column):], at(left+column, first+word))
					}
				}
				write(raw)
			}
		}
	})
}

func divideUp(n, by int) int { return (n + by - 1) / by }
