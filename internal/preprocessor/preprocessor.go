// Package preprocessor is the service that turns chunks of text into padded batches.
package preprocessor

import (
	"cmp"
	"context"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stoker/stoker/internal/batch"
	"github.com/stoker/stoker/internal/service"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// Flags tune a preprocessor. Zero means the default.
type Flags struct {
	BatchTokens   uint `group:"Preprocessor" placeholder:"N" help:"The most tokens in a batch, padding included (default: 16384)."`
	MaxQueueDepth uint `group:"Preprocessor" placeholder:"N" help:"Take no chunk while this many batches are queued (default: two seconds of the workers' rate)."`
}

// Preprocessor is a service that is on the roster and ready to run.
type Preprocessor struct {
	*service.Env
	id          string
	preparer    service.Preparer
	batchTokens int
	threads     int
	chunks      *jetstream.Queue
	batches     *jetstream.Queue
	gate        *gate
	meter       *service.Meter
	withdraw    func()
}

// New makes the model's queues and announces the service. Run must follow.
func New(ctx context.Context, env *service.Env, flags Flags, preparer service.Preparer) (*Preprocessor, error) {
	p := &Preprocessor{
		Env: env, id: service.NewID(), preparer: preparer,
		batchTokens: cmp.Or(int(flags.BatchTokens), batch.DefaultTokens), threads: runtime.GOMAXPROCS(0),
		chunks: env.Bus.Chunks(env.Name), batches: env.Bus.Batches(env.Name),
	}
	for _, queue := range []*jetstream.Queue{p.chunks, p.batches} {
		if err := queue.Ensure(ctx); err != nil {
			return nil, err
		}
	}
	roster, err := env.Bus.Roster(ctx)
	if err != nil {
		return nil, err
	}
	p.gate = &gate{queue: p.batches, roster: roster, model: env.Name, fixedMark: int(flags.MaxQueueDepth)}
	p.meter = env.Monitor.NewMeter(prometheus.Labels{"role": "preprocessor", "device": "cpu", "replica": "0"}, p.threads)
	env.Monitor.WatchQueue("chunks", p.chunks)
	self := env.Presence(messages.PreprocessorRole, p.id)
	self.Task, self.Fingerprint, self.Device, self.Threads = preparer.Task(), preparer.Fingerprint(), "cpu", p.threads
	p.withdraw = env.Bus.Announce(ctx, self, p.meter.Totals)
	return p, nil
}

// Run works until ctx ends, and then hands back what it holds.
func (p *Preprocessor) Run(ctx context.Context) error {
	defer p.gate.roster.Close()
	defer p.withdraw()
	return p.Serve(ctx, p.chunks, jetstream.Consumer{Slots: p.threads + 1, Gate: p.gate.wait, Handle: p.handle})
}

func (p *Preprocessor) handle(ctx context.Context, d *jetstream.Delivery) error {
	var chunk messages.Chunk
	single := func(i int) messages.Message {
		one := chunk
		one.Rows, one.Texts = chunk.Rows[i:i+1], chunk.Texts[i:i+1]
		if chunk.Paired {
			one.Pairs = chunk.Pairs[i : i+1]
		}
		return &one
	}
	if ok, err := p.Admit(ctx, p.id, service.Work{Delivery: d, Queue: p.chunks, Message: &chunk, Header: &chunk.Header, Single: single}); !ok {
		return err
	}
	prepare, err := p.preparer.For(chunk.Options, chunk.Paired)
	if err != nil {
		return p.Refuse(ctx, chunk.Run, p.id, err)
	}

	end := p.meter.Begin()
	out := &outputs{failed: messages.Result{Run: chunk.Run, Origin: messages.Origin{Worker: p.id}}, limit: p.Bus.MaxPayload()}
	for _, b := range out.cut(&chunk, prepare, p.batchTokens) {
		b.Preprocessing = p.preparer.Fingerprint()
		if err == nil {
			err = out.encode(b)
		}
	}
	end()
	if err != nil {
		return err
	}

	p.gate.observe(out.batches)
	if err := p.batches.Publish(ctx, chunk.Run, out.batches...); err != nil {
		return err
	}
	if len(out.failed.Rows) > 0 {
		if err := p.Answer(ctx, &out.failed); err != nil {
			return err
		}
	}
	p.meter.Count(len(chunk.Rows), len(out.failed.Rows), out.cost)
	return nil
}

// outputs is what one chunk becomes.
type outputs struct {
	batches []jetstream.Message
	failed  messages.Result
	cost    messages.Cost
	limit   int
}

func (o *outputs) fail(row int64, reason string) {
	o.failed.Rows = append(o.failed.Rows, row)
	o.failed.Outcomes = append(o.failed.Outcomes, messages.Outcome{Error: reason})
}

func (o *outputs) cut(chunk *messages.Chunk, prepare func(text, pair string) (batch.Row, error), budget int) []*messages.Batch {
	header := chunk.Header
	if len(chunk.Rows) == 0 {
		return []*messages.Batch{{Header: header}}
	}
	header.Rows = make([]int64, 0, len(chunk.Rows))
	rows := make([]batch.Row, 0, len(chunk.Rows))
	for i, number := range chunk.Rows {
		var pair string
		if chunk.Paired {
			pair = chunk.Pairs[i]
		}
		row, err := service.Guard(func() (batch.Row, error) { return prepare(chunk.Texts[i], pair) })
		if err != nil {
			o.fail(number, err.Error())
			continue
		}
		header.Rows, rows = append(header.Rows, number), append(rows, row)
	}
	return batch.Cut(header, rows, budget)
}

// encode adds a batch, in as many messages as it needs.
func (o *outputs) encode(b *messages.Batch) error {
	data, err := messages.Encode(b)
	switch {
	case err != nil:
		return err
	case len(data) <= o.limit || len(b.Rows) == 0:
		o.batches = append(o.batches, jetstream.Message{ID: jetstream.RowsID(b.Rows), Data: data})
		o.cost.Add(batch.Cost(b))
	case len(b.Rows) == 1:
		o.fail(b.Rows[0], service.TooLarge("batch", len(data), o.limit))
	default:
		first, second := batch.Halve(b)
		return cmp.Or(o.encode(first), o.encode(second))
	}
	return nil
}
