// Package integration tests stoker's programs as real processes, on a real broker.
package integration

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
)

// patience is the longest wait for anything. Only a failing test waits it out.
const patience = 90 * time.Second

var binDir string

func TestMain(m *testing.M) {
	// These tests mostly wait, so more run at once than there are cores. A -parallel flag still wins.
	_ = flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0)))
	os.Exit(func() int {
		// STOKER_TEST_BIN names a folder that keeps the programs between runs, which spares linking them.
		if binDir = os.Getenv("STOKER_TEST_BIN"); binDir == "" {
			var err error
			if binDir, err = os.MkdirTemp("", "stoker-bin-"); err != nil {
				panic(err)
			}
			defer os.RemoveAll(binDir)
		}
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binDir+"/", "./cmd/...", "./integration/simworker", "github.com/nats-io/nats-server/v2")
		build.Dir = testenv.Root()
		if output, err := build.CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "cannot build the programs: %v\n%s", err, output)
			return 1
		}
		return m.Run()
	}())
}

// dependOnSources looks at every source file, which is how go test learns that a change in a program
// must not leave a cached pass.
var dependOnSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(testenv.Root(), func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == ".git" {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
})

// command is one of the built programs, not yet started.
func command(program string, args ...string) *exec.Cmd {
	dependOnSources()
	cmd := exec.Command(filepath.Join(binDir, program), args...)
	cmd.Env = append(os.Environ(), "STOKER_DEVICE=cpu")
	return cmd
}

// process is a running program. It is killed when its test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	exited chan struct{}
	stdout output
	stderr output
}

type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stderr = &p.stderr; cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait reads the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if log := p.stderr.String(); t.Failed() {
			t.Logf("%s:\n%s", strings.Join(cmd.Args, " "), log[max(0, len(log)-2000):])
		}
	})
	return p
}

// signal returns from a SIGSTOP only once every thread has stopped, since one may go on for a while.
func (p *process) signal(sig syscall.Signal) {
	_ = p.cmd.Process.Signal(sig) // it may have exited
	if sig != syscall.SIGSTOP {
		return
	}
	eventually(p.t, "the process stops", func() bool {
		threads, _ := filepath.Glob(filepath.Join("/proc", pid(p), "task", "*", "stat"))
		for _, thread := range threads {
			if stat, err := os.ReadFile(thread); err == nil && !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return true
	})
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// exits waits for the process to end with the given status, and with each phrase on standard error.
func (p *process) exits(status int, phrases ...string) *process {
	p.t.Helper()
	eventually(p.t, p.cmd.Path+" exits", func() bool { return !p.running() })
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v exited with %d, want %d", p.cmd.Args, got, status)
	}
	return p.logs(phrases...)
}

// logs waits for each phrase on standard error.
func (p *process) logs(phrases ...string) *process {
	p.t.Helper()
	for _, phrase := range phrases {
		eventually(p.t, fmt.Sprintf("%s logs %q", p.cmd.Path, phrase), func() bool {
			running := p.running()
			found := strings.Contains(p.stderr.String(), phrase)
			if !found && !running {
				p.t.Fatalf("%v ended without logging %q", p.cmd.Args, phrase)
			}
			return found
		})
	}
	return p
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out before: %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var lastPort struct {
	sync.Mutex
	number int
}

// freeAddress is below the ephemeral ports, so that no connection takes it while its server restarts.
func freeAddress(t *testing.T) string {
	t.Helper()
	lastPort.Lock()
	defer lastPort.Unlock()
	for range 1000 {
		lastPort.number++
		address := fmt.Sprint("127.0.0.1:", 12000+(os.Getpid()*500+lastPort.number)%20000)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}

func pid(p *process) string { return strconv.Itoa(p.cmd.Process.Pid) }
