package graph

var mpnetArchitecture = architecture{
	module:      "mpnet",
	vocabulary:  wordEmbeddings,
	pretraining: []string{"lm_head."},
	read:        readMPNet,
}

// readMPNet gives RoBERTa with no token types, and with a learned bias for the distance between two tokens.
func readMPNet(c config) encoder {
	defaults := bertBase
	defaults.vocabulary, defaults.tokenTypes = 30527, 0
	m := readRoBERTa(c, defaults, 1)
	m.names.query, m.names.key, m.names.value = "attention.attn.q", "attention.attn.k", "attention.attn.v"
	m.names.output, m.names.attentionNorm = "attention.attn.o", "attention.LayerNorm"
	m.scoreBias = func(b *builder, w weights) value {
		c.only("relative_attention_num_buckets", float64(distanceBuckets))
		learned := w.take("encoder.relative_attention_bias.weight", distanceBuckets, m.heads).values()
		return b.distanceBias(m.heads, m.positions, func(head, distance int) float32 {
			return learned[distanceBucket(distance)*m.heads+head]
		})
	}
	return m
}

const distanceBuckets = 32

// distanceBucket gives half of the buckets to each direction: one for each distance under 8, then two for each
// doubling. It works in integers, since a logarithm can round either way at a bucket's edge.
func distanceBucket(distance int) int {
	const half, exact = distanceBuckets / 2, distanceBuckets / 4
	bucket := min(max(distance, -distance), exact)
	for edge := 2 * exact * exact; edge <= distance*distance && bucket < half-1; edge *= 2 {
		bucket++
	}
	if distance > 0 {
		bucket += half
	}
	return bucket
}
