package client

import (
	"slices"
	"time"

	"github.com/stoker/stoker/messages"
)

// chunkLimits bound a run's chunks. They double from first rows to at least usual ones, and on to
// most if the fleet is that fast. A row that exceeds the bytes is a chunk alone.
type chunkLimits struct{ first, usual, most, bytes int }

var (
	textChunks = chunkLimits{first: 256, usual: 256, most: 8192, bytes: 1 << 20}
	// A batch is never more than a chunk, so even a slow fleet gets enough images to fill one.
	imageChunks = chunkLimits{first: 8, usual: 32, most: 256, bytes: 8 << 20}
)

const (
	// encodedRowOverhead covers a row's number, its draw and the lengths of its parts.
	encodedRowOverhead = 33
	// linger is how long a chunk that is not full waits for more rows.
	linger = 20 * time.Millisecond
)

// outbox has the numbers of the rows that are still to be published, in order.
type outbox struct {
	rows              []int64
	bytes             int
	since             time.Time
	maxRows, maxBytes int
	limits            chunkLimits
}

func newOutbox(parts messages.Parts, roomInMessage int) outbox {
	limits := textChunks
	if parts.Image {
		limits = imageChunks
	}
	return outbox{maxRows: limits.first, maxBytes: min(limits.bytes, roomInMessage), limits: limits}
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
	if most := min(len(o.rows), o.maxRows); l.parts.Text {
		chunk.Rows, chunk.Texts = slices.Grow(chunk.Rows, most), slices.Grow(chunk.Texts, most)
	}
	for _, row := range o.rows {
		// A row that was to be sent again may have come in after all.
		if row >= l.head && l.slot(row).state == missing {
			s := l.slot(row)
			size := s.size() + encodedRowOverhead
			if len(chunk.Rows) > 0 && (len(chunk.Rows) == o.maxRows || bytes+size > o.maxBytes) {
				break
			}
			bytes += size
			chunk.Rows = append(chunk.Rows, row)
			if l.sampled {
				chunk.Draws = append(chunk.Draws, s.draw)
			}
			if l.parts.Text {
				chunk.Texts = append(chunk.Texts, s.text)
			}
			if l.parts.Pair {
				chunk.Pairs = append(chunk.Pairs, s.pair)
			}
			if l.parts.Image {
				chunk.Images = append(chunk.Images, s.image)
			}
		}
		taken++
	}
	if o.rows, o.bytes = o.rows[taken:], o.bytes-bytes; len(o.rows) == 0 {
		o.bytes = 0
	}
	o.maxRows = min(max(wantedRows, o.limits.usual), max(2*o.maxRows, o.limits.first), o.limits.most)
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
			o.push(row, s.size())
			if !unsent {
				lost++
			}
		}
	}
	wake(l.room)
	return lost
}
