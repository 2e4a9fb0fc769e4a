package jobs

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/jetstream"
	"github.com/stoker/stoker/messages"
)

// halfDone runs the first of a job's two shards, and keeps the other from any server until resume is called.
func (f *fleet) halfDone(keys string) (resume func()) {
	ctx, server := f.T.Context(), f.server(f.root)
	f.Must(server.takeIn(ctx, "job", []byte(`{"model":"tiny","input":"in/[0-1].csv","output":"out/"`+keys+"}")))
	status := f.when("job", isTakenIn)
	f.Must(server.handle(ctx, &jetstream.Delivery{Run: "job", ID: planID + stamp(status)}))
	queue, err := f.js.Stream(ctx, "STOKER_SHARDS")
	f.Must(err)
	first, err := queue.GetLastMsgForSubject(ctx, "stoker.shards.job.0"+stamp(status))
	f.Must(err)
	f.Must(server.handle(ctx, &jetstream.Delivery{Run: "job", ID: "0" + stamp(status), Data: first.Data}))
	if status := f.when("job", isTakenIn); status.ShardsDone != 1 {
		f.T.Fatalf("got %+v", status)
	}
	return func() { f.Go(server.Run) }
}

func TestAJobsShardsNeverMixTwoModels(t *testing.T) {
	for name, c := range map[string]struct {
		// unnoted is what the first release's server leaves, which knows of no fingerprint.
		unnoted      bool
		keys, reason string
		files        int
	}{
		"noted":               {false, "", "the model changed", 1},
		"noted, in parts":     {false, `,"rows_per_file":1,"overwrite":true`, "the model changed", 2},
		"unnoted":             {true, "", "come from different models", 2},
		"unnoted, in Parquet": {true, `,"format":"parquet"`, "come from different models", 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			stop := f.ServeReplica("tiny", "first", testfleet.Load(t, testenv.Tiny("bert-embed")))
			resume := f.halfDone(c.keys)
			stop()
			_, err := f.Bus.UpdateJob(t.Context(), "job", nil, func(status *messages.JobStatus) {
				if c.unnoted {
					status.Fingerprint = ""
				}
			})
			f.Must(err)
			f.Serve("tiny", testenv.Tiny("distilbert-embed"))
			resume()
			if f.ends("job", messages.Failed, c.reason); f.count("out/[01]*") != c.files {
				t.Fatalf("%d files were written", f.count("out/[01]*"))
			}
			f.publish("again", `"input":"in/[0-1].csv","output":"out/","overwrite":true`+strings.TrimSuffix(c.keys, `,"overwrite":true`))
			if summary := summaryOf(f.ends("again", messages.Done, "")); summary.Rows != 4 || summary.ResumedRows > 2 {
				t.Fatalf("got %+v", summary)
			}
		})
	}
}

func TestAJobIsNotDoneIfAFinishedShardWasDeleted(t *testing.T) {
	for keys, gone := range map[string]string{
		"": "0.csv", `,"rows_per_file":1`: "0-00001.csv", `,"prefix_file":"prefix.txt"`: "0.csv",
		`,"rows_per_file":1,"format":"parquet"`: "0-00001.parquet",
	} {
		t.Run(gone, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			f.write("prefix.txt", "query: ")
			f.serveModel()
			resume := f.halfDone(keys)
			f.Must(os.Remove(filepath.Join(f.root, "out", gone)))
			resume()
			f.ends("job", messages.Failed, gone+" is gone")
			f.publish("again", `"input":"in/[0-1].csv","output":"out/"`+keys)
			if f.ends("again", messages.Done, ""); f.count("out/"+gone) != 1 {
				t.Fatal("it was not made again")
			}
		})
	}
}

func TestAJobThatIsPublishedAgainIsDoneOnlyWhileItsOutputIsThere(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.serveModel()
	jobs, err := client.NewJobs(f.Conn, 1)
	f.Must(err)
	for i, c := range []struct {
		output      string
		rowsPerFile int
		// harmless is removed first, and changes nothing.
		harmless, lost string
	}{
		{"o.csv", 0, ".stoker", "o.csv"},
		{"o.csv", 1, ".stoker", "o-00001.csv"},
		{"out/", 0, "out/.stoker", "out/b.csv"},
		{"o.csv", 0, "in", "o.csv"},
		{"out/", 0, "in/a.csv", "out"},
	} {
		id := fmt.Sprint("job", i)
		f.write(id+"/in/a.csv", "text\nmy card\n")
		f.write(id+"/in/b.csv", "text\na refund\n")
		job := messages.Job{"id": id, "model": "tiny", "input": id + "/in", "output": id + "/" + c.output, "rows_per_file": c.rowsPerFile}
		_, err := jobs.Publish(t.Context(), job)
		f.Must(err)
		f.ends(id, messages.Done, "")
		f.Must(os.RemoveAll(filepath.Join(f.root, id, c.harmless)))
		_, err = jobs.Publish(t.Context(), job)
		f.Must(err)
		f.ends(id, messages.Done, "")
		f.Must(os.RemoveAll(filepath.Join(f.root, id, c.lost)))
		if _, err := jobs.Publish(t.Context(), job); err == nil || !strings.Contains(err.Error(), "gone; publish the job under a new id") {
			t.Fatalf("without %s, publishing gave %v", c.lost, err)
		}
		f.ends(id, messages.Failed, "gone")
	}
}

// This is not parallel, since the bucket's server sets the environment.
func TestShardsInPartsDoNotEachListTheirFolder(t *testing.T) {
	f, s3 := newFleet(t), buckettest.S3(t)
	const shards = 12
	for i := range shards {
		f.Must(bucket.WriteFile(t.Context(), fmt.Sprintf("%s/in/%d.csv", s3.URL, i), []byte("text\na\nb\nc\n")))
	}
	var listings atomic.Int64
	s3.Inject(func(w http.ResponseWriter, r *http.Request, backend http.Handler) {
		if query := r.URL.Query(); query.Get("prefix") == "out/" && query.Get("max-keys") != "1" {
			listings.Add(1)
		}
		backend.ServeHTTP(w, r)
	})
	f.Go(f.server(s3.URL).Run)
	f.serveModel()
	for id, skipped := range []int{0, 3 * shards} {
		f.publish(fmt.Sprint("job", id), allFiles+`,"rows_per_file":1`)
		summary := summaryOf(f.ends(fmt.Sprint("job", id), messages.Done, ""))
		if listed := listings.Swap(0); summary.SkippedFiles != skipped || summary.Rows != 3*shards || listed == 0 || listed > 4 {
			t.Fatalf("the folder was listed %d times, for %+v", listed, summary)
		}
	}
}

func TestAShorterShardRemovesOldPartsEvenPastAGap(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.Go(f.server(f.root).Run)
	f.serveModel()
	const keys = `"input":"in/[0-1].csv","output":"out/","rows_per_file":1,"overwrite":true`
	for i, text := range []string{"text\na\nb\nc\nd\ne\nf\n", "text\nz\n"} {
		f.write("in/0.csv", text)
		f.write("in/1.csv", text)
		f.publish(fmt.Sprint("job", i), keys)
		f.ends(fmt.Sprint("job", i), messages.Done, "")
		gap := filepath.Join(f.root, "out", "1-00001.csv")
		f.Must(os.RemoveAll(gap))
		f.Must(os.RemoveAll(journal.Folder(gap)))
	}
	if f.count("out/*.csv") != 2 {
		t.Fatalf("%d parts are left", f.count("out/*.csv"))
	}
}
