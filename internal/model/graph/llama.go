package graph

import "math"

const llamaEmbeddings, llamaHead, llamaSibling = "embed_tokens.weight", "lm_head.weight", "layers.0.input_layernorm.weight"

func init() {
	a := architecture{
		module:      "model",
		vocabulary:  llamaEmbeddings,
		pretraining: []string{llamaHead},
		read:        func(c config) encoder { return readLlama(c, "") },
		generator:   func(c config) generator { return readLlama(c, "") },
	}
	register(a, "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")
	a.ownCode = true
	register(a, "phi3")
}

func (m llama) layout() Decoder {
	d := Decoder{
		Layers: m.layers, KeyHeads: m.kvHeads, HeadSize: m.headSize, Width: m.width, Vocabulary: m.vocabulary,
		Positions: m.positions, PositionAxes: max(1, len(m.ropeSections)), ImageToken: int32(m.imageToken),
	}
	if m.prefixPrompt {
		d.PrefixPrompt, d.FirstPosition = true, 1
	}
	return d
}

func (m llama) masks() bool {
	masks := m.scoreCap() != 0
	for layer := range m.layers {
		masks = masks || m.window(layer) > 0
	}
	return masks
}

func (m llama) encode(b *builder, w params, firstOnly bool) value {
	x := m.forward(b, w, b.causalStep(m.layout()))
	if firstOnly {
		return b.firstTokens(x, m.width)
	}
	return x
}

func (m llama) step(b *builder, whole params, s *step) (value, tensor) {
	if m.bothWays() {
		m.config.refuse("use_bidirectional_attention")
	}
	w, head := whole.withHead(llamaEmbeddings, llamaSibling, m.tied, m.sizes)
	s.logitCap = m.logitCap()
	return m.forward(b, w, s), head
}

// forward returns the final states of the scored tokens.
func (m llama) forward(b *builder, w params, s *step) value {
	m.refuseUnbuilt()
	x := b.widen(b.lookup(w.take(llamaEmbeddings, m.vocabulary, m.width), s.ids))
	if m.gemma {
		x = b.op("Mul", x, b.scalar(float32(math.Sqrt(float64(m.width)))))
	}
	x = s.withImages(x)
	turns := map[bool]rotary{}
	for i := range m.layers {
		w, local := w.in("layers.%d.", i), m.slidingTheta != 0 && m.window(i) > 0
		if turns[local] == (rotary{}) {
			turns[local] = m.rotary(b, s, local)
		}
		attended := m.attend(b, w.in("self_attn."), s, b.rmsNorm(x, m.norm(w, "input_layernorm", m.width)), turns[local], i)
		if i == m.layers-1 {
			x, attended = s.scored(x), s.scored(attended)
		}
		output := w.linear("self_attn.o_proj", m.heads*m.headSize, m.width, m.attentionBias() && !m.qkvBias)
		if m.sandwich {
			x = m.addNormed(b, w, "post_attention_layernorm", x, b.widen(b.linear(attended, output)))
			x = m.addNormed(b, w, "post_feedforward_layernorm", x, m.feedForward(b, w, "pre_feedforward_layernorm", x))
		} else {
			x = b.addProjected(x, attended, output)
			x = b.op("Add", x, m.feedForward(b, w, "post_attention_layernorm", x))
		}
	}
	return b.rmsNorm(x, m.norm(w, "norm", m.width))
}

// rotary makes tables with a row for each token of the step. One for each position could be a hundred megabytes.
func (m llama) rotary(b *builder, s *step, local bool) rotary {
	frequencies, axes := m.frequencies(local)
	angles := b.op("MatMul", b.cast(s.positions, typeFloat32), b.exact().constant(frequencies, axes, m.headSize/2))
	return rotary{b.op("Cos", angles), b.op("Sin", angles)}
}

func (m llama) attend(b *builder, w params, s *step, x value, turn rotary, layer int) value {
	var joined map[string]linear
	if m.joined {
		joined = m.joinedProjections(w)
	}
	project := func(name string, heads int) value {
		if m.joined {
			return b.linear(x, joined[name])
		}
		return b.linear(x, w.linear(name+"_proj", m.width, heads*m.headSize, m.attentionBias()))
	}
	rotated := func(name string, heads int) value {
		y := b.widen(project(name, heads))
		if m.headNorms {
			y = b.exact().rmsNorm(b.reshape(y, -1, m.headSize), m.norm(w, name+"_norm", m.headSize))
		}
		return b.rotate(b.reshape(y, 1, -1, heads*m.headSize), turn)
	}
	return s.attend(rotated("q", m.heads), rotated("k", m.kvHeads), project("v", m.kvHeads), scoring{
		heads: m.heads, scale: m.scoreScale(), softCap: m.scoreCap(), window: m.window(layer), bothWays: m.bothWays(),
	})
}

func (m llama) feedForward(b *builder, w params, normName string, x value) value {
	bias := setting(m.config, false, "mlp_bias")
	f := feedForward{down: w.linear("mlp.down_proj", m.inner, m.width, bias), act: m.activation()}
	if m.joined {
		both := w.linear("mlp.gate_up_proj", m.width, 2*m.inner, false).split(2)
		f.gate, f.up = both[0], both[1]
	} else {
		f.gate, f.up = w.linear("mlp.gate_proj", m.width, m.inner, bias), w.linear("mlp.up_proj", m.width, m.inner, bias)
	}
	return b.feedForward(b.rmsNorm(x, m.norm(w, normName, m.width)), f)
}

// addNormed adds a block's output to the residual, normalized. Both are float32.
func (m llama) addNormed(b *builder, w params, normName string, residual, x value) value {
	return b.op("Add", residual, b.exact().rmsNorm(x, m.norm(w, normName, m.width)))
}

func (m llama) norm(w params, name string, width int) norm {
	n := w.norm(name, width, m.epsilon, false)
	if m.gemma {
		for i := range n.weight {
			n.weight[i]++
		}
	}
	return n
}
