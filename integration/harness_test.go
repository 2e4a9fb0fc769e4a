package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/fleet/status"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

const ackWait = time.Second

// fleet starts roles that share a broker and a model. Its fields may be changed between starts.
type fleet struct {
	t      *testing.T
	broker *natsServer
	url    string
	model  string
	// flags go to every role.
	flags []string
	conn  *nats.Conn
	js    natsjs.JetStream
}

// newFleet starts only the broker, which has nats-server's default max_payload of 1 MiB.
func newFleet(t *testing.T) *fleet {
	t.Helper()
	return fleetOn(t, newServer(t, ""))
}

func fleetOn(t *testing.T, broker *natsServer) *fleet {
	t.Helper()
	f := fleetAt(t, "nats://"+broker.address)
	f.broker = broker
	return f
}

func fleetAt(t *testing.T, url string, options ...nats.Option) *fleet {
	t.Helper()
	f := &fleet{t: t, url: url, model: testenv.Tiny("bert-embed")}
	var err error
	f.conn, err = jetstream.Connect(t.Context(), url, zap.NewNop(), options...)
	must(t, err)
	t.Cleanup(f.conn.Close)
	f.js, err = natsjs.New(f.conn, natsjs.WithDefaultTimeout(time.Second))
	must(t, err)
	return f
}

// command is a role's command line, for a test that must change its folder or environment.
func (f *fleet) command(program string, args ...string) *exec.Cmd {
	return command(program, append(append(args, "--nats", f.url, "--model", f.model), f.flags...)...)
}

func (f *fleet) service(program string, args ...string) *process {
	f.t.Helper()
	return start(f.t, f.command(program, append([]string{"--ack-wait", ackWait.String()}, args...)...)).logs("is serving")
}

func (f *fleet) preprocessor(args ...string) *process { return f.service("preprocessor", args...) }

func (f *fleet) worker(args ...string) *process { return f.service("gpuworker", args...) }

// slowWorker takes at least delay for each batch, so that a job lasts however fast the machine is.
func (f *fleet) slowWorker(delay time.Duration, args ...string) *process {
	return f.service("simworker", append([]string{"--delay", delay.String(), "--threads=1", "--slice-tokens=1000000"}, args...)...)
}

func (f *fleet) submit(args ...string) *process {
	f.t.Helper()
	return start(f.t, f.command("producer", append([]string{"submit"}, args...)...))
}

// queue is the state of "CHUNKS" or "BATCHES", and empty while the broker does not answer.
func (f *fleet) queue(kind string) *natsjs.ConsumerInfo {
	name := map[string]string{"CHUNKS": "preprocessors", "BATCHES": "workers"}[kind]
	consumer, err := f.js.Consumer(context.Background(), "STOKER_"+kind+"_"+jetstream.ModelName(f.model), name)
	if err != nil {
		return &natsjs.ConsumerInfo{}
	}
	return consumer.CachedInfo()
}

// midJob waits for workers to take a few more batches, and fails if the job ends first.
func (f *fleet) midJob(job *process) {
	f.t.Helper()
	const batches = 5
	from := f.queue("BATCHES").Delivered.Consumer
	eventually(f.t, "workers take batches", func() bool {
		if !job.running() {
			f.t.Fatal("the job ended too soon for the test to disturb it")
		}
		taken := f.queue("BATCHES").Delivered.Consumer
		if taken > 0 {
			from = min(from, taken)
		}
		return taken >= from+batches
	})
}

// awaitClean waits until no run has anything on the broker.
func (f *fleet) awaitClean() {
	f.t.Helper()
	eventually(f.t, "nothing of any job is left on the broker", func() bool {
		clean := true
		streams := f.js.ListStreams(context.Background())
		for info := range streams.Info() {
			name := info.Config.Name
			if strings.HasPrefix(name, "STOKER_RESULTS_") || strings.HasPrefix(name, "OBJ_") || (strings.HasPrefix(name, "STOKER_") && info.State.Msgs > 0) {
				clean = false
			}
		}
		return clean && streams.Err() == nil
	})
}

// publish sends a job for the fleet's model as `nats pub` does. Keys is the rest of its JSON.
func (f *fleet) publish(id, keys string) {
	f.t.Helper()
	must(f.t, f.conn.Publish(jetstream.JobsSubject, fmt.Appendf(nil, `{"id":%q,"model":%q,%s}`, id, jetstream.ModelName(f.model), keys)))
}

// jobWhen waits until a job's status passes a test, or the job has ended.
func (f *fleet) jobWhen(id string, passes func(*messages.JobStatus) bool) (status *messages.JobStatus) {
	f.t.Helper()
	jobs, err := client.NewJobs(f.conn, 1)
	must(f.t, err)
	eventually(f.t, "job "+id+" gets there", func() bool {
		status, err = jobs.Status(context.Background(), id)
		return err == nil && (status.State.Ended() || passes(status))
	})
	return status
}

func (f *fleet) jobEnds(id string, state messages.JobState, reason string) *messages.JobStatus {
	f.t.Helper()
	status := f.jobWhen(id, func(*messages.JobStatus) bool { return false })
	if status.State != state || !strings.Contains(status.Error, reason) {
		f.t.Fatalf("job %s is %s (%s), want %s (%s)", id, status.State, status.Error, state, reason)
	}
	return status
}

func (f *fleet) operator(args ...string) *process {
	return start(f.t, command("producer", append(args, "--nats", f.url)...))
}

func (f *fleet) status() (fleet status.Fleet) {
	f.t.Helper()
	p := f.operator("status", "--json").exits(0)
	must(f.t, json.Unmarshal([]byte(p.stdout.String()), &fleet))
	return fleet
}

// serve starts `producer serve`.
func (f *fleet) serve(args ...string) *process {
	f.t.Helper()
	return start(f.t, command("producer", append([]string{"serve", "--nats", f.url, "--ack-wait", ackWait.String()}, args...)...)).logs("is serving")
}

func (f *fleet) infer(request messages.Request) (*messages.Reply, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	return client.Infer(ctx, f.conn, jetstream.ModelName(f.model), request)
}

// ask sends a request in JSON, as `nats req` does, and returns the reply's rows.
func (f *fleet) ask(request map[string]any) []map[string]any {
	f.t.Helper()
	body, err := json.Marshal(request)
	must(f.t, err)
	msg, err := f.conn.Request("stoker.infer."+jetstream.ModelName(f.model), body, patience)
	must(f.t, err)
	var reply struct {
		Results []map[string]any
		Origin  messages.Origin
	}
	must(f.t, json.Unmarshal(msg.Data, &reply))
	if reply.Origin.Worker == "" || reply.Origin.Device != "cpu" {
		f.t.Fatalf("%s answered %s", f.model, msg.Data)
	}
	return reply.Results
}
