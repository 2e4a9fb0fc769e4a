package integration

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
)

const shardCount = 10

// writeShards makes a folder of compressed CSV files, in which every other row repeats an earlier text.
func writeShards(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for shard := range shardCount {
		var data bytes.Buffer
		text := gzip.NewWriter(&data)
		_, _ = io.WriteString(text, "id,text\n")
		for id := shard * 600; id < (shard+1)*600; id++ {
			fmt.Fprintf(text, "%d,card %d was charged\n", id, id>>(id%2))
		}
		must(t, text.Close())
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("batch_%03d.csv.gz", shard)), data.Bytes(), 0o600))
	}
	return dir
}

// killShardsHalfWay also has the fleet read its model from the bucket.
func killShardsHalfWay(t *testing.T, shards, url string) {
	f, want := newFleet(t), t.TempDir()
	start(t, command("stoker", "run", shards, "-o", want, "--model", f.model)).exits(0)
	upload(t, shards, url+"/input")
	upload(t, f.model, url+"/models/bert-embed")
	f.model = url + "/models/bert-embed"
	cache := emptyCache(t)
	f.preprocessor("--batch-tokens=1500", "--cache", cache)
	slow := f.slowWorker(batchDelay, "--cache", cache)

	args := []string{url + "/input/batch_*.csv.gz", "-o", url + "/output/"}
	outputs := func() []bucket.Info {
		files, err := bucket.List(t.Context(), url+"/output")
		must(t, err)
		return files
	}
	job := f.submit(args...)
	eventually(t, "half the shards are written", func() bool { return len(outputs()) >= shardCount/2 || !job.running() })
	slow.signal(syscall.SIGSTOP)
	job.kill()
	slow.signal(syscall.SIGCONT)
	before := outputs()
	if len(before) < shardCount/2 || len(before) == shardCount {
		t.Fatalf("the job was killed with %d shards written", len(before))
	}

	resumed := f.elsewhere(args...)
	requireResumed(t, resumed)
	after, finishedRows := outputs(), 0
	if len(after) != shardCount {
		t.Fatalf("the outputs are %v", after)
	}
	for i, file := range after {
		rows := readOutput(t, file.Location)
		requireSameRows(t, rows, readOutput(t, filepath.Join(want, fmt.Sprintf("batch_%03d.csv.gz", i))))
		if i < len(before) {
			finishedRows += len(rows)
		}
		// The kill may have come before the last one was recorded. That one is written again, from its journal.
		if i < len(before)-1 && file != before[i] {
			t.Errorf("%s was written twice", file.Name)
		}
	}
	if resumed.ResumedRows < finishedRows {
		t.Errorf("%d rows were resumed, and finished shards had %d", resumed.ResumedRows, finishedRows)
	}
	if again := f.elsewhere(args...); again.ResumedRows != resumed.Rows || len(again.Workers) > 0 {
		t.Errorf("a rerun of the finished job reports %+v", again)
	}
	if left, err := bucket.Walk(t.Context(), url+"/output/.stoker"); err != nil || len(left) != shardCount {
		t.Errorf("want a record for each shard, got %v (%v)", left, err)
	}
	f.awaitClean()
}

// TestJobsInBuckets is not parallel itself, since the servers set the environment.
func TestJobsInBuckets(t *testing.T) {
	amazon := buckettest.S3(t)
	gs, s3 := buckettest.GCS(t).URL, amazon.URL
	generated := writeShards(t)
	scenarios := map[string]func(*testing.T){
		"shards on gs killed half way":    func(t *testing.T) { killShardsHalfWay(t, generated, gs+"/generated") },
		"shards on s3 killed half way":    func(t *testing.T) { killShardsHalfWay(t, generated, s3+"/generated") },
		"killed with a segment overtaken": func(t *testing.T) { killWithASegmentOvertaken(t, amazon) },
		"real shards on gs killed half way": func(t *testing.T) {
			killShardsHalfWay(t, testenv.Shared(t, "data/text/shards"), gs+"/real")
		},
	}

	// Many rows repeat, which makes several row groups quickly. The kill comes after the first is written.
	const repeated, rows = 24000, 26000
	large := []byte("id,text\n")
	for id := range rows {
		large = fmt.Appendf(large, "%d,card %d\n", id, max(id%300, id/repeated*id))
	}
	input := scratch(t, "large.csv")
	must(t, os.WriteFile(input, large, 0o600))
	want := readJSONLines(t, undisturbed(t, input, testenv.Tiny("bert-embed")))
	vectorBytes := 4 * len(want[0]["embedding"].([]any))
	upload(t, filepath.Dir(input), gs+"/input")
	for place, locations := range map[string][2]string{
		"disk": {input, scratch(t, "out.parquet")},
		"gs":   {gs + "/input/" + filepath.Base(input), gs + "/parquet/out.parquet"},
	} {
		scenarios["Parquet on "+place+" killed and resumed elsewhere"] = func(t *testing.T) {
			input, output := locations[0], locations[1]
			s := startStuckJob(newFleet(t), input, output, rows-1)
			s.awaitCheckpoint(output, repeated*vectorBytes)
			s.job.kill()
			requireAbsent(t, output)
			s.replaceWorker()
			requireResumed(t, s.elsewhere(input, "-o", output))
			requireFinished(t, output, want)
			s.awaitClean()
		}
	}

	scenarios["a live holder is refused, and a stopped one is fenced out"] = func(t *testing.T) {
		input, output := writeRows(t, 3000), s3+"/fenced/out.jsonl"
		s := startStuckJob(newFleet(t), input, output, 2500)
		// The successor has a broker of its own, so only the bucket can tell the first producer.
		successor := func() *process { return start(t, command("stoker", "run", input, "-o", output, "--model", s.model)) }
		successor().exits(1, "another producer is writing it")
		s.job.signal(syscall.SIGSTOP)
		successor().exits(0, "resumed")
		s.job.signal(syscall.SIGCONT)
		s.replaceWorker()
		s.job.exits(1, "has taken the output over")
		requireFinished(t, output, readJSONLines(t, undisturbed(t, input, s.model)))
	}

	// Most of a scenario is a wait for a lease to run out, so they all run at once.
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Go(func() { t.Run(name, scenario) })
	}
	running.Wait()
}
