package gpuworker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/fleet/gateway"
	"github.com/stoker/stoker/internal/fleet/gpuworker"
	"github.com/stoker/stoker/internal/fleet/service"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// watched is a real generator whose rows never reach their limit while endless is set.
type watched struct {
	gpuworker.Executor
	endless atomic.Bool
	// held counts the rows in its runners.
	held atomic.Int64
}

type watchedRunner struct {
	schedule.Runner
	*watched
}

func (w *watched) NewRunner() schedule.Runner { return watchedRunner{w.Executor.NewRunner(), w} }

func (w watchedRunner) Add(row *schedule.Row, budget int) bool {
	if !w.Runner.Add(row, budget) {
		return false
	}
	w.held.Add(1)
	return true
}

func (w watchedRunner) Drop(row *schedule.Row) {
	w.Runner.Drop(row)
	w.held.Add(-1)
}

// Step takes no notice of a context, so that only the scheduler can end it.
func (w watchedRunner) Step(ctx context.Context) ([]schedule.Done, error) {
	if w.endless.Load() {
		time.Sleep(time.Millisecond)
		return nil, nil
	}
	done, err := w.Runner.Step(ctx)
	w.held.Add(-int64(len(done)))
	return done, err
}

const name = "tiny"

type fleet struct {
	*testfleet.Fleet
	replica gpuworker.Replica
	model   *watched
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{Fleet: testfleet.New(t), replica: testfleet.Load(t, testenv.Tiny("t5"))}
	f.model = &watched{Executor: f.replica.Model}
	f.model.endless.Store(true)
	f.replica.Model = f.model
	return f
}

func (f *fleet) startWorker(bus *jetstream.Bus) (stop func()) {
	env := &service.Env{Bus: bus, Name: name, Monitor: service.NewMonitor(name), Logger: zap.NewNop()}
	worker, err := gpuworker.New(f.T.Context(), env, []gpuworker.Replica{f.replica})
	f.Must(err)
	bus.Flush()
	return f.Go(worker.Run)
}

func (f *fleet) awaitHeld(rows int64) {
	f.T.Helper()
	f.Await(fmt.Sprint("the device holds ", rows, " rows"), func() bool { return f.model.held.Load() == rows })
}

var shortRequest = messages.Request{Texts: []string{"a text", "another"}, Options: messages.Options{MaxNewTokens: 2}, TimeoutMS: 600_000}

func TestARequestStopsWhenItsCallerLeaves(t *testing.T) {
	f := newFleet(t)
	f.startWorker(f.Bus)
	core, logs := observer.New(zap.InfoLevel)
	front, err := gateway.Listen(gateway.Flags{HTTP: "0", MaxBody: 1000, MaxRows: 2, MaxRequests: 2, RequestTimeout: time.Hour}, zap.New(core))
	f.Must(err)
	f.Go(func(ctx context.Context) error { return front.Run(ctx, f.Conn, f.Bus, f.Roster) })
	f.Await("both are listening", func() bool { return logs.Len() > 0 && len(f.Roster.Present(messages.WorkerRole, name)) > 0 })
	url := logs.All()[0].ContextMap()["http"].(string)
	for _, ask := range []func(context.Context){
		func(ctx context.Context) { _, _ = client.Infer(ctx, f.Conn, name, shortRequest) },
		func(ctx context.Context) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/infer", strings.NewReader(`{"texts":["a text","another"]}`))
			if response, err := http.DefaultClient.Do(request); err == nil {
				response.Body.Close()
				t.Errorf("the gateway answered %s", response.Status)
			}
		},
	} {
		ctx, leave := context.WithCancel(t.Context())
		go ask(ctx)
		f.awaitHeld(2)
		leave()
		f.awaitHeld(0)
	}
}

func TestARequestStopsAtItsDeadline(t *testing.T) {
	f := newFleet(t)
	f.startWorker(f.Bus)
	msg, err := f.Conn.Request(jetstream.InferSubject(name), []byte(`{"texts":["a text"],"timeout_ms":200}`), time.Minute)
	f.Must(err)
	if _, err := messages.DecodeReply(msg.Data); err == nil || err.(*messages.Failure).Code != messages.TimedOut { //nolint:errorlint // it is not wrapped
		t.Errorf("got %v", err)
	}
	f.awaitHeld(0)
}

func TestAnAccountThatMayNotAbandonKeepsWorking(t *testing.T) {
	f := newFleet(t)
	denied := &server.SubjectPermission{Deny: []string{"stoker.abandon.>"}}
	broker, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
		Users: []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{Publish: denied, Subscribe: denied}}},
	})
	f.Must(err)
	broker.Start()
	t.Cleanup(func() { broker.Shutdown(); broker.WaitForShutdown() })
	f.Await("the broker is up", func() bool { return broker.ReadyForConnections(time.Second) })
	conn, err := jetstream.Connect(t.Context(), broker.ClientURL(), zap.NewNop(), nats.UserInfo("u", "p"))
	f.Must(err)
	t.Cleanup(conn.Close)
	bus, err := jetstream.New(conn, jetstream.Config{})
	f.Must(err)
	f.startWorker(bus)

	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	go func() {
		_, err := client.Infer(ctx, conn, name, shortRequest)
		left <- err
	}()
	f.awaitHeld(2)
	if leave(); !errors.Is(<-left, context.Canceled) {
		t.Error("the caller did not get its context's error")
	}
	f.model.endless.Store(false)
	_, err = client.Infer(t.Context(), conn, name, shortRequest)
	f.Must(err)
}

// publish queues a batch of two rows, of which the first has that many extra bytes.
func (f *fleet) publish(run string, extra int) {
	options := shortRequest.Options
	prepare, err := f.model.For(options, batch.Parts{Text: true})
	f.Must(err)
	row, err := prepare(batch.Source{Text: "a text"})
	f.Must(err)
	large := row
	large.Extra = make([]byte, extra)
	b := batch.Join(messages.Header{Run: run, Model: name, Options: options, Rows: []int64{7, 8}}, []*batch.Prepared{&large, &row})
	b.Preprocessing = f.model.Fingerprint()
	data, err := messages.Encode(b)
	f.Must(err)
	f.Must(f.Bus.Results(run).Ensure(f.T.Context()))
	f.Must(f.Bus.Batches(name).Publish(f.T.Context(), run, jetstream.Message{ID: jetstream.RowsID(b.Rows), Data: data}))
}

func TestCancellingARunStopsTheRowsThatAWorkerHolds(t *testing.T) {
	f := newFleet(t)
	f.startWorker(f.Bus)
	f.publish("run", 1)
	f.awaitHeld(2)
	f.Must(f.Bus.Cancel(t.Context(), "run"))
	f.awaitHeld(0)
	f.publish("next", 1)
	f.awaitHeld(2)
}

func TestCleanStopsNeverCountAsCrashes(t *testing.T) {
	for _, large := range []bool{false, true} {
		f := newFleet(t)
		f.publish("run", map[bool]int{false: 1, true: f.Bus.MaxPayload()}[large])
		for range 9 { // enough crashes to split a batch, and then to fail its rows
			stop := f.startWorker(f.Bus)
			f.awaitHeld(2)
			stop()
			if backlog, err := f.Bus.Batches(name).Backlog(t.Context(), "run"); err != nil || backlog.LowestRow != 7 {
				t.Fatalf("the backlog is %+v: %v", backlog, err)
			}
		}
		f.model.endless.Store(false)
		f.startWorker(f.Bus)
		var result messages.Result
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		f.Must(f.Bus.Results("run").Consume(ctx, jetstream.Consumer{Slots: 1, Handle: func(_ context.Context, d *jetstream.Delivery) error {
			defer stop()
			return messages.Decode(d.Data, &result)
		}}))
		if stop(); len(result.Rows) != 2 || result.Outcomes[0].Error != "" || result.Origin.Batch != jetstream.RowsID(result.Rows) {
			t.Errorf("the result is %+v", result)
		}
	}
}
