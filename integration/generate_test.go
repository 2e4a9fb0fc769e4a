package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// The model and what it should give come from reference/simpletransformers_folder.py.

const (
	payeePrefix = "normalize: "
	payeeStrip  = "[^A-Za-z0-9 '-]+"
)

var payeeModel = testenv.Tiny("t5-simpletransformers")

type prediction struct {
	Output, Stripped string
	FinishReason     string `json:"finish_reason"`
}

type payee struct {
	Text          string
	Greedy, Beams prediction
}

func readPayees(t *testing.T) (payees []payee) {
	t.Helper()
	readJSON(t, "testdata/payees.json", &payees)
	return payees
}

// payeeRows goes round the payees, and gives a CSV file and the rows that a job should make of it.
func payeeRows(payees []payee, from, count int, predicted func(payee) (output, reason string)) (file []byte, want []map[string]any) {
	file = []byte("id,text\n")
	for id := from; id < from+count; id++ {
		p := payees[id%len(payees)]
		output, reason := predicted(p)
		file = fmt.Appendf(file, "%d,%s\n", id, p.Text)
		want = append(want, map[string]any{"id": fmt.Sprint(id), "text": p.Text, "output": output, "finish_reason": reason, "error": nil})
	}
	return file, want
}

func writePayees(t *testing.T, count int, predicted func(payee) (string, string)) (path string, want []map[string]any) {
	t.Helper()
	file, want := payeeRows(readPayees(t), 0, count, predicted)
	path = scratch(t, "payees.csv")
	must(t, os.WriteFile(path, file, 0o600))
	return path, want
}

func greedy(p payee) (string, string)   { return p.Greedy.Output, p.Greedy.FinishReason }
func stripped(p payee) (string, string) { return p.Greedy.Stripped, p.Greedy.FinishReason }

// requireCutOff checks the report's count against the rows, of which some must have been cut off and some not.
func requireCutOff(t *testing.T, reportPath string, rows []map[string]any) report {
	t.Helper()
	r := readReport(t, reportPath)
	cut := len(slices.DeleteFunc(slices.Clone(rows), func(row map[string]any) bool { return row["finish_reason"] != "length" }))
	if r.Rows != len(rows) || r.CutOff != cut || cut == 0 || cut == len(rows) {
		t.Fatalf("%d of %d outputs were cut off, and the report says %+v", cut, len(rows), r)
	}
	return r
}

// tidyShards runs the recipe of docs/t5-bucket.md, and kills its worker on the way. It returns the outputs' rows.
func tidyShards(t *testing.T, shards, glob, url string, batchTokens int) (rows []map[string]any) {
	upload(t, shards, url+"/input")
	upload(t, payeeModel, url+"/my-t5")
	f, reportPath, cache := newFleet(t), scratch(t, "report.json"), emptyCache(t)
	f.model = url + "/my-t5"

	// The job is sent to a fleet at zero.
	job := f.submit(url+"/input/"+glob, "-o", url+"/output/", "--prefix", payeePrefix, "--strip", payeeStrip, "--report", reportPath)
	job.logs("waiting for a preprocessor and a worker")
	doomed := f.slowWorker(3*batchDelay, "--cache", cache)
	f.preprocessor(fmt.Sprint("--batch-tokens=", batchTokens), "--cache", cache)
	f.midJob(job)
	doomed.kill()
	f.worker("--cache", cache)
	job.exits(0, "model_args.json")
	if workers := readReport(t, reportPath).Workers; len(workers) != 2 {
		t.Errorf("each of two workers should have done a part: %+v", workers)
	}

	outputs, err := bucket.List(t.Context(), url+"/output")
	must(t, err)
	if len(outputs) != shardCount {
		t.Fatalf("the outputs are %v", outputs)
	}
	for _, output := range outputs {
		rows = append(rows, readOutput(t, output.Location)...)
	}
	if r := requireCutOff(t, reportPath, rows); r.Deduplicated < r.Rows*8/10 {
		t.Errorf("over 80%% of the rows are repeats, and the report says %+v", r)
	}
	f.awaitClean()
	return rows
}

// TestShardsInABucketAreTidiedThoughAWorkerIsKilled is not parallel itself, since the server sets the environment.
func TestShardsInABucketAreTidiedThoughAWorkerIsKilled(t *testing.T) {
	url := buckettest.GCS(t).URL
	t.Run("payees", func(t *testing.T) {
		t.Parallel()
		const shardRows = 100
		var want []map[string]any
		payees, shards := readPayees(t), t.TempDir()
		for shard := range shardCount {
			file, rows := payeeRows(payees, shard*shardRows, shardRows, stripped)
			must(t, os.WriteFile(filepath.Join(shards, fmt.Sprintf("batch_%03d.csv", shard)), file, 0o600))
			want = append(want, rows...)
		}
		requireSameRows(t, tidyShards(t, shards, "batch_*.csv", url+"/payees", 400), want)
	})
	t.Run("real shards", func(t *testing.T) {
		t.Parallel()
		shards, calm := testenv.Shared(t, "data/text/shards"), scratch(t, "calm.csv.gz")
		start(t, command("stoker", "run", shards, "-o", calm, "--model", payeeModel, "--prefix", payeePrefix, "--strip", payeeStrip)).exits(0)
		requireSameRows(t, tidyShards(t, shards, "batch_*.csv.gz", url+"/real", 4000), readOutput(t, calm))
	})
}

func TestGenerationResumesWithItsCountsAndNotices(t *testing.T) {
	t.Parallel()
	const rows, stuckAt = 2000, 1700
	input, want := writePayees(t, rows, greedy)
	f, output, reportPath := newFleet(t), scratch(t, "out.jsonl"), scratch(t, "report.json")
	f.model = payeeModel
	f.preprocessor()
	s := stuckJob{fleet: f, stuckWorker: f.slowWorker(0, fmt.Sprint("--late-row=", stuckAt), "--late-by=1h")}
	args := []string{input, "-o", output, "--prefix", payeePrefix, "--no-dedupe", "--report", reportPath}
	s.job = f.submit(args...)
	s.awaitCheckpoint(output, 4096)
	s.job.kill()
	s.replaceWorker()

	f.submit(slices.Concat(args, []string{"--num-beams=2"})...).exits(1, "cannot resume", "--num-beams")
	f.submit(args...).exits(0)
	requireResumed(t, readReport(t, reportPath))
	requireFinished(t, output, want)
	r := requireCutOff(t, reportPath, want)
	if len(r.Notices) != 1 || !strings.Contains(r.Notices[0], "--max-new-tokens 6") || r.Deduplicated != 0 {
		t.Errorf("the report says %+v", r)
	}
}

func TestBeamsInAJobAndInARequest(t *testing.T) {
	t.Parallel()
	payees := readPayees(t)
	input, want := writePayees(t, len(payees), func(p payee) (string, string) { return p.Beams.Output, p.Beams.FinishReason })
	f, output := newFleet(t), scratch(t, "out.jsonl")
	f.model = payeeModel
	f.preprocessor()
	f.worker()
	f.submit(input, "-o", output, "--prefix", payeePrefix, "--num-beams=3", "--attribution").exits(0, "--length-penalty 2")
	got := readJSONLines(t, output)
	for _, row := range got {
		for _, column := range []string{"worker", "device", "batch"} {
			if value, _ := row[column].(string); value == "" {
				t.Fatalf("row %v has no %s", row, column)
			}
			delete(row, column)
		}
	}
	requireSameRows(t, got, want)

	var texts []string
	want = nil
	for _, p := range payees {
		texts, want = append(texts, p.Text), append(want, map[string]any{"output": p.Beams.Stripped, "finish_reason": p.Beams.FinishReason})
	}
	options := map[string]any{"prefix": payeePrefix, "num_beams": 3, "strip": payeeStrip}
	requireSameRows(t, f.ask(map[string]any{"texts": texts, "options": options}), want)
}

func TestInt8GeneratesNearlyTheSame(t *testing.T) {
	t.Parallel()
	input, want := writePayees(t, len(readPayees(t)), greedy)
	output := scratch(t, "out.jsonl")
	log := start(t, command("stoker", "run", input, "-o", output, "--model", payeeModel, "--prefix", payeePrefix, "--precision=int8")).exits(0).stderr.String()
	if shown := strings.Count(log, "defaults from model_args.json"); shown != 2 {
		t.Errorf("a notice is shown %d times, and should be once while running and once in the summary", shown)
	}
	loaded := regexp.MustCompile(`"precision":"int8".*"graph":"([^"]+)"`).FindStringSubmatch(log)
	if loaded == nil {
		t.Fatal("the worker names no int8 graph")
	}
	if graph, err := os.ReadFile(loaded[1]); !regexp.MustCompile("Int8Product|MatMulInteger").Match(graph) {
		t.Fatalf("%s is not quantized (%v)", loaded[1], err)
	}
	got, same := readJSONLines(t, output), 0
	for i := range min(len(got), len(want)) {
		if sameValue(got[i], want[i], 0) {
			same++
		}
	}
	if len(got) != len(want) || same < len(want)*9/10 {
		t.Errorf("%d of %d rows are the %d of fp32", same, len(got), len(want))
	}
}

func TestABadStripPatternFailsBeforeTheJobStarts(t *testing.T) {
	t.Parallel()
	input, _ := writePayees(t, 3, greedy)
	output := scratch(t, "out.csv")
	noBroker := "--nats=nats://" + freeAddress(t)
	for _, program := range [][]string{{"stoker", "run"}, {"producer", "submit", noBroker}, {"producer", "submit", noBroker, "--detach"}} {
		args := slices.Concat(program[1:], []string{input, "-o", output, "--model", payeeModel, "--strip", "[^A-Z"})
		start(t, command(program[0], args...)).exits(2, "--strip", "missing closing ]")
		if made, err := os.ReadDir(filepath.Dir(output)); err != nil || len(made) > 0 {
			t.Errorf("%s made %v (%v)", program[0], made, err)
		}
	}
}

func TestAWorkerStatesItsCacheAndCountsWhatItReuses(t *testing.T) {
	t.Parallel()
	f, metrics := newFleet(t), freeAddress(t)
	f.model = testenv.Tiny("llama-generate")
	f.worker("--metrics", metrics, "--cache-memory=0.05").logs(`"cache":"49 kB"`, `"cache_tokens":192`)
	instruction := strings.Repeat("~", 60)
	reply, err := f.infer(messages.Request{
		Texts: []string{instruction + "a", instruction + "b", strings.Repeat("~", 300)}, Options: messages.Options{MaxNewTokens: 3},
	})
	must(t, err)
	if got := reply.Outcomes; got[0].Error+got[1].Error != "" || !strings.Contains(got[2].Error, "--cache-memory") {
		t.Errorf("got %+v", got)
	}
	if reused, all := metric(t, metrics, "stoker_prompt_tokens_reused_total"), metric(t, metrics, "stoker_prompt_tokens_total"); reused < 60 || reused > all/2 {
		t.Errorf("%v of %v prompt tokens were reused", reused, all)
	}
	_, body := get(t, metrics, "/metrics")
	for _, idle := range []string{"cache_used_ratio", "rows_running", "preemptions_total"} {
		if !regexp.MustCompile(`(?m)^stoker_` + idle + `{.*} 0$`).MatchString(body) {
			t.Errorf("%s is not 0", idle)
		}
	}
}
