// Package producer runs a file job: it reads the inputs, sends their rows to the fleet, and writes
// the outputs in order, with a checkpoint from which the same command resumes.
package producer

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	"github.com/stoker/stoker/messages"
)

// Job is a file job and its surroundings.
type Job struct {
	Flags
	// Model, Name, Replicas and AbandonAfter are as in [client.Config].
	Model, Name  string
	Replicas     int
	AbandonAfter time.Duration
	// Logger is silent by default. On a terminal it should write to the [Console] that is Stderr.
	Logger *zap.Logger
	// Stdin and Stdout are what "-" names.
	Stdin  io.Reader
	Stdout io.Writer
	// Stderr shows the progress bar and the summary if it is a terminal. Otherwise they are logged.
	Stderr io.Writer
	// LimitMemory has the job call [ReserveMemory], for a program whose other work does so too.
	LimitMemory bool

	// The rest are for a published job. Root confines it, and Shard is the one output to make, whose
	// record stays so that a second server skips it. Watch is told of the run when it starts, and
	// Pin of the model's fingerprint before anything is written; its error ends the job.
	Root  Root
	Shard *messages.Shard
	Watch func(run string, progress func() (rows int64, share float64))
	Pin   func(ctx context.Context, fingerprint string) error
	// Reading is what [Split] chose. Without it, a job takes that of the work that it goes on with.
	Reading Reading

	// fingerprint is the model's, once a first attempt has learnt it.
	fingerprint string
}

// Check finds what would make [Run] refuse the job, as far as that needs no broker and no model.
// It writes nothing, and reads nothing from standard input.
func Check(ctx context.Context, job Job) error {
	_, err := checkedPlan(ctx, job)
	return err
}

func checkedPlan(ctx context.Context, job Job) (*plan, error) {
	p, err := planWithLeftovers(ctx, job)
	if err != nil {
		return nil, err
	}
	return p, p.preflight(ctx)
}

// Run does a job, or the rest of it, and then shows its summary and writes its report. When ctx ends
// it saves its checkpoint and returns an error. Failed rows are no error: see [ExitStatus].
func Run(ctx context.Context, conn *nats.Conn, job Job) (Summary, error) {
	started := time.Now()
	p, err := checkedPlan(ctx, job)
	if err != nil {
		return Summary{}, err
	}
	if len(p.ignored) > 0 {
		p.Logger.Warn("leaving out files whose names tell no format", zap.Int("files", len(p.ignored)), zap.String("first", p.ignored[0]))
	}
	if documents := p.inputs[0].documents; documents != nil {
		p.Logger.Info(fmt.Sprintf("reading %s; hidden files are left out", count(len(documents), "document")))
	}
	if imageList := p.inputs[0].imageList; imageList != nil {
		p.Logger.Info(fmt.Sprintf("reading %s, a row each; hidden files are left out", count(len(imageList.locations), "image")))
	}
	for _, notice := range p.notices {
		p.announce(notice)
	}
	if p.LimitMemory {
		defer ReserveMemory(p.memory())()
	}
	if err := p.cancelEarlierRuns(ctx, conn); err != nil {
		return Summary{}, err
	}
	a := &attempt{plan: p, conn: conn, files: make(chan *outputFile, filesInFlight)}
	progress := func() estimate { return (&estimator{meter: &a.meter}).at(time.Now()) }
	run, err := client.Start(ctx, conn, client.Config{
		Model: p.Model, Name: p.Name, Options: p.ForPassages(), Parts: p.selection.parts, Window: int64(p.Window) << 20,
		NoDedupe: p.NoDedupe || p.Estimate, Published: p.Root != nil, Label: p.Output, Replicas: p.Replicas, AbandonAfter: p.AbandonAfter, Logger: p.Logger,
		Progress: func() float64 { return progress().share }, OpenAIBatch: p.selection.requests, Transient: true,
	})
	if err != nil {
		return Summary{}, err
	}
	a.run = run
	a.meter.ahead.Store(new(run.Ahead))
	if p.Watch != nil {
		p.Watch(run.ID(), func() (int64, float64) {
			return a.meter.done.Load(), progress().share
		})
	}
	summary, err := a.do(ctx, started)
	if err := run.Close(); err != nil {
		p.Logger.Warn("cannot remove the run from the broker, which will sweep it later", zap.Error(err))
	}
	if errors.Is(err, errBegunWithAnotherModel) {
		job.fingerprint = a.fingerprint
		return Run(ctx, conn, job)
	} else if err != nil {
		return Summary{}, a.explain(ctx, err)
	}
	if p.Estimate {
		return summary, nil
	}
	if err := p.removeGone(ctx, &summary); err != nil {
		return Summary{}, err
	}
	return summary, p.present(ctx, &summary)
}

// cancelEarlierRuns drops the queued work of the dead producers whose outputs this job takes over.
func (p *plan) cancelEarlierRuns(ctx context.Context, conn *nats.Conn) error {
	if p.Estimate {
		return nil
	}
	cancelled := map[string]bool{"": true}
	for _, l := range p.leftovers() {
		if run := l.state.Run; l.state.Finished == nil && !cancelled[run] {
			cancelled[run] = true
			if err := client.Cancel(ctx, conn, run); err != nil && !errors.Is(err, client.ErrNoSuchRun) {
				return fmt.Errorf("cannot cancel the job's earlier run: %w", err)
			}
		}
	}
	return nil
}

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

// announce tells of something that the summary will too. On a terminal, once is enough.
func (p *plan) announce(notice string) {
	if p.terminal() != nil {
		p.Logger.Info(notice)
	} else {
		p.Logger.Warn(notice)
	}
}

func (p *plan) showStatus(text string) {
	if console := p.terminal(); console != nil {
		console.ShowStatus(text)
	}
}

// terminal is nil if nobody is watching.
func (p *plan) terminal() *Console {
	console, ok := p.Stderr.(*Console)
	if !ok {
		console = NewConsole(p.Stderr)
	}
	if !console.terminal {
		return nil
	}
	return console
}
