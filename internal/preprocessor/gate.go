package preprocessor

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const (
	queuedSeconds     = 2
	batchesPerReplica = 8
	bytesPerReplica   = 64 << 20
	depthPoll         = 10 * time.Millisecond
)

// gate holds a preprocessor back while the workers have enough queued.
type gate struct {
	queue     *jetstream.Queue
	roster    *jetstream.Roster
	model     string
	fixedMark int
	// These describe the last chunk's batches: how many, and their mean size.
	batches, batchBytes atomic.Int64
}

// wait counts the batches that the chunks in hand will become, or each thread would overshoot the mark.
func (g *gate) wait(ctx context.Context, held func() int) {
	const batchesOfFirstChunk = 4
	for {
		coming := held() * int(cmp.Or(g.batches.Load(), batchesOfFirstChunk))
		// A broker that does not answer is the pull's to deal with.
		if depth, err := g.queue.Depth(ctx); err != nil || depth.Total()+coming < g.mark() {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(depthPoll):
		}
	}
}

func (g *gate) mark() int {
	if g.fixedMark > 0 {
		return g.fixedMark
	}
	return mark(g.roster.Present(messages.WorkerRole, g.model), int(g.batchBytes.Load()))
}

// mark counts at least one replica, or a fleet at zero would have no queue to wake it.
func mark(replicas []messages.Presence, batchBytes int) int {
	var rate float64
	for _, replica := range replicas {
		rate += replica.MessagesPerSecond
	}
	count := max(len(replicas), 1)
	return max(count*batchesPerReplica, min(int(queuedSeconds*rate), count*bytesPerReplica/max(batchBytes, 1)))
}

func (g *gate) observe(batches []jetstream.Message) {
	total := 0
	for _, b := range batches {
		total += len(b.Data)
	}
	if len(batches) > 0 {
		g.batches.Store(int64(len(batches)))
		g.batchBytes.Store(int64(total / len(batches)))
	}
}
