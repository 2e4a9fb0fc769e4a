package graph

import (
	"maps"
	"slices"
)

// pool reduces float32 hidden states to [rows, width], over the tokens where the float32 mask is 1.
func (b *builder) pool(x value, width int, mode Mode, mask value) value {
	tokens := b.byRow(x, width)
	total := func(weights value) value {
		return b.op("Max", b.op("ReduceSum", weights, b.ints(1)), b.scalar(1e-9))
	}
	// outermost marks the first token of the mask, or the last.
	outermost := func(reverse int) value {
		before := b.op("CumSum", mask, b.scalarInt(1), attr{"exclusive", 1}, attr{"reverse", reverse})
		return b.op("Relu", b.op("Sub", mask, before))
	}
	var weights value
	switch mode {
	case CLS:
		weights = outermost(0)
	case LastToken:
		weights = outermost(1)
	case Mean:
		weights = b.op("Div", mask, total(mask))
	case MeanSqrtLen:
		weights = b.op("Div", mask, b.op("Sqrt", total(mask)))
	case WeightedMean:
		weights = b.op("Mul", mask, b.op("CumSum", b.floatMask(AttentionMask), b.scalarInt(1)))
		weights = b.op("Div", weights, total(weights))
	case Max:
		lowered := b.op("Mul", b.op("Sub", mask, b.scalar(1)), b.scalar(1e30))
		return b.op("ReduceMax", b.op("Add", tokens, b.reshape(lowered, 0, -1, 1)), b.ints(1), attr{"keepdims", 0})
	default:
		fail(ErrUnsupported, "it pools by %q, which is not a sentence-transformers mode", mode)
	}
	return b.reshape(b.op("MatMul", b.reshape(weights, 0, 1, -1), tokens), -1, width)
}

// denseModule applies a sentence-transformers Dense module to x, and returns the result with its width.
func (b *builder) denseModule(x value, width int, c config, w params) (value, int) {
	const pooled = "sentence_embedding"
	known := []string{
		"in_features", "out_features", "bias", "activation_function", "use_residual", "module_input_name", "module_output_name",
	}
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if !slices.Contains(known, key) {
			c.refuse(key)
		}
	}
	c.only("module_input_name", pooled)
	c.only("module_output_name", pooled)
	act, ok := torchActivations[setting(c, "torch.nn.modules.activation.Tanh", "activation_function")]
	if !ok {
		c.refuse("activation_function")
	}
	out := c.size(0, "out_features")
	y := b.dense(x, w.linear("linear", width, out, setting(c, true, "bias")), act)
	if setting(c, false, "use_residual") {
		if out != width {
			x = b.linear(x, w.linear("residual", width, out, false))
		}
		y = b.op("Add", y, x)
	}
	w.requireAllUsed()
	return y, out
}
