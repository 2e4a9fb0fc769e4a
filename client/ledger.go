package client

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stoker/stoker/messages"
)

const (
	// rowOverhead is about what the ledger itself keeps for a row.
	rowOverhead = 200
	// valueOverhead is about what a decoded value takes beyond its encoded size.
	valueOverhead = 100
)

// content is what the model reads of a row.
type content struct {
	text, pair string
	image      []byte
}

func (c *content) size() int { return len(c.text) + len(c.pair) + len(c.image) }

// slot is a row between Send and Next.
type slot struct {
	content
	data  any
	draw  uint64
	cost  int64
	state slotState
	// arrived says that it is counted in ahead.
	arrived bool

	outcome   messages.Outcome
	origin    *messages.Origin
	heldBytes int
	spilled   *spilledResult
	// memo is filled by a row's first occurrence as it is returned, and read by its repeats.
	memo *memo
}

type slotState uint8

const (
	missing slotState = iota
	computed
	spilled
	repeated
	skipped
)

// ledger is the source of truth for a run: which rows are out, and what has come back.
type ledger struct {
	parts      messages.Parts
	sampled    bool
	transient  bool
	window     int64
	maxRowText int
	// splits says that rows are sent to be split, and so may be of any size.
	splits bool
	// maxHeldBytes is the memory for results that wait for an earlier row. The rest wait on disk.
	maxHeldBytes int

	// room, progress and work wake Send, Next and the dispatcher.
	room, progress, work  chan struct{}
	queueWait, windowWait atomic.Int64

	// schema and fingerprint do not change once schemaKnown is closed.
	schemaKnown     chan struct{}
	schema          []messages.Column
	fingerprint     string
	notices         []string
	model, revision string

	mu sync.Mutex
	// slots holds the rows numbered from head up to tail.
	slots      slots
	head, tail int64
	// The rows from head up to ready wait for nothing but Next.
	ready     int64
	finished  bool
	used      int64
	heldBytes int
	// resultBytes is the size of a row in the last result.
	resultBytes    int
	outbox         outbox
	memos          *memos
	spill          spill
	arrived, ahead int64
	lastOrigin     *messages.Origin
	stats          Stats
}

func newLedger(config Config, maxRowText int) (*ledger, error) {
	if maxRowText < 1024 {
		return nil, errors.New("the job's options leave no room for rows in a message: shorten them, or raise the broker's max_payload")
	}
	l := &ledger{
		parts: config.Parts, sampled: config.Options.Samples(), transient: config.Transient, window: config.Window, maxRowText: maxRowText, splits: config.Options.Split > 0, maxHeldBytes: 32 << 20,
		room: make(chan struct{}, 1), progress: make(chan struct{}, 1), work: make(chan struct{}, 1),
		schemaKnown: make(chan struct{}),
		outbox:      newOutbox(config.Parts, maxRowText),
	}
	if !config.NoDedupe && !l.sampled {
		l.memos = newMemos()
	}
	return l, nil
}

func (l *ledger) slot(row int64) *slot { return l.slots.at(row) }

func (l *ledger) decode(encoded []byte, result *messages.Result) error {
	if l.transient {
		return result.DecodeShared(encoded)
	}
	return messages.Decode(encoded, result)
}

func wake(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// add takes a row, or returns the counter that the caller's wait for room belongs to.
func (l *ledger) add(row Row) (wait *atomic.Int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used >= l.window || l.ready-l.head > l.mostReady() {
		return &l.windowWait
	}
	if l.outbox.full() {
		return &l.queueWait
	}
	size, c := len(row.Text)+len(row.Pair), content{row.Text, row.Pair, row.Image}
	s := l.slots.add(l.tail)
	*s = slot{data: row.Data, draw: cmp.Or(row.Draw, uint64(l.tail)), cost: int64(row.Size + size + rowOverhead)}
	var seen bool
	switch {
	case row.Skip:
		s.state = skipped
	case size+encodedRowOverhead > l.maxRowText && !l.splits:
		s.state = computed
		s.outcome.Error = fmt.Sprintf("the text has %d bytes, and a message has room for %d: shorten it, or raise the broker's max_payload", size, l.maxRowText-encodedRowOverhead)
	case len(row.Image) > messages.MaxImageBytes:
		s.state = computed
		s.outcome.Error = fmt.Sprintf("the image has %d bytes, and the limit is %d MB: save it smaller", len(row.Image), messages.MaxImageBytes>>20)
	case (row.Image != nil && !l.parts.Image) || (row.Pair != "" && !l.parts.Pair) || (row.Text != "" && !l.parts.Text):
		s.state = computed
		s.outcome.Error = fmt.Sprintf("the row has more than the run's Parts, %+v", l.parts)
	default:
		if l.memos != nil {
			s.memo, seen = l.memos.find(c)
		}
		if seen {
			s.state = repeated
			l.stats.Deduplicated++
			break
		}
		s.content, s.cost = c, s.cost+int64(len(c.image))
		if l.outbox.push(l.tail, c.size()) {
			wake(l.work)
		}
	}
	if s.state != missing && l.head == l.tail {
		wake(l.progress)
	}
	l.used += s.cost
	l.tail++
	return nil
}

// mostReady is how far Next may fall behind before Send waits. The window alone would let a slow reader's results,
// which can be many times their rows, go to the disk and back.
func (l *ledger) mostReady() int64 {
	return int64(max(l.maxHeldBytes/4, 1) / (l.resultBytes + rowOverhead))
}

func (l *ledger) finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
	wake(l.work)
	wake(l.progress)
}

// record keeps a result's rows, except those that are already in.
func (l *ledger) record(result *messages.Result, encoded []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.pin(result); err != nil {
		return err
	}
	var onDisk *spilledResult
	newRows := 0
	for i, row := range result.Rows {
		if row < l.head || row >= l.tail || l.slot(row).state != missing {
			continue
		}
		if newRows == 0 && l.heldBytes > l.maxHeldBytes {
			var err error
			if onDisk, err = l.spill.write(encoded); err != nil {
				return err
			}
		}
		newRows++
		s := l.slot(row)
		s.arrived, l.ahead = true, l.ahead+1
		if s.image != nil { // it was kept only to be sent again
			l.free(s, int64(len(s.image)))
			s.image = nil
		}
		if onDisk != nil {
			s.state, s.spilled = spilled, onDisk
		} else {
			l.hold(s, result, i, len(encoded))
		}
	}
	for l.ready = max(l.ready, l.head); l.ready < l.tail && l.slot(l.ready).state != missing; {
		l.ready++
	}
	l.arrived += int64(newRows)
	if len(result.Schema) > 0 && len(result.Rows) > 0 {
		l.stats.add(result, newRows)
		l.resultBytes = len(encoded) / len(result.Rows)
		wake(l.room) // mostReady may have grown
	}
	wake(l.progress)
	return nil
}

// pin holds the run to the first model that it hears from.
func (l *ledger) pin(result *messages.Result) error {
	if len(result.Schema) == 0 {
		return nil
	}
	if l.schema != nil && (result.Fingerprint != l.fingerprint || !slices.Equal(l.schema, result.Schema)) {
		return fmt.Errorf("%w: this job's rows come from %s, but worker %s has %s (other weights, config, task or precision); "+
			"stop the workers that differ and run the job again, and give a new model a new --name",
			ErrModelChanged, l.fingerprint, result.Origin.Worker, result.Fingerprint)
	}
	if l.schema == nil {
		l.schema, l.fingerprint, l.notices = result.Schema, result.Fingerprint, result.Notices
		l.model, l.revision = result.Model, result.Revision
		close(l.schemaKnown)
	}
	return nil
}

func (l *ledger) hold(s *slot, result *messages.Result, i, encodedBytes int) {
	s.state, s.spilled, s.outcome = computed, nil, result.Outcomes[i]
	origin := l.lastOrigin
	if origin == nil || *origin != result.Origin {
		// A copy, since a pointer into the result would keep all its rows alive.
		origin = new(result.Origin)
		l.lastOrigin = origin
	}
	s.origin = origin
	s.heldBytes = encodedBytes/len(result.Rows) + valueOverhead*len(s.outcome.Values)
	l.heldBytes += s.heldBytes
}

// next takes the earliest row, if it is ready.
func (l *ledger) next() (output Output, ok bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head == l.tail {
		if l.finished {
			err = io.EOF
		}
		return Output{}, false, err
	}
	s := l.slot(l.head)
	switch s.state {
	case missing:
		return Output{}, false, nil
	case spilled:
		if err := l.unspill(s.spilled); err != nil {
			return Output{}, false, err
		}
	case repeated:
		s.outcome, s.origin = s.memo.outcome, s.memo.origin
	}
	if s.state == computed && s.memo != nil {
		l.memos.fill(s.memo, s.outcome, s.origin, s.heldBytes)
	}
	output = Output{Outcome: s.outcome, Data: s.data, Skipped: s.state == skipped}
	if s.origin != nil {
		output.Origin = *s.origin
	}
	l.free(s, s.cost)
	if l.heldBytes -= s.heldBytes; s.arrived {
		l.ahead--
	}
	l.slots.remove(l.head)
	if l.head++; l.ready-l.head == l.mostReady() {
		wake(l.room)
	}
	return output, true, nil
}

// free gives some of a row's cost back to the window.
func (l *ledger) free(s *slot, bytes int64) {
	// Waking Send only when a part of the window is free spares a switch of goroutines for each row.
	wakeBelow := l.window - l.window/16
	if l.used >= wakeBelow && l.used-bytes < wakeBelow {
		wake(l.room)
	}
	l.used, s.cost = l.used-bytes, s.cost-bytes
}

func (l *ledger) unspill(onDisk *spilledResult) error {
	encoded, err := l.spill.take(onDisk)
	var result messages.Result
	if err == nil {
		err = l.decode(encoded, &result)
	}
	if err != nil {
		return fmt.Errorf("cannot read back a result that was waiting on disk: %w", err)
	}
	for i, row := range result.Rows {
		if row >= l.head && row < l.tail && l.slot(row).spilled == onDisk {
			l.hold(l.slot(row), &result, i, len(encoded))
		}
	}
	return nil
}

func (l *ledger) returned() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head
}

// arrivals counts the rows whose results have come in.
func (l *ledger) arrivals() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.arrived
}

func (l *ledger) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spill.close()
}
