// Package gpuworker is the service that runs batches and requests through a model, on GPUs or on CPU cores.
package gpuworker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/backoff"
	"github.com/stoker/stoker/internal/fleet/openai"
	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// Worker is a service that is on the roster and ready to run.
type Worker struct {
	*service.Env
	id       string
	batches  *jetstream.Queue
	replicas []*replica
	balance  balance
	withdraw []func()
	requests *responder
	// publishing bounds the results that are computed and not yet with the broker.
	publishing chan struct{}
}

// New makes the model's queues and announces each replica. Run must follow.
func New(ctx context.Context, env *service.Env, replicas []Replica) (*Worker, error) {
	w := &Worker{
		Env: env, id: service.NewID(), batches: env.Bus.Batches(env.Name),
		balance: balance{loads: make([]int, len(replicas)), last: -1}, publishing: make(chan struct{}, 2*len(replicas)),
	}
	if err := w.batches.Ensure(ctx); err != nil {
		return nil, err
	}
	env.Monitor.WatchQueue("batches", w.batches)
	for i, loaded := range replicas {
		labels := prometheus.Labels{"role": "worker", "device": loaded.Device.Label, "replica": strconv.Itoa(i)}
		r := newReplica(loaded, w.id, env.Monitor.NewMeter(labels, loaded.Cores), env.Logger)
		if len(replicas) > 1 {
			r.id += "-" + strconv.Itoa(i)
		}
		watchGPU(env.Monitor, labels, loaded.Device)
		watchCache(env.Monitor, labels, loaded.Generator)
		w.replicas = append(w.replicas, r)
	}
	// Whoever sees the worker on the roster must find it listening.
	var err error
	if w.requests, err = listen(env, w.replicas); err != nil {
		return nil, err
	}
	for _, r := range w.replicas {
		self := env.Presence(messages.WorkerRole, r.id)
		self.Task, self.Fingerprint, self.Device, self.Threads = r.Model.Task(), w.requests.fingerprint, r.Device.Label, r.Lanes
		self.Images, self.OrText = r.scheduler.Gather, r.Model.Describe().OrText
		w.withdraw = append(w.withdraw, env.Bus.Announce(ctx, self, r.totals))
	}
	return w, nil
}

// Run works until ctx ends or a device breaks, and then hands back what it holds.
func (w *Worker) Run(ctx context.Context) error {
	for _, withdraw := range w.withdraw {
		defer withdraw()
	}
	group, ctx := errgroup.WithContext(ctx)
	// The devices go on while the last requests are answered.
	computing, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	for _, r := range w.replicas {
		group.Go(func() error { return r.scheduler.Run(computing) })
	}
	group.Go(func() error {
		<-ctx.Done()
		w.requests.drain()
		stop()
		return nil
	})
	group.Go(func() error {
		return w.Serve(ctx, w.batches, jetstream.Consumer{Slots: len(w.replicas), Gate: w.awaitBroker, Handle: w.handle})
	})
	return group.Wait()
}

// awaitBroker pulls nothing while results pile up.
func (w *Worker) awaitBroker(ctx context.Context, _ func() int) {
	select {
	case w.publishing <- struct{}{}:
		<-w.publishing
	case <-ctx.Done():
	}
}

func (w *Worker) handle(ctx context.Context, d *jetstream.Delivery) error {
	var b messages.Batch
	single := func(i int) messages.Message { return batch.Take(&b, i, i+1) }
	if ok, err := w.Admit(ctx, w.id, service.Work{Delivery: d, Queue: w.batches, Message: &b, Header: &b.Header, Single: single}); !ok {
		return err
	}
	model, spelling := w.replicas[0].Model, option.ForJob(b.Published)
	schema, err := schemaFor(model, b.Options, false)
	if b.OpenAIBatch {
		schema.columns, schema.own = openai.LineColumns, len(openai.LineColumns)
	}
	if b.Preprocessing != model.Fingerprint() {
		err = fmt.Errorf("a preprocessor for %q has another tokenizer or task (%s) than this worker (%s): "+
			"give both the same --model, --task and --upstream, and a new model a new --name", w.Name, b.Preprocessing, model.Fingerprint())
	}
	if err != nil {
		return w.Refuse(ctx, b.Run, w.id, errors.New(spelling.Of(err)))
	}

	answer := func(r *replica, rows []int64, computed schedule.Result) error {
		schema.complete(&computed)
		w.publishing <- struct{}{}
		defer func() { <-w.publishing }()
		return w.Answer(ctx, &messages.Result{
			Run: b.Run, Fingerprint: w.requests.fingerprint, Schema: schema.columns, Notices: model.Notices(b.Options, spelling), Rows: rows,
			Origin: messages.Origin{Worker: r.id, Device: r.Device.Label, Batch: d.ID}, Outcomes: computed.Outcomes, Cost: computed.Cost,
			Model: w.Source, Revision: w.Commit,
		})
	}
	r, computed, err := w.compute(ctx, &b, d.Release, answer)
	if errors.Is(err, jetstream.ErrRunGone) {
		return nil
	} else if err != nil {
		return err
	}
	err = answer(r, b.Rows, computed)
	if err == nil {
		r.count(computed.Outcomes, computed.Cost)
	}
	return err
}

// compute gives a batch to a replica that has asked for one, and drops its rows if its run is cancelled. A slow batch's
// rows are answered as they end, for the job's progress and its checkpoint.
func (w *Worker) compute(ctx context.Context, b *messages.Batch, pull func(), answer func(*replica, []int64, schedule.Result) error) (*replica, schedule.Result, error) {
	const full = 1 << 20 // outweighs any number of batches that have begun
	i := w.balance.take(full + 1)
	defer w.balance.release(i, 1)
	hasRoom := sync.OnceFunc(func() {
		w.balance.release(i, full)
		pull()
	})
	defer hasRoom()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for !w.Bus.RunGone(ctx, b.Run) {
			if backoff.Sleep(ctx, 250*time.Millisecond) != nil {
				return
			}
		}
		stop(jetstream.ErrRunGone)
	}()
	r := w.replicas[i]
	work := schedule.Work{Options: b.Options, Rows: batch.Split(b), Numbers: b.Rows, Pull: hasRoom, Explain: r.explain(option.ForJob(b.Published))}
	if b.OpenAIBatch {
		computed, err := w.requests.doLines(ctx, r, work)
		return r, computed, err
	}
	work.SoFar = func(rows []int64, part schedule.Result) { _ = answer(r, rows, part) } // the last answer has them again
	computed, err := r.scheduler.Do(ctx, work)
	return r, computed, err
}
