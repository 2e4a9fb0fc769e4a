package generate

import (
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
)

func ofLength(length int) Prompt { return Prompt{IDs: slices.Repeat([]int32{int32(length)}, length)} }

// testCrowdedSlots has outputs that outgrow their slots twice, on shelves that hold only two rows of that length.
func testCrowdedSlots(t *testing.T, f form) {
	plain, m := onCPU.open(t, testenv.Tiny("t5")), f.open(t, testenv.Tiny("t5"))
	for _, beams := range []int{1, 3} {
		rows, s := []Prompt{ofLength(3), ofLength(20), ofLength(5), ofLength(9)}, Settings{MaxNewTokens: 36, NumBeams: beams}
		crowded := m.resized(3*(1+2*beams), 100, 0)
		requireSame(t, "crowded", must(crowded.Generate(t.Context(), rows, s)), plainly(t.Context(), plain, rows, s))
		if stats := crowded.Stats(); stats.Preemptions == 0 || stats.Used > 0 {
			t.Errorf("with %d beams, the counts are %+v", beams, stats)
		}
	}
}

func TestCrowdedSlots(t *testing.T) {
	likeCUDA, likeWebGPU := offHost, offHost
	likeCUDA.ScatterElements, likeWebGPU.PlainAttention = true, true
	testCrowdedSlots(t, likeCUDA)
	testCrowdedSlots(t, likeWebGPU)
}

func TestCrowdedSlotsOnGPU(t *testing.T) { testCrowdedSlots(t, onGPU(t)) }

func TestARowThatFitsNoSlotFailsAlone(t *testing.T) {
	m := offHost.open(t, testenv.Tiny("t5")).resized(5, 100, 64)
	rows, short := []Prompt{ofLength(33), ofLength(32), ofLength(3)}, Settings{MaxNewTokens: 32}
	got, want := must(m.Generate(t.Context(), rows, short)), plainly(t.Context(), onCPU.open(t, testenv.Tiny("t5")), rows, short)
	requireSame(t, "those that just fit", got[1:], want[1:])
	for _, failed := range append(must(m.Generate(t.Context(), rows[1:], Settings{MaxNewTokens: 33})), got[0]) {
		if failed.Err == nil || !strings.Contains(failed.Err.Error(), "a source of 32 tokens and an output of 32: give the worker more --cache-memory") {
			t.Errorf("got %+v", failed)
		}
	}
}

func TestBeamsShareTheirSourceAndGreedyRowsCopyNothing(t *testing.T) {
	for _, beams := range []int{1, 4} {
		m, copied, widest := offHost.open(t, testenv.Tiny("t5")), 0, []int{0, 0}
		m.copier = spy{m.copier, func(in tensors) { copied += in[graph.CopyTo].Shape[0] }}
		m.step = spy{m.step, func(in tensors) { widest = in[graph.SourceSpread].Shape }}
		must(m.Generate(t.Context(), []Prompt{ofLength(3), ofLength(40)}, Settings{MaxNewTokens: 12, NumBeams: beams}))
		if !slices.Equal(widest, []int{3, beams}) || (copied == 0) != (beams == 1) {
			t.Errorf("%d beams read sources as %v, and %d slots were copied", beams, widest, copied)
		}
	}
}

func TestARequestNeedNotWaitForABatchsSlots(t *testing.T) {
	m := offHost.open(t, testenv.Tiny("t5"))
	lanes, _ := m.profile.Parallel()
	for range 2 * lanes {
		l := m.NewLane()
		r := l.Add(ofLength(3), &Settings{MaxNewTokens: 30}, 64)
		if _, err := l.Step(t.Context()); err != nil || r.generated() != 1 {
			t.Fatalf("after a step the row has %d tokens: %v", r.generated(), err)
		}
	}
}
