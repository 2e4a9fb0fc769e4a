package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/stoker/stoker/messages"
)

const statusTTL = 30 * 24 * time.Hour

// ErrNoSuchJob means that no job was published under an id, or that its status has expired.
var ErrNoSuchJob = errors.New("no such job")

func (b *Bus) statuses(ctx context.Context) (natsjs.KeyValue, error) {
	return b.bucket(ctx, recordSize, natsjs.KeyValueConfig{Bucket: JobsBucket, TTL: statusTTL})
}

// Job reads a job's status, or returns [ErrNoSuchJob].
func (b *Bus) Job(ctx context.Context, id string) (*messages.JobStatus, error) {
	return b.UpdateJob(ctx, id, nil, func(*messages.JobStatus) {})
}

// UpdateJob applies change to a job's status, again if someone else changed it meanwhile, and returns
// the outcome. If the job has no status it starts from initial, or without that returns [ErrNoSuchJob].
func (b *Bus) UpdateJob(ctx context.Context, id string, initial *messages.JobStatus, change func(*messages.JobStatus)) (status *messages.JobStatus, err error) {
	if CheckName(id) != nil {
		return nil, ErrNoSuchJob
	}
	var final error
	err = b.retry(ctx, "reach the job's status", func() (err error) {
		for {
			status, err = b.swapStatus(ctx, id, initial, change)
			if errors.Is(err, ErrNoSuchJob) || errors.Is(err, messages.ErrMalformed) || errors.Is(err, messages.ErrNewerVersion) {
				final, err = err, nil
			}
			if !errors.Is(err, natsjs.ErrKeyExists) && !errors.Is(err, natsjs.ErrKeyRevisionMismatch) {
				return b.whyUnanswered(ctx, bucketStream+JobsBucket, true, err)
			}
		}
	})
	return status, errors.Join(err, final)
}

func (b *Bus) swapStatus(ctx context.Context, id string, initial *messages.JobStatus, change func(*messages.JobStatus)) (*messages.JobStatus, error) {
	bucket, err := b.statuses(ctx)
	if err != nil {
		return nil, err
	}
	status := new(messages.JobStatus)
	entry, err := bucket.Get(ctx, id)
	switch missing := errors.Is(err, natsjs.ErrKeyNotFound); {
	case missing && initial == nil:
		return nil, ErrNoSuchJob
	case missing:
		*status = *initial
		status.Version, status.ID, status.Created = messages.Version, id, time.Now().UTC()
	case err != nil:
		return nil, err
	default:
		if status, err = decodeStatus(entry); err != nil {
			return nil, err
		}
	}
	// It is compared with itself, so that reading it never strips a later release's keys.
	before, _ := json.Marshal(status)
	change(status)
	if value, _ := json.Marshal(status); entry != nil && bytes.Equal(value, before) {
		return status, nil
	}
	status.Updated = time.Now().UTC()
	value, err := json.Marshal(status)
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", messages.ErrMalformed, err)
	case entry == nil:
		_, err = bucket.Create(ctx, id, value)
	default:
		_, err = bucket.Update(ctx, id, value, entry.Revision())
	}
	return status, err
}

func decodeStatus(entry natsjs.KeyValueEntry) (status *messages.JobStatus, err error) {
	status = new(messages.JobStatus)
	if err = json.Unmarshal(entry.Value(), status); status.Version > messages.Version {
		return nil, fmt.Errorf("the status of job %s: %w", entry.Key(), messages.ErrNewerVersion)
	} else if err != nil {
		return nil, fmt.Errorf("the status of job %s: %w: %w", entry.Key(), messages.ErrMalformed, err)
	}
	return status, nil
}

// Jobs lists the published jobs, the oldest first. It leaves out statuses that it cannot read.
func (b *Bus) Jobs(ctx context.Context) ([]*messages.JobStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*requestTimeout)
	defer cancel()
	bucket, err := b.js.KeyValue(ctx, JobsBucket)
	if errors.Is(err, natsjs.ErrBucketNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, b.explain(err)
	}
	watcher, err := bucket.WatchAll(ctx, natsjs.IgnoreDeletes())
	if err != nil {
		return nil, cmp.Or(asLimit(err), b.explain(err))
	}
	defer func() { _ = watcher.Stop() }()
	var jobs []*messages.JobStatus
	for entry := range watcher.Updates() {
		if entry == nil {
			break
		}
		if status, err := decodeStatus(entry); err == nil {
			jobs = append(jobs, status)
		}
	}
	slices.SortStableFunc(jobs, func(a, b *messages.JobStatus) int { return a.Created.Compare(b.Created) })
	return jobs, ctx.Err()
}
