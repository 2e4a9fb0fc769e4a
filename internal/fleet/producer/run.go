// Package producer runs a file job: it reads the inputs, sends their rows to the fleet, and writes
// the outputs in order, with a checkpoint from which the same command resumes.
package producer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/stoker/stoker/client"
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
