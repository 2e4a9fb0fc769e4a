// Package client sends rows to a stoker fleet and returns their results in order, each exactly once.
//
// After [Start], one goroutine calls [Run.Send] and then [Run.CloseSend], while another calls [Run.Next].
// [Infer] gets a few rows at once, and [Jobs] hands files to a server.
package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

var (
	// ErrCancelled ends a run that someone cancelled with [Cancel].
	ErrCancelled = errors.New("the job was cancelled")
	// ErrModelChanged ends a run that gets results from a model other than its first.
	ErrModelChanged = errors.New("the model changed")
	// ErrNoSuchRun is returned by [Cancel] for a run that has ended or never was.
	ErrNoSuchRun = jetstream.ErrRunGone

	errClosed         = errors.New("the run is closed")
	errSendAfterClose = errors.New("a row was sent after CloseSend")
)

// Config describes a run.
type Config struct {
	// Model is a hub id, an absolute folder or a bucket URL, and services that have another refuse
	// the run. A bare name takes whatever is served under it.
	Model string
	// Name is the model's name on the bus. The default is [jetstream.ModelName] of Model.
	Name    string
	Options messages.Options
	// Parts says what every row has. Rows without an image always have a text.
	Parts messages.Parts
	// OpenAIBatch says that each row's Text is a line of an OpenAI batch file, for which Options are the defaults. An
	// output's first value is then the JSON of its response's body.
	OpenAIBatch bool
	// Window is the most bytes of rows that are sent and not yet returned. The default is [DefaultWindow].
	Window int64
	// NoDedupe computes every row, even one that repeats a recent row. Rows that are sampled always are.
	NoDedupe bool
	// Transient says that outputs are not kept for long, which makes them cheaper: their tensors are then views
	// of a whole message, as in [messages.Result.DecodeShared].
	Transient bool
	// Published has the services' errors and notices name options as a published job does: max_length, not --max-length.
	Published bool
	// Label is shown for the run by `producer status`.
	Label string
	// Progress, if set, is called every second for the share of the job that is done, to show there too.
	Progress func() float64
	// Replicas and AbandonAfter are as in [jetstream.Config].
	Replicas     int
	AbandonAfter time.Duration
	// Logger is told what the run is waiting for. The default is silence.
	Logger *zap.Logger
}

// DefaultWindow is 64 MB, or 256 MB for images.
func DefaultWindow(parts messages.Parts) int64 {
	if parts.Image {
		return 256 << 20
	}
	return 64 << 20
}

func (c *Config) fill() error {
	c.Parts.Text = c.Parts.Text || !c.Parts.Image
	if c.Name == "" {
		c.Name = jetstream.ModelName(c.Model)
	}
	if c.Window <= 0 {
		c.Window = DefaultWindow(c.Parts)
	}
	if c.Progress == nil {
		c.Progress = func() float64 { return 0 }
	}
	if c.Logger == nil {
		c.Logger = zap.NewNop()
	}
	return jetstream.CheckName(c.Name)
}

// Row is one input.
type Row struct {
	Text, Pair string
	// Image is a file's bytes, up to [messages.MaxImageBytes]. They must not change until the row is returned.
	Image []byte
	// Draw, with the seed, decides what a row draws if it is sampled. The default is its place in the run, so give one
	// that stays the same if a later run is to take up the same rows.
	Draw uint64
	// Skip keeps the row's place in the order without computing it.
	Skip bool
	// Data comes back with the row's output. Size is the memory that it holds, for the window.
	Data any
	Size int
}

// Output is a finished row. Repeated rows share their values, so treat those as read-only.
type Output struct {
	messages.Outcome
	// Origin names the worker that computed the row, or the row that it repeats.
	Origin  messages.Origin
	Data    any
	Skipped bool
}

// Run is one attempt at a stream of rows.
type Run struct {
	id     string
	config Config
	bus    *jetstream.Bus
	roster *jetstream.Roster
	ledger *ledger
	// sendClosed spares Send a look under the ledger's lock.
	sendClosed atomic.Bool

	// ctx ends with the reason when the run fails or is closed.
	ctx      context.Context
	fail     context.CancelCauseFunc
	loops    sync.WaitGroup
	withdraw func()
	close    sync.Once
}

// Start makes a run on the broker. No service needs to be running yet. The run lasts until Close.
// It ends with [jetstream.ErrLimit] if one of the broker's limits stalls it, and with
// [jetstream.ErrDenied] if it lacks a permission.
func Start(ctx context.Context, conn *nats.Conn, config Config) (*Run, error) {
	if err := config.fill(); err != nil {
		return nil, err
	}
	bus, err := jetstream.New(conn, jetstream.Config{
		Replicas: config.Replicas, AbandonAfter: config.AbandonAfter, OutwaitLimits: true, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	r := &Run{id: newID(), config: config, bus: bus}
	d := newDispatcher(r)
	if r.ledger, err = newLedger(config, d.roomForText()); err != nil {
		return nil, err
	}
	if err := bus.Sweep(ctx); err != nil {
		config.Logger.Debug("cannot sweep abandoned runs", zap.Error(err))
	}
	for _, queue := range d.queues {
		if err = queue.Ensure(ctx); err != nil {
			break
		}
	}
	if err == nil {
		r.roster, err = bus.Roster(ctx)
	}
	if errors.Is(err, jetstream.ErrLimit) {
		_ = r.remove() // a stream without its consumer would count against the account until it is swept
	}
	if err != nil {
		return nil, err
	}
	r.ctx, r.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	self := messages.Presence{Role: messages.JobRole, ID: r.id, Name: config.Name, Model: config.Model, Label: config.Label}
	r.withdraw = bus.Announce(r.ctx, self, func() jetstream.Totals {
		return jetstream.Totals{Rows: r.ledger.returned(), Progress: config.Progress()}
	})
	r.loops.Go(func() { r.fail(d.run(r.ctx)) })
	r.loops.Go(func() { r.fail(d.watchLimits(r.ctx)) })
	r.loops.Go(func() { r.fail(bus.Results(r.id).Consume(r.ctx, jetstream.Consumer{Slots: 2, Handle: r.receive})) })
	return r, nil
}

// newID names a run or a job.
func newID() string { return strings.ToLower(rand.Text()[:12]) }

// ID is the run's id on the bus.
func (r *Run) ID() string { return r.id }

// Send adds a row. It blocks while the fleet has enough queued, the window is full, or Next has fallen behind.
func (r *Run) Send(ctx context.Context, row Row) error {
	if r.sendClosed.Load() {
		return errSendAfterClose
	}
	for {
		wait := r.ledger.add(row)
		if wait == nil {
			return nil
		}
		started := time.Now()
		err := r.await(ctx, r.ledger.room)
		wait.Add(int64(time.Since(started)))
		if err != nil {
			return err
		}
	}
}

// CloseSend says that there are no more rows.
func (r *Run) CloseSend() {
	r.sendClosed.Store(true)
	r.ledger.finish()
}

// Next returns the output for the earliest row not yet returned, and io.EOF after the last one.
func (r *Run) Next(ctx context.Context) (Output, error) {
	for {
		output, ok, err := r.ledger.next()
		if ok || err != nil {
			return output, err
		}
		if err := r.await(ctx, r.ledger.progress); err != nil {
			return Output{}, err
		}
	}
}

// Schema waits for the result columns, and the fingerprint of the model that computes them.
func (r *Run) Schema(ctx context.Context) ([]messages.Column, string, error) {
	if err := r.await(ctx, r.ledger.schemaKnown); err != nil {
		return nil, "", err
	}
	return r.ledger.schema, r.ledger.fingerprint, nil
}

// Notices are what the model has to say of the run's options, such as a setting that it does not
// follow. They are known once Schema has returned.
func (r *Run) Notices() []string {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	return r.ledger.notices
}

// Model is the hub id, folder or bucket URL that the first worker to answer has, and a hub model's commit. They are
// known once Schema has returned, unless that worker is of the first release.
func (r *Run) Model() (model, revision string) {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	return r.ledger.model, r.ledger.revision
}

func (r *Run) await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Run) receive(_ context.Context, d *jetstream.Delivery) error {
	var result messages.Result
	switch err := r.ledger.decode(d.Data, &result); {
	case errors.Is(err, messages.ErrNewerVersion):
		return err
	case err != nil:
		// Any rows that it held are sent again once the run stalls.
		r.config.Logger.Warn("dropping a result", zap.String("id", d.ID), zap.Error(err))
		return nil
	case result.Refusal != "":
		return fmt.Errorf("%s (refused by %s)", result.Refusal, result.Origin.Worker)
	}
	return r.ledger.record(&result, d.Data)
}

// Close ends the run and removes it from the broker. If that fails, the run is swept later.
func (r *Run) Close() (err error) {
	r.close.Do(func() {
		r.fail(errClosed)
		r.loops.Wait()
		r.withdraw()
		r.roster.Close()
		r.ledger.release()
		err = r.remove()
	})
	return err
}

func (r *Run) remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return r.bus.Remove(ctx, r.id)
}

// Cancel drops a run's queued work and makes its producer, if it has one, end with [ErrCancelled].
func Cancel(ctx context.Context, conn *nats.Conn, id string) error {
	bus, err := jetstream.New(conn, jetstream.Config{})
	if err != nil {
		return err
	}
	return bus.Cancel(ctx, id)
}
