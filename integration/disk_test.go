package integration

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// canMount is true where a process may have a mount namespace of its own, which needs no privilege.
var canMount = sync.OnceValue(func() bool {
	return exec.Command("unshare", "--user", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", os.TempDir()).Run() == nil
})

// smallDisk is a folder on a file system of its own, which only the test's processes know of.
type smallDisk struct {
	t   *testing.T
	dir string
}

// newSmallDisk takes tmpfs's options, such as size=1m.
func newSmallDisk(t *testing.T, options string) *smallDisk {
	t.Helper()
	if !canMount() {
		t.Skip("needs unshare and user namespaces, to make a small disk")
	}
	dir := t.TempDir()
	const script = `mount -t tmpfs -o "$1" none "$2" && echo mounted >&2 && exec sleep 86400`
	holder := start(t, exec.Command("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh", options, dir)).logs("mounted")
	return &smallDisk{t, filepath.Join("/proc", pid(holder), "root", dir)}
}

// fill takes all the space that is free now. It may be called again, for what has been freed since.
func (d *smallDisk) fill() {
	file, err := os.OpenFile(filepath.Join(d.dir, "filler"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(d.t, err)
	defer file.Close()
	for zeros := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(zeros)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}
}

func (d *smallDisk) free() { must(d.t, os.Remove(filepath.Join(d.dir, "filler"))) }

func TestARunWithATinyTMPDIRStopsAndResumes(t *testing.T) {
	t.Parallel()
	input, model := writeRows(t, scenarioRows), testenv.Tiny("bert-embed")
	want := undisturbed(t, input, model)
	for name, options := range map[string]string{"while it starts": "size=12k", "in the job": "size=200k"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output := scratch(t, "out.jsonl")
			run := func(tmpdir string) *process {
				cmd := command("stoker", "run", input, "-o", output, "--model", model)
				cmd.Env = append(cmd.Env, "TMPDIR="+tmpdir)
				return start(t, cmd)
			}
			run(newSmallDisk(t, options).dir).exits(1, "the broker is at a limit", "point TMPDIR elsewhere")
			requireAbsent(t, output)
			run(t.TempDir()).exits(0)
			requireSameOutput(t, output, want)
		})
	}
}

func TestARunThatWaitsForItsBrokersDiskStopsAtSIGTERM(t *testing.T) {
	t.Parallel()
	cmd := command("stoker", "run", writeRows(t, 5), "-o", scratch(t, "out.jsonl"), "--model", testenv.Tiny("bert-embed"))
	cmd.Env = append(cmd.Env, "TMPDIR="+newSmallDisk(t, "size=12k").dir)
	run := start(t, cmd).logs("model loaded")
	run.signal(syscall.SIGTERM)
	if log := run.exits(1, "stopped before the fleet had started").stderr.String(); strings.Contains(log, "TMPDIR") {
		t.Errorf("it went on until it gave up by itself:\n%s", log)
	}
}

func TestProbesFailWhileTheBrokerCannotKeepPublishedJobs(t *testing.T) {
	t.Parallel()
	// A file can still grow to the end of its last page. Small jobs mostly fit there, and their larger statuses do not.
	t.Run("their statuses", func(t *testing.T) { testProbesOnAFullDisk(t, "") })
	t.Run("the jobs themselves", func(t *testing.T) { testProbesOnAFullDisk(t, strings.Repeat(" ", 100_000)) })
}

func testProbesOnAFullDisk(t *testing.T, padding string) {
	t.Parallel()
	disk, root := newSmallDisk(t, "size=8m"), dataRoot(t, 5, "in.csv")
	f := fleetOn(t, newServerIn(t, disk.dir, "", ""))
	gateway, metrics := api{t: t, address: freeAddress(t)}, freeAddress(t)
	f.preprocessor()
	f.worker()
	f.serve("--data-root", root, "--http", gateway.address, "--metrics", metrics)
	gateway.awaitHealth(http.StatusOK)

	f.publish("first", `"input":"in.csv","output":"first.csv"`)
	f.jobEnds("first", messages.Done, "")
	disk.fill()
	for _, id := range strings.Fields("a b c d e f g h i j k l m n o p") {
		f.publish(id, `"input":"in.csv","output":"`+id+`.csv"`+padding)
	}
	gateway.awaitHealth(http.StatusServiceUnavailable)
	if status, body := get(t, metrics, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "no space left on device") {
		t.Fatalf("/readyz gave %d %s", status, body)
	}

	disk.free()
	f.broker.kill()
	f.broker.start(t)
	gateway.awaitHealth(http.StatusOK)
	f.submit(filepath.Join(root, "in.csv"), "-o", filepath.Join(root, "after.csv"), "--detach", "--id=after").exits(0)
	f.jobEnds("after", messages.Done, "")
}
