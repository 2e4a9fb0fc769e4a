package client

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// ErrNoSuchJob is returned for an id under which no job was published.
var ErrNoSuchJob = jetstream.ErrNoSuchJob

// Jobs publishes file jobs for `producer serve` to run, and follows them. It is safe for concurrent use.
type Jobs struct{ bus *jetstream.Bus }

// NewJobs gives any stream that it has to make this many replicas; 0 means 1.
func NewJobs(conn *nats.Conn, replicas int) (*Jobs, error) {
	bus, err := jetstream.New(conn, jetstream.Config{Replicas: replicas})
	if err != nil {
		return nil, err
	}
	return &Jobs{bus}, nil
}

// Publish returns the job's id once the broker has stored it. No server needs to be running yet.
// A job with an "id" that is known is not run again, and is an error if it differs from the first, or if
// that is done and a server finds its output gone.
func (j *Jobs) Publish(ctx context.Context, job messages.Job) (id string, err error) {
	named := messages.Job{"id": newID()}
	maps.Copy(named, job)
	id, _ = named["id"].(string)
	if err := jetstream.CheckName(id); err != nil {
		return "", fmt.Errorf("the job's id: %w", err)
	}
	data, err := json.Marshal(named)
	if err == nil {
		named, err = messages.DecodeJob(data)
	}
	// This is read first, since a server may fail the job as soon as it is published again.
	wasDone := err == nil && job["id"] != nil && j.isDone(ctx, id)
	if err == nil {
		err = j.bus.PublishJob(ctx, data)
	}
	if err != nil {
		return "", err
	}
	// The status follows the message, so that none is ever queued without one.
	status, err := j.bus.UpdateJob(ctx, id, &messages.JobStatus{State: messages.Queued, Job: named}, func(*messages.JobStatus) {})
	if err == nil && !reflect.DeepEqual(status.Job, named) {
		err = fmt.Errorf("a different job has the id %s, and is %s: choose another id", id, status.State)
	}
	if err == nil && wasDone {
		err = j.awaitRecheck(ctx, id)
	}
	return id, err
}

func (j *Jobs) isDone(ctx context.Context, id string) bool {
	status, err := j.bus.Job(ctx, id)
	return err == nil && status.State == messages.Done
}

// awaitRecheck gives a server, if one runs, a moment to find that a finished job's output is gone.
func (j *Jobs) awaitRecheck(ctx context.Context, id string) error {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline) && ctx.Err() == nil && !j.bus.Settled(ctx, id); {
		time.Sleep(20 * time.Millisecond)
	}
	status, err := j.bus.Job(ctx, id)
	if err == nil && status.State == messages.Failed {
		return fmt.Errorf("job %s: %s", id, status.Error)
	}
	return err
}

// Status is a job's state now.
func (j *Jobs) Status(ctx context.Context, id string) (*messages.JobStatus, error) {
	return j.bus.Job(ctx, id)
}

// Wait returns a job's status once it has ended, whether it is done, failed or cancelled.
func (j *Jobs) Wait(ctx context.Context, id string) (*messages.JobStatus, error) {
	for {
		// Unlike a watcher, asking again outlasts any outage of the broker.
		status, err := j.bus.Job(ctx, id)
		if err != nil || status.State.Ended() {
			return status, err
		}
		if err := backoff.Sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// Cancel makes a job's servers stop within about a second, and keep its checkpoints. It returns the
// job's status, which stays as it was if the job had ended.
func (j *Jobs) Cancel(ctx context.Context, id string) (*messages.JobStatus, error) {
	return j.bus.UpdateJob(ctx, id, nil, func(status *messages.JobStatus) {
		if !status.State.Ended() {
			status.State, status.Active = messages.Cancelled, nil
		}
	})
}
