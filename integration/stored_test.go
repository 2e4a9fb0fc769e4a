package integration

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// What these tests open was stored by the release's own programs: see testdata/stored/remake.

const (
	// savedRows is how many rows each half-done checkpoint has.
	savedRows = 2
	// storedBucket has the published jobs' files, since their shards name them in full.
	storedBucket = "stored-jobs"
)

// shardLayouts are the flags of each finished folder, beside those of the first reference job.
var shardLayouts = map[string][]string{
	"parquet": {"--format=parquet"},
	"parts":   {"--format=csv", "--rows-per-file=8", "--raw-cells"},
}

func stored(elements ...string) string {
	return filepath.Join(testenv.Root(), "integration", "testdata", "stored", release, filepath.Join(elements...))
}

// writeInput gives a file the same version each time, which its time is a part of.
func writeInput(t *testing.T, path string, data []byte) {
	when := time.Unix(1_700_000_000, 0)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, data, 0o600))
	must(t, os.Chtimes(path, when, when))
}

// storedStream is a stream with its consumers and messages. A copy of the broker's store would expire.
type storedStream struct {
	Config    natsjs.StreamConfig
	Consumers []natsjs.ConsumerConfig
	Messages  []storedMessage
}

type storedMessage struct {
	Subject string
	Data    []byte
}

func (f *fleet) restore(path string) {
	f.t.Helper()
	var streams []storedStream
	readJSON(f.t, path, &streams)
	for _, s := range streams {
		f.retried(func() error { _, err := f.js.CreateOrUpdateStream(f.t.Context(), s.Config); return err })
		for _, consumer := range s.Consumers {
			f.retried(func() error {
				_, err := f.js.CreateOrUpdateConsumer(f.t.Context(), s.Config.Name, consumer)
				return err
			})
		}
		for _, message := range s.Messages {
			_, err := f.conn.Request(message.Subject, message.Data, patience)
			must(f.t, err)
		}
	}
}

// retried outlasts a broker that is slow to answer on a busy machine.
func (f *fleet) retried(request func() error) {
	f.t.Helper()
	eventually(f.t, "the broker answers", func() bool { return request() == nil })
}

// streams reads the streams whose names have a prefix.
func (f *fleet) streams(prefix string) (streams []storedStream) {
	ctx := f.t.Context()
	for info := range f.js.ListStreams(ctx).Info() {
		stream, err := f.js.Stream(ctx, info.Config.Name)
		if err != nil || !strings.HasPrefix(info.Config.Name, prefix) {
			continue
		}
		s := storedStream{Config: info.Config}
		for consumer := range stream.ListConsumers(ctx).Info() {
			if consumer.Config.Durable != "" {
				s.Consumers = append(s.Consumers, consumer.Config)
			}
		}
		for sequence := info.State.FirstSeq; sequence <= info.State.LastSeq; sequence++ {
			if message, err := stream.GetMsg(ctx, sequence); err == nil {
				s.Messages = append(s.Messages, storedMessage{message.Subject, message.Data})
			}
		}
		streams = append(streams, s)
	}
	return streams
}

// awaitResults waits until the only run on the broker has a result for each of so many rows.
func (f *fleet) awaitResults(rows int) (results storedStream) {
	f.t.Helper()
	eventually(f.t, "every row has a result", func() bool {
		done := map[int64]bool{}
		for _, results = range f.streams("STOKER_RESULTS_") {
			for _, message := range results.Messages {
				var result messages.Result
				must(f.t, messages.Decode(message.Data, &result))
				for _, row := range result.Rows {
					done[row] = true
				}
			}
		}
		return len(done) == rows
	})
	return results
}

// requireResults has today's producer write its output from these results alone, and checks that.
func (j referenceJob) requireResults(f *fleet, results storedStream) {
	f.t.Helper()
	dir := j.folder(f.t)
	must(f.t, f.js.DeleteStream(f.t.Context(), results.Config.Name))
	// It drops the result of a row that it has not sent yet, so all are given each time that it sends.
	sent, err := f.conn.Subscribe("stoker.chunks.unserved.>", func(chunk *nats.Msg) {
		run := strings.Split(chunk.Subject, ".")[3]
		for _, message := range results.Messages {
			_ = f.conn.Publish("stoker.results."+run+"."+rand.Text(), message.Data)
		}
	})
	must(f.t, err)
	defer func() { must(f.t, sent.Unsubscribe()) }()
	j.submit(f, "producer", dir, "in.jsonl", "-o", "out.jsonl", "--name=unserved").exits(0)
	j.requireReference(f.t, readJSONLines(f.t, filepath.Join(dir, "out.jsonl")))
}

func TestWhatTheReleaseStoredOfAJobOpens(t *testing.T) {
	t.Parallel()
	for _, j := range referenceJobs {
		t.Run(j.model, func(t *testing.T) {
			t.Parallel()
			f := j.newFleet(t)
			_, want := j.rows(t)
			f.restore(stored(j.model, "results.json"))
			j.requireResults(f, f.awaitResults(len(want)))

			f.restore(stored(j.model, "batches.json"))
			f.worker()
			j.requireResults(f, f.awaitResults(len(want)))

			f.preprocessor()
			f.restore(stored(j.model, "chunks.json"))
			j.requireResults(f, f.awaitResults(len(want)))

			dir := j.folder(t)
			must(t, os.CopyFS(dir, os.DirFS(stored(j.model, "checkpoint"))))
			j.submit(f, "producer", dir, "in.jsonl", "-o", "out.jsonl", "--attribution").exits(1, "cannot resume", "since --attribution was not set and is now true: ")
			j.submit(f, "producer", dir, "in.jsonl", "-o", "out.jsonl", "--report=report.json").exits(0)
			requireComputed(t, readReport(t, filepath.Join(dir, "report.json")), savedRows, len(want)-savedRows)
			j.requireReference(t, readJSONLines(t, filepath.Join(dir, "out.jsonl")))
		})
	}
}

func requireComputed(t *testing.T, r report, resumed, computed int) {
	t.Helper()
	if rows := r.computed(); r.ResumedRows != resumed || rows != computed {
		t.Fatalf("%d rows were resumed and %d computed, want %d and %d", r.ResumedRows, rows, resumed, computed)
	}
}

// filesBelow reads a folder, with what is hidden in it, by relative path.
func filesBelow(t *testing.T, dir string) map[string][]byte {
	files := map[string][]byte{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	}))
	return files
}

// shardFolder has two shards that are the same, as in/a.jsonl and in/b.jsonl.
func (j referenceJob) shardFolder(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"a", "b"} {
		writeInput(t, filepath.Join(dir, "in", name+".jsonl"), j.inputText(t))
	}
	return dir
}

func TestShardsThatTheReleaseFinishedAreSkipped(t *testing.T) {
	t.Parallel()
	j := referenceJobs[0]
	f := j.newFleet(t)
	f.preprocessor()
	f.worker()
	_, want := j.rows(t)
	for layout, flags := range shardLayouts {
		dir, finished := j.shardFolder(t), filesBelow(t, stored("shards", layout))
		must(t, os.CopyFS(filepath.Join(dir, "out"), os.DirFS(stored("shards", layout))))
		writeInput(t, filepath.Join(dir, "in", "new.jsonl"), j.inputText(t))
		j.submit(f, "producer", dir, append([]string{"in", "-o", "out/", "--report=report.json"}, flags...)...).exits(0)
		requireComputed(t, readReport(t, filepath.Join(dir, "report.json")), 2*len(want), len(want))

		now, shards := filesBelow(t, filepath.Join(dir, "out")), map[string][]map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(now)) {
			if strings.HasPrefix(name, ".") {
				continue
			}
			if before, ok := finished[name]; ok && !bytes.Equal(now[name], before) {
				t.Errorf("%s was written again", name)
			}
			shards[name[:1]] = append(shards[name[:1]], readOutput(t, filepath.Join(dir, "out", name))...)
		}
		for _, shard := range []string{"a", "b", "n"} {
			j.requireReference(t, shards[shard])
		}
	}
}

// This is not parallel, since the bucket's server sets the environment.
func TestJobsThatWerePublishedToTheReleaseRun(t *testing.T) {
	j := referenceJobs[0]
	f, url := j.newFleet(t), buckettest.NamedS3(t, storedBucket).URL
	for name, data := range filesBelow(t, stored("published", "bucket")) {
		must(t, bucket.WriteFile(t.Context(), bucket.Join(url, name), data))
	}
	f.restore(stored("published", "streams.json"))
	jobs, err := client.NewJobs(f.conn, 1)
	must(t, err)
	if status, err := jobs.Status(t.Context(), "begun"); err != nil || status.State != messages.Running || status.ShardsDone != 1 {
		t.Fatalf("the stored job is %+v (%v)", status, err)
	}
	f.preprocessor()
	f.worker()
	f.serve("--data-root", url)
	_, want := j.rows(t)
	for id, resumed := range map[string]int{"begun": savedRows, "queued": 0} {
		status := f.jobEnds(id, messages.Done, "")
		var summary report
		must(t, json.Unmarshal(status.Summary, &summary))
		requireComputed(t, summary, resumed, 2*len(want)-resumed)
		for _, shard := range []string{"a", "b"} {
			j.requireReference(t, readOutput(t, bucket.Join(url, id, shard+".jsonl")))
		}
	}
}
