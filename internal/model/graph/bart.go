package graph

import "math"

func init() {
	generates := func(c config) generator { return readBART(c) }
	register(architecture{generator: generates}, "marian", "m2m_100")
	register(architecture{
		module:      "model",
		vocabulary:  bartAnchor,
		pretraining: []string{llamaHead, logitsBias},
		read:        func(c config) encoder { return readBART(c) },
		generator:   generates,
	}, "bart", "mbart")
}

// bartAnchor is a tensor by which the model is found, since any of its tied embeddings can be left out.
const bartAnchor, logitsBias = "encoder.layers.0.fc1.weight", "final_logits_bias"

// bart is BART, and with a few switches, mBART, Marian and M2M-100, which NLLB is too. Its sizes are the decoder's.
type bart struct {
	sizes
	source sizes
	config config
	kind   string
	// normFirst normalizes each block's input and the last output, instead of each block's sum.
	normFirst bool
}

func readBART(c config) bart {
	m := bart{config: c, kind: setting(c, "", "model_type")}
	m.normFirst = m.kind == "mbart" || m.kind == "m2m_100"
	vocabulary := map[string]int{"bart": 50265, "mbart": 50265, "marian": 58101, "m2m_100": 128112}[m.kind]
	stack := func(name string) sizes {
		s := sizes{
			vocabulary: c.size(vocabulary, "vocab_size"), width: c.size(1024, "d_model"), positions: c.size(1024, "max_position_embeddings"),
			inner: c.size(4096, name+"_ffn_dim"), layers: c.size(12, name+"_layers"), heads: c.size(16, name+"_attention_heads"),
		}
		s.requireEvenHeads()
		return s
	}
	m.source, m.sizes = stack("encoder"), stack("decoder")
	return m
}

func (m bart) refuseUnbuilt() {
	m.config.only("share_encoder_decoder_embeddings", true)
	m.config.only("is_encoder_decoder", true)
}

func (m bart) layout() Decoder {
	return Decoder{
		Layers: m.layers, KeyHeads: m.heads, HeadSize: m.width / m.heads, Width: m.width, Vocabulary: m.vocabulary,
		Positions: m.positions, PositionAxes: 1, Source: true,
	}
}

func (bart) masks() bool { return false }

func (m bart) encodeSource(b *builder, whole params, kept func(value) value, write func(k, v value)) {
	w := whole.find(bartAnchor)
	x := b.narrow(kept(m.runEncoder(b, w)))
	for i := range m.layers {
		w := w.in("decoder.layers.%d.encoder_attn.", i)
		write(b.linear(x, m.square(w, "k")), b.linear(x, m.square(w, "v")))
	}
}

func (m bart) runEncoder(b *builder, w params) value {
	m.refuseUnbuilt()
	positions := b.tokenPositions()
	if m.kind == "m2m_100" {
		padding := setting(m.config, 1, "pad_token_id")
		positions = b.op("Sub", b.byToken(positionsAfterPadding(b, padding)), b.scalarInt(padding+1))
	}
	x := m.embed(b, w, "encoder.", b.byToken(InputIDs), positions)
	return m.run(b, w.in("encoder."), m.source, x, func(w params, x value) value {
		return m.attendWhole(b, w, "self_attn", x, selfAttention{heads: m.source.heads})
	})
}

func (m bart) step(b *builder, whole params, s *step) (value, tensor) {
	w := whole.find(bartAnchor)
	if outer := whole.find(logitsBias); outer.has(logitsBias) {
		s.logitBias = outer.take(logitsBias, 1, m.vocabulary).values()
	}
	a := scoring{heads: m.heads, scale: float32(1 / math.Sqrt(float64(m.width/m.heads)))}
	x := m.embed(b, w, "decoder.", s.ids, b.reshape(s.positions, -1))
	x = m.run(b, w.in("decoder."), m.sizes, x, func(w params, x value) value {
		x = m.block(b, w, "self_attn_layer_norm", x, func(y value) value {
			w := w.in("self_attn.")
			project := func(name string) value { return b.linear(y, m.square(w, name)) }
			return b.widen(b.linear(s.attend(project("q"), project("k"), project("v"), a), m.square(w, "out")))
		})
		return m.block(b, w, "encoder_attn_layer_norm", x, func(y value) value {
			w := w.in("encoder_attn.")
			return b.widen(b.linear(s.attendToSource(b.linear(y, m.square(w, "q")), a), m.square(w, "out")))
		})
	})
	if holder := whole.find(llamaHead); holder.has(llamaHead) || !setting(m.config, true, "tie_word_embeddings") {
		return b.narrow(s.scored(x)), holder.take(llamaHead, m.vocabulary, m.width)
	}
	return b.narrow(s.scored(x)), m.table(w, "decoder.")
}

// encode gives the decoder the text itself, one token late, as transformers does when it is given no output.
func (m bart) encode(b *builder, w params, firstOnly bool) value {
	source := b.narrow(m.runEncoder(b, w))
	first := b.op("Expand", b.scalarInt(setting(m.config, 2, "decoder_start_token_id")), b.op("Concat", b.dimension(0), b.ints(1), attr{"axis", 0}))
	if m.kind == "mbart" { // it begins with the row's last token, its language
		unpadded := b.op("Mul", b.floatMask(AttentionMask), b.op("Sub", b.scalar(1), b.isToken(setting(m.config, 1, "pad_token_id"))))
		last := b.op("Sub", b.op("ReduceSum", unpadded, b.ints(1)), b.scalar(1))
		first = b.cast(b.op("GatherElements", b.cast(InputIDs, typeFloat32), b.cast(last, typeInt32), attr{"axis", 1}), typeInt32)
	}
	ids := b.op("Slice", b.op("Concat", first, value(InputIDs), attr{"axis", 1}), b.ints(0), b.dimension(1), b.ints(1))
	causal := b.causalBias(m.positions)
	x := m.run(b, w.in("decoder."), m.sizes, m.embed(b, w, "decoder.", b.byToken(ids), b.tokenPositions()), func(w params, x value) value {
		x = m.attendWhole(b, w, "self_attn", x, selfAttention{heads: m.heads, bias: causal})
		return m.attendWhole(b, w, "encoder_attn", x, selfAttention{heads: m.heads, source: source})
	})
	if firstOnly {
		return b.firstTokens(x, m.width)
	}
	return x
}

func (bart) sequencePooling() Mode { return LastToken }

func (m bart) sequenceMask(b *builder) value {
	return b.op("Mul", b.isToken(setting(m.config, 2, "eos_token_id")), b.floatMask(AttentionMask))
}

func (m bart) head(b *builder, w params, _ Head, x value, labels int) value {
	x = b.dense(x, w.linear("classification_head.dense", m.width, m.width, true), tanh)
	return b.linear(x, w.linear("classification_head.out_proj", m.width, labels, true))
}

// run applies a stack's layers to the float32 x. attend is a layer's attention blocks.
func (m bart) run(b *builder, w params, s sizes, x value, attend func(w params, x value) value) value {
	usual := gelu
	if m.kind == "m2m_100" {
		usual = relu
	}
	for i := range s.layers {
		w := w.in("layers.%d.", i)
		x = m.block(b, w, "final_layer_norm", attend(w, x), func(y value) value {
			return b.feedForward(y, feedForward{
				up: w.linear("fc1", m.width, s.inner, true), down: w.linear("fc2", s.inner, m.width, true),
				act: m.config.activation(usual, "activation_function"),
			})
		})
	}
	if m.normFirst {
		return m.norm(b, w, "layer_norm", x)
	}
	return x
}

// block adds a branch, which returns float32, to x.
func (m bart) block(b *builder, w params, normName string, x value, branch func(value) value) value {
	if m.normFirst {
		return b.op("Add", x, branch(b.narrow(m.norm(b, w, normName, x))))
	}
	return m.norm(b, w, normName, b.op("Add", x, branch(b.narrow(x))))
}

// attendWhole is an attention block over whole rows, with no cache.
func (m bart) attendWhole(b *builder, w params, name string, x value, a selfAttention) value {
	inner := w.in("%s.", name)
	a.query, a.key, a.value, a.output = m.square(inner, "q"), m.square(inner, "k"), m.square(inner, "v"), m.square(inner, "out")
	return m.block(b, w, name+"_layer_norm", x, func(y value) value {
		attended := b.attend(y, y, a)
		return b.widen(b.linear(attended.x, attended.last))
	})
}

func (m bart) square(w params, name string) linear {
	return w.linear(name+"_proj", m.width, m.width, true)
}

func (m bart) norm(b *builder, w params, name string, x value) value {
	return b.exact().norm(x, w.norm(name, m.width, 1e-5, true))
}
