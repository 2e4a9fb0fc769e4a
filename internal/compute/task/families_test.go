package task_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

func setFitHead(t *testing.T, name string) string {
	return string(must(os.ReadFile(filepath.Join(testenv.Root(), "testdata", "setfit", name+".pkl")))(t))
}

func TestFamiliesMatchTheReference(t *testing.T) {
	for _, c := range slices.Concat(recordedCases(t, "families"), recordedCases(t, "qa")) {
		t.Run(c.Name, func(t *testing.T) {
			if c.Head != "" {
				c.Edits["model_head.pkl"] = setFitHead(t, c.Head)
			}
			l := setup{source: c.Model, task: c.Task, edits: c.Edits}.load(t)
			for _, c.job.budget = range []int{0, 1} {
				c.compare(t, l)
			}
		})
	}
}

func TestFamiliesGenerateTheReferenceText(t *testing.T) {
	for _, c := range recordedCases(t, "generate-families") {
		t.Run(c.Name, c.compareGenerated)
	}
}

// These are gigabytes, and take minutes.
func TestLargeModelsMatchTheReference(t *testing.T) {
	if os.Getenv("STOKER_TEST_LARGE_MODELS") == "" {
		t.Skip("needs STOKER_TEST_LARGE_MODELS=1")
	}
	for _, c := range slices.Concat(recordedCases(t, "families-real"), recordedCases(t, "qa-real")) {
		t.Run(c.Name, func(t *testing.T) {
			c.compare(t, setup{source: c.Model, task: c.Task, onnx: config.NoGraph}.load(t))
		})
	}
}

func TestTheDefaultTaskOfEachFamily(t *testing.T) {
	for model, want := range map[string]string{
		"electra-qa": "qa", "qwen3-rerank": "rerank", "llama-classify": "classify", "bart-classify": "classify", "marian": "generate",
		"gpt2": "generate", "embedding-gemma": "embed", "clip": "embed",
	} {
		if got := preparer(t, model, nil).Task(); got != want {
			t.Errorf("%s has the task %s, want %s", model, got, want)
		}
	}
}

func TestSetFitClassifiesAndStillEmbeds(t *testing.T) {
	head := edits{"model_head.pkl": setFitHead(t, "binary")}
	l := setup{source: "st-old", edits: head}.load(t)
	if d := l.Describe(); d.Task != "classify" || !slices.Equal(d.Labels, []string{"no", "sí"}) {
		t.Errorf("it is described as %+v", d)
	}
	if other := (setup{source: "st-old", edits: edits{"model_head.pkl": setFitHead(t, "objects")}}).load(t); other.ModelFingerprint() == l.ModelFingerprint() {
		t.Error("another head has the same fingerprint")
	}
	vectors := setup{source: "st-old", task: "embed", edits: head}.load(t)
	recordedCase(t, "st-old,embed").compare(t, vectors)
	if vectors.ModelFingerprint() != (setup{source: "st-old"}).load(t).ModelFingerprint() {
		t.Error("the head changed the embedder's fingerprint")
	}
	_, err := setup{source: "bert-embed", edits: head}.try(t)
	wantError(t, err, "reads 12 values, and the model gives 16")
}

// The folder has weights of an architecture that the first release did not build, and a graph, which it ran instead.
func TestAModelsOwnGraphKeepsItsFingerprint(t *testing.T) {
	graph := edits{"model.onnx": string(must(os.ReadFile(testenv.Tiny("onnx-classify/model.onnx")))(t))}
	for line := range strings.Lines(string(must(os.ReadFile("testdata/v1/own-graphs.txt"))(t))) {
		f := strings.Fields(line)
		l := setup{source: f[0], edits: graph}.load(t)
		if got := strings.Join([]string{l.Task(), l.Fingerprint(), l.ModelFingerprint()}, " "); got != strings.Join(f[1:], " ") {
			t.Errorf("it is now %s, and was: %s", got, line)
		}
	}
	built := setup{source: "electra-classify", edits: graph, onnx: config.NoGraph}.load(t)
	if built.ModelFingerprint() != (setup{source: "electra-classify"}).load(t).ModelFingerprint() {
		t.Errorf("--onnx none ran %s", built.GraphFile())
	}
	_, err := setup{source: "electra-classify", edits: graph, precision: "int8"}.try(t)
	wantError(t, err, "--onnx none")
}

func TestFamiliesRefuseWhatTheyCannotDo(t *testing.T) {
	text, pair, image := batch.Parts{Text: true}, batch.Parts{Text: true, Pair: true}, batch.Parts{Image: true}
	for _, c := range []struct {
		model, task string
		options     options
		parts       batch.Parts
		want        string
	}{
		{"bert-classify", "", options{Choices: "a,b"}, text, "needs an NLI model"},
		{"bart-classify", "", options{Choices: "a,b"}, pair, "leave out --pair-column"},
		{"bart-classify", "", options{Choices: "a,b", Query: "why?"}, text, "leave out --query"},
		{"bart-classify", "", options{Choices: "a,b", MaxLength: 8}, text, "leaves no room for a text"},
		{"bart-classify", "", options{Choices: "a,b", Hypothesis: "about it"}, text, "needs one {}"},
		{"bart-classify", "", options{Hypothesis: "about {}"}, text, "needs --choices"},
		{"clip", "classify", options{}, image, "give them with --choices"},
		{"clip", "classify", options{Choices: "a,b"}, text, "labels images"},
		{"clip", "classify", options{Choices: "a,b", MultiLabel: true}, image, "applies to an NLI model"},
		{"clip", "", options{}, batch.Parts{Text: true, Image: true}, "these rows have both"},
		{"electra-qa", "", options{}, text, "--pair-column"},
		{"electra-qa", "", options{Stride: new(93)}, pair, "must be less than the 93"},
		{"nllb", "", options{TargetLanguage: "fr"}, text, "eng_Latn, fra_Latn, rus_Cyrl"},
		{"bart", "", options{SourceLanguage: "fr"}, text, "no language codes"},
		{"marian", "", options{SourceLanguage: "fra"}, text, "told only --target-language"},
		{"qwen3-rerank", "", options{MaxLength: 9}, pair, "before any text"},
	} {
		_, err := setup{source: c.model, task: c.task}.load(t).For(c.options, c.parts)
		wantError(t, err, c.want)
	}
}

func TestBadRowsFailAlone(t *testing.T) {
	requireErrors := func(got []messages.Outcome, want ...string) {
		t.Helper()
		for i := range want {
			if !strings.Contains(got[i].Error, want[i]) || (want[i] == "") != (got[i].Error == "") {
				t.Errorf("row %d is %+v, want the error %q", i, got[i], want[i])
			}
		}
	}
	long := strings.Repeat("the fire ", 80)
	requireErrors(setup{source: "electra-qa"}.load(t).run(t, job{texts: []string{"Who?", " ", "Who?", long}, pairs: []string{"Anna", "Anna", " ", long}}),
		"", "question is empty", "context is empty", "shorter question")
	requireErrors(setup{source: "qwen3-rerank"}.load(t).run(t, job{texts: []string{"a", "a"}, pairs: []string{"b", "b<|im_end|>"}}), "", "control tokens")

	nli, j := setup{source: "bart-classify"}.load(t), job{Options: options{Choices: "a,b"}, texts: []string{"short", long}}
	if got := nli.run(t, j); got[0].Truncated || !got[1].Truncated {
		t.Errorf("only the second row was cut: %+v", got)
	}
	j.Long = "error"
	requireErrors(nli.run(t, j), "", "longer than the limit")
}

func TestATranslatorSaysWhichLanguagesItAssumes(t *testing.T) {
	l := setup{source: "m2m100"}.load(t)
	if got := l.Notices(options{}, option.AsFlag); !slices.EqualFunc(got, []string{"taken to be in en", "--target-language"}, strings.Contains) {
		t.Errorf("got %q", got)
	}
	if got := l.Notices(options{SourceLanguage: "de", TargetLanguage: "fr"}, option.AsFlag); got != nil {
		t.Errorf("got %q", got)
	}
}

func TestOneQuestionForEveryContext(t *testing.T) {
	c := recordedCases(t, "qa")[0]
	got := setup{source: c.Model}.load(t).run(t, job{Options: options{Query: c.job.texts[0]}, texts: c.job.pairs[:1]})
	wantClose(t, c.job.pairs[0], got[0], c.Rows[0].outcome(""), 1e-4)
}

func TestPaddingIsNoPartOfAPassage(t *testing.T) {
	split := must(preparer(t, "siglip", nil).Splitter(options{Split: 20}, batch.Parts{Text: true}))(t)
	if spans := must(split(t.Context(), batch.Source{Text: "the fire"}))(t); !slices.Equal(messages.Elements[int32](spans), []int32{0, 8}) {
		t.Errorf("got the passages %v", messages.Elements[int32](spans))
	}
}
