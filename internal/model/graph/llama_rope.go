package graph

import (
	"maps"
	"math"
	"slices"
)

// rope has the rotary settings of the layers that have a theta of their own, or of the others.
func (m llama) rope(local bool) config {
	switch both := setting(m.config, config{}, "rope_parameters"); {
	case m.slidingTheta == 0:
		return setting(m.config, config{}, "rope_scaling", "rope_parameters")
	case local:
		return setting(both, config{}, "sliding_attention")
	default:
		rope := setting(both, config{}, "full_attention")
		maps.Copy(rope, setting(m.config, config{}, "rope_scaling"))
		return rope
	}
}

// frequencies gives each rotary pair's angle for a step along each axis: [axes, pairs].
func (m llama) frequencies(local bool) (table []float32, axes int) {
	rope := m.rope(local)
	if !m.joined {
		rope.only("partial_rotary_factor", 1.0)
		m.config.only("partial_rotary_factor", 1.0)
	}
	rope.only("mrope_interleaved", false)
	theta := setting(m.config, m.theta, "rope_theta")
	if local {
		theta = setting(m.config, m.slidingTheta, "rope_local_base_freq")
	}
	theta = setting(rope, theta, "rope_theta")
	pairs, slow := m.headSize/2, m.ropeScaling(rope)

	sections := []int{m.rotatedSize() / 2}
	if m.ropeSections != nil {
		sections = setting(rope, m.ropeSections, "mrope_section")
		if len(sections) != 3 || slices.Min(sections) < 0 || sections[0]+sections[1]+sections[2] != pairs {
			fail(ErrUnsupported, "config.json has an mrope_section of %v for %d rotary pairs", sections, pairs)
		}
	}
	table = make([]float32, len(sections)*pairs)
	pair := 0
	for axis, count := range sections {
		for range count {
			table[axis*pairs+pair] = slow(pair, rotaryFrequency(theta, pair, m.rotatedSize()))
			pair++
		}
	}
	return table, len(sections)
}

// ropeScaling returns what slows a rotary frequency, in a model that was stretched to longer texts.
func (m llama) ropeScaling(rope config) func(pair int, frequency float32) float32 {
	if m.longRopePositions() > 0 {
		factors := setting[[]float32](rope, nil, "short_factor")
		if len(factors) != m.rotatedSize()/2 || slices.Min(factors) <= 0 {
			rope.refuse("short_factor")
		}
		return func(pair int, frequency float32) float32 { return frequency / factors[pair] }
	}
	required := func(key string) float32 {
		v := setting[float32](rope, 0, key)
		if v <= 0 {
			fail(ErrUnsupported, "config.json scales its rotary positions with no positive %s", key)
		}
		return v
	}
	switch kind := setting(rope, "default", "rope_type", "type"); kind {
	case "default", "mrope", "dynamic": // dynamic scaling begins past max_position_embeddings
		return func(_ int, frequency float32) float32 { return frequency }
	case "linear":
		return func(_ int, frequency float32) float32 { return frequency / required("factor") }
	case "llama3":
		factor, low, high := required("factor"), required("low_freq_factor"), required("high_freq_factor")
		trained := float32(rope.size(m.positions, "original_max_position_embeddings"))
		return func(_ int, frequency float32) float32 {
			turns := trained / (2 * math.Pi / frequency)
			kept := min(max((turns-low)/(high-low), 0), 1)
			return (1-kept)*frequency/factor + float32(kept*frequency) // the conversion forbids a fused multiply-add
		}
	default:
		fail(ErrUnsupported, "config.json sets rope_type to %q, which stoker does not follow", kind)
		return nil
	}
}
