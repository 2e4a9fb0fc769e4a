package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const mendInterval = 5 * time.Second

// mend covers the writes that a broker loses when its machine fails. It follows the jobs that are
// older than the connection, which alone can have been through that, until they end.
func (s *Server) mend(ctx context.Context) {
	var older []*messages.JobStatus
	var listedConnection uint64
	for {
		if connection := s.Conn.Stats().Reconnects + 1; connection != listedConnection {
			if all, err := s.Bus.Jobs(ctx); err == nil {
				older, listedConnection = all, connection
			}
		}
		_ = s.shards.Repair(ctx) // the next round tries again
		older = slices.DeleteFunc(older, func(status *messages.JobStatus) bool {
			return status.State.Ended() || s.mendJob(ctx, status)
		})
		if backoff.Sleep(ctx, mendInterval) != nil {
			return
		}
	}
}

// mendJob plans a job again if it has not ended and none of its work is queued. The queue is read
// first, since a job ends before its last message leaves.
func (s *Server) mendJob(ctx context.Context, seen *messages.JobStatus) (ended bool) {
	if backlog, err := s.shards.Backlog(ctx, seen.ID); err != nil || backlog.Messages > 0 {
		return false
	}
	status, err := s.refresh(ctx, seen)
	if err != nil {
		return errors.Is(err, jetstream.ErrNoSuchJob)
	}
	if status.State == messages.Running {
		s.Logger.Warn("the broker has lost a job's shards, so they are queued again", zap.String("job", status.ID))
	}
	if !status.State.Ended() {
		_ = s.queuePlan(ctx, status) // the next round tries again
	}
	return status.State.Ended()
}
