package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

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
// A job with an "id" that is known is not run again, and is an error if it differs from the first.
func (j *Jobs) Publish(ctx context.Context, job messages.Job) (id string, err error) {
	named := messages.Job{"id": strings.ToLower(rand.Text()[:12])}
	maps.Copy(named, job)
	id, _ = named["id"].(string)
	if err := jetstream.CheckName(id); err != nil {
		return "", fmt.Errorf("the job's id: %w", err)
	}
	data, err := json.Marshal(named)
	if err == nil {
		named, err = messages.DecodeJob(data)
	}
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
	return id, err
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
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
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
