package producer

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/fleet/gpuworker"
	"github.com/stoker/stoker/internal/fleet/journal"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testfleet"
	"github.com/stoker/stoker/messages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fleet is a real broker, preprocessor and worker, and a temporary working folder.
type fleet struct {
	t        testing.TB
	conn     *nats.Conn
	model    *gatedModel
	services *testfleet.Fleet
}

// gatedModel is a real model that holds back the rows from a given number on.
type gatedModel struct {
	gpuworker.Executor
	stopAt   atomic.Int64
	computed atomic.Int64
}

func (g *gatedModel) NewRunner() schedule.Runner { return &schedule.OnePass{Run: g.Run} }

func (g *gatedModel) Run(ctx context.Context, slice *messages.Batch) ([]messages.Outcome, error) {
	for stop := g.stopAt.Load(); stop > 0 && slices.Max(slice.Rows) >= stop && ctx.Err() == nil; stop = g.stopAt.Load() {
		time.Sleep(time.Millisecond)
	}
	g.computed.Add(int64(len(slice.Rows)))
	return schedule.RunAll(ctx, g.Executor.NewRunner(), slice)
}

func newFleet(t testing.TB, tiny string) *fleet {
	t.Helper()
	return fleetOf(t, testfleet.Load(t, testenv.Tiny(tiny)))
}

func fleetOf(t testing.TB, replica gpuworker.Replica) *fleet {
	t.Helper()
	services, gated := testfleet.New(t), &gatedModel{Executor: replica.Model}
	replica.Model = gated
	services.ServeReplica("tiny", "", replica)
	t.Chdir(t.TempDir())
	return &fleet{t: t, conn: services.Conn, model: gated, services: services}
}

func job(output string, inputs ...string) Job {
	return Job{Flags: Flags{Input: inputs, Output: output}, Model: "tiny"}
}

func with(j Job, change func(*Flags)) Job {
	change(&j.Flags)
	return j
}

func overwriting(j Job) Job { return with(j, func(f *Flags) { f.Overwrite = true }) }

func (f *fleet) run(j Job) Summary {
	f.t.Helper()
	summary, err := Run(f.t.Context(), f.conn, j)
	must(f.t, err)
	return summary
}

func (f *fleet) fails(j Job, phrases ...string) {
	f.t.Helper()
	_, err := Run(f.t.Context(), f.conn, j)
	requireError(f.t, err, phrases...)
}

// interrupt holds the model back at a row, and stops the job once reached is true.
func (f *fleet) interrupt(j Job, row int64, reached func() bool) {
	f.t.Helper()
	f.model.stopAt.Store(row)
	defer f.model.stopAt.Store(0)
	ctx, cancel := context.WithCancel(f.t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := Run(ctx, f.conn, j)
		ended <- err
	}()
	for deadline := time.Now().Add(time.Minute); !reached() && len(ended) == 0 && time.Now().Before(deadline); {
		time.Sleep(2 * time.Millisecond)
	}
	cancel()
	requireError(f.t, <-ended, "interrupted", "run the same command again")
}

// journaled is true once an output's journal has a segment after its first.
func journaled(output string) func() bool {
	return func() bool {
		segments, _ := filepath.Glob(filepath.Join(journal.Folder(output), "*.segment"))
		return len(segments) > 1
	}
}

func checkpointedRows(t testing.TB, output string) int64 {
	t.Helper()
	state, err := journal.Inspect(t.Context(), output)
	must(t, err)
	return state.Rows
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireError(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func write(t testing.TB, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(content), 0o666))
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// numbered is a CSV file whose ids run from first, and whose texts all differ.
func numbered(first, rows int) string {
	csv := []byte("id,text\n")
	for id := first; id < first+rows; id++ {
		csv = fmt.Appendf(csv, "%d,parcel %d came late\n", id, id)
	}
	return string(csv)
}

// tree lists the files under dir, hidden ones too, and any empty folder.
func tree(t testing.TB, dir string) (names []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if inside, _ := os.ReadDir(filepath.Join(dir, path)); len(inside) == 0 && path != "." {
			names = append(names, path)
		}
		return err
	}))
	return names
}

func visible(t testing.TB, dir string) []string {
	return slices.DeleteFunc(tree(t, dir), func(name string) bool { return strings.Contains(name, ".stoker/") })
}

// result is a row of JSON Lines output from a classifier.
type result struct {
	ID, Text, Label, Error, Worker, Path, Output string
	Score                                        float64
}

func results(t testing.TB, paths ...string) []result { return jsonRows[result](t, paths...) }

func jsonRows[T any](t testing.TB, paths ...string) (rows []T) {
	t.Helper()
	for _, path := range paths {
		for line := range strings.Lines(read(t, path)) {
			var row T
			must(t, json.Unmarshal([]byte(line), &row))
			rows = append(rows, row)
		}
	}
	return rows
}

func requireSameResults(t testing.TB, got, want []result) {
	t.Helper()
	equal(t, "rows", len(got), len(want))
	for i, row := range got {
		if gap := row.Score - want[i].Score; -1e-5 < gap && gap < 1e-5 {
			row.Score = want[i].Score
		}
		if row != want[i] {
			t.Fatalf("row %d is %+v, want %+v", i, row, want[i])
		}
	}
}
