// Package generate generates tokens with the graphs of graph's Generation head, as transformers' generate does. The
// graphs score candidates, and keep their cache on the device. Which rows step, beams, penalties and stopping are here.
package generate

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/stoker/stoker/internal/compute/constrain"
	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

type (
	tensors   = map[string]messages.Tensor
	residents = map[string]device.Tensor
)

// Session is a loaded graph. It is safe for concurrent use, and a run stops when its context ends.
type Session interface {
	// Run does not change the inputs. The outputs are the caller's, with float16 widened to float32.
	Run(ctx context.Context, inputs map[string]messages.Tensor) (map[string]messages.Tensor, error)
	// RunWith binds the inputs and outputs that residents names to those tensors, and ignores inputs that the graph lacks.
	RunWith(ctx context.Context, inputs map[string]messages.Tensor, residents map[string]device.Tensor) (map[string]messages.Tensor, error)
	// Allocate makes a tensor on the device, for one of the graph's inputs. lasting says that it will not soon be freed.
	Allocate(input string, lasting bool, shape ...int) (device.Tensor, error)
	// FreeMemory is the bytes that the device has to spare, or 0 if that is unknown.
	FreeMemory() int
}

// Prompt is a prompt, or an encoder-decoder's source.
type Prompt struct {
	IDs []int32
	// Image holds the inputs of the model's image encoder, if the row has an image. Other names are ignored.
	Image map[string]messages.Tensor
	// Patches is about what that encoder costs, in positions.
	Patches int
	// Positions is [len(IDs), PositionAxes]. Without it, tokens are counted on every axis.
	Positions []int32
	Rules
	// Draw, with Seed, decides which lots the row draws.
	Draw uint64
}

// Rules decide a row's next token beyond the model's own settings. Temperature and Guide are for one beam.
type Rules struct {
	// Temperature above 0 samples. TopP is off at 0 and at 1.
	Temperature, TopP float64
	Seed              uint64
	Guide             *constrain.Guide
	// Stops says that an output is to end after its last token.
	Stops   func(output []int32) bool
	Choices *Choices
}

// Result is what was generated for a row.
type Result struct {
	// IDs ends in the end-of-sequence token if the model Stopped, and otherwise at a limit.
	IDs     []int32
	Stopped bool
	// Scores are the probabilities of a row's Choices, which add up to 1.
	Scores []float32
	Err    error
}

// ErrNotFinite is the error of a row that has no meaningful output.
var ErrNotFinite = errors.New("the model's logits have a NaN or an infinity; if it runs in fp16, try fp32")

// Generator is a model and its cache on one device. Any number of lanes may share it.
type Generator struct {
	graph.Decoder
	profile       device.Profile
	encoderInputs []string
	sessions
	// A generator has a pool or racks.
	pool  *kvcache.Pool
	racks []*rack
	// cache has the pool's tensors, and features that stand in for those of a step with no image.
	cache residents

	mu sync.Mutex
	// started has the rows that have room in the cache, the oldest first.
	started []*Row
	// first is the lane, if any, that must get its room before another starts a row.
	first *Lane
	stats Stats
}

type sessions struct{ encoder, step, top, copier, mover, picker, nucleus, masker Session }

// Stats are a generator's counts.
type Stats struct {
	// Bytes and Tokens are the cache's size, and Used the share of it that rows hold.
	Bytes, Tokens int
	Used          float64
	Running       int
	// PromptTokens counts those of the rows that have started, and Reused those of them that were in the cache already.
	PromptTokens, Reused, Preemptions int64
}

// Stats is safe to call at any time.
func (m *Generator) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Running, stats.Used = len(m.started), m.usedShare()
	return stats
}

// Generate takes rows through a lane of their own. Its error is that of the settings, a session or ctx.
func (m *Generator) Generate(ctx context.Context, prompts []Prompt, s Settings) ([]Result, error) {
	results := make([]Result, len(prompts))
	return results, m.each(ctx, prompts, s, func(i int, r *Row) { r.result = &results[i] })
}

// Logits returns the logits for each row's first new token, to compare a model with its reference.
func (m *Generator) Logits(ctx context.Context, prompts []Prompt, s Settings) ([][]float32, error) {
	all, results := make([][]float32, len(prompts)), make([]Result, len(prompts))
	err := m.each(ctx, prompts, Settings{Start: s.Start, MaxNewTokens: 1}, func(i int, r *Row) {
		all[i], r.result, r.wanted = make([]float32, m.Vocabulary), &results[i], m.Vocabulary
		r.logits = all[i]
	})
	for _, result := range results {
		err = cmp.Or(err, result.Err)
	}
	return all, err
}

func (m *Generator) each(ctx context.Context, prompts []Prompt, s Settings, added func(int, *Row)) error {
	l, err := m.NewLane(), s.Validate(m.Vocabulary)
	for next := 0; err == nil && (next < len(prompts) || len(l.rows) > 0); {
		for ; next < len(prompts); next++ {
			r := l.Add(prompts[next], &s, m.profile.GeneratorTokens)
			if r == nil {
				break
			}
			added(next, r)
		}
		if _, err = l.Step(ctx); errors.Is(err, device.ErrFull) {
			err = ctx.Err()
		}
	}
	for len(l.rows) > 0 {
		l.Drop(l.rows[0])
	}
	return err
}
