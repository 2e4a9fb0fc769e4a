package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/stoker/stoker/internal/fleet/backoff"
)

const (
	// JobsSubject is where jobs are published.
	JobsSubject = "stoker.jobs"
	// JobsBucket has each job's [messages.JobStatus] under its id.
	JobsBucket = "STOKER_JOBS"

	jobsStream = "STOKER_JOBS"
	// Taking a job in is a few requests to the broker, so it needs no heartbeat.
	intakeAckWait = 5 * time.Second
)

// Shards is the queue of published jobs' work. A job's id stands where other queues have a run's.
func (b *Bus) Shards() *Queue {
	return &Queue{bus: b, stream: "STOKER_SHARDS", consumer: "servers", prefix: "stoker.shards."}
}

// EnsureJobs makes the stream that keeps published jobs. Until it exists, a plain publish is lost.
func (b *Bus) EnsureJobs(ctx context.Context) error {
	return b.setUp(ctx, "set up "+jobsStream, func() error {
		_, err := b.jobsConsumer(ctx)
		return err
	})
}

func (b *Bus) jobsConsumer(ctx context.Context) (natsjs.Consumer, error) {
	const name = "servers"
	consumer, err := b.js.Consumer(ctx, jobsStream, name)
	if err == nil || ignoreMissing(err) != nil {
		return consumer, err
	}
	// The bucket comes first, so that whoever can publish a job can watch it.
	if _, err := b.statuses(ctx); err != nil {
		return nil, err
	}
	_, err = b.createStream(ctx, recordSize, natsjs.StreamConfig{
		Name: jobsStream, Subjects: []string{JobsSubject}, Retention: natsjs.WorkQueuePolicy, Replicas: b.config.Replicas,
	})
	if err != nil && !errors.Is(err, natsjs.ErrStreamNameAlreadyInUse) {
		return nil, err
	}
	return b.js.CreateConsumer(ctx, jobsStream, natsjs.ConsumerConfig{Durable: name, AckPolicy: natsjs.AckExplicitPolicy, AckWait: intakeAckWait})
}

// PublishJob returns once the broker has stored a job. The job needs an id, since it may be sent twice.
func (b *Bus) PublishJob(ctx context.Context, job []byte) error {
	return b.retry(ctx, "publish the job", func() error {
		_, err := b.jobsConsumer(ctx)
		if err == nil {
			_, err = b.js.Publish(ctx, JobsSubject, job)
		}
		return b.whyUnanswered(ctx, jobsStream, true, err)
	})
}

// Settled reports whether servers have taken in every published job, and have no work queued for this one.
func (b *Bus) Settled(ctx context.Context, id string) bool {
	// A stream counts a message by the time that it acknowledges it, and a consumer only later.
	intake, err := b.js.Stream(ctx, jobsStream)
	if err != nil || intake.CachedInfo().State.Msgs > 0 {
		return false
	}
	backlog, err := b.Shards().Backlog(ctx, id)
	return err == nil && backlog.Messages == 0
}

// TakeJobs gives handle each published job in turn, until ctx ends or handle fails. A message's
// token is a valid name that is the same at each delivery.
func (b *Bus) TakeJobs(ctx context.Context, handle func(ctx context.Context, token string, job []byte) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() { b.watchJobsStream(ctx) })
	for started := time.Now(); ctx.Err() == nil; {
		var msg natsjs.Msg
		var meta *natsjs.MsgMetadata
		err := b.retry(ctx, "read "+jobsStream, func() error {
			consumer, err := b.jobsConsumer(ctx)
			if err = cmp.Or(err, b.denied(started, neededToConsume(jobsStream))); err != nil {
				return err
			}
			waiting, cancel := context.WithTimeout(ctx, 2*pullWait)
			defer cancel()
			if msg, err = consumer.Next(natsjs.FetchContext(waiting)); err == nil {
				meta, err = msg.Metadata()
			} else if errors.Is(err, nats.ErrTimeout) || waiting.Err() != nil {
				return nil
			}
			return err
		})
		if err == nil && meta != nil {
			token := fmt.Sprintf("%s-%d", meta.Timestamp.UTC().Format("20060102-150405"), meta.Sequence.Stream)
			if err = handle(ctx, token, msg.Data()); err == nil {
				_ = msg.Ack() // handling it again changes nothing
			}
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// watchJobsStream makes the bus [Bus.Limited] while a failed write has stopped that stream. To its reader it only looks empty.
func (b *Bus) watchJobsStream(ctx context.Context) {
	for backoff.Sleep(ctx, 5*time.Second) == nil {
		_ = b.retry(ctx, "keep published jobs", func() error { // the next round tries again
			if cause := b.probe(ctx, jobsStream); diskRefused(cause) {
				return fmt.Errorf("%w, and restart it", asLimit(cause))
			}
			return nil
		})
	}
}
