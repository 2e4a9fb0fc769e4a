package jobs

import (
	"context"
	"sync"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/messages"
)

// report is a job's status, which its readers share, after a server's shards have told how far they are.
type report struct {
	status *messages.JobStatus
	err    error
}

// reports has the shards that run on a server. Those of a job change its status together, since each
// change has to be made again if another came between.
type reports struct {
	mu      sync.Mutex
	running map[*shardRun]bool
}

func (r *reports) join(shard *shardRun) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[shard] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, shard)
	}
}

func (r *reports) byJob() map[string][]*shardRun {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := map[string][]*shardRun{}
	for shard := range r.running {
		key := shard.seen.ID + stamp(shard.seen)
		jobs[key] = append(jobs[key], shard)
	}
	return jobs
}

// has is false once a shard has left, after which it must not undo what it handed back.
func (r *reports) has(shard *shardRun) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running[shard]
}

func (s *Server) reportAll(ctx context.Context) {
	for backoff.Sleep(ctx, reportInterval) == nil {
		var updates sync.WaitGroup
		for _, shards := range s.reports.byJob() {
			updates.Go(func() { s.reportJob(ctx, shards) })
		}
		updates.Wait()
	}
}

func (s *Server) reportJob(ctx context.Context, shards []*shardRun) {
	status, err := s.update(ctx, shards[0].seen, func(status *messages.JobStatus) {
		for _, shard := range shards {
			if s.reports.has(shard) {
				shard.advance(status)
			}
		}
		tally(status)
	})
	for _, shard := range shards {
		select {
		case shard.news <- report{status, err}:
		default:
		}
	}
}
