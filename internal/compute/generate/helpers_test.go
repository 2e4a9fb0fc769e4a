package generate

import (
	"context"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/engine"
	"github.com/stoker/stoker/internal/compute/kvcache"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type recorded struct {
	Name string
	// Logits are those of the last rows.
	Logits [][]float32
	Cases  []struct {
		Settings json.RawMessage
		Outputs  [][]int32
	}
	// Ties are the tokens that the first case passed over, by a gap in logits of less than 1.
	Ties []struct {
		Row, Step int
		Token     int32
		Gap       float64
	}
}

// reference is written by reference/t5_expected.py.
var reference = sync.OnceValue(func() (r struct {
	Rows   [][]int32
	Models []recorded
},
) {
	must(0, json.Unmarshal(must(os.ReadFile("testdata/t5.json")), &r))
	return r
})

func referenceRows() (rows []Prompt) {
	for _, ids := range reference().Rows {
		rows = append(rows, Prompt{IDs: ids})
	}
	return rows
}

// settingsOf reads the arguments of transformers' generate.
func settingsOf(arguments []byte) Settings {
	s, early := Settings{EOS: []int32{1}, LengthPenalty: 1}, any(false)
	var bos *int32
	fields := map[string]any{
		"max_new_tokens": &s.MaxNewTokens, "min_new_tokens": &s.MinNewTokens, "max_length": &s.MaxLength, "min_length": &s.MinLength,
		"num_beams": &s.NumBeams, "length_penalty": &s.LengthPenalty, "early_stopping": &early, "eos_token_id": &s.EOS,
		"repetition_penalty": &s.RepetitionPenalty, "no_repeat_ngram_size": &s.NoRepeatNGramSize, "bad_words_ids": &s.BadWords,
		"suppress_tokens": &s.Suppress, "begin_suppress_tokens": &s.BeginSuppress, "forced_bos_token_id": &bos, "forced_eos_token_id": &s.ForcedEOS,
	}
	var given map[string]json.RawMessage
	must(0, json.Unmarshal(arguments, &given))
	for name, value := range given {
		must(0, json.Unmarshal(value, fields[name]))
	}
	if s.EarlyStopping = map[any]config.EarlyStopping{true: config.Early, "never": config.Never}[early]; bos != nil {
		s.ForcedBOS = []int32{*bos}
	}
	return s
}

// form is a way to build and run a model.
type form struct {
	device.Profile
	precision graph.Precision
	label     string
}

var (
	onCPU = form{device.CPU, graph.FP32, "cpu"}
	// offHost runs the graphs of a device with no paged attention on the CPU: a decoder's gather blocks, and T5's have slots.
	offHost = func() form {
		f := form{device.WebGPU, graph.FP32, "cpu"}
		f.PlainAttention = false
		return f
	}()
	exactForms = map[string]form{"cpu": onCPU, "off host": offHost}
)

func (f form) in(precision graph.Precision) form {
	f.precision = precision
	return f
}

func start(t testing.TB, label string) (*engine.Runtime, engine.Device) {
	rt := must(engine.Start(t.Context(), engine.Config{Library: os.Getenv("STOKER_ONNXRUNTIME"), Device: label, CacheDir: testenv.Cache(t)}))
	return rt, rt.Devices()[0]
}

// onGPU is testdevice.GPU, which imports this package.
func onGPU(t testing.TB) form {
	_, gpu := start(t, os.Getenv("STOKER_TEST_DEVICE"))
	if !gpu.Profile().OffHost {
		t.Skip("needs a GPU")
	}
	return form{gpu.Profile(), graph.FP32, gpu.Label}
}

func (f form) build(t testing.TB, dir string) (graph.Built, error) {
	return graph.Build(t.Context(), graph.Request{Dir: dir, Head: graph.Generation, Target: f.Target, Precision: f.precision, CacheDir: t.TempDir()})
}

func (f form) open(t testing.TB, dir string) *Generator {
	rt, on := start(t, f.label)
	f.CacheMemory = 4 << 20
	return must(Open(must(f.build(t, dir)), f.Profile, nil, func(path string, sample tensors) (Session, error) {
		session, err := rt.Open(path, on, sample)
		if err == nil {
			t.Cleanup(func() { session.Close() })
		}
		return session, err
	}))
}

// resized is the same model with only some of its blocks, which hold whatever they held, and with other limits.
func (m *Generator) resized(blocks, budget, ahead int) *Generator {
	other := &Generator{
		Decoder: m.Decoder, profile: m.profile, encoderInputs: m.encoderInputs, sessions: m.sessions,
		cache: m.cache, stats: Stats{Tokens: m.stats.Tokens},
	}
	if m.pool != nil {
		other.pool = kvcache.New(min(blocks, m.pool.Total()), m.Block)
	}
	for _, k := range m.racks {
		other.racks = append(other.racks, newRack(min(blocks, k.beams.Capacity), k.beams.memory, k.sources.memory))
	}
	other.profile.GeneratorTokens, other.profile.TokensAhead = budget, ahead
	return other
}

// spy shows a test each run of a session.
type spy struct {
	Session
	see func(inputs tensors)
}

func (s spy) RunWith(ctx context.Context, inputs tensors, bound residents) (tensors, error) {
	s.see(inputs)
	return s.Session.RunWith(ctx, inputs, bound)
}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func requireSame(t fataler, what string, got, want []Result) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: %d rows, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("%s: row %d is %+v, want %+v", what, i, got[i], want[i])
		}
	}
}

// resultsOf is what Generate should make of the reference's outputs.
func resultsOf(outputs [][]int32, s Settings) (results []Result) {
	for _, ids := range outputs {
		forced := len(s.ForcedEOS) > 0 && len(ids) == s.MaxNewTokens
		results = append(results, Result{IDs: ids, Stopped: slices.Contains(s.EOS, ids[len(ids)-1]) && !forced})
	}
	return results
}
