package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/producer"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fleet has a data root with two rows in each of in/0.csv to in/9.csv. No model is served yet.
type fleet struct {
	*testfleet.Fleet
	root string
	js   natsjs.JetStream
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{Fleet: testfleet.New(t), root: t.TempDir()}
	for i := range 10 {
		f.write(fmt.Sprintf("in/%d.csv", i), "text\nmy card\na refund\n")
	}
	var err error
	f.js, err = natsjs.New(f.Conn)
	f.Must(err)
	return f
}

func (f *fleet) write(name, content string) {
	path := filepath.Join(f.root, name)
	f.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.Must(os.WriteFile(path, []byte(content), 0o600))
}

func (f *fleet) count(pattern string) int {
	files, _ := filepath.Glob(filepath.Join(f.root, pattern))
	return len(files)
}

// server with no root only takes jobs in.
func (f *fleet) server(root ...string) *Server {
	s, err := New(f.T.Context(), Config{Conn: f.Conn, Bus: f.Bus, Roster: f.Roster, Root: producer.Root(root), Logger: zap.NewNop()})
	f.Must(err)
	return s
}

func (f *fleet) serveModel() { f.Serve("tiny", testenv.Tiny("bert-embed")) }

func (f *fleet) publish(id, keys string) {
	f.Must(f.Bus.PublishJob(f.T.Context(), fmt.Appendf(nil, `{"id":%q,"model":"tiny",%s}`, id, keys)))
}

// when waits until a job's status passes a test, or the job has ended.
func (f *fleet) when(id string, passes func(*messages.JobStatus) bool) (status *messages.JobStatus) {
	f.T.Helper()
	f.Await("job "+id+" gets there", func() bool {
		status, _ = f.Bus.Job(f.T.Context(), id)
		return status != nil && (status.State.Ended() || passes(status))
	})
	return status
}

func (f *fleet) ends(id string, state messages.JobState, reason string) *messages.JobStatus {
	f.T.Helper()
	status := f.when(id, func(*messages.JobStatus) bool { return false })
	if status.State != state || !strings.Contains(status.Error, reason) {
		f.T.Fatalf("job %s is %s (%s), want %s (%s)", id, status.State, status.Error, state, reason)
	}
	return status
}

func isTakenIn(*messages.JobStatus) bool { return true }

func hasRun(status *messages.JobStatus) bool {
	return status.Active[0] != nil && status.Active[0].Run != ""
}

const oneFile, allFiles = `"input":"in/0.csv","output":"o.csv"`, `"input":"in","output":"out/"`

func TestAJobThatCannotBeReadFailsUnderItsOwnID(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server().Run)
	large := oneFile + `,"prefix":"` + strings.Repeat("a", 200_000) + `"`
	f.publish("large", large)
	f.ends("large", messages.Failed, "name its inputs by folder or glob")
	f.publish("later", oneFile+`,"version":2`)
	f.ends("later", messages.Failed, "upgrade")

	f.publish("good", oneFile)
	f.publish("good", large)
	f.publish("after", oneFile)
	f.when("after", isTakenIn)
	if status := f.when("good", isTakenIn); status.State != messages.Queued || status.Warning == "" {
		t.Fatalf("a bad job under the id of a good one left it as %+v", status)
	}
}

func TestAnIDInCapitalsIsRefusedRatherThanRunTwice(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Must(f.server().takeIn(t.Context(), "token", []byte(`{"ID":"mine","model":"tiny",`+oneFile+"}")))
	if status := f.when("token", isTakenIn); status.State != messages.Failed || !strings.Contains(status.Error, `"ID" in lower case`) {
		t.Fatalf("got %+v", status)
	}
}

func TestALargeSeedIsNotRounded(t *testing.T) {
	t.Parallel()
	const seed = 1<<53 + 1
	f := newFleet(t)
	server := f.server()
	job := messages.Job{"model": "tiny", "input": "in/0.csv", "output": "o.csv", "seed": seed}
	for id, marshal := range map[string]func(any) ([]byte, error){"json": json.Marshal, "msgpack": msgpack.Marshal} {
		data, err := marshal(job)
		f.Must(errors.Join(err, server.takeIn(t.Context(), id, data)))
	}
	jobs, err := client.NewJobs(f.Conn, 1)
	f.Must(err)
	job["id"] = "client"
	for range 2 { // the second must be taken for the same job
		_, err = jobs.Publish(t.Context(), job)
		f.Must(err)
	}
	for _, id := range []string{"json", "msgpack", "client"} {
		parsed, err := server.parse(f.when(id, isTakenIn))
		if f.Must(err); *parsed.Seed != seed {
			t.Errorf("%s: the seed is %d", id, *parsed.Seed)
		}
	}
}

func TestAnIDWhoseStatusWasDeletedNamesANewJob(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.publish("nightly", oneFile)
	f.when("nightly", hasRun)
	statuses, err := f.js.KeyValue(t.Context(), jetstream.JobsBucket)
	f.Must(err)
	f.Must(statuses.Delete(t.Context(), "nightly"))
	f.publish("nightly", `"input":"in/1.csv","output":"new.csv"`)
	f.serveModel()
	if f.ends("nightly", messages.Done, ""); f.count("new.csv") != 1 {
		t.Fatal("the job is done, and its output is missing")
	}
}

func TestAJobGoesOnWhenTheBrokerHasLostItsShards(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	stop := f.Go(f.server(f.root).Run)
	f.publish("job", allFiles)
	f.when("job", func(s *messages.JobStatus) bool { return len(s.Active) == listsPerJob })
	stop()
	shards, err := f.js.Stream(t.Context(), "STOKER_SHARDS")
	f.Must(err)
	f.Must(shards.Purge(t.Context()))

	f.Go(f.server(f.root).Run)
	f.serveModel()
	if status := f.ends("job", messages.Done, ""); status.Rows != 20 || f.count("out/*.csv") != 10 {
		t.Fatalf("%d files, and the status %+v", f.count("out/*.csv"), status)
	}
}

func TestALatePlannerDoesNotFailAJobThatHasStarted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	late := f.server(f.root)
	f.Must(late.takeIn(t.Context(), "job", []byte(`{"model":"tiny",`+oneFile+"}")))
	queued := f.when("job", isTakenIn)
	f.Go(f.server(f.root).Run)
	f.when("job", func(s *messages.JobStatus) bool { return s.State == messages.Running })
	f.Must(late.fail(t.Context(), queued, errors.New("another producer is writing the output")))
	f.serveModel()
	f.ends("job", messages.Done, "")
}

func TestAShardThatKillsEveryServerFailsItsJob(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	stop := f.Go(f.server(f.root).Run)
	f.publish("job", oneFile)
	f.when("job", func(s *messages.JobStatus) bool { return s.Active[0] != nil })
	stop()
	_, err := f.Bus.UpdateJob(t.Context(), "job", nil, func(status *messages.JobStatus) {
		status.Active[0] = &messages.ShardStatus{Server: "dead", Takeovers: maxTakeovers - 1}
	})
	f.Must(err)
	f.Go(f.server(f.root).Run)
	f.ends("job", messages.Failed, "servers in turn died holding shard 0")
}

func TestAJobWhoseModelHasNoWorkerGivesWayToOthers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	server := f.server(f.root)
	server.Shards, server.patience = 1, 1
	f.Go(server.Run)
	f.serveModel()
	f.publish("unserved", `"name":"later","input":"in/[0-1].csv","output":"out/"`)
	f.when("unserved", func(s *messages.JobStatus) bool { return len(s.Active) > 0 })
	f.publish("served", oneFile)
	f.ends("served", messages.Done, "")
	for number, shard := range f.when("unserved", isTakenIn).Active {
		if shard.Takeovers != 0 {
			t.Errorf("shard %d counts giving way as a death: %+v", number, shard)
		}
	}

	f.Serve("later", testenv.Tiny("bert-embed"))
	if status := f.ends("unserved", messages.Done, ""); status.Rows != 4 || f.count("out/*.csv") != 2 {
		t.Fatalf("%d files, and the status %+v", f.count("out/*.csv"), status)
	}
}

// The fixture has every key of a job, so a flag whose key is renamed or added fails here.
func TestTheKeysOfAVersion1JobArePinned(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(testenv.Root(), "messages", "testdata", "v1", "job.json"))
	if err != nil {
		t.Fatal(err)
	}
	keys, err := messages.DecodeJob(data)
	if err != nil {
		t.Fatal(err)
	}
	job, err := (&Server{Config: Config{Logger: zap.NewNop()}}).parse(&messages.JobStatus{Job: keys})
	if err != nil {
		t.Fatal(err)
	}
	for o := range option.All(&job.Flags) {
		if !o.Given() && o.Tag.Get("since") == "" {
			t.Errorf("the fixture does not set %s", o.Key)
		}
	}
}

func TestAJobUnderANewIDSkipsTheFinishedOutputs(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.serveModel()
	f.publish("first", `"input":"in/[0-2].csv","output":"out/"`)
	f.ends("first", messages.Done, "")
	f.publish("second", allFiles)
	if summary := summaryOf(f.ends("second", messages.Done, "")); summary.SkippedFiles != 3 || summary.WrittenFiles != 7 {
		t.Fatalf("got %+v", summary)
	}
}

// This is not parallel, since the limit is the process's.
func TestTheMemoryLimitFollowsTheShardsThatRun(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(math.MaxInt64)
	f := newFleet(t)
	server := f.server(f.root)
	server.LimitMemory = true
	stop := f.Go(server.Run)
	for _, id := range []string{"a", "b"} {
		f.publish(id, `"input":"in/0.csv","output":"`+id+`.csv","window":1000`)
	}
	f.when("a", hasRun)
	f.when("b", hasRun)
	during := debug.SetMemoryLimit(-1) >> 20
	stop()
	if after := debug.SetMemoryLimit(-1) >> 20; during < 2000 || during > 2500 || after > 200 {
		t.Fatalf("the limit was %d MB with two windows of 1000 MB, and %d MB with none", during, after)
	}
}

func TestAPublishedJobIsToldOfOptionsByTheirKeys(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.serveModel()
	f.write("taken.csv", "mine\n")
	cases := []struct{ keys, reason string }{
		{oneFile + `,"max_length":0`, "max_length must be at least 1"},
		{oneFile + `,"long":"cut"`, `long is truncate or error, not "cut"`},
		{`"input":"in/0.csv","output":"k.csv","top_k":2`, "top_k does not apply to embed"},
		{`"input":"in/0.csv","output":"taken.csv"`, "add overwrite: true to replace it"},
	}
	for i, c := range cases {
		id := fmt.Sprint("job", i)
		f.publish(id, c.keys)
		if status := f.ends(id, messages.Failed, c.reason); strings.Contains(status.Error, "--"+strings.Fields(c.reason)[0][:3]) {
			t.Errorf("a flag is named in %q", status.Error)
		}
	}
	f.publish("rows", oneFile+`,"max_length":3,"long":"error"`)
	if failed := summaryOf(f.ends("rows", messages.Done, "")).FirstErrors; len(failed) != 2 || !strings.HasSuffix(failed[0].Error, "(long: error)") {
		t.Errorf("the rows' errors are %v", failed)
	}
}

func TestAPromptsFileIsHeldToTheRootAndToItsFirstContent(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	outside := filepath.Join(t.TempDir(), "p.txt")
	f.Must(os.WriteFile(outside, []byte("a"), 0o600))
	f.Must(os.Symlink(outside, filepath.Join(f.root, "link.txt")))
	f.write("p.txt", "{text}!\n")
	server := f.server(f.root)
	server.Shards = 1
	f.Go(server.Run)
	for i, c := range [][2]string{{outside, "outside the server's"}, {"../p.txt", "has a .."}, {"link.txt", "symbolic link"}, {"none.txt", "cannot use prefix_file"}} {
		f.publish(fmt.Sprint("bad", i), fmt.Sprintf(`%s,"prefix_file":%q`, oneFile, c[0]))
		f.ends(fmt.Sprint("bad", i), messages.Failed, c[1])
	}

	f.publish("changed", allFiles+`,"template_file":"p.txt"`)
	f.when("changed", func(status *messages.JobStatus) bool { return status.State == messages.Running })
	f.write("p.txt", "{text}?\n")
	f.serveModel()
	f.ends("changed", messages.Failed, "files have changed")

	f.publish("file", `"input":"in/[01].csv","output":"same/","template_file":"p.txt"`)
	f.ends("file", messages.Done, "")
	f.publish("text", `"input":"in/[01].csv","output":"same/","template":"{text}?"`)
	if summary := summaryOf(f.ends("text", messages.Done, "")); summary.SkippedFiles != 2 {
		t.Errorf("the file's content is not the same job: %+v", summary)
	}
}

func TestAPublishedJobCannotNameAnUpstreamServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.publish("relayed", oneFile+`,"upstream":"a URL"`)
	f.ends("relayed", messages.Failed, `unknown field "upstream"`)
}

// No model is served until the end, so every shard that starts stays active.
func TestTheShardsThatRunAtOnceGrowWithTheServers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	const files = 4 * listsPerJob
	for i := range files {
		f.write(fmt.Sprintf("in/%d.csv", i), "text\nmy card\na refund\n")
	}
	f.publish("job", allFiles)
	var stop func()
	for servers := 1; servers <= 3; servers++ {
		stop = f.Go(f.server(f.root).Run)
		f.when("job", func(s *messages.JobStatus) bool { return len(s.Active) >= servers*listsPerJob })
		backlog, err := f.Bus.Shards().Backlog(t.Context(), "job")
		if f.Must(err); servers > 1 && backlog.Messages != servers*listsPerJob {
			t.Fatalf("%d servers have %d shards queued or running", servers, backlog.Messages)
		}
	}
	holders := map[string]bool{}
	for _, shard := range f.when("job", isTakenIn).Active {
		holders[shard.Server] = true
	}
	if len(holders) < 2 {
		t.Errorf("one server has all the shards")
	}

	// Whoever takes over a shard queues the rest of its list again.
	stop()
	f.serveModel()
	status := f.ends("job", messages.Done, "")
	if summary := summaryOf(status); status.Rows != 2*files || summary.WrittenFiles != files || f.count("out/*.csv") != files {
		t.Fatalf("%d files, and the status %+v", f.count("out/*.csv"), status)
	}
}
