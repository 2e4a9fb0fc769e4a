package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

func TestTwentyPublishedJobsRunAtOnceAndEachOnlyOnce(t *testing.T) {
	t.Parallel()
	f, root := newFleet(t), dataRoot(t, 20, "in.csv")
	f.serve("--data-root", root)
	f.serve("--data-root", root)
	f.preprocessor()
	for i := range 40 {
		f.publish(fmt.Sprint("job-", i/2), fmt.Sprintf(`"input":"in.csv","output":"out-%d.jsonl"`, i/2))
	}
	f.publish("job-0", `"input":"in.csv","output":"other.jsonl"`)
	f.publish("doomed", `"input":"in.csv","output":"doomed.jsonl"`)
	// With no worker none can finish, so all are seen to run at the same time.
	servers := map[string]bool{}
	for i := range 20 {
		status := f.jobWhen(fmt.Sprint("job-", i), func(s *messages.JobStatus) bool { return s.Active[0] != nil && s.Active[0].Run != "" })
		if status.State != messages.Running || status.Active[0].Waiting != "no worker serves bert-embed" {
			t.Fatalf("got %+v", status)
		}
		servers[status.Active[0].Server] = true
	}
	if len(servers) != 2 {
		t.Fatalf("the jobs are on %v", servers)
	}
	doomed := f.jobWhen("doomed", func(s *messages.JobStatus) bool { return s.Active[0] != nil && s.Active[0].Run != "" })
	f.operator("cancel", doomed.Active[0].Run).exits(0)
	f.jobEnds("doomed", messages.Cancelled, "")
	eventually(t, "the cancelled job's run is gone", func() bool {
		_, err := f.js.Stream(t.Context(), "STOKER_RESULTS_"+doomed.Active[0].Run)
		return err != nil
	})

	metrics := freeAddress(t)
	f.worker("--metrics", metrics)
	want := undisturbed(t, filepath.Join(root, "in.csv"), f.model)
	for i := range 20 {
		if status := f.jobEnds(fmt.Sprint("job-", i), messages.Done, ""); status.Rows != 20 || status.Progress != 1 || (status.Warning != "") != (i == 0) {
			t.Fatalf("got %+v", status)
		}
		requireSameOutput(t, filepath.Join(root, fmt.Sprintf("out-%d.jsonl", i)), want)
	}
	f.awaitClean()
	if outputs, _ := filepath.Glob(filepath.Join(root, "*.jsonl")); len(outputs) != 20 || metric(t, metrics, "stoker_rows_total") != 400 {
		t.Fatalf("%v rows were computed for %v", metric(t, metrics, "stoker_rows_total"), outputs)
	}
	f.operator("cancel", "job-1").exits(1, "has ended already")
}

func TestAThreeShardJobIsExactAfterItsServerIsKilled(t *testing.T) {
	t.Parallel()
	const rows = 1500
	f, root := newFleet(t), dataRoot(t, rows, "in/a.csv", "in/b.csv", "in/deep/c.csv")
	f.preprocessor("--batch-tokens=400")
	worker := f.slowWorker(30 * time.Millisecond)
	// The job is published before any server has run.
	detach := []string{filepath.Join(root, "in"), "-o", root + "/out/", "--format=jsonl", "--report", root + "/report.json", "--detach", "--id=three"}
	if id := f.submit(detach...).exits(0).stdout.String(); id != "three\n" {
		t.Fatalf("--detach printed %q", id)
	}
	first := f.serve("--data-root", root)
	status := f.jobWhen("three", func(s *messages.JobStatus) bool { return len(s.Active) == 3 && s.Rows > 0 })
	worker.kill()
	if status.State != messages.Running {
		t.Fatalf("the job is %s too soon", status.State)
	}
	eventually(t, "rows are in a checkpoint", func() bool {
		segments, _ := filepath.Glob(filepath.Join(root, "out", ".stoker", "*", "*1.segment"))
		deeper, _ := filepath.Glob(filepath.Join(root, "out", "deep", ".stoker", "*", "*1.segment"))
		return len(segments)+len(deeper) > 0
	})
	first.kill()
	f.serve("--data-root", root)
	f.serve("--data-root", root)
	f.worker()

	status = f.jobEnds("three", messages.Done, "")
	want := undisturbed(t, filepath.Join(root, "in", "a.csv"), f.model)
	for _, name := range []string{"a", "b", "deep/c"} {
		requireSameOutput(t, filepath.Join(root, "out", name+".jsonl"), want)
	}
	if r := readReport(t, filepath.Join(root, "report.json")); r.Rows != 3*rows || r.ResumedRows == 0 || status.Rows != 3*rows || status.ShardsDone != 3 {
		t.Fatalf("the report is %+v, and the status %+v", r, status)
	}
	f.awaitClean()
	f.submit(detach...).exits(0)
	f.submit(append(detach, "--dimensions=2")...).exits(1, "a different job has the id three")
}

func TestAStoppedServerHandsOverAJobOfManyShards(t *testing.T) {
	t.Parallel()
	var names []string
	for i := range 20 {
		names = append(names, fmt.Sprintf("in/%d.csv", i))
	}
	f, root := newFleet(t), dataRoot(t, 5, names...)
	// Only a hand-back can pass the shards on before this test runs out of patience.
	first := f.serve("--data-root", root, "--ack-wait=10m")
	f.publish("many", `"input":["in/*.csv"],"output":"out/","rows_per_file":3`)
	f.jobWhen("many", func(s *messages.JobStatus) bool { return len(s.Active) == 8 })
	first.signal(syscall.SIGTERM)
	first.exits(0)
	f.serve("--data-root", root, "--ack-wait=10m")
	f.preprocessor()
	f.worker()
	status := f.jobEnds("many", messages.Done, "")
	if parts, _ := filepath.Glob(filepath.Join(root, "out", "*.csv")); len(parts) != 40 || status.Rows != 100 || status.ShardsDone != 20 {
		t.Fatalf("%d parts, and the status %+v", len(parts), status)
	}
}

func TestInvalidJobsFailWithTheReasonAndNoneLeavesTheRoot(t *testing.T) {
	t.Parallel()
	top := dataRoot(t, 3, "root/in.csv", "root/mixed/a.csv", "root/taken.csv", "root-2/secret.csv")
	root, outside := filepath.Join(top, "root"), filepath.Join(top, "root-2")
	for link, target := range map[string]string{
		"file.csv": "secret.csv", "folder": "", "mixed/b.csv": "secret.csv", "dangling.json": "new.json",
		"hidden/.stoker": "", "locked/.stoker/o.csv/lock": "new.lock", "parts/o-00001.csv": "new.csv", "shards/in.csv": "secret.csv",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, link)), 0o700))
		must(t, os.Symlink(filepath.Join(outside, target), filepath.Join(root, link)))
	}
	must(t, syscall.Mkfifo(filepath.Join(root, "pipe.csv"), 0o600))
	snapshot := func() (files []string) {
		must(t, filepath.WalkDir(outside, func(path string, entry fs.DirEntry, _ error) error {
			info, err := entry.Info()
			files = append(files, fmt.Sprint(path, info.ModTime()))
			return err
		}))
		return files
	}
	before := snapshot()

	address, httpAddress := freeAddress(t), freeAddress(t)
	up := start(t, command("stoker", "up", "--model", testenv.Tiny("bert-embed"), "--listen", address, "--data-root", root, "--http", httpAddress)).logs("is serving")
	f := fleetAt(t, "nats://"+address)
	const link, from = "is a symbolic link", `"input":"in.csv",`
	cases := [][2]string{
		{`"input":"../root-2/secret.csv","output":"o.csv"`, "has a .."},
		{`"input":"` + outside + `/secret.csv","output":"o.csv"`, "outside the server's --data-root"},
		{`"input":"file.csv","output":"o.csv"`, link},
		{`"input":"folder/secret.csv","output":"o.csv"`, link},
		{`"input":"fol*/*.csv","output":"o.csv"`, link},
		{`"input":"mixed","output":"o/"`, link},
		{`"input":"pipe.csv","output":"o.csv"`, "pipe or a device"},
		{`"input":"-","output":"o.csv"`, "no standard input"},
		{from + `"output":"` + root + `/../root-2/o.csv"`, "has a .."},
		{from + `"output":"folder/new/o.csv"`, link},
		{from + `"output":"file.csv","overwrite":true`, link},
		{from + `"output":"shards/","overwrite":true`, link},
		{from + `"output":"hidden/o.csv"`, link},
		{from + `"output":"locked/o.csv"`, link},
		{from + `"output":"parts/o.csv","rows_per_file":2,"overwrite":true`, link},
		{from + `"output":"o.csv","report":"dangling.json"`, link},
		{from + `"output":"o.csv","report":"` + outside + `/r.json"`, "outside"},
		{from + `"output":"o.csv","report":"-"`, "no standard input"},
		{from + `"output":"taken.csv"`, "exists"},
		{from + `"output":"o.csv","colum":"text"`, `unknown field "colum" (did you mean "column"?)`},
		{from + `"output":"o.csv","column":"body"`, "body"},
		{from + `"output":"o.csv","max_length":"9"`, "where a whole number belongs"},
		{from + `"output":"o.csv","top_k":2`, "does not apply to embed"},
		{`"input":"missing.csv","output":"o.csv"`, "cannot find the input"},
		{`"output":"o.csv"`, `needs a "model", an "input"`},
	}
	for i, c := range cases {
		f.publish(fmt.Sprint("bad-", i), c[0])
		f.jobEnds(fmt.Sprint("bad-", i), messages.Failed, c[1])
	}
	must(t, f.conn.Publish(jetstream.JobsSubject, []byte("run it")))
	f.publish("Not An Id", from+`"output":"o.csv"`)
	f.publish("good", from+`"output":"good.csv"`)
	f.jobEnds("good", messages.Done, "")
	if after := snapshot(); !slices.Equal(before, after) {
		t.Fatalf("the folder outside went from %v to %v", before, after)
	}

	table := f.operator("status").exits(0).stdout.String()
	for _, phrase := range []string{"it is not valid JSON", "is not a valid name", "good", "done"} {
		if !strings.Contains(table, phrase) {
			t.Errorf("the status lacks %q:\n%s", phrase, table)
		}
	}
	if fleet := f.status(); len(fleet.Published) != 20 || fleet.Published[19].ID != "good" {
		t.Fatalf("the status lists %+v", fleet.Published)
	}
	api{t: t, address: httpAddress}.expect("/info", "", 200, `"served_model_name":"bert-embed"`)
	up.signal(syscall.SIGTERM)
	up.exits(0)
}

// This is not parallel, since the server sets the environment.
func TestAPublishedJobInABucketStaysUnderItsPrefix(t *testing.T) {
	f, url, local := newFleet(t), buckettest.GCS(t).URL, dataRoot(t, 5, "in/a.csv", "in/b.csv")
	upload(t, filepath.Join(local, "in"), url+"/team/in")
	f.serve("--data-root", url+"/team")
	f.preprocessor()
	f.worker()
	f.publish("inside", `"input":["`+url+`/team/in/*.csv"],"output":"out/","format":"jsonl"`)
	f.publish("beside", `"input":"in/a.csv","output":"`+url+`/team-2/a.csv"`)
	f.jobEnds("beside", messages.Failed, "outside the server's --data-root")
	f.jobEnds("inside", messages.Done, "")
	requireSameRows(t, readOutput(t, url+"/team/out/b.jsonl"), readJSONLines(t, undisturbed(t, filepath.Join(local, "in", "b.csv"), f.model)))
}
