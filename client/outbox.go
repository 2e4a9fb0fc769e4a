package client

import (
	"slices"
	"time"

	"github.com/stoker/stoker/messages"
)

const (
	minChunkRows  = 256
	maxChunkRows  = 8192
	maxChunkBytes = 1 << 20
	// encodedRowOverhead covers a row's number and the lengths of its texts.
	encodedRowOverhead = 20
	// linger is how long a chunk that is not full waits for more rows.
	linger = 20 * time.Millisecond
)

// outbox has the numbers of the rows that are still to be published, in order.
type outbox struct {
	rows              []int64
	bytes             int
	since             time.Time
	maxRows, maxBytes int
}

func (o *outbox) full() bool { return len(o.rows) >= o.maxRows || o.bytes >= o.maxBytes }

// push reports whether the dispatcher has something new to wait for.
func (o *outbox) push(row int64, size int) bool {
	if len(o.rows) == 0 {
		o.since = time.Now()
	}
	o.rows, o.bytes = append(o.rows, row), o.bytes+size+encodedRowOverhead
	return len(o.rows) == 1 || o.full()
}

// dueIn says how long it is until a chunk should be published.
func (l *ledger) dueIn() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.outbox.rows) == 0:
		return time.Hour
	case l.outbox.full() || l.finished:
		return 0
	}
	return linger - time.Since(l.outbox.since)
}

// takeChunk moves rows from the outbox into chunk, and sets the size of the chunk after it.
func (l *ledger) takeChunk(chunk *messages.Chunk, wantedRows int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &l.outbox
	taken, bytes := 0, 0
	for _, row := range o.rows {
		// A row that was to be sent again may have come in after all.
		if s := l.slot(row); row >= l.head && s.state == missing {
			size := len(s.text) + len(s.pair) + encodedRowOverhead
			if len(chunk.Rows) > 0 && (len(chunk.Rows) == o.maxRows || bytes+size > o.maxBytes) {
				break
			}
			bytes += size
			chunk.Rows, chunk.Texts = append(chunk.Rows, row), append(chunk.Texts, s.text)
			if chunk.Paired {
				chunk.Pairs = append(chunk.Pairs, s.pair)
			}
		}
		taken++
	}
	if o.rows, o.bytes = o.rows[taken:], o.bytes-bytes; len(o.rows) == 0 {
		o.bytes = 0
	}
	o.maxRows = max(minChunkRows, min(wantedRows, 2*o.maxRows, maxChunkRows))
	// A chunk's rows come back shuffled among its results, so all of those must fit in memory together.
	o.maxRows = max(1, min(o.maxRows, l.maxHeldBytes/max(l.resultBytes, 1)))
	wake(l.room)
}

// requeue adds the missing rows below a number to the outbox, and returns how many were not in it.
func (l *ledger) requeue(below int64) (lost int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &l.outbox
	waiting := o.rows
	o.rows, o.bytes = nil, 0
	for row := l.head; row < l.tail; row++ {
		s := l.slot(row)
		if _, unsent := slices.BinarySearch(waiting, row); s.state == missing && (unsent || row < below) {
			o.push(row, len(s.text)+len(s.pair))
			if !unsent {
				lost++
			}
		}
	}
	l.stats.Resent += int64(lost)
	wake(l.room)
	return lost
}

// arrivals counts the rows whose results have come in.
func (l *ledger) arrivals() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.arrived
}
