package graph

import "math"

// This file has the ways in which attention learns where tokens are: a bias for their distance, or a rotation.

// distanceBias is a bias on scores, [1, heads, length, length], that depends on a key's position minus the query's.
// With one head, it applies to all.
func (b *builder) distanceBias(heads, positions int, bias func(head, distance int) float32) value {
	table, index := b.distanceTable(heads, positions-1, bias)
	return b.op("Gather", table, index, attr{"axis", 2})
}

// clippedDistanceBias is distanceBias for rows of any length: the bias stays the same from farthest on.
func (b *builder) clippedDistanceBias(heads, farthest int, bias func(head, distance int) float32) value {
	table, index := b.distanceTable(heads, farthest, bias)
	return b.op("Gather", table, b.op("Max", b.op("Min", index, b.scalarInt(2*farthest)), b.scalarInt(0)), attr{"axis", 2})
}

func (b *builder) distanceTable(heads, farthest int, bias func(head, distance int) float32) (biases, index value) {
	var table []float32
	for head := range heads {
		for distance := -farthest; distance <= farthest; distance++ {
			table = append(table, bias(head, distance))
		}
	}
	keys := b.op("Add", b.positions(), b.scalarInt(farthest))
	index = b.op("Sub", keys, b.reshape(b.positions(), -1, 1))
	return b.constant(table, 1, heads, 2*farthest+1), index
}

// logBucket gives half of the buckets to the shortest distances, and spreads the rest evenly over the logarithms of
// those up to farthest.
func logBucket(distance, buckets, farthest int) int {
	exact := buckets / 2
	if distance < exact {
		return distance
	}
	const edge = 1e-9 // a distance on a bucket's edge belongs in it, whichever way its logarithm is rounded
	share := math.Log(float64(distance)/float64(exact)) / math.Log(float64(farthest)/float64(exact))
	return min(exact+int(share*float64(buckets-exact)+edge), buckets-1)
}

// twoWayBucket gives half of the buckets to each direction.
func twoWayBucket(distance, buckets, farthest int) int {
	if distance > 0 {
		return buckets/2 + logBucket(distance, buckets/2, farthest)
	}
	return logBucket(-distance, buckets/2, farthest)
}

// rotary holds the tables of a rotary position embedding.
type rotary struct{ cos, sin value }

// rotary rounds its angles to float32 at the steps where transformers does.
func (b *builder) rotary(theta float64, headSize, positions int) rotary {
	pairs := headSize / 2
	cos, sin := make([]float32, positions*pairs), make([]float32, positions*pairs)
	for pair := range pairs {
		frequency := rotaryFrequency(theta, pair, headSize)
		for position := range positions {
			s, c := math.Sincos(float64(float32(position) * frequency))
			cos[position*pairs+pair], sin[position*pairs+pair] = float32(c), float32(s)
		}
	}
	return rotary{b.constant(cos, positions, pairs), b.constant(sin, positions, pairs)}
}

func (b *builder) rotate(x value, r rotary) value {
	if r == (rotary{}) {
		return x
	}
	return b.op(contrib+"RotaryEmbedding", x, b.ints(0), r.cos, r.sin)
}

// rotaryFrequency is a pair's angle for one position, rounded to float32 at the steps where transformers does.
func rotaryFrequency(theta float64, pair, headSize int) float32 {
	return 1 / float32(math.Pow(theta, float64(float32(2*pair)/float32(headSize))))
}
