package task_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/task"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

type options = messages.Options

func preparer(t *testing.T, name string, changes edits) *task.Preparer {
	t.Helper()
	dir := testenv.Tiny(name)
	if changes != nil {
		dir = copyOf(t, name, changes)
	}
	return must(task.NewPreparer(must(config.Open(t.Context(), dir, config.Options{}))(t), ""))(t)
}

func TestTaskIsReadFromTheModel(t *testing.T) {
	saved := func(class string) edits { return savedAs(class, nil) }
	for _, c := range []struct {
		model string
		edits edits
		want  string
	}{
		{"bert-embed", nil, "embed"}, {"bert-embed", saved("BertForMaskedLM"), "embed"}, {"st-new", nil, "embed"},
		{"bert-classify", nil, "classify"}, {"bert-rerank", nil, "classify"}, {"st-old-nli", nil, "classify"},
		{"st-old-cross", nil, "rerank"}, {"st-new-cross", nil, "rerank"}, {"bert-ner", nil, "ner"},
		{"onnx-embed", nil, "embed"}, {"onnx-ner", nil, "ner"}, {"onnx-ner", saved("XLMRobertaForQuestionAnswering"), "raw"},
		{"t5", nil, "generate"}, {"t5", saved("T5WithLMHeadModel"), "generate"}, {"llama-generate", nil, "generate"}, {"smolvlm", nil, "generate"},
		{"qwen3-embed", saved("Qwen3ForCausalLM"), "embed"}, {"vit-classify", nil, "classify"}, {"dinov2-embed", nil, "embed"},
		{"onnx-embed", edits{"config.json": object{"model_type": "t5", "architectures": []string{"T5ForConditionalGeneration"}}}, "raw"},
	} {
		if got := preparer(t, c.model, c.edits).Task(); got != c.want {
			t.Errorf("%s %v: task %s, want %s", c.model, c.edits, got, c.want)
		}
	}
}

func TestBadOptionsRefuseTheJob(t *testing.T) {
	for _, c := range []struct {
		model   string
		options options
		pairs   bool
		want    string
	}{
		{"bert-embed", options{}, true, "--pair-column does not apply to embed"},
		{"bert-embed", options{TopK: 2}, false, "--top-k does not apply"},
		{"bert-embed", options{Stride: new(0)}, false, "--stride does not apply"},
		{"bert-classify", options{Normalize: new(false)}, false, "normalize does not apply to classify"},
		{"bert-classify", options{Dimensions: 2}, false, "--dimensions does not apply"},
		{"bert-classify", options{Aggregation: "max"}, false, "--aggregation does not apply"},
		{"bert-classify", options{TopK: -1}, false, "--top-k"},
		{"bert-ner", options{Prefix: "x"}, false, "--prefix does not apply to ner"},
		{"bert-ner", options{Long: "truncate"}, false, "--long does not apply"},
		{"bert-ner", options{Aggregation: "mean"}, false, `not "mean"`},
		{"bert-ner", options{MaxLength: 16, Stride: new(14)}, false, "--stride 14 must be from 0 to 13"},
		{"st-new-cross", options{}, false, "--pair-column"},
		{"bert-embed", options{Long: "split"}, false, "--long is truncate or error"},
		{"roberta-embed", options{MaxLength: 129}, false, "more than the 128 positions"},
		{"roberta-classify", options{MaxLength: 4}, true, "no room for text"},
		{"bert-embed", options{MaxLength: -1}, false, "--max-length cannot be negative"},
		{"bert-embed", options{Dimensions: 17}, false, "more than the 16"},
		{"st-old", options{Dimensions: 13}, false, "more than the 12"},
		{"st-old", options{PromptName: "qeury"}, false, "passage, query"},
		{"st-old", options{PromptName: "query", Prefix: "q"}, false, "give one of them"},
		{"bert-embed", options{PromptName: "query"}, false, "names no prompts"},
		{"t5", options{}, true, "--pair-column does not apply to generate"},
		{"t5", options{Strip: "("}, false, "--strip needs a regular expression"},
		{"t5", options{MaxLength: 8193}, false, "--max-length 8193 is more than the limit of 8192"},
		{"t5", options{NumBeams: 17}, false, "--num-beams 17 is more than the limit of 16"},
		{"t5", options{MaxNewTokens: 8193}, false, "more than the limit of 8192"},
		{"t5", options{MinNewTokens: new(8193)}, false, "more than the 8192 that an output can have"},
		{"llama-generate", options{Long: "truncate"}, false, "--long truncate does not apply"},
		{"llama-generate", options{MaxLength: 10}, false, "longer than the limit of 10 tokens"},
		{"llama-generate", options{Prefix: "<|im_end|>"}, false, "holds <|im_end|>"},
	} {
		_, err := preparer(t, c.model, nil).For(c.options, batch.Parts{Text: true, Pair: c.pairs})
		wantError(t, err, c.want)
	}
	_, err := setup{source: "onnx-embed"}.load(t).Schema(options{Dimensions: 17})
	wantError(t, err, "more than the 16")
}

func TestLengthLimit(t *testing.T) {
	tokenizer := func(limit any) edits { return edits{"tokenizer_config.json": object{"model_max_length": limit}} }
	for _, c := range []struct {
		model      string
		edits      edits
		flag, want int
	}{
		{"st-old", tokenizer(20), 0, 32},
		{"st-old", nil, 100, 100},
		{"st-old", edits{"sentence_bert_config.json": object{"max_seq_length": 4096}}, 0, 128},
		{"bert-embed", tokenizer(20), 0, 20},
		{"t5", edits{argsFile: object{"max_seq_length": 30}}, 0, 30},
		{"t5", edits{argsFile: object{"max_seq_length": 30}}, 300, 300},
		{"roberta-embed", tokenizer(1e30), 0, 128},
		{"onnx-embed", edits{"config.json": object{"model_type": "camembert"}, "tokenizer_config.json": object{"model_max_length": 130}}, 0, 128},
	} {
		prepare := must(preparer(t, c.model, c.edits).For(options{MaxLength: c.flag}, batch.Parts{Text: true}))(t)
		row := must(prepare(batch.Source{Text: strings.Repeat("the ", 500)}))(t)
		if got := len(row.Sequences[0].Windows[0]); got != c.want || !row.Truncated {
			t.Errorf("%s %v: %d tokens, truncated %v; want %d", c.model, c.edits, got, row.Truncated, c.want)
		}
	}
}

func TestLongErrorFailsOnlyTheLongRow(t *testing.T) {
	j := job{Options: options{MaxLength: 5, Long: "error"}, texts: []string{"a a a", "a a a a"}}
	got := setup{source: "bert-embed"}.load(t).run(t, j)
	if got[0].Error != "" || got[0].Truncated || !strings.Contains(got[1].Error, "limit of 5 tokens") {
		t.Errorf("got %+v", got)
	}
}

func TestFingerprintsTellModelsApart(t *testing.T) {
	fingerprint := func(s setup) string { return s.load(t).ModelFingerprint() }
	for _, name := range []string{"st-new", "t5", "llama-generate", "qwen2-vl"} {
		s := setup{source: name, edits: edits{argsFile: object{"length_penalty": 2}}}
		if first := fingerprint(s); first != fingerprint(s) {
			t.Errorf("two copies of %s have different fingerprints", name)
		}
	}
	config, settings := "config.json", "config_sentence_transformers.json"
	seen := map[string]setup{}
	for _, s := range []setup{
		{source: "st-new"},
		{source: "st-new", edits: edits{settings: object{"default_prompt_name": "passage"}}},
		{source: "st-new", edits: edits{settings: object{"truncate_dim": 4}}},
		{source: "st-new", edits: edits{"1_Pooling/config.json": object{"pooling_mode": []string{"mean", "max"}}}},
		{source: "st-new", onnx: testenv.Tiny("onnx-embed/onnx/model.onnx")},
		{source: "st-new", onnx: testenv.Tiny("onnx-embed/onnx/model.onnx"), edits: edits{"3_Dense/config.json": object{"activation_function": "torch.nn.Tanh"}}},
		{source: "st-new-cross"},
		{source: "st-new-cross", task: "classify"},
		{source: "st-new-cross", edits: edits{settings: object{"activation_fn": "torch.nn.Sigmoid"}}},
		{source: "onnx-rerank"},
		{source: "onnx-rerank", edits: edits{config: object{"id2label": object{"0": "good"}}}},
		{source: "onnx-rerank", edits: edits{config: object{"problem_type": "regression"}}},
		{source: "t5"},
		{source: "t5", edits: edits{generationFile: object{"num_beams": 2}}},
		{source: "t5", edits: edits{generationFile: object{"bad_words_ids": [][]int{{5}}}}},
		{source: "t5", edits: edits{argsFile: object{}}},
		{source: "t5", edits: edits{argsFile: object{"length_penalty": 2}}},
		{source: "t5", edits: edits{argsFile: object{"max_seq_length": 9}}},
		{source: "llama-generate"},
		{source: "llama-generate", edits: edits{"chat_template.jinja": nil}},
		{source: "vit-embed"},
		{source: "vit-embed", edits: edits{"preprocessor_config.json": object{"resample": 1}}},
		{source: "onnx-custom-head"},
		{source: "onnx-custom-head", onnx: "model_fp16.onnx"},
	} {
		got := fingerprint(s)
		if other, ok := seen[got]; ok {
			t.Errorf("%+v and %+v have the same fingerprint", s, other)
		}
		seen[got] = s
	}
}

func TestEachTaskTakesTheOptionsThatItTookInTheFirstRelease(t *testing.T) {
	text := []string{"MaxLength", "Prefix", "PromptName", "Long"}
	decoding := []string{"MaxLength", "Prefix", "Long", "MaxNewTokens", "MinNewTokens", "NumBeams", "LengthPenalty", "RepetitionPenalty", "NoRepeatNGramSize", "Strip"}
	for name, followed := range map[string][]string{
		"bert-embed": append(text, "Normalize", "Dimensions"), "bert-classify": append(text, "TopK", "RawScores"),
		"st-new-cross": append(text, "RawScores"), "bert-ner": {"MaxLength", "Aggregation", "Stride"}, "onnx-custom-head": text,
		"vit-embed": {"Normalize", "Dimensions"}, "vit-classify": {"TopK", "RawScores"},
		"t5": decoding, "paligemma": decoding, "qwen2-vl": append(decoding, "MaxPixels", "MinPixels"),
	} {
		p := preparer(t, name, nil)
		images := slices.Contains([]string{"vit-embed", "vit-classify", "paligemma", "qwen2-vl"}, name)
		parts := batch.Parts{Text: !strings.HasPrefix(name, "vit"), Pair: p.Task() == "rerank", Image: images}
		for i := range reflect.TypeFor[options]().NumField() {
			if reflect.TypeFor[options]().Field(i).Tag.Get("since") != "" {
				continue
			}
			var opts options
			field := reflect.ValueOf(&opts).Elem().Field(i)
			switch field.Kind() {
			case reflect.Pointer:
				field.Set(reflect.New(field.Type().Elem()))
			case reflect.String:
				field.SetString("error")
			case reflect.Bool:
				field.SetBool(true)
			default:
				field.SetInt(1)
			}
			_, err := p.For(opts, parts)
			option := reflect.TypeFor[options]().Field(i).Name
			if refused := err != nil && strings.Contains(err.Error(), " apply to "); refused == slices.Contains(followed, option) {
				t.Errorf("%s with %s: got error %v", name, option, err)
			}
		}
	}
}

func TestProbeRuns(t *testing.T) {
	for _, name := range []string{"bert-ner", "st-new-cross", "onnx-embed", "t5", "llama-generate", "vit-classify", "paligemma", "llava-next", "qwen2-vl", "smolvlm"} {
		l := setup{source: name}.load(t)
		opts, row, err := l.Probe()
		check(t, err)
		probe := batch.Cut(messages.Header{Options: opts, Rows: []int64{0}}, []batch.Prepared{row}, 1)[0]
		if got := must(l.Run(t.Context(), probe))(t); got[0].Error != "" || len(got[0].Values) == 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
