package graph

import (
	"cmp"
	"math"
)

// llamaKind is what a model_type changes in the decoder, with the defaults of its config in transformers.
type llamaKind struct {
	sizes
	// kvHeads and headSize are 0 where they follow from the heads.
	kvHeads, headSize int
	theta             float64
	epsilon           float32
	tied              bool

	// qkvBias is for queries, keys and values that always have a bias, while the output never has.
	qkvBias bool
	// headNorms normalizes each head of the queries and keys.
	headNorms bool
	// gemma scales the embeddings, and stores a norm's gains less one.
	gemma bool
	// sandwich normalizes each block's output too. capped caps scores and logits, unless the config says not to.
	sandwich, capped bool
	// slidingTheta, if set, is the theta of the layers that have a window, whose angles are never scaled.
	slidingTheta float64
	// joined stores queries, keys and values as one layer, and so too the gate and what it gates.
	joined bool
	// ropeSections shares a head's rotary pairs among time, row and column.
	ropeSections []int
	// slides says whether a layer has a sliding window, where the config lists no layer_types. It is nil if none can.
	slides func(c config, layer int) bool
}

var (
	qwenSizes = sizes{vocabulary: 151936, width: 4096, inner: 22016, layers: 32, heads: 32, positions: 32768}
	qwen2VL   = llamaKind{
		sizes:   sizes{vocabulary: 152064, width: 8192, inner: 29568, layers: 80, heads: 64, positions: 32768},
		kvHeads: 8, theta: 1e6, epsilon: 1e-5, qkvBias: true, ropeSections: []int{16, 24, 24}, slides: qwenSlides(80),
	}
)

var llamaKinds = map[string]llamaKind{
	"llama": {
		sizes: sizes{vocabulary: 32000, width: 4096, inner: 11008, layers: 32, heads: 32, positions: 2048},
		theta: 1e4, epsilon: 1e-6,
	},
	"mistral": {
		sizes:   sizes{vocabulary: 32000, width: 4096, inner: 14336, layers: 32, heads: 32, positions: 131072},
		kvHeads: 8, theta: 1e4, epsilon: 1e-6, slides: func(config, int) bool { return true },
	},
	"qwen2":           {sizes: qwenSizes, kvHeads: 32, theta: 1e4, epsilon: 1e-6, qkvBias: true, slides: qwenSlides(28)},
	"qwen3":           {sizes: qwenSizes, kvHeads: 32, headSize: 128, theta: 1e4, epsilon: 1e-6, headNorms: true, slides: qwenSlides(28)},
	"qwen2_vl":        qwen2VL,
	"qwen2_vl_text":   qwen2VL,
	"qwen2_5_vl":      qwen2VL,
	"qwen2_5_vl_text": qwen2VL,
	"gemma3_text":     gemma3Text,
	"phi3":            phi3,
	"gemma": {
		sizes:   sizes{vocabulary: 256000, width: 3072, inner: 24576, layers: 28, heads: 16, positions: 8192},
		kvHeads: 16, headSize: 256, theta: 1e4, epsilon: 1e-6, tied: true, gemma: true,
	},
	"gemma2": {
		sizes:   sizes{vocabulary: 256000, width: 2304, inner: 9216, layers: 26, heads: 8, positions: 8192},
		kvHeads: 4, headSize: 256, theta: 1e4, epsilon: 1e-6, tied: true, gemma: true, sandwich: true, capped: true,
		slides: func(_ config, layer int) bool { return layer%2 == 0 },
	},
}

func qwenSlides(fullLayers int) func(config, int) bool {
	return func(c config, layer int) bool {
		return setting(c, false, "use_sliding_window") && layer >= setting(c, fullLayers, "max_window_layers")
	}
}

// llama is a decoder of any of the llamaKinds, alone or as the language half of a vision-language model.
type llama struct {
	llamaKind
	lastTokenClassifier
	// seesImages puts image features in place of imageToken.
	seesImages bool
	imageToken int
	// prefixPrompt lets the prompt attend both ways, and counts positions from 1.
	prefixPrompt bool
}

// readLlama reads a text model's config. kind is its model_type where it names none.
func readLlama(c config, kind string) llama {
	k, ok := llamaKinds[setting(c, kind, "model_type")]
	if !ok {
		c.refuse("model_type")
	}
	k.sizes = commonSizes(c, k.sizes)
	if nullable(c, k.kvHeads, "num_key_value_heads") == 0 {
		k.kvHeads = k.heads
	} else {
		k.kvHeads = c.size(k.kvHeads, "num_key_value_heads")
	}
	if k.headSize == 0 {
		k.headSize = k.width / k.heads
	}
	k.headSize = c.size(k.headSize, "head_dim")
	k.epsilon = setting(c, k.epsilon, "rms_norm_eps")
	k.tied = setting(c, k.tied, "tie_word_embeddings")
	m := llama{llamaKind: k, lastTokenClassifier: lastTokenClassifier{c, k.width}}
	m.positions = min(m.positions, cmp.Or(m.longRopePositions(), m.positions))
	return m
}

// inside makes m the language half of the vision-language model whose whole config is c.
func (m llama) inside(c config, imageToken int) llama {
	m.seesImages, m.imageToken = true, imageToken
	m.tied = m.tied || setting(c, false, "tie_word_embeddings")
	return m
}

// refuseUnbuilt refuses the settings that would change the model and that nothing here reads.
func (m llama) refuseUnbuilt() {
	c := m.config
	c.only("is_causal", true)
	c.only("rope_interleaved", false)
	c.only("quantization_config")
	if !m.prefixPrompt && !m.bothWays() {
		c.only("use_bidirectional_attention", false)
	}
	if m.heads%m.kvHeads != 0 {
		fail(ErrUnsupported, "config.json shares %d heads among num_key_value_heads of %d", m.heads, m.kvHeads)
	}
	if m.headSize%2 != 0 {
		fail(ErrUnsupported, "config.json asks for a head_dim of %d, which rotary positions cannot pair", m.headSize)
	}
	m.frequencies(false)
}

func (m llama) attentionBias() bool { return m.qkvBias || setting(m.config, false, "attention_bias") }

func (m llama) activation() activation {
	switch {
	case m.sandwich:
		return m.config.activation("gelu_pytorch_tanh", "hidden_activation")
	case m.gemma:
		return m.config.activation("gelu_pytorch_tanh", "hidden_act")
	}
	return m.config.activation(silu, "hidden_act")
}

// window is how many tokens a layer's query sees, itself among them, or 0 for all.
func (m llama) window(layer int) int {
	const full, sliding = "full_attention", "sliding_attention"
	c := m.config
	slides := m.slides != nil && m.slides(c, layer)
	if listed := setting[[]string](c, nil, "layer_types"); listed != nil {
		if len(listed) != m.layers || listed[layer] != full && (listed[layer] != sliding || m.slides == nil) {
			c.refuse("layer_types")
		}
		slides = listed[layer] == sliding
	}
	if !slides || nullable(c, 4096, "sliding_window") == 0 {
		return 0
	}
	if m.bothWays() { // the setting counts both sides
		return c.size(4096, "sliding_window")/2 + 1
	}
	return c.size(4096, "sliding_window")
}

func (m llama) scoreScale() float32 {
	size := float64(m.headSize)
	if m.sandwich {
		size = setting(m.config, 256.0, "query_pre_attn_scalar")
	}
	return float32(1 / math.Sqrt(size))
}

// scoreCap is 0 where scores are not capped.
func (m llama) scoreCap() float32 {
	if !m.capped {
		return 0
	}
	return nullable[float32](m.config, 50, "attn_logit_softcapping")
}

// logitCap is 0 where logits are not capped. In transformers a vision-language model has its own head, with no cap.
func (m llama) logitCap() float32 {
	if !m.sandwich || m.seesImages {
		return 0
	}
	return nullable(m.config, map[bool]float32{true: 30}[m.capped], "final_logit_softcapping")
}
