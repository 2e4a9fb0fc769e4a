package graph

import (
	"math"
	"strings"
)

func init() {
	register(architecture{generator: readT5}, "t5", "mt5")
}

// t5 is T5, and with a gated feed-forward layer and an output layer of its own, T5 v1.1, Flan-T5 and mT5.
type t5 struct {
	sizes
	config                  config
	headSize, decoderLayers int
	buckets, farthest       int
	projection              string
	scaleOutputs            bool
}

func readT5(c config) generator {
	m := t5{config: c, sizes: sizes{vocabulary: 250112, inner: 1024, layers: 8, heads: 6}, projection: "gated-gelu"}
	if setting(c, "", "model_type") == "t5" {
		m.sizes, m.projection = sizes{vocabulary: 32128, inner: 2048, layers: 6, heads: 8}, "relu"
		// transformers 4 scales where it ties. 5 always says that it ties, and so has a setting for the scale.
		m.scaleOutputs = setting(c, true, "scale_decoder_outputs", "tie_word_embeddings")
	}
	m.vocabulary, m.width, m.inner = c.size(m.vocabulary, "vocab_size"), c.size(512, "d_model"), c.size(m.inner, "d_ff")
	m.layers, m.heads, m.headSize = c.size(m.layers, "num_layers"), c.size(m.heads, "num_heads"), c.size(64, "d_kv")
	m.decoderLayers = c.size(m.layers, "num_decoder_layers")
	m.buckets, m.farthest = c.size(32, "relative_attention_num_buckets"), c.size(128, "relative_attention_max_distance")
	m.projection = setting(c, m.projection, "feed_forward_proj")
	return m
}

func (m t5) layout() Decoder {
	return Decoder{Layers: m.decoderLayers, KeyHeads: m.heads, HeadSize: m.headSize, Width: m.width, Vocabulary: m.vocabulary, Source: true}
}

func (t5) masks() bool { return false }

func (m t5) encodeSource(b *builder, whole params, kept func(value) value, write func(k, v value)) {
	whole = m.root(whole)
	w := whole.in("encoder.")
	x := b.widen(b.lookup(m.table(whole, "encoder.embed_tokens.weight"), b.byToken(InputIDs)))
	bias := b.clippedDistanceBias(m.heads, m.farthest, m.bias(w, true))
	for i := range m.layers {
		w := w.in("block.%d.layer.", i)
		a := selfAttention{heads: m.heads, bias: bias}
		a.query, a.key, a.value, a.output = m.projections(w.in("0.SelfAttention."))
		scale(a.query.weight, math.Sqrt(float64(m.headSize))) // T5 does not scale its scores, and attend does
		attended := b.attend(b.rmsNorm(x, m.norm(w, "0.layer_norm")), x, a)
		x = m.feedForward(b, w.in("1."), b.addProjected(x, attended.x, attended.last))
	}
	x = b.rmsNorm(kept(x), m.norm(w, "final_layer_norm"))
	for i := range m.decoderLayers {
		w := whole.in("decoder.block.%d.layer.1.EncDecAttention.", i)
		write(b.linear(x, m.toHeads(w, "k")), b.linear(x, m.toHeads(w, "v")))
	}
}

func (m t5) step(b *builder, whole params, s *step) (value, tensor) {
	whole = m.root(whole)
	w := whole.in("decoder.")
	w.ignore("block.0.layer.1.EncDecAttention.relative_attention_bias.") // old models have it, and it was never trained
	x := b.widen(b.lookup(m.table(whole, "decoder.embed_tokens.weight"), s.ids))
	a := scoring{heads: m.heads, scale: 1, bias: s.learnedBias(m.heads, m.farthest, m.bias(w, false))}
	for i := range m.decoderLayers {
		w := w.in("block.%d.layer.", i)
		query, key, value, output := m.projections(w.in("0.SelfAttention."))
		normed := b.rmsNorm(x, m.norm(w, "0.layer_norm"))
		x = b.addProjected(x, s.attend(b.linear(normed, query), b.linear(normed, key), b.linear(normed, value), a), output)

		cross := w.in("1.EncDecAttention.")
		queries := b.linear(b.rmsNorm(x, m.norm(w, "1.layer_norm")), m.toHeads(cross, "q"))
		x = m.feedForward(b, w.in("2."), b.addProjected(x, s.attendToSource(queries, a), m.fromHeads(cross)))
	}
	final := m.norm(w, "final_layer_norm")
	if m.scaleOutputs {
		scale(final.weight, 1/math.Sqrt(float64(m.width)))
	}
	return b.rmsNorm(s.scored(x), final), m.table(whole, "lm_head.weight")
}

// root is the module that holds the encoder and the decoder.
func (t5) root(w params) params { return w.find("encoder.final_layer_norm.weight") }

// table is one of the four tensors that can be tied. A model has each that differs, and any of those that do not.
func (m t5) table(w params, name string) tensor {
	const shared, head = "shared.weight", "lm_head.weight"
	tied := setting(m.config, true, "tie_word_embeddings")
	w.ignore(shared)
	for _, stored := range []string{shared, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", head} {
		if !w.has(name) && w.has(stored) && (tied || name != head && stored != head) {
			name = stored
		}
	}
	return w.take(name, m.vocabulary, m.width)
}

func (m t5) toHeads(w params, name string) linear {
	return w.linear(name, m.width, m.heads*m.headSize, false)
}

func (m t5) fromHeads(w params) linear { return w.linear("o", m.heads*m.headSize, m.width, false) }

func (m t5) projections(w params) (query, key, value, output linear) {
	return m.toHeads(w, "q"), m.toHeads(w, "k"), m.toHeads(w, "v"), m.fromHeads(w)
}

func (m t5) norm(w params, name string) norm {
	return w.norm(name, m.width, setting[float32](m.config, 1e-6, "layer_norm_epsilon"), false)
}

func (m t5) feedForward(b *builder, w params, x value) value {
	act, gated := strings.CutPrefix(m.projection, "gated-")
	if m.projection == "gated-gelu" {
		act = "gelu_new"
	}
	f := feedForward{act: m.config.activation(activation(act), "dense_act_fn")}
	dense := w.in("DenseReluDense.")
	if setting(m.config, gated, "is_gated_act") {
		f.gate, f.up = dense.linear("wi_0", m.width, m.inner, false), dense.linear("wi_1", m.width, m.inner, false)
	} else {
		f.up = dense.linear("wi", m.width, m.inner, false)
	}
	f.down = dense.linear("wo", m.inner, m.width, false)
	return b.op("Add", x, b.feedForward(b.rmsNorm(x, m.norm(w, "layer_norm")), f))
}

// bias reads what all the layers of a stack add to their scores. Seen both ways, half of the buckets are for the keys ahead.
func (m t5) bias(w params, bothWays bool) func(head, distance int) float32 {
	if m.buckets < 4 || m.farthest <= m.buckets/2 {
		fail(ErrUnsupported, "config.json spreads distances up to %d over %d buckets", m.farthest, m.buckets)
	}
	learned := w.take("block.0.layer.0.SelfAttention.relative_attention_bias.weight", m.buckets, m.heads).values()
	return func(head, distance int) float32 {
		bucket := logBucket(distance, m.buckets, m.farthest)
		if bothWays {
			bucket = twoWayBucket(distance, m.buckets, m.farthest)
		}
		return learned[bucket*m.heads+head]
	}
}
