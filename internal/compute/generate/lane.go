package generate

import (
	"context"
	"slices"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
)

// A Lane steps some rows together, and takes and ends them between steps. One goroutine uses it.
type Lane struct {
	*Generator
	// rows has all that it holds. Those that have started are in running, the oldest first, and the rest wait.
	rows, running, waiting []*Row
	// budget is the most tokens in a step. sequences and work add up the rows' beams and costs.
	budget, sequences, work int
	// previous is the last prompt that was added, by which the next one's shared start is guessed.
	previous []int32
	// sinceStart counts the steps since a row last started.
	sinceStart int
	store      store
	// features are those of the rows that are seeing.
	features device.Tensor
	masks    masks
}

// NewLane makes a lane that shares the generator's cache.
func (m *Generator) NewLane() *Lane {
	l := &Lane{Generator: m, store: &blocks{Generator: m}}
	if m.Attention == graph.Slotted {
		l.store = &slots{Lane: l}
	}
	return l
}

// stepsOfWork bounds the prompts that a lane has in hand, in full steps, so that its first rows end before long.
const stepsOfWork = 64

// Add takes a row whose settings are valid, or returns nil if a step of that many tokens could not serve it yet.
func (l *Lane) Add(p Prompt, s *Settings, budget int) *Row {
	backlog := 0
	for _, r := range l.waiting {
		backlog += r.cost
	}
	if l.budget = budget; len(l.rows) > 0 && (backlog >= budget || l.work >= stepsOfWork*budget || l.sequences+s.beams() > min(l.profile.Sequences, budget/2)) {
		return nil
	}
	r := l.newRow(p, s)
	if r.cost = len(p.IDs) + p.Patches; l.shares() && p.Image == nil {
		r.cost, l.previous = max(1, r.cost-kvcache.Common(l.previous, p.IDs)), p.IDs
	}
	l.rows, l.waiting, l.sequences, l.work = append(l.rows, r), append(l.waiting, r), l.sequences+s.beams(), l.work+r.cost
	return r
}

// shares says that a token's keys and values depend only on what comes before it.
func (m *Generator) shares() bool { return !m.Source && !m.PrefixPrompt }

// Drop lets go of a row and its room in the cache.
func (l *Lane) Drop(r *Row) {
	l.release(r)
	l.rows, l.waiting = without(l.rows, r), without(l.waiting, r)
	l.sequences, l.work = l.sequences-r.settings.beams(), l.work-r.cost
	if len(l.rows) == 0 {
		l.goFirst(false)
		l.freeFeatures()
	}
}

func without(rows []*Row, r *Row) []*Row {
	if i := slices.Index(rows, r); i >= 0 {
		return slices.Delete(rows, i, i+1)
	}
	return rows
}

// Step runs the model once, and returns the rows that ended, which it no longer holds. If other lanes have all the room,
// its error is [device.ErrFull]. After any other error, every row must be dropped.
func (l *Lane) Step(ctx context.Context) (ended []*Row, err error) {
	l.grow()
	started := l.start()
	if err = l.store.prepare(ctx); err == nil {
		err = l.encode(ctx, started)
	}
	entries := l.plan()
	if err == nil && len(entries) > 0 {
		err = l.run(ctx, entries)
	}
	for _, r := range l.rows {
		if r.ended() {
			ended = append(ended, r)
		}
	}
	for _, r := range ended {
		l.Drop(r)
	}
	if err == nil && len(entries)+len(ended) == 0 {
		err = device.ErrFull
	}
	return ended, err
}

// An entry is the next count tokens of a sequence.
type entry struct {
	*Row
	table  *kvcache.Table
	tokens []int32
	count  int
}

// scored says that the entry ends its sequence, so that the next token is chosen from its logits.
func (e entry) scored() bool { return e.table.Length+e.count == len(e.tokens) }

// mostScores bounds the scores of one head in a step whose attention is padded.
const mostScores = 1 << 24

// plan gives each beam its next token, and fills the budget with pieces of prompts. Where attention is padded, those
// two kinds take different steps. A slot takes one token a step, even of a row that is read again.
func (l *Lane) plan() (entries []entry) {
	var pieces []entry
	for _, r := range l.running {
		switch {
		case r.ended() || r.stalled:
		case r.unread() == 1 || l.Attention == graph.Slotted || l.PrefixPrompt && r.tables[0].Length > 0:
			for i := range r.beams {
				entries = append(entries, entry{r, &r.tables[i], r.beams[i].tokens, 1})
			}
		case l.PrefixPrompt:
			pieces = append(pieces, entry{r, &r.tables[0], r.beams[0].tokens, len(r.prompt)})
		default:
			pieces = append(pieces, entry{r, &r.tables[0], r.beams[0].tokens, r.unread()})
		}
	}
	padded := l.Attention == graph.Gathered
	if padded && len(pieces) > 0 {
		entries = nil
	}
	left, longest, keys := max(l.budget-len(entries), l.budget/2, 1), 0, 0
	for i, e := range pieces {
		if !l.PrefixPrompt {
			if e.count = min(e.count, left); padded {
				e.count = min(e.count, max(1, mostScores/len(e.tokens)))
			}
		}
		longest, keys = max(longest, e.count), max(keys, e.table.Length+e.count)
		if i > 0 && (left <= 0 || padded && ((i+1)*longest > 2*l.budget || (i+1)*longest*keys > mostScores)) {
			break
		}
		entries, left = append(entries, e), left-e.count
	}
	return entries
}
