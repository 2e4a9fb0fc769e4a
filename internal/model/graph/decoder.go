package graph

import (
	"slices"
	"strconv"
)

// Decoder describes the graphs that generate. A run of the step graph is ragged: each of its entries is a sequence's next
// tokens, one or many, and no token is padding. Their keys and values go into a cache that stays on the device, in blocks
// or slots that any sequence can have.
type Decoder struct {
	Layers, KeyHeads, HeadSize int
	Width, Vocabulary          int
	// Positions is the most tokens that prompt and output can have together, or 0 for any number.
	Positions int
	// PositionAxes is how many numbers make a token's position. With 0, the graph has no input PositionIDs.
	PositionAxes, FirstPosition int
	// PrefixPrompt says that an entry's tokens see those after them too, so a prompt must be one entry.
	PrefixPrompt bool
	// Source says that it is an encoder-decoder. Its encoder writes a source's keys and values into Slots of the cache.
	Source bool
	// Images says that the encoder's Output, [image tokens, Width], stands in for each ImageToken of a prompt.
	Images     bool
	ImageToken int32

	// The rest depends on the device. Block is the number of tokens in a block.
	Attention           Attention
	Block, ElementBytes int
}

// Attention is a way to read the cache.
type Attention int

const (
	// OnHost is stoker's own pair of operators for a CPU.
	OnHost Attention = iota
	// Paged is ONNX Runtime's PagedAttention.
	Paged
	// Gathered serves where that does not: it gathers each entry's keys and values on the device. Its attention is padded to
	// the longest entry, so entries of unlike lengths belong in different steps.
	Gathered
	// Slotted is for an encoder-decoder on a device, since PagedAttention lacks a bias and cross-attention. Each sequence has a
	// slot, and so has each source. An entry is one token, and Slots has a place for each head of it.
	Slotted
)

// The inputs of a step graph, beside its cache. All but Features are int32.
const (
	// Tokens is [tokens]. A negative one is a row of Features, counted from the end.
	Tokens = "tokens"
	// PositionIDs is [tokens, PositionAxes].
	PositionIDs = "position_ids"
	// Slots is [tokens]: the block of each, times Block, plus its place in it.
	Slots = "slots"
	// Past and Lengths are [entries]: each sequence's tokens before the step, and after it.
	Past    = "past"
	Lengths = "lengths"
	// Tables is [entries, blocks]. SourceTables and SourceLengths are the same for an entry's source.
	Tables        = "tables"
	SourceTables  = "source_tables"
	SourceLengths = "source_lengths"
	// Bounds is [2]: the most tokens in an entry, and the largest of Lengths.
	Bounds = "bounds"
	// Places is like Spread, and has the place of the last token that each one sees. Reach is [1], and caps distances.
	Places = "places"
	Reach  = "reach"
	// Scored is [scored]: the tokens that get logits.
	Scored = "scored"
	// Features is float32 [at least 1, Width].
	Features = "features"
)

// AllLogits is the output of a step graph, float32 [scored, Vocabulary], and the input of the graph in [TopFile].
const AllLogits = "all_logits"

// The other inputs of that graph, and its outputs.
const (
	// Asked is int32 [at least 1]: places among all the logits, whose values come out as AskedLogits.
	Asked       = "asked"
	AskedLogits = "asked_logits"
	// Wanted is int64 [1]: how many candidates each token gets.
	Wanted = "wanted"
	// Normalized is int64 [1]: how many of the vocabulary's tokens Normalizer covers. Greedy search saves time with 1.
	Normalized = "normalized"
	// Candidates is int64 [scored, wanted], the best first, and Logits holds theirs.
	Candidates = "candidates"
	Logits     = "logits"
	// Normalizer is [scored, 1], and a logit minus it is a log probability. It is not finite if any logit is not.
	Normalizer = "normalizer"
)

// The inputs of the graph in [CopyFile], beside the cache: int32 places along the first axis of its tensors.
const CopyFrom, CopyTo = "from", "to"

// Written ends the name of an output that must be bound to the memory of the input with the rest of that name.
const Written = "/written"

// Cache names the cache's tensors: each layer's keys, and then its values.
func (d Decoder) Cache() (names []string) {
	for layer := range d.Layers {
		names = append(names, "keys_"+strconv.Itoa(layer), "values_"+strconv.Itoa(layer))
	}
	return names
}

// CacheShape is the shape of each of them.
func (d Decoder) CacheShape(blocks int) []int {
	switch d.Attention {
	case Paged:
		return []int{blocks, d.Block, d.KeyHeads, d.HeadSize}
	case Gathered:
		return []int{blocks * d.Block, d.KeyHeads * d.HeadSize}
	case Slotted:
		return []int{blocks * d.Block * d.KeyHeads, d.HeadSize}
	}
	return []int{blocks, d.Block * d.KeyHeads * d.HeadSize}
}

// TokenBytes is what a token takes in the cache.
func (d Decoder) TokenBytes() int { return 2 * d.Layers * d.KeyHeads * d.HeadSize * d.ElementBytes }

func (d Decoder) cachePorts(kind elemType, suffix string) (ports []port) {
	dims := []any{"cache"}
	for _, size := range d.CacheShape(1)[1:] {
		dims = append(dims, size)
	}
	for _, name := range d.Cache() {
		ports = append(ports, port{name + suffix, kind, dims})
	}
	return ports
}

func lists(names ...string) (ports []port) {
	for _, name := range names {
		ports = append(ports, port{name, typeInt32, []any{nil}})
	}
	return ports
}

func matrices(names ...string) (ports []port) {
	for _, name := range names {
		ports = append(ports, port{name, typeInt32, []any{nil, nil}})
	}
	return ports
}

func (d Decoder) stepInputs(t Target) []port {
	ports := lists(Tokens, Scored)
	switch d.Attention {
	case OnHost:
		if ports = slices.Concat(ports, matrices(Tables), lists(Slots, Starts, Lengths)); d.Source {
			ports = slices.Concat(ports, lists(SourceLengths), matrices(SourceTables))
		}
	case Gathered:
		ports = slices.Concat(ports, lists(Slots, Lengths, Kept, Reach), matrices(Tables, Spread, Places))
	case Slotted:
		ports = slices.Concat(ports, lists(Slots, Kept, SourceKept), matrices(Spread, Places, SourceSpread, SourcePlaces))
	case Paged:
		if ports = slices.Concat(ports, matrices(Tables), lists(Starts, Past)); t.Paging.Bounds {
			ports = append(ports, lists(Bounds)...)
		}
	}
	if d.PositionAxes > 0 {
		ports = append(ports, port{PositionIDs, typeInt32, []any{nil, d.PositionAxes}})
	}
	if d.Images {
		ports = append(ports, port{Features, typeFloat32, []any{nil, d.Width}})
	}
	return ports
}
