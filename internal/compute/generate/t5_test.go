package generate

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
)

// logitError is the largest difference from the reference's logits.
func logitError(t *testing.T, m *Generator, want recorded) (largest float64) {
	all := must(m.Logits(t.Context(), referenceRows(), Settings{}))
	got := slices.Concat(all[len(all)-len(want.Logits):]...)
	for i, logit := range slices.Concat(want.Logits...) {
		largest = max(largest, math.Abs(float64(got[i]-logit)))
	}
	return largest
}

func testExact(t *testing.T, f form) {
	for _, want := range reference().Models {
		t.Run(want.Name, func(t *testing.T) {
			m := f.open(t, testenv.Tiny(want.Name))
			if off := logitError(t, m, want); !(off < 1e-4) {
				t.Errorf("logits are off by %g", off)
			}
			for _, c := range want.Cases {
				s := settingsOf(c.Settings)
				requireSame(t, string(c.Settings), must(m.Generate(t.Context(), referenceRows(), s)), resultsOf(c.Outputs, s))
			}
		})
	}
}

// testRounded asks for logits within tolerance. Every greedy output must be the reference's, up to a
// step at which the reference had our token within that tolerance of its own.
func testRounded(t *testing.T, f form, tolerance float64) {
	for _, want := range reference().Models {
		m, c := f.open(t, testenv.Tiny(want.Name)), want.Cases[0]
		if off := logitError(t, m, want); !(off < tolerance) {
			t.Errorf("%s in %s: logits are off by %g", want.Name, f.precision, off)
		}
		results := must(m.Generate(t.Context(), referenceRows(), settingsOf(c.Settings)))
		for row, ids := range c.Outputs {
			if got := results[row].IDs; !slices.Equal(got, ids) && !(want.gapWhereItDeparts(row, got) < tolerance) {
				t.Errorf("%s in %s: row %d is %v, and leaves %v where there is no near tie", want.Name, f.precision, row, got, ids)
			}
		}
	}
}

func (r recorded) gapWhereItDeparts(row int, got []int32) float64 {
	for _, tie := range r.Ties {
		if tie.Row == row && tie.Step < len(got) && got[tie.Step] == tie.Token && slices.Equal(got[:tie.Step], r.Cases[0].Outputs[row][:tie.Step]) {
			return tie.Gap
		}
	}
	return math.Inf(1)
}

func TestT5EqualsTransformers(t *testing.T) {
	for name, f := range exactForms {
		t.Run(name, func(t *testing.T) { testExact(t, f) })
	}
}

func TestT5InInt8(t *testing.T) { testRounded(t, onCPU.in(graph.Int8), 0.5) }

func TestT5InFP16(t *testing.T) { testRounded(t, offHost.in(graph.FP16), 0.02) }

func TestT5OnGPU(t *testing.T) {
	f := onGPU(t)
	testExact(t, f)
	if testRounded(t, f.in(graph.FP16), 0.1); slices.Contains(f.GeneratorPrecisions, graph.BF16) {
		testRounded(t, f.in(graph.BF16), 0.5)
	}
}

// edited is a copy of a tiny model, with other settings, and with each weight passed through change.
func edited(t *testing.T, name string, settings map[string]any, change func(tensor string, index int, weight float32) float32) string {
	dir := t.TempDir()
	must(0, os.CopyFS(dir, os.DirFS(testenv.Tiny(name))))
	rewrite := func(file string, edit func([]byte) []byte) {
		path := filepath.Join(dir, file)
		must(0, os.WriteFile(path, edit(must(os.ReadFile(path))), 0o666))
	}
	rewrite("config.json", func(data []byte) []byte {
		var config map[string]any
		must(0, json.Unmarshal(data, &config))
		maps.Copy(config, settings)
		return must(json.Marshal(config))
	})
	if change == nil {
		return dir
	}
	rewrite("model.safetensors", func(data []byte) []byte {
		start := 8 + int(binary.LittleEndian.Uint64(data))
		var header map[string]struct {
			Offsets [2]int `json:"data_offsets"`
		}
		must(0, json.Unmarshal(data[8:start], &header))
		for name, tensor := range header {
			for i, raw := range slices.Collect(slices.Chunk(data[start+tensor.Offsets[0]:start+tensor.Offsets[1]], 4)) {
				binary.LittleEndian.PutUint32(raw, math.Float32bits(change(name, i, math.Float32frombits(binary.LittleEndian.Uint32(raw)))))
			}
		}
		return data
	})
	return dir
}

func TestNonFiniteLogitsFailTheirRowAlone(t *testing.T) {
	const poisoned, width = 100, 16
	want := reference().Models[1]
	dir := edited(t, want.Name, nil, func(tensor string, index int, weight float32) float32 {
		if (tensor == "shared.weight" || strings.HasSuffix(tensor, "embed_tokens.weight")) && index == poisoned*width {
			return float32(math.NaN())
		}
		return weight
	})
	rows := append([]Prompt{{IDs: []int32{5, poisoned, 1}}}, referenceRows()[:3]...)
	for name, f := range exactForms {
		m := f.open(t, dir)
		for _, c := range want.Cases[:2] {
			s := settingsOf(c.Settings)
			requireSame(t, name, must(m.Generate(t.Context(), rows, s)), append([]Result{{Err: ErrNotFinite}}, resultsOf(c.Outputs[:3], s)...))
			// A shorter row takes the place of one that has just left NaNs there.
			must(m.Generate(t.Context(), []Prompt{{IDs: slices.Repeat([]int32{poisoned}, 16)}}, s))
			short := []Prompt{{IDs: []int32{5, 1}}}
			requireSame(t, name+", afterwards", must(m.Generate(t.Context(), short, s)), must(onCPU.open(t, dir).Generate(t.Context(), short, s)))
		}
	}
	if _, err := onCPU.in(graph.Int8).build(t, dir); !errors.Is(err, graph.ErrPrecision) {
		t.Errorf("int8 took a NaN among the weights: %v", err)
	}
}

func TestT5Refusals(t *testing.T) {
	for _, test := range []struct {
		model, key string
		value      any
		kind       error
	}{
		{"t5", "num_decoder_layers", 1, graph.ErrUnusedWeights},
		{"t5", "num_layers", 3, graph.ErrMissingWeights},
		{"t5", "tie_word_embeddings", false, graph.ErrMissingWeights},
		{"t5", "dense_act_fn", "mish", graph.ErrUnsupported},
		{"t5", "relative_attention_max_distance", 8, graph.ErrUnsupported},
		{"t5-v4", "is_gated_act", false, graph.ErrMissingWeights},
	} {
		if _, err := onCPU.build(t, edited(t, test.model, map[string]any{test.key: test.value}, nil)); !errors.Is(err, test.kind) {
			t.Errorf("%s with %s of %v: got %v, want %q", test.model, test.key, test.value, err, test.kind)
		}
	}
}
