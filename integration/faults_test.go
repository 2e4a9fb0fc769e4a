package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
)

const (
	scenarioRows = 6000
	batchDelay   = 40 * time.Millisecond
)

// scenario is a job in flight on two preprocessors and two workers.
type scenario struct {
	*fleet
	input, output          string
	job                    *process
	preprocessors, workers [2]*process
	// caches are the workers' own.
	caches [2]string
	// brokerDisk and outputDisk are set where a disk may fill.
	brokerDisk, outputDisk *smallDisk
	// mayRefuse counts the full disks that have not stopped the job yet, and refusals those that have.
	mayRefuse, refusals int
}

func startScenario(f *fleet, input string) *scenario {
	return (&scenario{fleet: f, input: input}).start()
}

func (s *scenario) start() *scenario {
	for i := range 2 {
		s.caches[i] = emptyCache(s.t)
		s.startPreprocessor(i)
		s.startWorker(i)
	}
	s.newJob()
	s.midJob(s.job)
	return s
}

func (s *scenario) startPreprocessor(i int) {
	s.preprocessors[i] = s.preprocessor("--batch-tokens=1500")
}
func (s *scenario) startWorker(i int) {
	s.workers[i] = s.slowWorker(batchDelay, "--cache", s.caches[i])
}
func (s *scenario) startProducer() { s.job = s.submit(s.input, "-o", s.output) }

func (s *scenario) newJob() {
	s.output, s.mayRefuse = filepath.Join(s.t.TempDir(), "out.jsonl"), 0
	if s.outputDisk != nil {
		s.output = filepath.Join(s.outputDisk.dir, "out.jsonl")
		must(s.t, os.RemoveAll(s.output))
	}
	s.startProducer()
}

// pause is a real wait, since the fault is that time passes.
func pause(p *process) {
	p.signal(syscall.SIGSTOP)
	time.Sleep(ackWait * 3 / 2)
	p.signal(syscall.SIGCONT)
}

type fault struct {
	name  string
	cause func(*scenario)
}

// faults each happen once in a scenario of their own, and again at random in the mix.
var faults = []fault{
	{"cached weights garbled", func(s *scenario) { s.damageCache(0, "weights.bin", garble) }},
	{"worker killed", func(s *scenario) { s.workers[0].kill(); s.startWorker(0) }},
	{"worker stopped past the ack wait", func(s *scenario) { pause(s.workers[1]) }},
	{"worker terminated", func(s *scenario) { s.workers[0].signal(syscall.SIGTERM); s.workers[0].exits(0); s.startWorker(0) }},
	{"every worker gone and back", func(s *scenario) {
		s.workers[0].kill()
		s.workers[1].kill()
		s.startWorker(0)
		s.startWorker(1)
	}},
	{"preprocessors killed", func(s *scenario) {
		for i := range 2 {
			s.preprocessors[i].kill()
			s.startPreprocessor(i)
		}
	}},
	{"preprocessor stopped past the ack wait", func(s *scenario) { pause(s.preprocessors[0]) }},
	{"producer killed", func(s *scenario) {
		s.job.kill()
		if _, err := os.Stat(s.output); err != nil { // or it had just finished
			s.startProducer()
		}
	}},
	{"producer stopped past the ack wait", func(s *scenario) { pause(s.job); pause(s.job); pause(s.job) }},
	{"broker restarted", func(s *scenario) { s.broker.kill(); s.broker.start(s.t) }},
	{"broker stopped past the ack wait", func(s *scenario) { pause(s.broker.process) }},
	{"broker store deleted", func(s *scenario) {
		s.broker.kill()
		must(s.t, os.RemoveAll(s.broker.store))
		s.broker.start(s.t)
	}},
	{"broker store rolled back", func(s *scenario) { s.rollBack("") }},
	// The consumers then remember sequence numbers that their streams have not reached.
	{"broker messages rolled back without their consumers", func(s *scenario) { s.rollBack("msgs") }},
	{"malformed messages", func(s *scenario) {
		streams := s.js.StreamNames(s.t.Context())
		for stream := range streams.Name() {
			run, ok := strings.CutPrefix(stream, "STOKER_RESULTS_")
			if !ok {
				continue
			}
			for i, junk := range []string{"", "not msgpack", "\x81\xa4rows\xdd\xff\xff\xff\xff", "\x82\xa7version\x01\xa4rows\x91\x01"} {
				for _, prefix := range []string{"chunks.bert-embed", "batches.bert-embed", "results"} {
					must(s.t, s.conn.Publish(fmt.Sprintf("stoker.%s.%s.junk-%d", prefix, run, i), []byte(junk)))
				}
			}
		}
	}},
}

// rollBack copies the broker's store, lets the job go on, and restarts the broker on the copy. With
// a folder name, only that folder of each stream goes back.
func (s *scenario) rollBack(folder string) {
	saved := s.broker.store + "-saved"
	defer os.RemoveAll(saved)
	s.broker.kill()
	must(s.t, os.CopyFS(saved, os.DirFS(s.broker.store)))
	s.broker.start(s.t)
	eventually(s.t, "the broker is back", func() bool { return s.queue("BATCHES").Name != "" })
	from := s.queue("BATCHES").Delivered.Stream
	eventually(s.t, "the job goes on", func() bool { return !s.job.running() || s.queue("BATCHES").Delivered.Stream > from+15 })
	s.broker.signal(syscall.SIGINT)
	<-s.broker.exited
	parts := []string{saved}
	if folder != "" {
		parts, _ = filepath.Glob(filepath.Join(saved, "jetstream", "*", "streams", "STOKER_*", folder))
	}
	for _, part := range parts {
		target := s.broker.store + strings.TrimPrefix(part, saved)
		if _, err := os.Stat(target); err == nil {
			must(s.t, os.RemoveAll(target))
			must(s.t, os.Rename(part, target))
		}
	}
	s.broker.start(s.t)
}

func (s *scenario) requireExact(want string) {
	s.t.Helper()
	eventually(s.t, "the job ends", s.hasEnded)
	s.job.exits(0)
	requireSameOutput(s.t, s.output, want)
	for _, service := range append(s.preprocessors[:], s.workers[:]...) {
		if !service.running() {
			s.t.Fatalf("%v has exited", service.cmd.Args)
		}
	}
}

func TestTheOutputIsExactAfter(t *testing.T) {
	t.Parallel()
	input := writeRows(t, scenarioRows)
	want := undisturbed(t, input, testenv.Tiny("bert-embed"))
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			s := startScenario(newFleet(t), input)
			fault.cause(s)
			s.requireExact(want)
			s.awaitClean()
		})
	}
	for _, fault := range diskFaults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			s := onSmallDisks(t, input).start()
			fault.cause(s)
			if s.requireExact(want); s.refusals != 1 {
				t.Errorf("the job stopped %d times", s.refusals)
			}
			s.awaitClean()
		})
	}
	for _, fault := range linkFaults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			link := f.throughProxy()
			s := startScenario(f, input)
			fault.cause(link)
			s.requireExact(want)
			s.awaitClean()
		})
	}
	t.Run("a cluster loses its leader", func(t *testing.T) {
		t.Parallel()
		f, servers := newCluster(t)
		s := startScenario(f, input)
		stream, err := f.js.Stream(t.Context(), "STOKER_BATCHES_bert-embed")
		must(t, err)
		if info := stream.CachedInfo(); info.Config.Replicas != 3 {
			t.Fatalf("the stream has %d replicas", info.Config.Replicas)
		}
		servers[stream.CachedInfo().Cluster.Leader].kill()
		s.requireExact(want)
	})
}
