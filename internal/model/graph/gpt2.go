package graph

import "math"

const gpt2Embeddings = "wte.weight"

func init() {
	register(architecture{
		module:      "transformer",
		vocabulary:  gpt2Embeddings,
		pretraining: []string{llamaHead},
		read:        func(c config) encoder { return readGPT2(c) },
		generator:   func(c config) generator { return readGPT2(c) },
	}, "gpt2")
}

// gpt2 has learned positions, and stores its layers' weights transposed.
type gpt2 struct {
	sizes
	lastTokenClassifier
}

func readGPT2(c config) gpt2 {
	s := sizes{
		vocabulary: c.size(50257, "vocab_size"), positions: c.size(1024, "n_positions"),
		width: c.size(768, "n_embd"), layers: c.size(12, "n_layer"), heads: c.size(12, "n_head"),
	}
	s.inner = c.size(4*s.width, "n_inner")
	s.requireEvenHeads()
	return gpt2{s, lastTokenClassifier{c, s.width}}
}

func (m gpt2) layout() Decoder {
	return Decoder{
		Layers: m.layers, KeyHeads: m.heads, HeadSize: m.width / m.heads, Width: m.width, Vocabulary: m.vocabulary,
		Positions: m.positions, PositionAxes: 1,
	}
}

func (gpt2) masks() bool { return false }

func (m gpt2) encode(b *builder, w params, firstOnly bool) value {
	x := m.forward(b, w, b.causalStep(m.layout()))
	if firstOnly {
		return b.firstTokens(x, m.width)
	}
	return x
}

func (m gpt2) step(b *builder, whole params, s *step) (value, tensor) {
	w, head := whole.withHead(gpt2Embeddings, "wpe.weight", setting(m.config, true, "tie_word_embeddings"), m.sizes)
	return m.forward(b, w, s), head
}

func (m gpt2) forward(b *builder, w params, s *step) value {
	c := m.config
	normed := func(w params, name string, x value) value {
		return b.narrow(b.exact().norm(x, w.norm(name, m.width, setting[float32](c, 1e-5, "layer_norm_epsilon"), true)))
	}
	x := b.widen(b.lookup(w.take(gpt2Embeddings, m.vocabulary, m.width), s.ids))
	x = b.op("Add", x, b.widen(b.lookup(w.take("wpe.weight", m.positions, m.width), b.reshape(s.positions, -1))))
	for i := range m.layers {
		w := w.in("h.%d.", i)
		w.ignore("attn.bias", "attn.masked_bias") // the causal mask, which older releases saved
		a := scoring{heads: m.heads, scale: 1}
		if setting(c, true, "scale_attn_weights") {
			a.scale = float32(1 / math.Sqrt(float64(m.width/m.heads)))
		}
		if setting(c, false, "scale_attn_by_inverse_layer_idx") {
			a.scale /= float32(i + 1)
		}
		qkv, y := w.transposedLinear("attn.c_attn", m.width, 3*m.width).split(3), normed(w, "ln_1", x)
		attended := s.attend(b.linear(y, qkv[0]), b.linear(y, qkv[1]), b.linear(y, qkv[2]), a)
		if i == m.layers-1 {
			x, attended = s.scored(x), s.scored(attended)
		}
		x = b.addProjected(x, attended, w.transposedLinear("attn.c_proj", m.width, m.width))
		x = b.op("Add", x, b.feedForward(normed(w, "ln_2", x), feedForward{
			up: w.transposedLinear("mlp.c_fc", m.width, m.inner), down: w.transposedLinear("mlp.c_proj", m.inner, m.width),
			act: c.activation("gelu_new", "activation_function"),
		}))
	}
	return normed(w, "ln_f", x)
}
