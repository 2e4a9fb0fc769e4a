package generate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
)

// A Row is a search and its place in the cache.
type Row struct {
	search
	// tables has one for each beam, or is nil until the row starts.
	tables []kvcache.Table
	source kvcache.Table
	// seed is a digest of the image, which the keys and values depend on as much as on the tokens.
	seed uint64
	// fed is the prompt as the graph takes it, and seeing says that some of it points at the lane's features.
	fed    []int32
	seeing bool

	// cost is about the positions that must be computed before its first new token.
	cost int
	// needs, once it has been preempted, is how many blocks must be available for it to start beside other rows.
	needs                       int
	checked, published, stalled bool
	// wanted is how many candidates it asks for at first. logits, if set, is given those of its first step.
	wanted int
	logits []float32
	// at is the place of its first beam among a step's logits.
	at int
}

func (m *Generator) newRow(p Prompt, s *Settings) *Row {
	r := &Row{search: search{Prompt: p, settings: s, result: &Result{}, prompt: p.IDs}, wanted: min(s.candidates(), m.Vocabulary)}
	if p.Choices != nil {
		r.wanted = 1
	}
	if m.Source {
		r.prompt = []int32{s.Start}
	}
	r.fed, r.limit, r.nextPosition = r.prompt, s.limit(len(r.prompt), m.Positions), int32(m.FirstPosition+len(r.prompt))
	if len(p.Positions) > 0 {
		r.nextPosition = slices.Max(p.Positions) + 1
	}
	r.begin()
	return r
}

// Result is complete once a step has returned the row.
func (r *Row) Result() Result { return *r.result }

// SoFar is the start of the row's output, until the next step. With beams nothing is certain before the end.
func (r *Row) SoFar() []int32 {
	if r.ended() || r.settings.beams() > 1 {
		return nil
	}
	return r.beams[0].tokens[len(r.prompt):]
}

// unread is how many of each beam's tokens are not yet in the cache. It is 1 once the prompt has been read.
func (r *Row) unread() int { return len(r.beams[0].tokens) - r.tables[0].Length }

func (m *Generator) check(r *Row) error {
	isImage := func(id int32) bool { return r.Image != nil && id == m.ImageToken }
	unknown := func(id int32) bool { return outside(m.Vocabulary)(id) && !isImage(id) }
	switch {
	case len(r.IDs) == 0:
		return errors.New("the prompt has no tokens")
	case slices.ContainsFunc(r.IDs, unknown):
		return fmt.Errorf("the tokenizer gave the token %d, and the model has only %d", r.IDs[slices.IndexFunc(r.IDs, unknown)], m.Vocabulary)
	case r.Image != nil && !m.Images:
		return errors.New("the model takes no images")
	case r.Image != nil && len(r.Image[graph.PixelValues].Data) == 0:
		return errors.New("the image has no pixels")
	case r.Image != nil && !slices.ContainsFunc(r.IDs, isImage):
		return errors.New("the prompt has no image tokens")
	case r.Positions != nil && len(r.Positions) != len(r.IDs)*m.PositionAxes:
		return fmt.Errorf("the prompt has %d positions for %d tokens on %d axes", len(r.Positions), len(r.IDs), m.PositionAxes)
	case r.limit < 1, r.Choices != nil && r.limit < r.settings.MaxNewTokens:
		return fmt.Errorf("the prompt has %d tokens, which leaves no room for an output within the limit of %d", len(r.prompt), len(r.prompt)+r.limit)
	}
	return nil
}

// followBeams gives each new beam the table of the one that it continues. Nothing is copied until a beam writes to
// what another has too.
func (l *Lane) followBeams(r *Row) {
	if len(r.tables) == 1 && len(r.beams) == 1 {
		return
	}
	tables, inherited := make([]kvcache.Table, len(r.beams)), make([]bool, len(r.tables))
	for i, b := range r.beams {
		if tables[i] = r.tables[b.parent]; inherited[b.parent] {
			tables[i] = l.store.fork(tables[i])
		}
		inherited[b.parent] = true
	}
	for i := range r.tables {
		if !inherited[i] {
			l.store.free(&r.tables[i])
		}
	}
	r.tables = tables
}
