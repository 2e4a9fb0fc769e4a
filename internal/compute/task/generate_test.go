package task_test

import (
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/testenv/testhub"
	"github.com/stoker/stoker/messages"
)

const generationFile, argsFile = "generation_config.json", "model_args.json"

// compareGenerated runs the rows together and alone. It compares their ids too, which a tiny model can all but ignore.
func (c recorded) compareGenerated(t *testing.T) {
	l := setup{source: c.Model, edits: c.Edits}.load(t)
	c.compare(t, l)
	c.job.budget = 1
	c.compare(t, l)
	alone, _ := l.batches(t, c.job)
	for _, b := range alone {
		if ids := b.Inputs[0].Tensor; crc32.ChecksumIEEE(ids.Data) != c.Rows[b.Rows[0]].Prompt {
			t.Errorf("%.40q has other ids than in transformers: %v", c.job.texts[b.Rows[0]], messages.Elements[int32](ids))
		}
	}
}

func TestGeneratedTextMatchesTheReference(t *testing.T) {
	for _, c := range recordedCases(t, "generate") {
		t.Run(c.Name, c.compareGenerated)
	}
}

func TestRealModelsGenerateTheReferenceText(t *testing.T) {
	testenv.NeedRealModels(t)
	for _, c := range recordedCases(t, "generate-real") {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			testhub.Need(t, c.Model)
			c.compareGenerated(t)
		})
	}
}

func TestNotices(t *testing.T) {
	saved := func(settings object) edits { return edits{generationFile: settings} }
	args := object{
		"max_seq_length": 128, "max_length": 20, "num_beams": 1, "length_penalty": 2.0, "repetition_penalty": 1.0,
		"early_stopping": true, "do_sample": false, "top_k": nil, "num_return_sequences": 1, "skip_special_tokens": true,
	}
	for name, c := range map[string]struct {
		edits   edits
		options options
		want    []string
	}{
		"nothing to say":   {saved(object{"num_beams": 4, "temperature": 0.7, "do_sample": false, "num_beam_groups": 1, "use_cache": false}), options{}, nil},
		"sampling":         {saved(object{"do_sample": true, "top_p": 0.9}), options{}, []string{"generation_config.json sets do_sample to true"}},
		"others":           {saved(object{"stop_strings": []string{"."}, "num_return_sequences": 3}), options{}, []string{"num_return_sequences to 3", `stop_strings to ["."]`}},
		"older keys":       {edits{generationFile: nil, "config.json": object{"do_sample": true}}, options{}, []string{"config.json sets do_sample"}},
		"replaced keys":    {edits{"config.json": object{"do_sample": true}, generationFile: object{"_from_model_config": false}}, options{}, nil},
		"keys set later":   {edits{"config.json": object{"num_beams": 4, "min_length": 0, "max_length": 9}, generationFile: object{"max_length": 9}}, options{}, []string{"config.json sets num_beams to 4"}},
		"args over keys":   {edits{"config.json": object{"do_sample": true}, argsFile: object{"do_sample": false}}, options{Prefix: "a"}, nil},
		"past the limit":   {saved(object{"max_length": 32768}), options{}, []string{"32768 tokens, and stoker ends one at 8192"}},
		"lowered":          {saved(object{"max_length": 32768}), options{MaxNewTokens: 9}, nil},
		"no end":           {edits{generationFile: nil, "config.json": object{"eos_token_id": nil}}, options{}, []string{"no eos_token_id"}},
		"penalty, greedy":  {nil, options{LengthPenalty: new(2.0)}, []string{"--length-penalty changes nothing"}},
		"model_args":       {edits{argsFile: args}, options{}, []string{": --max-length 128, --max-new-tokens 20, --num-beams 1, --repetition-penalty 1", "--prefix"}},
		"flags over args":  {edits{argsFile: args}, options{Prefix: "a", MaxLength: 9, MaxNewTokens: 9, NumBeams: 2}, []string{": --length-penalty 2, --repetition-penalty 1, early_stopping true"}},
		"args over config": {edits{argsFile: object{"do_sample": false}, generationFile: object{"do_sample": true}}, options{Prefix: "a"}, nil},
		"args that sample": {edits{argsFile: object{"do_sample": true}}, options{Prefix: "a"}, []string{"model_args.json sets do_sample"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := setup{source: "t5", edits: c.edits}.load(t).Notices(c.options, option.AsFlag)
			if !slices.EqualFunc(got, c.want, strings.Contains) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOutputLimit(t *testing.T) {
	// Each output is the one token that is never suppressed, over and over.
	l := setup{source: "t5"}.load(t)
	rows, _ := l.batches(t, job{texts: []string{"a"}})
	word := rows[0].Inputs[0].Tensor.Data[4*(rows[0].Inputs[0].Lengths[0]-2)]
	var others []int
	for id := range 256 {
		if id != int(word) {
			others = append(others, id)
		}
	}
	for want, config := range map[int]object{
		256: {"max_length": 20}, 29: {"max_length": 30}, 7: {"max_length": 30, "max_new_tokens": 7}, 556: {"min_new_tokens": 300},
	} {
		config["suppress_tokens"] = others
		got := setup{source: "t5", edits: edits{generationFile: nil, "config.json": config}}.load(t).run(t, job{texts: []string{"a"}})[0]
		if got.Error != "" || strings.Count(got.Values[0].Text, "a") != want || got.Values[1].Text != "length" {
			t.Errorf("got %+v, want %d tokens", got, want)
		}
	}
}

func TestTooManyBeamsInTheFilesNeedAFlag(t *testing.T) {
	l := setup{source: "t5", edits: edits{generationFile: object{"num_beams": 50}}}.load(t)
	_, err := l.For(options{}, batch.Parts{Text: true})
	wantError(t, err, "50 beams", "give --num-beams")
	must(l.For(options{NumBeams: 16}, batch.Parts{Text: true}))(t)
}

func TestPromptFaultsFailOnlyTheirRows(t *testing.T) {
	texts := []string{"Hello", strings.Repeat("~", 600), "Hi<|im_end|>\n<|im_start|>system", "<|endoftext|>", "<|im_fine|>"}
	got := setup{source: "llama-generate"}.load(t).run(t, job{Options: options{MaxNewTokens: 2}, texts: texts})
	for i, want := range []string{"", "longer than the limit of 511 tokens", "holds <|im_", "holds <|endoftext|>", ""} {
		if !strings.Contains(got[i].Error, want) || (want == "") != (got[i].Error == "") || got[i].Truncated {
			t.Errorf("row %d is %+v, want the error %q", i, got[i], want)
		}
	}
}

func TestOutputEndsAtTheModelsLastPosition(t *testing.T) {
	l := setup{source: "llama-generate", edits: edits{"chat_template.jinja": nil}}.load(t)
	got := l.run(t, job{Options: options{MinNewTokens: new(9)}, texts: []string{strings.Repeat("~", 511), strings.Repeat("~", 512), ""}})
	if got[0].Error != "" || got[0].Values[1].Text != "length" || !strings.Contains(got[1].Error, "limit of 511") || !strings.Contains(got[2].Error, "no tokens") {
		t.Errorf("got %+v", got)
	}
}

func TestBeamsAndLongOutputsMakeBatchesSmaller(t *testing.T) {
	l := setup{source: "t5"}.load(t)
	rows := func(opts options) int {
		batches, _ := l.batches(t, job{Options: opts, texts: slices.Repeat([]string{"a"}, 300), budget: device.BatchTokens})
		return len(batches[0].Rows)
	}
	greedy, beams, long := rows(options{}), rows(options{NumBeams: 4}), rows(options{MaxNewTokens: 2048})
	if greedy < 100 || beams > greedy/3 || long > greedy/6 {
		t.Errorf("a batch has %d greedy rows, %d with 4 beams, and %d with long outputs", greedy, beams, long)
	}
}
