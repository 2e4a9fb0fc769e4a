package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
)

func TestAFleetGivesWhatRunGivesEvenWhenAWorkerIsKilled(t *testing.T) {
	t.Parallel()
	const rows = 15000
	f, input := newFleet(t), writeRows(t, rows)
	want := undisturbed(t, input, f.model)
	f.preprocessor("--batch-tokens=4000")
	f.preprocessor("--batch-tokens=4000")
	f.worker("--threads=1")
	doomed := f.worker("--threads=1")

	output, reportPath := scratch(t, "out.jsonl"), scratch(t, "report.json")
	f.submit(input, "-o", output, "--report", reportPath).exits(0)
	requireSameOutput(t, output, want)
	r := readReport(t, reportPath)
	if len(r.Workers) != 2 || r.Workers[0].Rows == 0 || r.Workers[1].Rows == 0 || r.Workers[0].Rows+r.Workers[1].Rows != rows || r.Rows != rows {
		t.Fatalf("both workers should share the rows: %+v", r)
	}

	job := f.submit(input, "-o", output, "--overwrite")
	f.midJob(job)
	doomed.kill()
	job.exits(0)
	requireSameOutput(t, output, want)
	f.awaitClean()
}

func TestAJobSaysWhatItWaitsForAndGoesOnWhenItComes(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, 10), scratch(t, "out.jsonl")
	f.model = testenv.Tiny("bert-classify")
	f.preprocessor()
	f.model = testenv.Tiny("bert-embed")
	job := f.submit(input, "-o", output).logs("waiting for a preprocessor and a worker for bert-embed", `"models_being_served":["bert-classify"]`)
	f.preprocessor()
	job.logs("waiting for a worker for bert-embed")
	f.worker()
	job.exits(0)
	requireSameOutput(t, output, undisturbed(t, input, f.model))
}

func TestUpServesSubmittedJobs(t *testing.T) {
	t.Parallel()
	model, address, input, output := testenv.Tiny("bert-embed"), freeAddress(t), writeRows(t, 300), scratch(t, "out.jsonl")
	up := start(t, command("stoker", "up", "--model", model, "--listen", address)).logs("is serving")
	fleetAt(t, "nats://"+address).submit(input, "-o", output).exits(0)
	requireSameOutput(t, output, undisturbed(t, input, model))
	start(t, command("stoker", "up", "--model", model, "--listen", address)).exits(1, "address already in use")
	up.signal(syscall.SIGTERM)
	up.exits(0)
}

func TestRunOpensNoPortAndLeavesNoFiles(t *testing.T) {
	t.Parallel()
	temp, dir := t.TempDir(), t.TempDir()
	cmd := command("stoker", "run", "-", "-o", "out.jsonl", "--model", testenv.Tiny("bert-embed"))
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "TMPDIR="+temp)
	stdin, err := cmd.StdinPipe()
	must(t, err)
	job := start(t, cmd)
	eventually(t, "the broker has a run", func() bool {
		found, _ := filepath.Glob(filepath.Join(temp, "*", "jetstream", "*", "streams", "STOKER_BATCHES_*"))
		return len(found) > 0
	})
	files, _ := filepath.Glob(filepath.Join("/proc", pid(job), "fd", "*")) // none on a system without /proc
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") {
			t.Errorf("it has %s open", target)
		}
	}
	_, err = stdin.Write([]byte(`{"text":"hello"}` + "\n"))
	must(t, err)
	stdin.Close()
	job.exits(0)
	left, _ := filepath.Glob(filepath.Join(temp, "*"))
	made, _ := filepath.Glob(filepath.Join(dir, "*"))
	if len(left) != 0 || len(made) != 1 {
		t.Fatalf("left %v and %v", left, made)
	}
}

func TestServicesRefuseAnotherModelThanTheJobNamed(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, 10), scratch(t, "out.jsonl")
	f.flags = []string{"--name=shared"}
	f.preprocessor()
	worker := f.worker()
	f.model = "someone/else"
	f.submit(input, "-o", output).exits(1, "the job names someone/else")

	worker.kill()
	f.model = testenv.Tiny("roberta-embed")
	f.worker()
	f.model = "shared"
	f.submit(input, "-o", output, "--overwrite").exits(1, "another tokenizer or task")
	requireAbsent(t, output)
}

// fineTune copies a tiny model, under the same folder name, with its last weight changed.
func fineTune(t *testing.T, model string) string {
	dir := scratch(t, filepath.Base(model))
	must(t, os.CopyFS(dir, os.DirFS(model)))
	path := filepath.Join(dir, "model.safetensors")
	weights := readFile(t, path)
	weights[len(weights)/2&^3] ^= 0x40
	must(t, os.WriteFile(path, weights, 0o600))
	return dir
}

func TestOneOutputNeverMixesTwoFineTunes(t *testing.T) {
	t.Parallel()
	f, input, output := newFleet(t), writeRows(t, scenarioRows), scratch(t, "out.jsonl")
	original := f.model
	f.preprocessor("--batch-tokens=1500")
	f.slowWorker(batchDelay)
	f.model = "bert-embed"
	job := f.submit(input, "-o", output)
	f.midJob(job)
	f.model = fineTune(t, original)
	other := f.slowWorker(batchDelay)
	job.exits(1, "the model changed")
	eventually(t, "status points out the mix", func() bool { return strings.Contains(strings.Join(f.status().Warnings, ""), "mixed revisions") })

	other.kill()
	f.model = "bert-embed"
	f.submit(input, "-o", output).exits(0)
	requireSameOutput(t, output, undisturbed(t, input, original))
}

func TestAttributionAndMetricsAgreeOnWhoDidWhat(t *testing.T) {
	t.Parallel()
	const rows = 3000
	f, input, output := newFleet(t), writeRows(t, rows), scratch(t, "out.jsonl")
	preprocessorMetrics, workerMetrics := freeAddress(t), freeAddress(t)
	f.preprocessor("--metrics", preprocessorMetrics, "--batch-tokens=1500")
	f.slowWorker(5*time.Millisecond, "--copies=2", "--metrics", workerMetrics, "--pprof")
	f.submit(input, "-o", output, "--attribution").exits(0)

	byReplica := map[string]float64{}
	for _, row := range readJSONLines(t, output) {
		worker := row["worker"].(string)
		byReplica[worker[len(worker)-1:]]++
		if row["device"] != "cpu" || row["batch"] == "" {
			t.Fatalf("row %v", row)
		}
	}
	eventually(t, "the counts add up", func() bool {
		return len(byReplica) == 2 && metric(t, preprocessorMetrics, `stoker_rows_total`) == rows &&
			metric(t, workerMetrics, `stoker_rows_total.*replica="0"`) == byReplica["0"] &&
			metric(t, workerMetrics, `stoker_rows_total.*replica="1"`) == byReplica["1"] &&
			metric(t, workerMetrics, `stoker_tokens_total`) == metric(t, preprocessorMetrics, `stoker_tokens_total`)
	})
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 200, "/debug/pprof/": 404} {
		if got, _ := get(t, preprocessorMetrics, path); got != want {
			t.Errorf("%s: %d", path, got)
		}
	}
	if got, _ := get(t, workerMetrics, "/debug/pprof/"); got != 200 {
		t.Errorf("--pprof: %d", got)
	}
	table := f.operator("status").exits(0).stdout.String()
	if len(regexp.MustCompile(`(?m)^ +(worker|preprocessor) .* cpu `).FindAllString(table, -1)) != 3 {
		t.Errorf("status should list three services:\n%s", table)
	}
	f.broker.kill()
	eventually(t, "not ready without a broker", func() bool { got, _ := get(t, workerMetrics, "/readyz"); return got == 503 })
}
