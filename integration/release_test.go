package integration

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
)

// release is the commit whose stored data and programs must go on working.
const release = "c241b3d"

// buildRelease builds a commit's programs from the history. They are then named COMMIT/PROGRAM.
func buildRelease(t *testing.T, commit string, packages ...string) {
	t.Helper()
	if exec.Command("git", "-C", testenv.Root(), "cat-file", "-e", commit+"^{commit}").Run() != nil {
		t.Skipf("needs git, and commit %s in this checkout's history", commit)
	}
	const script = `mkdir -p "$2/source" && git archive "$1" | tar -x -C "$2/source" && cd "$2/source" &&
		shift 2 && go build -buildvcs=false -ldflags='-s -w' -o ../ "$@"`
	build := exec.Command("sh", append([]string{"-c", script, "sh", commit, filepath.Join(binDir, commit)}, packages...)...)
	build.Dir = testenv.Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("cannot build %s: %v\n%s", commit, err, output)
	}
}

func TestTheReleasedProducerWorksWithTodaysServices(t *testing.T) {
	t.Parallel()
	buildRelease(t, release, "./cmd/producer")
	for _, j := range referenceJobs {
		t.Run(j.model, func(t *testing.T) {
			f, dir := j.newFleet(t), j.folder(t)
			f.preprocessor()
			f.worker()
			j.submit(f, release+"/producer", dir, "in.jsonl", "-o", "out.jsonl").exits(0)
			j.requireReference(t, readJSONLines(t, filepath.Join(dir, "out.jsonl")))
			f.awaitClean()
		})
	}
}
