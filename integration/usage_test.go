package integration

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
)

var reviews = filepath.Join(testenv.Root(), "examples", "reviews.csv")

func TestMistakesAreNamedWithTheirCure(t *testing.T) {
	t.Parallel()
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "org/gated") {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("X-Error-Code", "RepoNotFound")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	t.Cleanup(hub.Close)
	tiny, taken := testenv.Tiny("bert-embed"), scratch(t, "taken.csv")
	must(t, os.WriteFile(taken, []byte("mine"), 0o600))
	unsupported := scratch(t, "mamba")
	must(t, os.CopyFS(unsupported, os.DirFS(tiny)))
	must(t, os.WriteFile(filepath.Join(unsupported, "config.json"), []byte(`{"model_type":"mamba"}`), 0o600))

	run := func(args ...string) []string {
		return append([]string{"stoker", "run", reviews, "-o", scratch(t, "out.csv")}, args...)
	}
	for name, c := range map[string]struct {
		command []string
		status  int
		says    []string
	}{
		"no such model":             {run("--model", "org/typo"), 1, []string{"org/typo", "HF_TOKEN"}},
		"a gated model":             {run("--model", "org/gated"), 1, []string{"gated", "HF_TOKEN"}},
		"no such folder":            {run("--model", "./typo"), 1, []string{"folder"}},
		"architecture":              {run("--model", unsupported), 1, []string{"mamba", "export"}},
		"no such column":            {run("--model", tiny, "--column", "body"), 1, []string{"body", "the columns are", "product"}},
		"a mistyped column":         {run("-m", tiny, "--template", "{prodcut}"), 1, []string{`did you mean \"product\"?`}},
		"a flag with one dash":      {run("-model", tiny), 2, []string{"did you mean --model?"}},
		"a flag of another command": {run("--http", "8080"), 2, []string{"`stoker up`", "`stoker run --help`"}},
		"a flag before its command": {[]string{"producer", "-m", tiny, "submit"}, 2, []string{"goes after", "`producer submit`"}},
		"no such command":           {[]string{"producer", "staus"}, 2, []string{"did you mean status?"}},
		"no command":                {[]string{"stoker"}, 2, []string{"Examples:"}},
		"no such shell":             {[]string{"stoker", "completion", "csh"}, 2, []string{"completion bash"}},
		"nothing to inspect":        {[]string{"stoker", "inspect"}, 2, []string{"name a model"}},
		"output exists":             {run("--model", tiny, "-o", taken), 1, []string{"--overwrite"}},
		"output is input":           {run("--model", tiny, "-o", reviews, "--overwrite"), 2, []string{"input"}},
		"an option of another task": {run("--model", tiny, "--top-k", "2"), 1, []string{"--top-k"}},
		"no such task":              {run("--model", tiny, "--task", "sing"), 2, []string{"sing", "embed"}},
		"no such flag":              {run("--modl", tiny), 2, []string{"did you mean --model?"}},
		"no model":                  {[]string{"gpuworker"}, 2, []string{"--model"}},
		"no broker":                 {[]string{"producer", "submit", reviews, "-o", "-", "--model", "m", "--nats", freeAddress(t), "--connect-timeout=1ms"}, 1, []string{"no broker answers", "stoker up"}},
		"no JetStream":              {[]string{"producer", "submit", reviews, "-o", "-", "--model", "m", "--nats", plainBroker(t)}, 1, []string{"JetStream", "-js"}},
		"no cluster":                {[]string{"producer", "submit", reviews, "-o", "-", "--model", "m", "--nats", newServer(t, "").address, "--replicas=3"}, 1, []string{"needs a cluster"}},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := command(c.command[0], c.command[1:]...)
			cmd.Env = append(cmd.Env, "HF_ENDPOINT="+hub.URL, "HF_HOME="+t.TempDir(), "HF_HUB_OFFLINE=0")
			start(t, cmd).exits(c.status, c.says...)
		})
	}
	if kept, _ := os.ReadFile(taken); string(kept) != "mine" {
		t.Fatal("an existing output was touched")
	}
}

func TestATenMegabyteCellIsCutAndCounted(t *testing.T) {
	t.Parallel()
	input, reportPath := scratch(t, "large.txt"), scratch(t, "report.json")
	must(t, os.WriteFile(input, []byte(strings.Repeat("the card ", 10<<20/9)+"\n"+strings.Repeat("the card ", 200)+"\n"), 0o600))
	rows := readJSONLines(t, undisturbed(t, input, testenv.Tiny("bert-embed"), "--report", reportPath))
	if r := readReport(t, reportPath); r.Truncated != 2 || !sameValue(rows[0]["embedding"], rows[1]["embedding"], 1e-5) {
		t.Fatalf("%+v: %v and %v", r, rows[0]["embedding"], rows[1]["embedding"])
	}
}

func TestFlagsAreAlsoVariables(t *testing.T) {
	t.Parallel()
	cmd := command("stoker", "run", reviews)
	cmd.Env = append(cmd.Env, "STOKER_MODEL="+testenv.Tiny("bert-classify"), "STOKER_OUTPUT=-", "STOKER_FORMAT=csv", "STOKER_TOP_K=2")
	if got := start(t, cmd).exits(0).stdout.String(); !strings.HasPrefix(got, "id,product,text,label,score,scores,error") {
		t.Fatal(got)
	}
}

// The command is the one in docs/custom-head.md, and the logits are PyTorch's.
func TestTheCustomHeadExample(t *testing.T) {
	t.Parallel()
	model, products := testenv.Tiny("onnx-custom-head"), filepath.Join(testenv.Root(), "examples", "custom-head", "products.csv")
	want := readJSONLines(t, filepath.Join(model, "expected.jsonl"))
	for graph, tolerance := range map[string]float64{"model.onnx": 1e-4, "model_fp16.onnx": 1e-2} {
		got := readJSONLines(t, undisturbed(t, products, model, "--onnx", graph, "--max-length", "200", "--template", "{title} | {brand} | {description}"))
		if len(got) != len(want) {
			t.Fatalf("%s: %d rows, want %d", graph, len(got), len(want))
		}
		for i := range want {
			if !sameValue(got[i]["logits"], want[i]["logits"], tolerance) {
				t.Errorf("%s, row %d: %v, want %v", graph, i, got[i]["logits"], want[i]["logits"])
			}
		}
	}
}

// One use of reflect's Method or MethodByName, as in text/template or kong's Parse, makes the linker keep every exported
// method. `go build -ldflags=-dumpdep ./cmd/stoker 2>&1 | grep ReflectMethod` finds it.
func TestTheProgramLeavesOutUnusedMethods(t *testing.T) {
	t.Parallel()
	dependOnSources()
	program := readFile(t, filepath.Join(binDir, "stoker"))
	has := func(method string) bool {
		return bytes.Contains(program, []byte("service/s3.(*Client)."+method+"\x00"))
	}
	if !has("GetObject") || has("CreateBucket") {
		t.Errorf("it has a method that it uses: %t; and one that it does not: %t", has("GetObject"), has("CreateBucket"))
	}
}
