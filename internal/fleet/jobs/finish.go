package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/messages"
)

// finish writes the report before the job is called done, so that whoever waits for it finds it.
func (s *Server) finish(ctx context.Context, status *messages.JobStatus, job producer.Job) error {
	summary, err := summaryOf(status), checkOutputs(ctx, status, job)
	if err == nil {
		err = producer.RemoveGone(ctx, job, summary)
	}
	if err == nil {
		err = producer.WriteReport(ctx, job, summary)
	}
	if err != nil {
		return s.fail(ctx, status, err)
	}
	job.Logger.Info("the job is done")
	_, err = s.update(ctx, status, func(status *messages.JobStatus) {
		status.State, status.Finished = messages.Done, nil
		status.Summary, _ = json.Marshal(summary) // its numbers are finite
	})
	return err
}

func checkOutputs(ctx context.Context, status *messages.JobStatus, job producer.Job) error {
	summary := summaryOf(status)
	err := producer.CheckOutputs(ctx, job, summary, func(shards []messages.Shard) bool {
		// The first release's server forgets the plan of a job that is done.
		return strings.HasPrefix(status.Plan, planDigest(shards)) || (status.Plan == "" && len(shards) == status.Shards)
	})
	if errors.Is(err, producer.ErrOutputWrong) {
		return fmt.Errorf("%w; publish the job under a new id to make it again", err)
	}
	return err
}

// recheck fails a job that was done, if its output is gone by the time that it is published again.
func (s *Server) recheck(ctx context.Context, seen *messages.JobStatus) error {
	job, err := s.parse(seen)
	if err == nil {
		_, _ = readFiles(ctx, &job) // the outputs are there or not, whatever has become of these
		err = checkOutputs(ctx, seen, job)
	}
	if !errors.Is(err, producer.ErrOutputWrong) {
		return ctx.Err() // what cannot be looked at stays done
	}
	reason := fmt.Sprintf("%.2000s", err)
	_, err = s.Bus.UpdateJob(ctx, seen.ID, nil, func(status *messages.JobStatus) {
		if status.Created.Equal(seen.Created) {
			status.State, status.Error = messages.Failed, reason
		}
	})
	return err
}
