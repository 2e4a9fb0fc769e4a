package generate

import (
	"slices"

	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/graph"
)

// This file shares the cache among rows, and among lanes.

// grow finds room for each running row's next token. When there is none, the lane's youngest row gives its own back and
// is computed again later. The oldest row of all the lanes never does, so some row always gets on.
func (l *Lane) grow() {
	for i := 0; i < len(l.running); i++ {
		r := l.running[i]
		for r.stalled = false; r.tables != nil && !r.stalled; {
			extended, err := l.store.extend(r)
			if extended {
				break
			}
			switch youngest := l.running[len(l.running)-1]; {
			case err != nil:
				r.end(Result{Err: err})
				l.release(r)
				i--
			case youngest != r || !l.isOldest(r):
				l.preempt(youngest)
			default:
				r.stalled = true
			}
		}
	}
}

func (m *Generator) isOldest(r *Row) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.started[0] == r
}

// preempt keeps the tokens of a lone beam, which are read again like a prompt. Several begin afresh.
func (l *Lane) preempt(r *Row) {
	if r.settings.beams() > 1 {
		r.needs = max(r.needs, r.blocks()+1)
		r.begin()
	}
	l.release(r)
	l.waiting = slices.Insert(l.waiting, 0, r)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.Preemptions++
}

func (l *Lane) release(r *Row) {
	if r.tables == nil {
		return
	}
	for i := range r.tables {
		l.store.free(&r.tables[i])
	}
	l.store.free(&r.source)
	r.tables, r.seeing, r.stalled, l.running = nil, false, false, without(l.running, r)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.started = without(l.started, r)
	l.store.leave(r)
}

// goFirst makes other lanes start no row until this one has, or gives up that claim.
func (l *Lane) goFirst(claim bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if claim && (l.first == nil || len(l.running) > 0 && l.running[0].stalled) {
		l.first = l
	} else if !claim && l.first == l {
		l.first = nil
	}
}

// start gives waiting rows their room, until there are enough tokens for a step.
func (l *Lane) start() (started []*Row) {
	if len(l.running) > 0 && l.running[0].stalled {
		l.goFirst(true)
		return nil
	}
	// Where starting takes a run of its own, it waits a little for company.
	const patience = 8
	ownRun := l.Source || l.Attention == graph.Gathered
	if l.sinceStart++; ownRun && len(l.waiting) > 0 && len(l.waiting) < len(l.running)/patience && l.sinceStart < patience {
		return nil
	}
	tokens, full := 0, false
	for _, r := range l.running {
		if !r.ended() {
			tokens += r.unread() * len(r.beams)
		}
	}
	for _, r := range slices.Clone(l.waiting) {
		if full || tokens >= l.budget {
			break
		}
		table, ready := l.match(r, started)
		if !ready {
			continue
		}
		if full = !l.admit(r, table); !full {
			started, l.running, l.waiting, l.sinceStart = append(started, r), append(l.running, r), without(l.waiting, r), 0
			if tokens += r.unread(); l.Source || r.seeing {
				tokens += r.cost
			}
		}
	}
	l.goFirst(full)
	return started
}

// match finds what the cache has of a row's prompt. The row is not ready if it has failed, or is better started later.
func (l *Lane) match(r *Row, started []*Row) (table kvcache.Table, ready bool) {
	if !r.checked {
		if err := l.check(r); err != nil {
			r.end(Result{Err: err})
			return table, false
		}
		r.seed = l.digest(r.Image)
	}
	r.checked = true
	table, err := l.store.find(r)
	if err != nil {
		r.end(Result{Err: err})
		return table, false
	}
	r.seeing = r.Image != nil && slices.Contains(r.prompt[table.Length:], l.ImageToken)
	if slices.ContainsFunc(l.running, func(other *Row) bool { return l.waitsFor(r, other, table.Length, slices.Contains(started, other)) }) {
		l.store.free(&table)
		return table, false
	}
	return table, true
}

// waitsFor says that a row should let another read its prompt first: to reuse it, or because they cannot share a run of the
// image encoder.
func (l *Lane) waitsFor(r, other *Row, matched int, justStarted bool) bool {
	const worthWaiting = 16
	if r.seeing && other.seeing && (!justStarted || len(l.encoderInputs) > 1) {
		return true
	}
	return l.shares() && !other.published && other.seed == r.seed && len(other.prompt) > matched &&
		(r.seeing || kvcache.Common(other.prompt[matched:], r.prompt[matched:]) >= worthWaiting && slices.Equal(other.prompt[:matched], r.prompt[:matched]))
}

// admit makes room for a row, with some for its output, so that it is seldom preempted.
func (l *Lane) admit(r *Row, table kvcache.Table) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.first != nil && l.first != l || !l.store.admit(r, &table, min(r.limit-r.generated()-1, l.profile.TokensAhead)) {
		l.store.free(&table)
		l.store.free(&r.source)
		return false
	}
	if r.tables, l.started, l.first = []kvcache.Table{table}, append(l.started, r), nil; l.Source {
		r.source.Length = len(r.IDs)
	}
	l.stats.PromptTokens, l.stats.Reused = l.stats.PromptTokens+int64(len(r.IDs)), l.stats.Reused+int64(table.Length)
	return true
}
