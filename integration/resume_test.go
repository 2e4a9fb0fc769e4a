package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/data/bucket/buckettest"
	"github.com/stoker/stoker/internal/testenv"
)

// stuckJob is a job whose worker never gets past a row, and whose checkpoint has rows before it.
type stuckJob struct {
	*fleet
	job, stuckWorker *process
}

func startStuckJob(f *fleet, input, output string, atRow int) stuckJob {
	f.t.Helper()
	f.preprocessor()
	s := stuckJob{fleet: f, stuckWorker: f.slowWorker(0, fmt.Sprint("--late-row=", atRow), "--late-by=1h")}
	s.job = f.submit(input, "-o", output)
	s.awaitCheckpoint(output, 4096)
	requireAbsent(f.t, output)
	return s
}

func (s stuckJob) awaitCheckpoint(output string, size int) {
	s.t.Helper()
	eventually(s.t, "the checkpoint has rows", func() bool {
		segments, err := bucket.List(s.t.Context(), bucket.Join(bucket.Dir(output), ".stoker", bucket.Base(output)))
		must(s.t, err)
		saved := 0
		for _, segment := range segments {
			saved += int(segment.Size)
		}
		return saved > size || !s.job.running()
	})
}

func (s stuckJob) replaceWorker() {
	s.stuckWorker.kill()
	s.worker()
}

// elsewhere runs a job as another machine would, in another working folder and with empty caches.
func (f *fleet) elsewhere(args ...string) report {
	f.t.Helper()
	cmd := f.command("producer", append([]string{"submit", "--report=report.json"}, args...)...)
	cmd.Dir = f.t.TempDir()
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "STOKER_CACHE", "TMPDIR"} {
		cmd.Env = append(cmd.Env, name+"="+f.t.TempDir())
	}
	start(f.t, cmd).exits(0)
	return readReport(f.t, filepath.Join(cmd.Dir, "report.json"))
}

// requireResumed checks that some rows came from the checkpoint, and that no worker computed those again.
func requireResumed(t *testing.T, r report) {
	t.Helper()
	if computed := r.computed(); r.ResumedRows == 0 || computed == 0 || r.ResumedRows+computed > r.Rows {
		t.Fatalf("of %d rows, %d were resumed and %d computed", r.Rows, r.ResumedRows, computed)
	}
}

// requireFinished checks a single output, and that its checkpoint is gone.
func requireFinished(t *testing.T, output string, want []map[string]any) {
	t.Helper()
	requireSameRows(t, readOutput(t, output), want)
	requireAbsent(t, bucket.Join(bucket.Dir(output), ".stoker"))
}

func TestAJobResumes(t *testing.T) {
	t.Parallel()
	const rows, stuckAt = 3000, 2500
	input, model := writeRows(t, rows), testenv.Tiny("bert-embed")
	wantPath := undisturbed(t, input, model)
	want := readJSONLines(t, wantPath)

	t.Run("after kill -9, and not while its producer lives", func(t *testing.T) {
		t.Parallel()
		output := scratch(t, "out.jsonl")
		s := startStuckJob(newFleet(t), input, output, stuckAt)
		holder := "another producer is writing it (process " + pid(s.job)
		s.submit(input, "-o", output, "--overwrite").exits(1, holder)
		s.job.signal(syscall.SIGSTOP)
		start(t, command("stoker", "run", input, "-o", output, "--model", model)).exits(1, holder)
		s.job.kill()
		s.replaceWorker()
		requireResumed(t, s.elsewhere(input, "-o", output))
		requireFinished(t, output, want)
		s.awaitClean()
	})

	t.Run("after Ctrl-C, and not with another input, option or model", func(t *testing.T) {
		t.Parallel()
		output, reportPath := scratch(t, "out.jsonl"), scratch(t, "report.json")
		f := newFleet(t)
		f.model = scratch(t, "bert-embed")
		must(t, os.CopyFS(f.model, os.DirFS(model)))
		s := startStuckJob(f, input, output, stuckAt)
		s.job.signal(syscall.SIGINT)
		s.job.exits(1, "interrupted", "run the same command again")
		requireAbsent(t, output)
		run := func(input, output string, args ...string) *process {
			return start(t, command("stoker", append([]string{"run", input, "-o", output, "--model", f.model, "--report", reportPath}, args...)...))
		}
		run(writeRows(t, rows+1), output).exits(1, "cannot resume", "the input has changed", "--overwrite")
		run(input, output, "--max-length=8").exits(1, "cannot resume", "--max-length was not set and is now 8", "--overwrite")

		restarted := scratch(t, "out.jsonl")
		must(t, os.CopyFS(filepath.Dir(restarted), os.DirFS(filepath.Dir(output))))
		original := scratch(t, "original")
		must(t, os.Rename(f.model, original))
		must(t, os.Rename(fineTune(t, model), f.model))
		run(input, output).exits(1, "cannot resume", "the model "+f.model+" has changed", "--overwrite")
		run(input, restarted, "--overwrite").exits(0)
		requireFinished(t, restarted, readJSONLines(t, undisturbed(t, input, f.model)))

		f.model = original
		run(input, output).exits(0)
		requireResumed(t, readReport(t, reportPath))
		requireFinished(t, output, want)
	})

	t.Run("after a full disk", func(t *testing.T) {
		t.Parallel()
		f, output := newFleet(t), scratch(t, "out.jsonl")
		f.preprocessor()
		f.worker()
		// A limit on a file's size refuses a write as a full disk does, and needs no privilege. It is
		// in blocks of 512 bytes, and leaves room for half the output and for the smaller checkpoint.
		info, err := os.Stat(wantPath)
		must(t, err)
		submit := f.command("producer", "submit", input, "-o", output)
		limited := exec.Command("sh", append([]string{"-c", fmt.Sprintf(`ulimit -f %d && exec "$@"`, info.Size()/2/512), "sh"}, submit.Args...)...)
		start(t, limited).exits(1, "file too large", "run the same command again")
		requireAbsent(t, output)
		requireResumed(t, f.elsewhere(input, "-o", output))
		requireFinished(t, output, want)
	})
}

// killWithASegmentOvertaken kills a producer whose last rows are in the bucket, and some before them still on their way.
func killWithASegmentOvertaken(t *testing.T, server *buckettest.Server) {
	const rows = 3000
	input, output := writeRows(t, rows), server.URL+"/overtaken/out.jsonl"
	s := startStuckJob(newFleet(t), input, output, 600)
	var sent, landed atomic.Int64
	server.Inject(func(w http.ResponseWriter, r *http.Request, backend http.Handler) {
		isSegment := buckettest.IsUpload(r) && strings.Contains(r.URL.Path, "/overtaken/") && strings.HasSuffix(r.URL.Path, ".segment")
		if isSegment && sent.Add(1) == 1 {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			return
		}
		if backend.ServeHTTP(w, r); isSegment {
			landed.Add(1)
		}
	})
	s.stuckWorker.kill()
	s.stuckWorker = s.slowWorker(0, fmt.Sprint("--late-row=", rows-1), "--late-by=1h")
	eventually(t, "a segment is held up", func() bool { return sent.Load() > 0 })
	s.replaceWorker()
	eventually(t, "a later segment has landed", func() bool { return landed.Load() > 0 })
	s.job.kill()
	requireAbsent(t, output)
	requireResumed(t, s.elsewhere(input, "-o", output))
	requireFinished(t, output, readJSONLines(t, undisturbed(t, input, s.model)))
}

func TestOneRunHoldsItsOutputAgainstAnother(t *testing.T) {
	t.Parallel()
	input, output, model := writeRows(t, 10), scratch(t, "out.jsonl"), testenv.Tiny("bert-embed")
	holder := command("stoker", "run", "-", "--input-format=csv", "-o", output, "--model", model)
	stdin, err := holder.StdinPipe()
	must(t, err)
	first := start(t, holder)
	eventually(t, "the first run holds the output", func() bool {
		segments, _ := filepath.Glob(filepath.Join(filepath.Dir(output), ".stoker", "*", "*.segment"))
		return len(segments) > 0 || !first.running()
	})
	second := start(t, command("stoker", "run", input, "-o", output, "--model", model)).exits(1, "another producer is writing it")
	if strings.Contains(second.stderr.String(), "model loaded") {
		t.Error("the second run loaded its model before it refused")
	}
	rows, err := os.ReadFile(input)
	must(t, err)
	_, err = stdin.Write(rows)
	must(t, errors.Join(err, stdin.Close()))
	first.exits(0)
	requireFinished(t, output, readJSONLines(t, undisturbed(t, input, model)))
}
