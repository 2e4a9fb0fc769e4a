package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/fleet/backoff"
)

// retry repeats attempt until it succeeds, ctx ends, or it fails in a way that waiting cannot mend.
func (b *Bus) retry(ctx context.Context, what string, attempt func() error) error {
	return b.keepTrying(ctx, what, b.config.OutwaitLimits, attempt)
}

// setUp is retry for a step that someone is waiting on, which never waits out a limit.
func (b *Bus) setUp(ctx context.Context, what string, attempt func() error) error {
	return b.keepTrying(ctx, what, false, attempt)
}

func (b *Bus) keepTrying(ctx context.Context, what string, outwait bool, attempt func() error) error {
	started := time.Now()
	refusedSince := new(started)
	defer b.limits.Delete(refusedSince)
	for {
		attempted := time.Now()
		err := attempt()
		if err == nil || errors.Is(err, ErrRunGone) {
			b.domain.answered.Store(true)
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := b.hopeless(err, attempted); err != nil {
			return err
		}
		switch limit, lasting := asLimit(err), time.Since(*refusedSince) > limitPatience; {
		case limit != nil && lasting && !outwait:
			return fmt.Errorf("cannot %s: %w", what, limit)
		case limit != nil && lasting:
			b.limits.Store(refusedSince, fmt.Errorf("cannot %s: %w", what, limit))
			fallthrough
		case limit != nil:
			err = limit
		case errors.Is(err, nats.ErrNoResponders) && b.domain.name != "" && !b.domain.answered.Load():
			if lasting {
				return fmt.Errorf("no JetStream answers in the domain %s: check --js-domain, and the server's link to that domain", b.domain.name)
			}
		default:
			*refusedSince = time.Now()
			b.limits.Delete(refusedSince)
		}
		if time.Since(started) > requestTimeout {
			b.warn(what, err)
		}
		if err := backoff.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (b *Bus) hopeless(err error, attempted time.Time) error {
	const replicasNeedCluster = 10074
	var refusal *natsjs.APIError
	enabled, _ := b.conn.ConnectedServerJetStream()
	switch {
	case b.conn.IsClosed():
		return nats.ErrConnectionClosed
	case errors.Is(err, nats.ErrMaxPayload), errors.Is(err, ErrDenied):
		return err
	case errors.Is(err, natsjs.ErrJetStreamNotEnabledForAccount),
		errors.Is(err, nats.ErrNoResponders) && b.conn.IsConnected() && !enabled && b.domain.name == "":
		return errors.New("the broker has JetStream turned off: start nats-server with -js, and enable it for this account; on a leaf node, give --js-domain")
	case errors.As(err, &refusal) && refusal.ErrorCode == replicasNeedCluster:
		return fmt.Errorf("--replicas %d needs a cluster, and the broker is a single server", b.config.Replicas)
	case timedOut(err):
		return b.denied(attempted, neededByJobs)
	}
	return nil
}

func timedOut(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, natsjs.ErrAsyncPublishTimeout)
}

// explain names the permission that a request which is not retried went unanswered for.
func (b *Bus) explain(err error) error {
	if timedOut(err) {
		if denial := b.denied(time.Now().Add(-time.Minute), neededByJobs); denial != nil {
			return denial
		}
	}
	return err
}

// warn reports trouble with the broker, at most every ten seconds.
func (b *Bus) warn(what string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.lastWarned) > 10*time.Second {
		b.lastWarned = time.Now()
		b.log.Warn("cannot "+what+" yet; trying again", zap.Error(err))
	}
}
