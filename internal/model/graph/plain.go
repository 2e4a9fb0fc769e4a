package graph

// scoring is how a layer weighs its keys.
type scoring struct {
	heads int
	// scale multiplies the scores. softCap, if set, then caps them.
	scale, softCap float32
	// window, if set, hides the tokens at that distance and beyond.
	window int
	// bothWays, for a step with no cache, shows a token those after it too.
	bothWays bool
	// bias is optional, such as that of learnedBias, and takes the place of window.
	bias value
}

// byHead turns [rows, tokens, heads * size] into float32 [rows, heads, tokens, size].
func (b *builder) byHead(x value, heads, size int) value {
	return b.op("Transpose", b.reshape(b.widen(x), 0, 0, heads, size), attr{"perm", []int{0, 2, 1, 3}})
}

// attendPlainly is attention with no fused kernel, over inputs by head. It gives [rows, queries, heads, size]. All is float32,
// since some models' scores overflow fp16.
func (b *builder) attendPlainly(q, k, v value, keyHeads int, a scoring) value {
	// The heads that share keys are multiplied as one matrix.
	regroup := func(x value, heads int) value {
		if a.heads == keyHeads {
			return x
		}
		return b.reshape(x, 0, heads, -1, 0)
	}
	scores := b.op("MatMul", regroup(b.op("Mul", q, b.scalar(a.scale)), keyHeads), b.op("Transpose", k, attr{"perm", []int{0, 1, 3, 2}}))
	if a.softCap != 0 {
		scores = b.softCap(scores, a.softCap)
	}
	if scores = regroup(scores, a.heads); a.bias != "" {
		scores = b.op("Add", scores, a.bias)
	}
	mixed := b.op("MatMul", regroup(b.op("Softmax", scores), keyHeads), v)
	return b.op("Transpose", regroup(mixed, a.heads), attr{"perm", []int{0, 2, 1, 3}})
}

// softCap bends the float32 x to stay within limit.
func (b *builder) softCap(x value, limit float32) value {
	return b.op("Mul", b.op("Tanh", b.op("Div", x, b.scalar(limit))), b.scalar(limit))
}
