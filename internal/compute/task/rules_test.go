package task_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testdevice"
	"github.com/stoker/stoker/internal/testenv/testhub"
	"github.com/stoker/stoker/messages"
)

// recordedRules is written by reference/rules_expected.py.
func recordedRules(t *testing.T) (r struct {
	Choices []string
	Scored  []struct {
		Model, Adapter string
		Texts          []string
		Logs           [][]float64
	}
	Sampled []struct {
		Options messages.Options
		Text    string
		Shares  map[string]float64
	}
},
) {
	check(t, json.Unmarshal(must(os.ReadFile("testdata/rules.json"))(t), &r))
	return r
}

func adapterDir(name string) string {
	return filepath.Join(testenv.Root(), "testdata", "adapters", name)
}

func testScores(t *testing.T, label string) {
	r := recordedRules(t)
	for _, c := range r.Scored {
		t.Run(filepath.Base(c.Model)+","+c.Adapter, func(t *testing.T) {
			s := setup{source: c.Model, device: label, precision: "fp32", tune: smallCache}
			if strings.Contains(c.Model, "/") {
				testenv.NeedRealModels(t)
				testhub.Need(t, c.Model)
			}
			if c.Adapter != "" {
				s.adapter = adapterDir(c.Adapter)
			}
			l := s.load(t)
			j, labels := job{Options: options{TopK: 99}, texts: c.Texts}, l.Describe().Labels
			if l.Generator() != nil {
				j.Choices, labels = messages.TextsOf(r.Choices...), r.Choices
			}
			if l.Describe().Images {
				j.images = slices.Repeat([][]byte{must(os.ReadFile(filepath.Join(testenv.Root(), "testdata/images/wide.png")))(t)}, len(c.Texts))
			}
			for i, got := range l.run(t, j) {
				if want := c.Logs[i]; got.Error != "" || len(got.Values[2].Scores) != len(want) || got.Values[0].Text != labels[slices.Index(want, slices.Max(want))] {
					t.Fatalf("row %d is %+v, want %v", i, got, want)
				}
				// As logarithms, so that the unlikely choices are checked too.
				for _, score := range got.Values[2].Scores {
					if want := c.Logs[i][slices.Index(labels, score.Label)]; want > -80 && !(math.Abs(math.Log(float64(score.Score))-want) < 1e-3) {
						t.Errorf("row %d has %+v, want %g", i, score, math.Exp(want))
					}
				}
			}
		})
	}
}

func TestChoicesAndAdaptersScoreAsInTransformersAndPEFT(t *testing.T) { testScores(t, "cpu") }

func TestChoicesOnGPU(t *testing.T) { testScores(t, testdevice.GPU(t).Label) }

func TestAnAdapterIsInTheFingerprintOrIsRefused(t *testing.T) {
	edited := func(settings object) string {
		return copyOf(t, "../adapters/plain", edits{"adapter_config.json": settings})
	}
	seen := map[string]bool{}
	for _, adapter := range []string{"", adapterDir("plain"), adapterDir("head"), edited(object{"lora_alpha": 7})} {
		seen[setup{source: "llama-generate", adapter: adapter}.load(t).ModelFingerprint()] = true
	}
	if len(seen) != 4 {
		t.Errorf("four models have %d fingerprints", len(seen))
	}
	for want, s := range map[string]setup{
		"use_dora":           {source: "llama-generate", adapter: edited(object{"use_dora": true})},
		"sets kasa_config":   {source: "llama-generate", adapter: edited(object{"kasa_config": object{"beta": 1e-4}})},
		"changes the base":   {source: "llama-generate", adapter: edited(object{"init_lora_weights": "pissa"})},
		"only LoRA":          {source: "llama-generate", adapter: edited(object{"peft_type": "IA3"})},
		"It was made for":    {source: "t5", adapter: adapterDir("plain")},
		"save_pretrained":    {source: "t5", adapter: t.TempDir()},
		"exported graph":     {source: "onnx-embed", adapter: adapterDir("plain")},
		"give it as --adapt": {source: adapterDir("plain")},
	} {
		_, err := s.try(t)
		wantError(t, err, want)
	}
}

func outputs(t *testing.T, l loaded, j job) (texts []string) {
	for _, got := range l.run(t, j) {
		if got.Error != "" {
			t.Fatal(got.Error)
		}
		texts = append(texts, got.Values[0].Text)
	}
	return texts
}

func testFrequencies(t *testing.T, label string) {
	const rows = 6000
	l := setup{source: "llama-generate", device: label, precision: "fp32", tune: smallCache}.load(t)
	for _, c := range recordedRules(t).Sampled {
		counts := map[string]float64{}
		for _, text := range outputs(t, l, job{Options: c.Options, texts: slices.Repeat([]string{c.Text}, rows)}) {
			if counts[text]++; c.Shares[text] == 0 {
				t.Fatalf("%+v drew %q, which transformers never would", c.Options, text)
			}
		}
		// Pearson's test, with the rare texts as one. Its limit is four standard deviations.
		var sum, classes, rareGot, rareWant float64
		for text, share := range c.Shares {
			if want := rows * share; want < 5 {
				rareGot, rareWant = rareGot+counts[text], rareWant+want
			} else {
				sum, classes = sum+(counts[text]-want)*(counts[text]-want)/want, classes+1
			}
		}
		if sum += (rareGot - rareWant) * (rareGot - rareWant) / max(rareWant, 1); sum > classes+4*math.Sqrt(2*classes) {
			t.Errorf("%+v: chi-squared is %.0f for %.0f classes", c.Options, sum, classes)
		}
	}
}

func TestSampledFrequenciesFitTheModels(t *testing.T) { testFrequencies(t, "cpu") }

func TestSamplingOnGPU(t *testing.T) { testFrequencies(t, testdevice.GPU(t).Label) }

func TestASeedDrawsTheSameInAnyCompany(t *testing.T) {
	j := job{Options: options{Temperature: new(1.0), TopP: new(0.8), Seed: new(7), MaxNewTokens: 30}, texts: slices.Repeat([]string{"Hello"}, 12)}
	l := setup{source: "llama-generate"}.load(t)
	want := outputs(t, l, j)
	tight := setup{source: "llama-generate", tune: func(p *device.Profile) { p.CacheMemory, p.TokensAhead = 10*16*l.Generator().TokenBytes(), 0 }}.load(t)
	preempted := outputs(t, tight, j)
	j.budget = 1
	if alone := outputs(t, l, j); !slices.Equal(alone, want) || !slices.Equal(preempted, want) || tight.Generator().Stats().Preemptions == 0 {
		t.Errorf("together %q, alone %q, and with %+v %q", want, alone, tight.Generator().Stats(), preempted)
	}
	j.Seed = new(8)
	if all := slices.Concat(want, outputs(t, l, j)); len(slices.Compact(slices.Sorted(slices.Values(all)))) < len(all)-1 {
		t.Errorf("equal rows and other seeds drew the same: %q", all)
	}
}

func TestAStopEndsTheOutputBeforeIt(t *testing.T) {
	for _, g := range generations(t) {
		if g.name != "llama-generate" && g.name != "t5" {
			continue
		}
		l := setup{source: g.model}.load(t)
		for row, whole := range g.want {
			if letters := []rune(whole); len(letters) > 6 && !strings.ContainsRune(whole, '\ufffd') {
				stop := string(letters[3:6])
				j := job{Options: g.Options, texts: g.texts[row : row+1]}
				j.Stop = messages.Stops(messages.TextsOf("never there", stop))
				if got, want := l.run(t, j)[0], strings.SplitN(whole, stop, 2)[0]; got.Values[0].Text != want || got.Values[1].Text != "stop" {
					t.Errorf("%q before %q is %+v", whole, stop, got)
				}
			}
		}
	}
}

func TestRulesThatCannotBeFollowedAreRefused(t *testing.T) {
	llama, t5 := setup{source: "llama-generate"}.load(t), setup{source: "t5"}.load(t)
	for want, o := range map[string]options{
		"2 to 256 choices":                       {Choices: "alone"},
		"empty or repeated":                      {Choices: "a, b,a"},
		"the token <|im_end|>":                   {Choices: "a,<|im_end|>"},
		"--temperature does not apply with --ch": {Choices: "a,b", Temperature: new(1.0)},
		"--stop does not apply with --json":      {JSONSchema: "{}", Stop: "a"},
		`"multipleOf" would not be enforced`:     {JSONSchema: `{"multipleOf": 2}`},
		"give --top-p":                           {TopK: 3},
		"at most 1":                              {TopP: new(1.5)},
		"give one of them":                       {Temperature: new(1.0), NumBeams: 2},
	} {
		_, err := llama.Schema(o)
		wantError(t, err, want)
	}
	_, err := t5.Schema(options{Choices: "yes,王"})
	wantError(t, err, "<unk>")
}
