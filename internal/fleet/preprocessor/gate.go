package preprocessor

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const (
	queuedSeconds     = 1
	batchesPerReplica = 8
	bytesPerReplica   = 64 << 20
)

// gate holds a preprocessor back while the workers have enough queued.
type gate struct {
	queue     *jetstream.Queue
	roster    *jetstream.Roster
	model     string
	fixedMark int
	// These describe the last chunk's batches: how many, and their mean size.
	batches, batchBytes atomic.Int64
	// depth is the queue's when it was last read.
	depth atomic.Int64
}

// wait counts the batches that the chunks in hand will become, or each thread would overshoot the mark.
func (g *gate) wait(ctx context.Context, held func() int) {
	const batchesOfFirstChunk = 4
	for since := time.Now(); ; {
		coming := held() * int(cmp.Or(g.batches.Load(), batchesOfFirstChunk))
		// A broker that does not answer is the pull's to deal with.
		depth, err := g.queue.Depth(ctx)
		if g.depth.Store(int64(depth.Total())); err != nil || g.isOpen(depth, coming) {
			return
		}
		if backoff.Sleep(ctx, backoff.Poll(time.Since(since))) != nil {
			return
		}
	}
}

func (g *gate) isOpen(depth jetstream.Depth, coming int) bool {
	if g.fixedMark > 0 {
		return depth.Total()+coming < g.fixedMark
	}
	replicas := g.roster.Present(messages.WorkerRole, g.model)
	return queued(replicas, depth)+coming < mark(replicas, int(g.batchBytes.Load()))
}

// queued leaves out the batches that workers hold to join their images, or while their last rows generate. They bound those themselves, and
// would otherwise never get more than the mark.
func queued(replicas []messages.Presence, depth jetstream.Depth) int {
	if len(replicas) > 0 && (replicas[0].Images || replicas[0].Task == "generate") {
		return depth.Waiting
	}
	return depth.Total()
}

// mark counts at least one replica, or a fleet at zero would have no queue to wake it. It is above
// the workers' threads, since a small batch keeps only one of them busy.
func mark(replicas []messages.Presence, batchBytes int) int {
	var rate float64
	threads := 0
	for _, replica := range replicas {
		rate, threads = rate+replica.MessagesPerSecond, threads+replica.Threads
	}
	count := max(len(replicas), 1)
	return max(count*batchesPerReplica, threads+2*count, min(int(queuedSeconds*rate), count*bytesPerReplica/max(batchBytes, 1)))
}

// observe is told of each chunk's batches.
func (g *gate) observe(batches, bytes int) {
	if batches > 0 {
		g.batches.Store(int64(batches))
		g.batchBytes.Store(int64(bytes / batches))
	}
}

// shares is the fewest batches to cut some rows into.
func (g *gate) shares(rows, plainTokens int) int {
	replicas := g.roster.Present(messages.WorkerRole, g.model)
	return max(sharesForIdle(replicas, int(g.depth.Load()), rows), sharesForCPUs(replicas, rows, plainTokens))
}
