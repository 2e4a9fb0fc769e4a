package generate

import (
	"maps"

	"github.com/stoker/stoker/internal/compute/constrain"
	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// OpenFunc loads the graph at path. sample is a valid input, in which a tensor with no type is to be made on the device.
type OpenFunc = func(path string, sample map[string]messages.Tensor) (Session, error)

// Open loads a model's graphs, and makes its cache. image is a valid Prompt.Image, if the model takes images. The sessions
// are the caller's to close, which frees the cache.
func Open(built graph.Built, profile device.Profile, image map[string]messages.Tensor, open OpenFunc) (m *Generator, err error) {
	m = &Generator{Decoder: built.Decoder, profile: profile, encoderInputs: built.EncoderInputs, cache: residents{}}
	load := func(path string, samples ...tensors) (session Session) {
		for _, more := range samples[1:] {
			maps.Copy(samples[0], more)
		}
		if err == nil {
			session, err = open(path, samples[0])
		}
		return session
	}
	l, trivial := m.sampleLane()
	step, _ := l.stepInputs([]entry{{trivial, &trivial.tables[0], trivial.prompt, 1}})
	cache := onDevice(m.CacheShape(2), m.Cache()...)
	switch {
	case m.Source:
		source, _ := l.sourceInputs([]*Row{trivial})
		m.encoder = load(built.Beside(graph.EncoderFile), source, cache)
	case m.Images:
		m.encoder, step[graph.Features] = load(built.Beside(graph.EncoderFile), m.imageInputs(image)), messages.Tensor{Shape: []int{1, m.Width}}
	}
	if m.Attention == graph.Slotted {
		maps.Copy(step, onDevice(m.CacheShape(2), m.SourceCache()...))
		m.mover = load(built.Beside(graph.MoveFile), tensors{graph.CopyFrom: list([]int32{0}), graph.Lengths: list([]int32{0})},
			onDevice([]int{1, m.KeyHeads, m.Block, m.HeadSize}, graph.Before, graph.After))
	}
	m.step = load(built.Path, step, cache)
	m.copier = load(built.Beside(graph.CopyFile), copyInputs([]kvcache.Copy{{From: 0, To: 1}}, 1), cache)
	logits, masks := onDevice([]int{1, m.Vocabulary}, graph.AllLogits), onDevice([]int{1, m.Vocabulary}, graph.Masks)
	m.top = load(built.Beside(graph.TopFile), tensors{graph.Wanted: count(1), graph.Normalized: count(1), graph.Asked: list([]int32{0})}, logits)
	m.picker = load(built.Beside(graph.PickFile), m.pickInputs([]*pick{{Row: trivial}}), logits, masks)
	m.nucleus = load(built.Beside(graph.NucleusFile), m.pickInputs([]*pick{{Row: trivial}}), logits, masks)
	m.masker = load(built.Beside(graph.MaskFile), m.maskInputs([]*constrain.Mask{nil}, []int32{0}), masks)
	if err != nil {
		return nil, err
	}
	return m, m.allocate()
}

func onDevice(shape []int, names ...string) tensors {
	sample := tensors{}
	for _, name := range names {
		sample[name] = messages.Tensor{Shape: shape}
	}
	return sample
}

// sampleLane has a row of one token in a cache of two blocks, which has no memory.
func (m *Generator) sampleLane() (*Lane, *Row) {
	l, r := m.NewLane(), m.newRow(Prompt{IDs: []int32{0}}, &Settings{MaxNewTokens: 1})
	r.tables, r.source = []kvcache.Table{{Blocks: []int32{0}}}, kvcache.Table{Blocks: []int32{1}, Length: 1}
	if s, slotted := l.store.(*slots); slotted {
		two := shelf{Shelf: kvcache.Shelf{Slots: 2, Blocks: 1}}
		s.rack = &rack{beams: two, sources: two}
	}
	return l, r
}
