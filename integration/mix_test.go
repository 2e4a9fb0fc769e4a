package integration

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
)

var (
	mixFaults = flag.Int("faults", 8, "faults in the random mix")
	mixSeed   = flag.Uint64("seed", 1, "seed of the random mix")
)

// Faults follow each other without waiting for the fleet to recover, through as many jobs as it takes.
func TestTheOutputIsExactAfterARandomMixOfFaults(t *testing.T) {
	t.Parallel()
	input := writeRows(t, 2*scenarioRows)
	want := undisturbed(t, input, testenv.Tiny("bert-embed"))
	f := newFleet(t)
	link := f.throughProxy()
	s := startScenario(f, input)
	random := rand.New(rand.NewPCG(*mixSeed, 0))
	jobs, counts := 1, map[string]int{}
	for range *mixFaults {
		time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
		if !s.job.running() {
			s.requireExact(want)
			s.newJob()
			s.midJob(s.job)
			jobs++
		}
		if i := random.IntN(len(faults) + len(linkFaults)); i < len(faults) {
			counts[faults[i].name]++
			faults[i].cause(s)
		} else {
			counts[linkFaults[i-len(faults)].name]++
			linkFaults[i-len(faults)].cause(link)
		}
	}
	s.requireExact(want)
	t.Logf("%d faults over %d jobs, each exact: %v", *mixFaults, jobs, counts)
}
