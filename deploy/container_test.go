package deploy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// spec is what compose or Kubernetes says of a container.
type spec struct {
	// target is the image's stage in the Dockerfile.
	target string
	args   []string
	env    map[string]string
	// mounts gives the file or folder here for each path in the container.
	mounts      map[string]string
	dir         string
	healthcheck []string
	// user is "uid:gid". Only a test that runs as root can follow it.
	user string
}

// container is a spec running as a process, with its own environment only. Its paths are moved to
// folders here and its ports to free ones on loopback.
type container struct {
	spec
	t      *testing.T
	broker *container
	ports  map[string]string
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts a container. The host called nats is broker, which is nil for the broker itself.
func launch(t *testing.T, s spec, broker *container) *container {
	t.Helper()
	c := &container{spec: s, t: t, broker: broker, ports: map[string]string{}, exited: make(chan struct{})}
	c.env, c.mounts = map[string]string{}, maps.Clone(s.mounts)
	programs := openFolder(t)
	c.mounts["/opt/stoker"] = programs
	for _, layer := range lineage(s.target) {
		maps.Copy(c.env, layer.env)
		c.args = slices.Concat(layer.entrypoint, c.args)
		if c.healthcheck == nil {
			c.healthcheck = layer.healthcheck
		}
		for _, words := range layer.copies {
			from := filepath.Join(built, strings.TrimPrefix(words[0], "--from="), strings.TrimPrefix(words[1], "/out/"))
			link := os.Link
			if info, err := os.Stat(from); err == nil && info.IsDir() {
				link = os.Symlink
			}
			must(t, link(from, c.local(words[2])))
		}
	}
	maps.Copy(c.env, s.env)
	// With no pip to be found, a worker can use only the libraries of its image.
	c.env["PATH"], c.env["TMPDIR"] = programs, "/tmp"
	if broker == nil {
		config := c.local(c.args[2])
		moved := filepath.Join(programs, "nats.conf")
		must(t, os.WriteFile(moved, []byte(c.local(read(t, config))), 0o644))
		c.args = slices.Concat([]string{filepath.Join(built, c.args[0]), c.args[1], moved}, c.args[3:], []string{"--addr", "127.0.0.1"})
	}

	var log bytes.Buffer
	c.cmd = exec.Command(c.local(c.args[0]), c.locals(c.args[1:])...)
	c.cmd.Env, c.cmd.Dir, c.cmd.Stderr = c.locals(assignments(c.env)), cmp.Or(c.local(c.dir), programs), &log
	if s.user != "" && os.Geteuid() == 0 {
		c.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: new(idsOf(t, s.user))}
	}
	must(t, c.cmd.Start())
	go func() {
		_ = c.cmd.Wait() // wait reads the status
		close(c.exited)
	}()
	t.Cleanup(func() {
		_ = c.cmd.Process.Kill() // it may have ended
		if <-c.exited; t.Failed() {
			t.Logf("%v:\n%s", c.cmd.Args, &log)
		}
	})
	return c
}

// openFolder is a temporary folder that every user can look into.
func openFolder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	return dir
}

func idsOf(t *testing.T, user string) (ids syscall.Credential) {
	t.Helper()
	_, err := fmt.Sscanf(user, "%d:%d", &ids.Uid, &ids.Gid)
	must(t, err)
	return ids
}

// place matches an absolute path, the broker's address, or one of the stack's ports.
var place = regexp.MustCompile(`(^|[= ])/[\w./-]+|\bnats(\.\w+\.svc)?:\d+|(\b127\.0\.0\.1:|(^|=):|port: )(4222|8222|8080|9090)\b`)

// local turns the container's paths and addresses in text into those here.
func (c *container) local(text string) string {
	return place.ReplaceAllStringFunc(text, func(match string) string {
		if before, path, found := strings.Cut(match, "/"); found {
			for inside, here := range c.mounts {
				if rest, under := strings.CutPrefix("/"+path+"/", inside+"/"); under && !strings.HasPrefix("/"+path, os.TempDir()+"/") {
					return before + filepath.Join(here, rest)
				}
			}
			return match
		}
		before, port := match[:len(match)-4], match[len(match)-4:]
		switch {
		case strings.HasPrefix(before, "nats"):
			return c.broker.address(port)
		case before == "port: ":
			return before + strings.TrimPrefix(c.address(port), "127.0.0.1:")
		case before == "=:":
			return "=" + c.address(port)
		}
		return c.address(port)
	})
}

func (c *container) locals(texts []string) (moved []string) {
	for _, text := range texts {
		moved = append(moved, c.local(text))
	}
	return moved
}

// address is where one of the container's ports is.
func (c *container) address(port string) string {
	if c.ports[port] == "" {
		c.ports[port] = freeAddress(c.t)
	}
	return c.ports[port]
}

func (c *container) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// await fails at once if the container ends first.
func (c *container) await(what string, done func() bool) *container {
	c.t.Helper()
	eventually(c.t, c.target+" "+what, func() bool {
		if !c.running() {
			c.t.Fatalf("%s ended before it %s", c.target, what)
		}
		return done()
	})
	return c
}

func (c *container) healthy() *container {
	c.t.Helper()
	return c.await("passes its health check", func() bool {
		return exec.Command(c.healthcheck[0], c.locals(c.healthcheck[1:])...).Run() == nil
	})
}

func (c *container) succeeds() {
	c.t.Helper()
	eventually(c.t, c.target+" ends", func() bool { return !c.running() })
	if !c.cmd.ProcessState.Success() {
		c.t.Fatalf("%s ended with %v", c.target, c.cmd.ProcessState)
	}
}

func (c *container) stop() {
	c.t.Helper()
	must(c.t, c.cmd.Process.Signal(syscall.SIGTERM))
	c.succeeds()
}
