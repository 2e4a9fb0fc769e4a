package graph

import (
	"math"
	"slices"
	"strings"
)

func init() {
	register(architecture{
		module:      "deberta",
		vocabulary:  wordEmbeddings,
		pretraining: []string{"cls.predictions.", "lm_predictions.", "mask_predictions."},
		read:        readDeBERTa,
	}, "deberta-v2")
}

// deberta is DeBERTa-v2 and v3: BERT whose queries and keys are also scored against embeddings of their distance.
type deberta struct {
	bert
	// span is how many of those embeddings each direction has.
	span, buckets, farthest int
	// terms has c2p if queries are scored against distances, and p2c if keys are.
	terms []string
}

func readDeBERTa(c config) encoder {
	m := deberta{bert: readBERT(c, sizes{vocabulary: 128100, width: 1536, inner: 6144, layers: 24, heads: 24, positions: 512})}
	if setting(c, 0, "type_vocab_size") != 0 {
		m.tokenTypes = c.size(0, "type_vocab_size")
	}
	m.epsilon = setting[float32](c, 1e-7, "layer_norm_eps")
	m.pooler, m.poolerActivation = "pooler.dense", c.activation(gelu, "pooler_hidden_act")
	if m.farthest = m.positions; setting(c, 0, "max_relative_positions") > 0 {
		m.farthest = c.size(0, "max_relative_positions")
	}
	if m.span = m.farthest; setting(c, 0, "position_buckets") > 0 {
		m.buckets = c.size(0, "position_buckets")
		m.span = m.buckets
	}
	m.terms = c.words("pos_att_type")
	return m
}

func (m deberta) refuseUnbuilt() {
	c := m.config
	c.only("embedding_size", float64(m.width))
	c.only("attention_head_size", float64(m.width/m.heads))
	c.only("conv_groups", 1.0)
	if m.buckets > 0 && (m.buckets < 4 || m.farthest-1 <= m.buckets/2) {
		c.refuse("position_buckets")
	}
}

func (m deberta) encode(b *builder, w params, firstOnly bool) value {
	m.refuseUnbuilt()
	c := m.config
	// The published v3 models keep these from pretraining.
	w.ignore("embeddings.position_embeddings.", "embeddings.word_embeddings._weight")
	x := embedTokens(b, w, m.sizes)
	if setting(c, true, "position_biased_input") {
		x = b.op("Add", x, b.lookup(w.take("embeddings.position_embeddings.weight", m.positions, m.width), b.positions()))
	}
	x = b.norm(b.byToken(x, m.width), m.norm(w, "embeddings.LayerNorm"))
	embedded, distances, convolves := x, m.distanceEmbeddings(b, w), setting(c, 0, "conv_kernel_size") > 0
	for i := range m.layers {
		layer := w.in(m.names.layer, i)
		attended := branch{residual: x, x: m.attend(b, layer.in("attention.self."), x, distances), last: layer.linear(m.names.output, m.width, m.width, true)}
		if firstOnly && i == m.layers-1 && (i > 0 || !convolves) {
			attended.residual, attended.x, firstOnly = b.firstTokens(x, m.width), b.firstTokens(attended.x, m.width), false
		}
		if x = m.closeLayer(b, layer, attended); i == 0 && convolves {
			x = b.norm(b.op("Add", x, m.convolve(b, w, embedded)), m.norm(w, "encoder.conv.LayerNorm"))
		}
	}
	if firstOnly {
		return b.firstTokens(x, m.width)
	}
	return x
}

// distanceEmbeddings is float32 [2 * span, width], or empty. What follows from it alone is computed once, when the graph is loaded.
func (m deberta) distanceEmbeddings(b *builder, w params) (x value) {
	w.ignore("encoder.LayerNorm.")
	if !setting(m.config, false, "relative_attention") {
		return ""
	}
	x = b.exact().constant(w.take("encoder.rel_embeddings.weight", 2*m.span, m.width).values(), 2*m.span, m.width)
	if slices.Contains(m.config.words("norm_rel_ebd"), "layer_norm") {
		x = b.foldable().norm(x, m.norm(w, "encoder.LayerNorm"))
	}
	return x
}

func (m deberta) attend(b *builder, w params, x, distances value) value {
	size, terms := m.width/m.heads, 1
	for _, term := range []string{"c2p", "p2c"} {
		if slices.Contains(m.terms, term) {
			terms++
		}
	}
	square := func(name string) linear {
		l := w.linear(name+"_proj", m.width, m.width, true)
		if strings.HasSuffix(name, "query") {
			l.scale(1 / math.Sqrt(float64(size*terms)))
		}
		return l
	}
	byHead := func(name string) value {
		return b.op("Transpose", b.byRow(b.linear(x, square(name)), m.heads, size), attr{"perm", []int{0, 2, 1, 3}})
	}
	q, k := byHead("query"), byHead("key")
	scores := b.op("Add", b.op("MatMul", q, b.op("Transpose", k, attr{"perm", []int{0, 1, 3, 2}})), b.paddingBias())
	for _, term := range []struct {
		name, against string
		states        value
	}{{"c2p", "key", q}, {"p2c", "query", k}} {
		if distances == "" || !slices.Contains(m.terms, term.name) {
			continue
		}
		if !setting(m.config, false, "share_att_key") {
			term.against = "pos_" + term.against
		}
		table := b.reshape(b.foldable().linear(distances, square(term.against)), -1, m.heads, size)
		scores = b.op("Add", scores, m.byDistance(b, term.states, b.narrow(b.op("Transpose", table, attr{"perm", []int{1, 2, 0}})), term.name))
	}
	mixed := b.op("MatMul", b.op("Softmax", scores), byHead("value"))
	return b.byToken(b.op("Transpose", mixed, attr{"perm", []int{0, 2, 1, 3}}), m.width)
}

// byDistance scores states, [rows, heads, length, size], against a table of distances, [heads, size, 2 * span], and
// picks the score of each query and key. It takes only the distances that rows of this length have.
func (m deberta) byDistance(b *builder, states, table value, term string) value {
	buckets, lead := make([]float32, 2*m.positions-1), 0
	for i := range buckets {
		distance := i - (m.positions - 1)
		buckets[i] = float32(min(max(m.bucket(distance), -m.span), m.span-1))
		lead = max(lead, m.bucket(max(distance, 0))-max(distance, 0))
	}
	reach := b.once("reach", func() value { return b.op("Min", b.op("Add", b.dimension(1), b.ints(lead)), b.ints(m.span)) })
	index := b.once("index of "+term, func() value {
		keys, queries := b.positions(), b.reshape(b.positions(), -1, 1)
		bucket := b.op("Gather", b.exact().vector(buckets), b.op("Sub", b.op("Add", queries, b.scalarInt(m.positions-1)), keys))
		middle := b.cast(reach, typeInt32)
		start := b.op("Mul", map[string]value{"c2p": queries, "p2c": keys}[term], b.op("Add", middle, middle))
		places := b.reshape(b.op("Add", b.op("Add", start, middle), b.cast(bucket, typeInt32)), 1, 1, -1)
		return b.op("Expand", places, b.op("Concat", b.dimension(0), b.ints(m.heads, 1), attr{"axis", 0}))
	})
	near := b.op("Slice", table, b.op("Sub", b.ints(m.span), reach), b.op("Add", b.ints(m.span), reach), b.ints(2))
	picked := b.op("GatherElements", b.reshape(b.op("MatMul", states, near), 0, 0, -1), index, attr{"axis", 2})
	return b.op("Reshape", picked, b.once("scores' shape", func() value {
		return b.op("Concat", b.ints(0, 0), b.dimension(1), b.dimension(1), attr{"axis", 0})
	}))
}

// bucket keeps short distances, and spreads the others over their logarithms, rounding to float32 where transformers does.
func (m deberta) bucket(distance int) int {
	exact := m.buckets / 2
	switch {
	case distance < 0:
		return -m.bucket(-distance)
	case m.buckets == 0 || distance <= exact:
		return distance
	}
	log := func(n int) float32 { return float32(math.Log(float64(float32(n) / float32(exact)))) }
	return exact + int(math.Ceil(float64(log(distance)/log(m.farthest-1)*float32(exact-1))))
}

// convolve is the convolution along a row that the largest v2 models have beside their first layer.
func (m deberta) convolve(b *builder, w params, x value) value {
	size := m.config.size(0, "conv_kernel_size")
	if size%2 == 0 {
		m.config.refuse("conv_kernel_size")
	}
	l := linear{in: size * m.width, out: m.width, bias: w.take("encoder.conv.conv.bias", m.width).values()}
	for row := range slices.Chunk(w.take("encoder.conv.conv.weight", m.width, m.width, size).values(), l.in) {
		l.weight = append(l.weight, transposed(row, m.width, size)...)
	}
	x = b.op("Mul", b.byRow(x, m.width), b.narrow(b.reshape(b.floatMask(AttentionMask), 0, -1, 1)))
	x = b.op("Pad", x, b.ints(0, size/2, 0, 0, size/2, 0))
	neighbours := []any{attr{"axis", 2}}
	for shift := range size {
		neighbours = append(neighbours, b.op("Slice", x, b.ints(shift), b.op("Add", b.dimension(1), b.ints(shift)), b.ints(1)))
	}
	return b.unquantized().dense(b.byToken(b.op("Concat", neighbours...), l.in), l, m.config.activation(tanh, "conv_act"))
}
