package producer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/jetstream"
)

// attempt is what a job's reader and writer share. One run serves all its files, so the fleet does
// not drain between them and a text that they repeat is computed once.
type attempt struct {
	*plan
	conn *nats.Conn
	run  *client.Run
	// splitting is nil unless the job splits its texts.
	splitting *client.Run
	files     chan *outputFile
	// fingerprint is the reader's, and is empty unless there is earlier work to compare with.
	fingerprint  string
	meter        meter
	anySucceeded atomic.Bool
}

func (a *attempt) do(ctx context.Context, started time.Time) (_ Summary, err error) {
	if a.Split > 0 {
		if a.splitting, err = a.startSplitting(ctx, a.conn); err != nil {
			return Summary{}, err
		}
		defer a.splitting.Close() // at worst it is swept later
	}
	if a.Estimate {
		return Summary{}, a.forecast(ctx)
	}
	if err := a.compareModel(ctx); err != nil {
		return Summary{}, err
	}
	if slices.ContainsFunc(a.targets, func(t *target) bool { return t.reading == FirstReading }) {
		a.announce(firstReadingNotice)
		a.notices = append(a.notices, firstReadingNotice)
	}
	if console := a.terminal(); console != nil {
		console.endStatus()
	}
	// A bar would garble rows that go to the same screen.
	if a.Output != standardStream || !isTerminal(a.Stdout) {
		defer showProgress(&a.meter, a.terminal(), a.Logger, a.ProgressEvery)()
	}
	defer a.closeEarlier()
	r, w := &reader{attempt: a}, &writer{attempt: a}
	var readEnded time.Time
	readStarted := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	if a.selection.parts.Image {
		r.images = newImageReader(a.run, a.Root)
		defer r.images.reads.Wait()
		group.Go(func() error { return r.images.sendAll(ctx) })
	}
	group.Go(func() error {
		defer func() { readEnded = time.Now() }()
		return r.readAll(ctx)
	})
	group.Go(func() error {
		if err := a.pinModel(ctx); err != nil {
			return err
		}
		return w.writeAll(ctx)
	})
	var counting sync.WaitGroup
	defer counting.Wait()
	counting.Go(func() { a.countSmallInputs(ctx) })
	err = group.Wait()
	for file := range a.files {
		a.release(file)
	}
	if err != nil {
		return Summary{}, err
	}
	stats, span := a.run.Stats(), time.Since(w.started)
	return summarize(r, w, stats, timings{
		whole: time.Since(started), span: span,
		reading: readEnded.Sub(readStarted) - r.waited - stats.QueueWait - stats.WindowWait,
		writing: span - w.waited,
	}), nil
}

// compareModel waits for a worker if there is earlier work, which only the same model may go on with.
func (a *attempt) compareModel(ctx context.Context) (err error) {
	for _, l := range a.leftovers() {
		if l.state.HasWork() || l.made != nil {
			if _, a.fingerprint, err = a.run.Schema(ctx); err != nil {
				return err
			}
			if err = a.judgeAll(a.fingerprint); err == nil && a.keepsFirstReading(a.Job.fingerprint) && !a.keepsFirstReading(a.fingerprint) {
				return errBegunWithAnotherModel
			}
			return err
		}
	}
	return nil
}

func (a *attempt) pinModel(ctx context.Context) error {
	_, fingerprint, err := a.run.Schema(ctx)
	if err != nil || a.Pin == nil {
		return err
	}
	return a.Pin(ctx, fingerprint)
}

func (p *plan) release(file *outputFile) {
	if file.journal == nil {
		return
	}
	if err := file.journal.Close(); err != nil {
		p.Logger.Warn("cannot bring the checkpoint up to date", zap.String("output", file.location), zap.Error(err))
	}
}

// explain says what to do about a job that was stopped from outside.
func (a *attempt) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = interrupted{context.Cause(ctx)}
	}
	if a.resumable() && !a.Estimate && (ctx.Err() != nil || isPassing(err)) {
		return option.Errorf("%w; run the same command again to resume", err)
	}
	return err
}

type interrupted struct{ cause error }

func (interrupted) Error() string   { return "the job was interrupted" }
func (e interrupted) Unwrap() error { return e.cause }

func isPassing(err error) bool {
	return isAny(err, client.ErrCancelled, jetstream.ErrLimit, errImagesAway, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG)
}

func isAny(err error, causes ...error) bool {
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

func (p *plan) resumable() bool { return !p.stream && !slices.ContainsFunc(p.inputs, (*input).pipe) }
