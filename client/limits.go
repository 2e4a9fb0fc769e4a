package client

import (
	"context"
	"fmt"
	"time"

	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const (
	// A run that gets no results is looked at after this long, and then less and less often.
	firstLook  = 2 * time.Second
	rarestLook = 10 * time.Second
)

// watchLimits ends a run that one of the broker's limits has stalled. It is not the dispatcher's
// work, since that may itself be waiting to publish.
func (d *dispatcher) watchLimits(ctx context.Context) error {
	for wait, suspected := firstLook, false; ; {
		before := d.ledger.arrivals()
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
		if d.ledger.arrivals() != before {
			wait, suspected = firstLook, false
			continue
		}
		switch err := d.limitInTheWay(ctx); {
		case err == nil:
			wait = min(wait+time.Second, rarestLook)
		case suspected:
			return err
		default:
			// A stream stays stuck after its disk has been freed, and a service's report outlives its cause. Ensure
			// remakes such a stream, so only a limit that is met again is real.
			wait, suspected = firstLook, true
			for _, queue := range d.queues[:2] {
				if err := queue.Ensure(ctx); err != nil {
					return err
				}
			}
		}
	}
}

func (d *dispatcher) limitInTheWay(ctx context.Context) error {
	for _, queue := range d.queues {
		if err := queue.Stuck(ctx); err != nil {
			return err
		}
	}
	if err := d.limitOf(messages.WorkerRole); err != nil {
		return err
	}
	// Workers that can publish will make room, however slowly, for as long as they have batches.
	if depth, err := d.queues[1].Depth(ctx); err != nil || depth.Total() > 0 {
		return nil
	}
	if err := d.bus.Limited(); err != nil {
		return err
	}
	return d.limitOf(messages.PreprocessorRole)
}

func (d *dispatcher) limitOf(role messages.Role) error {
	for _, service := range d.roster.Present(role, d.config.Name) {
		if service.Limit != "" {
			return reportedLimit(fmt.Sprintf("%s %s %s", role, service.ID, service.Limit))
		}
	}
	return nil
}

// reportedLimit is a service's [jetstream.ErrLimit], which reaches the run as text.
type reportedLimit string

func (l reportedLimit) Error() string { return string(l) }
func (reportedLimit) Unwrap() error   { return jetstream.ErrLimit }
