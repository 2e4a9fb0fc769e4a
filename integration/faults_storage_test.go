package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// onSmallDisks is a scenario that has not started, whose broker and output each have a disk that can fill.
func onSmallDisks(t *testing.T, input string) *scenario {
	s := &scenario{input: input, brokerDisk: newSmallDisk(t, "size=64m"), outputDisk: newSmallDisk(t, "size=16m")}
	s.fleet = fleetOn(t, newServerIn(t, s.brokerDisk.dir, "", ""))
	return s
}

var diskFaults = []fault{
	{"broker's disk full", func(s *scenario) { s.fillUntilTheJobEnds(s.brokerDisk) }},
	{"output's disk full", func(s *scenario) { s.fillUntilTheJobEnds(s.outputDisk) }},
}

// fillUntilTheJobEnds also takes what the job frees. The job may end either way, but must not wait.
func (s *scenario) fillUntilTheJobEnds(disk *smallDisk) {
	s.mayRefuse++
	eventually(s.t, "the job ends on a full disk", func() bool {
		disk.fill()
		time.Sleep(5 * time.Millisecond)
		return !s.job.running()
	})
	disk.free()
	s.hasEnded()
}

// hasEnded resumes a job that a full disk has stopped, if it said so and left no output.
func (s *scenario) hasEnded() bool {
	if s.job.running() {
		return false
	}
	if s.job.cmd.ProcessState.ExitCode() != 1 || s.mayRefuse == 0 {
		return true
	}
	s.job.exits(1, "space") // one that is stopped as it starts has nothing to resume
	requireAbsent(s.t, s.output)
	s.mayRefuse, s.refusals = s.mayRefuse-1, s.refusals+1
	s.startProducer()
	return false
}

// shortFiles are only in the mix, since they are mended as garbled weights are.
var shortFiles = []fault{
	{"cached weights cut short", func(s *scenario) { s.damageCache(1, "weights.bin", cutShort) }},
	{"cached graph cut short", func(s *scenario) { s.damageCache(0, "model.onnx", cutShort) }},
}

// garble changes the sign of every hundredth number, so that no row could come out right by luck.
func garble(data []byte) []byte {
	for i := 3; i < len(data); i += 400 {
		data[i] ^= 0x80
	}
	return data
}

func cutShort(data []byte) []byte { return data[:len(data)/2] }

// damageCache kills a worker, and starts it again on a cache with a damaged file.
func (s *scenario) damageCache(worker int, name string, damage func([]byte) []byte) {
	s.workers[worker].kill()
	files, _ := filepath.Glob(filepath.Join(s.caches[worker], "graphs", "*", name))
	if len(files) != 1 {
		s.t.Fatalf("the cache has %v", files)
	}
	must(s.t, os.WriteFile(files[0], damage(readFile(s.t, files[0])), 0o600))
	s.startWorker(worker)
}
