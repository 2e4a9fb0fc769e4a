package graph_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/testenv"
)

// change alters a request or its folders.
type change func(*testing.T, *graph.Request)

func withConfig(key string, value any) change {
	return func(t *testing.T, r *graph.Request) { editConfig(t, r.Dir, object{key: value}) }
}

func withDenseConfig(key string, value any) change {
	return func(t *testing.T, r *graph.Request) { editConfig(t, r.Dense[0].Dir, object{key: value}) }
}

func withHead(head graph.Head) change {
	return func(_ *testing.T, r *graph.Request) { r.Head, r.Pooling.Modes = head, []graph.Mode{graph.Mean} }
}

func withModes(modes ...graph.Mode) change {
	return func(_ *testing.T, r *graph.Request) { r.Pooling.Modes = modes }
}

func on(cuda bool, precision graph.Precision) change {
	return func(_ *testing.T, r *graph.Request) {
		r.Target, r.Precision = map[bool]form{false: onCPU, true: cudaOnCPU}[cuda].Target, precision
	}
}

func withRenamed(from, to string, extra ...string) change {
	return func(t *testing.T, r *graph.Request) {
		renameTensors(t, r.Dir, strings.NewReplacer(from, to).Replace, extra...)
	}
}

func setFirstWeight(t *testing.T, dir string, weight float32) {
	editWeights(t, dir, func(_ object, data []byte) { binary.LittleEndian.PutUint32(data, math.Float32bits(weight)) })
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		model  string
		change change
		kind   error
		cause  string
	}{
		{"bert-embed", withConfig("model_type", "albert"), graph.ErrUnsupported, "albert"},
		{"bert-embed", withConfig("position_embedding_type", "alibi"), graph.ErrUnsupported, "alibi"},
		{"bert-embed", withConfig("hidden_act", "mish"), graph.ErrUnsupported, "mish"},
		{"bert-embed", withConfig("is_decoder", true), graph.ErrUnsupported, "is_decoder"},
		{"bert-embed", withConfig("pruned_heads", object{"0": []int{1}}), graph.ErrUnsupported, "pruned_heads"},
		{"bert-embed", withConfig("quantization_config", object{"bits": 4}), graph.ErrUnsupported, "quantization_config"},
		{"bert-embed", withConfig("auto_map", object{"AutoModel": "own.Model"}), graph.ErrUnsupported, "auto_map"},
		{"bert-embed", withConfig("num_attention_heads", 3), graph.ErrUnsupported, "3 heads"},
		{"bert-embed", withConfig("num_attention_heads", 0), graph.ErrUnsupported, "num_attention_heads"},
		{"bert-embed", withConfig("hidden_size", "16"), graph.ErrUnsupported, "hidden_size"},
		{"bert-embed", withModes("median"), graph.ErrUnsupported, "median"},
		{"bert-embed dense", withDenseConfig("activation_function", "own.Act"), graph.ErrUnsupported, "own.Act"},
		{"bert-embed dense", withDenseConfig("dropout", 0.1), graph.ErrUnsupported, "dropout"},
		{"bert-embed dense", withDenseConfig("module_input_name", "token_embeddings"), graph.ErrUnsupported, "token_embeddings"},
		{"modernbert-embed", withConfig("layer_types", []string{"full_attention"}), graph.ErrUnsupported, "layer_types"},
		{"modernbert-embed", withConfig("rope_parameters", object{"full_attention": object{"rope_type": "yarn"}}), graph.ErrUnsupported, "yarn"},
		{"nomic-bert-embed", withConfig("rotary_emb_fraction", 0.5), graph.ErrUnsupported, "rotary_emb_fraction"},
		{"nomic-bert-embed", withHead(graph.Sequence), graph.ErrUnsupported, "embeddings only"},
		{"bert-embed", withHead(graph.Generation), graph.ErrUnsupported, "does not generate"},

		{"bert-embed", withHead(graph.Sequence), graph.ErrNoHead, "sequence-classification"},
		{"roberta-embed", withHead(graph.Token), graph.ErrNoHead, "token-classification"},
		{"modernbert-classify", withHead(graph.Token), graph.ErrNoHead, "ModernBertForSequenceClassification"},
		{"bert-ner", withHead(graph.Sequence), graph.ErrNoHead, "BertForTokenClassification"},

		{"distilbert-classify", withHead(graph.Embedding), graph.ErrUnusedWeights, "pre_classifier.weight"},
		{"bert-classify", withRenamed("", "", "extra_head.weight"), graph.ErrUnusedWeights, "extra_head.weight"},
		{"bert-classify", withRenamed("bert.", "backbone."), graph.ErrUnusedWeights, "backbone"},
		{"bert-embed", withConfig("num_hidden_layers", 1), graph.ErrUnusedWeights, "encoder.layer.1."},
		{"bert-embed dense", withDenseConfig("bias", false), graph.ErrUnusedWeights, "linear.bias"},

		{"bert-classify", withRenamed("bert.pooler.dense.bias", ""), graph.ErrMissingWeights, "bert.pooler.dense.bias"},
		{"bert-classify", withConfig("id2label", object{"0": "no", "1": "yes"}), graph.ErrMissingWeights, "[3 16]"},
		{"bert-embed dense", withModes(graph.Mean), graph.ErrMissingWeights, "linear.weight"},

		{"bert-embed", on(false, graph.FP16), graph.ErrPrecision, "not fp16"},
		{"bert-embed", on(false, graph.Int4), graph.ErrPrecision, "not int4"},
		{"bert-embed", on(true, graph.Int8), graph.ErrPrecision, "fp16 or fp32"},
		{"bert-embed", on(true, "bf16"), graph.ErrPrecision, "not bf16"},
		{"bert-embed", func(t *testing.T, r *graph.Request) {
			r.Target = cudaOnCPU.Target
			setFirstWeight(t, r.Dir, 1e6)
		}, graph.ErrPrecision, "--precision fp32"},
	} {
		t.Run(test.cause, func(t *testing.T) {
			req := named(test.model).request(t)
			test.change(t, &req)
			if _, err := graph.Build(t.Context(), req); !errors.Is(err, test.kind) || !strings.Contains(err.Error(), test.cause) {
				t.Errorf("got %v, want %q", err, test.kind)
			}
			if left := cacheEntries(req); len(left) > 0 {
				t.Errorf("the cache holds %v", left)
			}
		})
	}
}

func cacheEntries(req graph.Request) []string {
	return must(filepath.Glob(filepath.Join(req.CacheDir, "graphs", "*")))
}

func TestFingerprint(t *testing.T) {
	build := func(change change) graph.Built {
		req := named("bert-embed dense").request(t)
		change(t, &req)
		return must(graph.Build(t.Context(), req))
	}
	cpu, cuda := build(on(false, "")), build(on(true, graph.FP32))
	if cpu.Fingerprint != cuda.Fingerprint || filepath.Base(filepath.Dir(cpu.Path)) == filepath.Base(filepath.Dir(cuda.Path)) {
		t.Errorf("another folder and device must keep the fingerprint, and have a graph of their own: %v, %v", cpu, cuda)
	}
	seen := map[string]string{cpu.Fingerprint: "the original"}
	for name, change := range map[string]change{
		"int8":          on(false, graph.Int8),
		"fp16":          on(true, ""),
		"config":        withConfig("layer_norm_eps", 1e-5),
		"pooling":       withModes(graph.Max, graph.CLS),
		"prompt":        func(_ *testing.T, r *graph.Request) { r.Pooling.ExcludePrompt = true },
		"dense config":  withDenseConfig("activation_function", "torch.nn.modules.activation.ReLU"),
		"dense weights": func(t *testing.T, r *graph.Request) { setFirstWeight(t, r.Dense[0].Dir, 1) },
	} {
		fingerprint := build(change).Fingerprint
		if other, ok := seen[fingerprint]; ok {
			t.Errorf("%s has the fingerprint of %s", name, other)
		}
		seen[fingerprint] = name
	}
}

func TestRetrainedFolderIsToldApart(t *testing.T) {
	req := named("bert-embed").request(t)
	train := func(weight float32) (string, [][]float32) {
		setFirstWeight(t, req.Dir, weight)
		succeed(t, os.Chtimes(filepath.Join(req.Dir, "model.safetensors"), time.Unix(1e9, 0), time.Unix(1e9, 0)))
		return must(graph.Build(t.Context(), req)).Fingerprint, open(t, req, "cpu", 0)(reference().Rows...)
	}
	first, before := train(1)
	second, after := train(2)
	if first == second || distance(before, after) < 0.01 {
		t.Error("weights of the same size and time were taken for the same")
	}
}

func TestCache(t *testing.T) {
	c := named("bert-embed")
	req := c.request(t)
	abandoned := filepath.Join(req.CacheDir, "graphs", ".draft-1")
	succeed(t, os.MkdirAll(abandoned, 0o777))
	succeed(t, os.Chtimes(abandoned, time.Unix(1e9, 0), time.Unix(1e9, 0)))

	var builds errgroup.Group
	for range 8 {
		builds.Go(func() error { _, err := graph.Build(t.Context(), req); return err })
	}
	succeed(t, builds.Wait())
	entries := cacheEntries(req)
	if len(entries) != 1 {
		t.Fatalf("the cache holds %v, want one graph", entries)
	}
	before := must(os.Stat(filepath.Join(entries[0], "model.onnx")))
	if !os.SameFile(before, must(os.Stat(must(graph.Build(t.Context(), req)).Path))) {
		t.Error("a cached graph was built again")
	}
	requireClose(t, open(t, req, "cpu", 0)(reference().Rows...), c.Outputs, 1e-4)

	succeed(t, os.Remove(filepath.Join(entries[0], "weights.bin")))
	requireClose(t, open(t, req, "cpu", 0)(reference().Rows...), c.Outputs, 1e-4)
}

func TestBuildStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := graph.Build(ctx, named("bert-embed").request(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDescribe(t *testing.T) {
	for _, name := range []string{"bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert", "nomic-bert"} {
		got := must(graph.Describe(must(os.ReadFile(filepath.Join(testenv.Tiny(name+"-embed"), "config.json")))))
		inputs := must(graph.Build(t.Context(), named(name+"-embed").request(t))).Inputs
		types := name == "bert" || name == "nomic-bert"
		if !got.Built || got.Positions != 128 || got.TokenTypes != types || slices.Contains(inputs, graph.TokenTypeIDs) != types {
			t.Errorf("%s: %+v with the inputs %v", name, got, inputs)
		}
	}
	if got := must(graph.Describe([]byte(`{"model_type": "t5"}`))); !slices.Equal(got.Heads, []graph.Head{graph.Generation}) || !got.Source {
		t.Errorf("T5: %+v", got)
	}
	if got := must(graph.Describe([]byte(`{"model_type": "xlnet"}`))); got.Architecture != "xlnet" || got.Built || got.Heads != nil {
		t.Errorf("an unknown architecture: %+v", got)
	}
	if _, err := graph.Describe([]byte("{")); err == nil {
		t.Error("broken JSON was accepted")
	}
}

// Caches outlive releases, so a change to a graph needs a new version. The digest also shows that a graph depends on
// its target alone, and not on the machine that builds it.
func TestGraphsChangeOnlyWithTheVersion(t *testing.T) {
	const wantGraphs = "70ecdf29f2e440e64a48347324e323f1"
	graphs := sha256.New()
	others := []testCase{{Dir: "testdata/models/qwen3-embed", Head: graph.Embedding, Modes: []graph.Mode{graph.LastToken}}}
	for _, name := range []string{"t5", "flan-t5", "llama-generate"} {
		others = append(others, testCase{Dir: "testdata/models/" + name, Head: graph.Generation})
	}
	var requests []graph.Request
	for _, c := range slices.Concat(reference().Cases, others) {
		requests = append(requests, c.request(t))
	}
	for _, name := range slices.Concat(imageEncoders, imageGenerators) {
		requests = append(requests, newImageCase(t, name).Request)
	}
	for _, req := range requests {
		for _, form := range []variant{{form{Target: device.CPUTarget(64, false)}, graph.Int8}, {form{Target: device.CPUTarget(0, false)}, graph.FP32}, {cudaOnCPU, graph.FP16}} {
			req.Target, req.Precision = form.Target, form.precision
			for _, path := range must(filepath.Glob(must(graph.Build(t.Context(), req)).Beside("*.onnx"))) {
				graphs.Write(must(os.ReadFile(path)))
			}
		}
	}
	if got := hex.EncodeToString(graphs.Sum(nil)[:16]); got != wantGraphs {
		t.Errorf("the graphs' digest is %s: unless only the cases changed, raise version in build.go", got)
	}
}
