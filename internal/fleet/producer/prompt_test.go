package producer

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"pgregory.net/rapid"
)

func TestBracesInATemplate(t *testing.T) {
	for template, want := range map[string]string{
		"{a} and {b c}": "<a> and <b c>", "{{{a}}}": "{<a>}", "{a}}}": "<a>}", "{ {a}": "{ <a>", "} {} {a} {": "} {} <a> {",
		`{"x": {a}}`: `{"x": <a>}`, `{"x": {"y": {a}}}`: `{"x": {"y": <a>}}`, `{"x": {{"y": 1}}, "z": {a}}`: `{"x": {"y": 1}, "z": <a>}`,
	} {
		equal(t, template, filled(template), want)
	}
}

func filled(template string) string {
	literals, names := parseTemplate(template)
	for i, name := range names {
		literals[i] += "<" + name + ">"
	}
	return strings.Join(literals, "")
}

func TestATemplateOfTheFirstReleaseKeepsItsMeaning(t *testing.T) {
	piece := regexp.MustCompile(`\{\{|\}\}|\{[^{}]+\}`)
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{"{{", "}}", "{a}", "{ b.c}", "x"}))
	rapid.Check(t, func(t *rapid.T) {
		template := strings.Join(pieces.Draw(t, "pieces"), "")
		want := piece.ReplaceAllStringFunc(template, func(found string) string {
			if len(found) == 2 {
				return found[:1]
			}
			return "<" + found[1:len(found)-1] + ">"
		})
		if got := filled(template); got != want {
			t.Fatalf("%s gives %s, want %s", template, got, want)
		}
	})
}

// outputs are each row's output or error.
func outputs(t *testing.T, path string) (said []string) {
	for _, row := range results(t, path) {
		said = append(said, row.Output+row.Error)
	}
	return said
}

func TestANestedFieldInEveryFormat(t *testing.T) {
	f := parrotFleet(t)
	write(t, "in.jsonl", `{"a":{"b":{"c":"é\n"},"n":1,"d":"inner"},"a.d":"x"}`+"\n"+`{"a":{"b":{"c":null},"n":2,"d":"inner"},"a.d":"y"}`)
	for _, input := range []string{"in.jsonl", "in.csv", "in.parquet"} {
		if input != "in.jsonl" {
			f.run(with(job(input, "in.jsonl"), func(f *Flags) { f.Column, f.Keep = "a.d", []string{"a", "a.d"} }))
		}
		f.run(with(overwriting(job("o.jsonl", input)), func(f *Flags) { f.Template, f.Keep = "{a.b.c}{a.n}{a.d}", []string{"a.d"} }))
		if got := outputs(t, "o.jsonl"); got[0] != "é\n1x" || !strings.HasSuffix(got[1], `"a.b.c" is null`) {
			t.Errorf("%s gives %q", input, got)
		}
	}
}

func TestAConversationInEveryFormat(t *testing.T) {
	f := newFleet(t, "llama-generate")
	brief := func(f *Flags) { f.MaxNewTokens, f.Keep = 6, []string{"chat"} }
	write(t, "in.jsonl", `{"text":"my card","chat":[{"role":"system","content":"Be brief.","name":"a"},{"role":"user","content":"my card"}]}`+"\n"+
		`{"text":"a refund","chat":[{"role":"user","content":"a refund"}]}`)
	answers := func(input string, change func(*Flags)) []string {
		f.run(with(with(overwriting(job("o.jsonl", input)), brief), change))
		return outputs(t, "o.jsonl")
	}
	plain, instructed := answers("in.jsonl", func(*Flags) {}), answers("in.jsonl", func(f *Flags) { f.System = "Be brief." })
	if plain[0] == instructed[0] {
		t.Fatal("the system prompt made no difference")
	}
	for _, input := range []string{"in.jsonl", "in.csv", "in.parquet"} {
		if input != "in.jsonl" {
			f.run(with(job(input, "in.jsonl"), brief))
		}
		equal(t, input, answers(input, func(f *Flags) { f.MessagesColumn = "chat" }), []string{instructed[0], plain[1]})
	}
}

func TestAFileStandsForItsContent(t *testing.T) {
	t.Chdir(t.TempDir())
	read := func(args ...string) (map[string]string, error) {
		j := parse(t, append(args, "a.csv", "-o", "o.csv")...)
		err := j.ReadFiles(t.Context(), nil)
		return j.shapingOptions(), err
	}
	for _, name := range []string{"system", "prefix", "template"} {
		want, _ := read("--" + name + "=é\n{a} ")
		for _, content := range []string{"é\n{a} ", "é\n{a} \n", "é\r{a} \r", "\ufeffé\r\n{a} \r\n", "\xff\xfe\xe9\x00\n\x00{\x00a\x00}\x00 \x00"} {
			write(t, "p.txt", content)
			got, err := read("--" + name + "-file=p.txt")
			must(t, err)
			equal(t, fmt.Sprintf("%s from %q", name, content), got, want)
		}
	}
	_, err := read("--system=a", "--system-file=p.txt")
	requireError(t, err, "--system and --system-file", "one of them")
	for content, reason := range map[string]string{"\n": "is empty", "caf\xe9": "not UTF-8", "a\x00b\x00": "not UTF-8", "\xff\xfe\x00\xd8a\x00": "not UTF-8", strings.Repeat("a", 1<<20): "limit of 100 kB"} {
		write(t, "p.txt", content)
		_, err := read("--system-file=p.txt")
		requireError(t, err, "--system-file", reason)
	}
}

func TestAFileFlagHasAVariableAndCanBeTheOnlyFlag(t *testing.T) {
	var options struct {
		Note   string `file:"note-file"`
		Schema string `file:"schema"`
	}
	t.Setenv("X_NOTE_FILE", "n.txt")
	parsed, err := kong.Must(&options, FileFlags(), kong.DefaultEnvars("X")).Parse([]string{"--schema=s.json"})
	must(t, err)
	got := map[string]string{}
	for _, flag := range parsed.Flags()[1:] {
		got[flag.Name] = flag.Target.String()
	}
	equal(t, "flags", got, map[string]string{"note": "", "note-file": "n.txt", "schema": "s.json"})
	equal(t, "the values before the files are read", options.Note+options.Schema, "")
}

func TestUsageInEveryFormat(t *testing.T) {
	f := newFleet(t, "bert-classify")
	write(t, "in.csv", "text\na\nmy card was late again\n")
	for _, output := range []string{"o.jsonl", "o.csv", "o.parquet"} {
		summary := f.run(with(job(output, "in.csv"), func(f *Flags) { f.Usage, f.MaxLength = true, 5 }))
		equal(t, "the report's input tokens", summary.InputTokens, 8)
		f.run(with(overwriting(job("back.csv", output)), func(f *Flags) { f.Keep = []string{"input_tokens", "truncated"} }))
		if lines := strings.Fields(read(t, "back.csv")); !strings.HasPrefix(lines[1], "3,false,") || !strings.HasPrefix(lines[2], "5,true,") {
			t.Errorf("%s holds %q", output, lines)
		}
	}
}
