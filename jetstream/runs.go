package jetstream

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// cancelledBucket tells a producer whose results stream is gone that it was not lost by accident.
const cancelledBucket = "STOKER_CANCELLED"

// ErrRunGone means that a run has finished, or was cancelled or swept.
var ErrRunGone = errors.New("no such run")

// RunGone reports whether the broker says that a run no longer exists. It may be a second late.
func (b *Bus) RunGone(ctx context.Context, run string) bool {
	stale := func(_ string, seen time.Time) bool { return time.Since(seen) > time.Second }
	b.mu.Lock()
	maps.DeleteFunc(b.seenAlive, stale)
	_, alive := b.seenAlive[run]
	b.mu.Unlock()
	if alive {
		return false
	}
	if _, err := b.js.Stream(ctx, resultsStream+run); errors.Is(err, natsjs.ErrStreamNotFound) {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seenAlive[run] = time.Now()
	return false
}

// Remove deletes a run's results stream, its queued work and its large messages.
func (b *Bus) Remove(ctx context.Context, run string) error {
	return b.setUp(ctx, "remove the run", func() error {
		if err := ignoreMissing(b.js.DeleteStream(ctx, resultsStream+run)); err != nil {
			return err
		}
		models, err := b.Models(ctx)
		for _, model := range models {
			err = errors.Join(err, b.Chunks(model).purge(ctx, run), b.Batches(model).purge(ctx, run))
		}
		return errors.Join(err, b.removeLargeStore(ctx, run))
	})
}

// Cancel removes a run and tells its producer to stop. It returns [ErrRunGone] if there is none.
func (b *Bus) Cancel(ctx context.Context, run string) error {
	if CheckName(run) != nil {
		return ErrRunGone
	}
	err := b.setUp(ctx, "cancel the run", func() error {
		if _, err := b.js.Stream(ctx, resultsStream+run); errors.Is(err, natsjs.ErrStreamNotFound) {
			return ErrRunGone
		}
		bucket, err := b.bucket(ctx, noteSize, natsjs.KeyValueConfig{Bucket: cancelledBucket, TTL: time.Hour})
		if err == nil {
			_, err = bucket.Put(ctx, run, nil)
		}
		if stream := bucketStream + cancelledBucket; timedOut(err) {
			_ = b.dropIfStuck(ctx, stream, b.probe(ctx, stream)) // for the next attempt
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.Remove(ctx, run)
}

// Cancelled reports whether the run was cancelled within the last hour.
func (b *Bus) Cancelled(ctx context.Context, run string) (bool, error) {
	bucket, err := b.js.KeyValue(ctx, cancelledBucket)
	if err == nil {
		_, err = bucket.Get(ctx, run)
	}
	if errors.Is(err, natsjs.ErrBucketNotFound) || errors.Is(err, natsjs.ErrKeyNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Sweep removes the runs whose producers have been away for their [Config.AbandonAfter]. A producer
// that comes back after all makes its run again.
func (b *Bus) Sweep(ctx context.Context) error {
	// A new run has its stream a moment before its consumer.
	const settled = 2 * requestTimeout
	var abandoned []string
	streams := b.js.ListStreams(ctx)
	for info := range streams.Info() {
		run, ok := strings.CutPrefix(info.Config.Name, resultsStream)
		if ok && info.State.Consumers == 0 && info.TimeStamp.Sub(info.Created) > settled {
			abandoned = append(abandoned, run)
		}
		if run, ok := strings.CutPrefix(info.Config.Name, largeStream); ok && b.RunGone(ctx, run) {
			_ = b.removeLargeStore(ctx, run) // the next sweep tries again
		}
	}
	for _, run := range abandoned {
		b.log.Info("sweeping a run whose producer is gone", zap.String("run", run))
		if err := b.Remove(ctx, run); err != nil {
			return err
		}
	}
	return errors.Join(streams.Err(), b.sweepWork(ctx))
}

// sweepWork drops what services published for a run just after it was removed.
func (b *Bus) sweepWork(ctx context.Context) error {
	models, err := b.Models(ctx)
	for _, model := range models {
		for _, queue := range []*Queue{b.Chunks(model), b.Batches(model)} {
			subjects, listing := queue.subjects(ctx, "*")
			err = errors.Join(err, listing)
			seen := map[string]bool{}
			for subject := range subjects {
				run, _, _ := strings.Cut(strings.TrimPrefix(subject, queue.prefix), ".")
				if !seen[run] && CheckName(run) == nil && b.RunGone(ctx, run) {
					err = errors.Join(err, queue.purge(ctx, run))
				}
				seen[run] = true
			}
		}
	}
	return err
}

// SweepInterval is how often a service should call Sweep.
func (b *Bus) SweepInterval() time.Duration { return b.config.AbandonAfter / 10 }
