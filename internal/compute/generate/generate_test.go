package generate

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
)

var (
	anyToken = rapid.Int32Range(0, 99)
	anyRows  = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Prompt {
		return Prompt{IDs: rapid.SliceOfN(anyToken, 1, 20).Draw(t, "ids")}
	}), 2, 4)
	anySettings = rapid.Custom(func(t *rapid.T) Settings {
		return Settings{
			EOS:               append(rapid.SliceOfN(anyToken, 0, 2).Draw(t, "eos"), 1),
			MaxNewTokens:      rapid.IntRange(1, 20).Draw(t, "most"),
			MinNewTokens:      rapid.IntRange(0, 10).Draw(t, "least"),
			NumBeams:          rapid.IntRange(0, 3).Draw(t, "beams"),
			LengthPenalty:     rapid.Float64Range(-1, 2).Draw(t, "length penalty"),
			EarlyStopping:     config.EarlyStopping(rapid.IntRange(0, 2).Draw(t, "early")),
			RepetitionPenalty: rapid.SampledFrom([]float64{1, 1.3, 10, 0.3}).Draw(t, "repetition"),
			NoRepeatNGramSize: rapid.IntRange(0, 3).Draw(t, "n-gram"),
			Suppress:          rapid.SliceOfN(anyToken, 0, 60).Draw(t, "suppress"),
		}
	})
)

// plainly decodes each row alone, in an empty cache, from the logits of all tokens.
func plainly(ctx context.Context, m *Generator, rows []Prompt, s Settings) []Result {
	results := make([]Result, len(rows))
	for i := range rows {
		must(0, m.resized(1000, 1000, 0).each(ctx, rows[i:i+1], s, func(_ int, r *Row) { r.result, r.wanted = &results[i], m.Vocabulary }))
	}
	return results
}

// checkShortcuts has several lanes share a small cache, and rows that begin alike. It returns what they did in all.
func checkShortcuts(t *testing.T, name string, forms ...form) (all Stats) {
	plain := onCPU.open(t, testenv.Tiny(name))
	var models []*Generator
	for _, f := range forms {
		models = append(models, f.open(t, testenv.Tiny(name)))
	}
	rapid.Check(t, func(t *rapid.T) {
		rows, s, start := anyRows.Draw(t, "rows"), anySettings.Draw(t, "settings"), rapid.SliceOfN(anyToken, 0, 40).Draw(t, "start")
		for i := range rows {
			rows[i].IDs = slices.Concat(start, rows[i].IDs)
		}
		m := models[rapid.IntRange(0, len(models)-1).Draw(t, "form")]
		// Any row fits alone: its source, its prompt, and for each beam its output and a block to copy to.
		least := 1 + 60/m.Block + s.beams()*(3+20/m.Block)
		m = m.resized(least+rapid.IntRange(0, 4).Draw(t, "spare"), rapid.IntRange(1, 80).Draw(t, "budget"), rapid.SampledFrom([]int{0, 64}).Draw(t, "ahead"))
		got := make([][]Result, rapid.IntRange(1, 3).Draw(t, "lanes"))
		var lanes sync.WaitGroup
		for i := range got {
			lanes.Go(func() { got[i] = must(m.Generate(t.Context(), rows, s)) })
		}
		lanes.Wait()
		want, stats := plainly(t.Context(), plain, rows, s), m.Stats()
		for _, results := range got {
			requireSame(t, name, results, want)
		}
		if all.Reused, all.Preemptions = all.Reused+stats.Reused, all.Preemptions+stats.Preemptions; stats.Used > 0 || stats.Running > 0 || m.first != nil {
			t.Fatalf("afterwards the cache has %+v", stats)
		}
	})
	return all
}

func TestShortcutsDoNotChangeAnOutput(t *testing.T) {
	for _, name := range []string{"t5", "llama-generate"} {
		if did := checkShortcuts(t, name, onCPU, offHost); did.Preemptions == 0 || (did.Reused == 0) != (name == "t5") {
			t.Errorf("%s: the cases did only %+v", name, did)
		}
	}
}

// runs generates for some rows, and returns the tokens of each run of the step graph.
func runs(t *testing.T, m *Generator, rows []Prompt, s Settings) (results []Result, fed []int) {
	m.step = spy{m.step, func(in tensors) { fed = append(fed, in[graph.Tokens].Shape[0]) }}
	return must(m.Generate(t.Context(), rows, s)), fed
}

func sum(values []int) (total int) {
	for _, v := range values {
		total += v
	}
	return total
}

func TestFinishedRowsCostNothing(t *testing.T) {
	results, fed := runs(t, onCPU.open(t, testenv.Tiny("t5")), referenceRows(), Settings{EOS: []int32{1}, MaxNewTokens: 40})
	generated := 0
	for _, result := range results {
		generated += len(result.IDs)
	}
	if sum(fed) != generated {
		t.Errorf("%d tokens were fed for %d generated", sum(fed), generated)
	}
}

func TestAnInstructionIsComputedOnceAndInPieces(t *testing.T) {
	const instruction, own, count, budget, output = 250, 5, 40, 64, 4
	var rows []Prompt
	for i := range int32(count) {
		rows = append(rows, Prompt{IDs: append(slices.Repeat([]int32{50}, instruction), i, 7, 7, 7, 7)})
	}
	for name, f := range exactForms {
		m := f.open(t, testenv.Tiny("llama-generate")).resized(1000, budget, 64)
		_, fed := runs(t, m, rows, Settings{MaxNewTokens: output})
		if sum(fed) != instruction+count*(own+output-1) || slices.Max(fed) > budget || m.Stats().Reused != (count-1)*instruction {
			t.Errorf("%s: the steps had %v tokens, and the counts are %+v", name, fed, m.Stats())
		}
	}
}

func TestARowJoinsThoseThatAreRunning(t *testing.T) {
	m := onCPU.open(t, testenv.Tiny("llama-generate"))
	l, steps := m.NewLane(), 0
	long := l.Add(Prompt{IDs: []int32{5, 6, 7}}, &Settings{MaxNewTokens: 30}, 64)
	must(l.Step(t.Context()))
	short := l.Add(Prompt{IDs: []int32{8, 9}}, &Settings{MaxNewTokens: 3, NumBeams: 2}, 64)
	for ; !short.ended(); steps++ {
		must(l.Step(t.Context()))
	}
	if steps != 3 || long.generated() != 4 {
		t.Errorf("the second row took %d steps, and the first has %d tokens", steps, long.generated())
	}
}

func TestARowThatCannotFitFailsAlone(t *testing.T) {
	plain := onCPU.open(t, testenv.Tiny("llama-generate"))
	of := func(length int) Prompt { return Prompt{IDs: slices.Repeat([]int32{int32(length)}, length)} }
	for _, beams := range []int{1, 2} {
		rows, s := []Prompt{of(65), of(3), of(60), of(4)}, Settings{MaxNewTokens: 10, NumBeams: beams}
		got, want := must(plain.resized(4, 100, 64).Generate(t.Context(), rows, s)), plainly(t.Context(), plain, rows, s)
		for _, i := range []int{0, 2} { // the prompt, and the prompt with its output
			if want[i] = got[i]; got[i].Err == nil || !strings.Contains(got[i].Err.Error(), "--cache-memory") {
				t.Errorf("row %d gave %+v", i, got[i])
			}
		}
		requireSame(t, "the others", got, want)
	}
}

func TestGenerateStopsWithItsContext(t *testing.T) {
	m := onCPU.open(t, testenv.Tiny("t5"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m.step = spy{m.step, func(tensors) { cancel() }}
	if _, err := m.Generate(ctx, referenceRows(), Settings{MaxNewTokens: 1000}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestBadRowsFailAlone(t *testing.T) {
	m := onCPU.open(t, testenv.Tiny("t5"))
	rows := []Prompt{{}, {IDs: []int32{5000}}, {IDs: []int32{-1}}, {IDs: []int32{5}, Image: tensors{}}, {IDs: []int32{5}, Positions: []int32{0}}, {IDs: []int32{5}}}
	results := must(m.Generate(t.Context(), rows, Settings{MaxNewTokens: 2}))
	for i, cause := range []string{"no tokens", "token 5000", "token -1", "no images", "1 positions"} {
		if err := results[i].Err; err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	if good := results[len(rows)-1]; good.Err != nil || len(good.IDs) != 2 {
		t.Errorf("the good row gave %+v", good)
	}
	for cause, s := range map[string]Settings{
		"no room":            {MaxLength: 1},
		"forbid every token": {MaxNewTokens: 2, ForcedBOS: []int32{7}, Suppress: []int32{7}},
	} {
		if err := must(m.Generate(t.Context(), rows[len(rows)-1:], s))[0].Err; err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestValidate(t *testing.T) {
	for cause, s := range map[string]Settings{
		"must be set":            {},
		"negative":               {MaxNewTokens: 1, NumBeams: -1},
		"repetition_penalty":     {MaxNewTokens: 1, RepetitionPenalty: math.NaN()},
		"length_penalty":         {MaxNewTokens: 1, LengthPenalty: math.Inf(1)},
		"empty word":             {MaxNewTokens: 1, BadWords: [][]int32{{}}},
		"decoder_start_token_id": {MaxNewTokens: 1, Start: 10},
		"forced_eos_token_id":    {MaxNewTokens: 1, ForcedEOS: []int32{-1}},
	} {
		if err := s.Validate(10); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
