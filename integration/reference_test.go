package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

// referenceJob is a job whose rows were recorded from Hugging Face's libraries.
type referenceJob struct {
	model string
	// recorded names the case in the task package's testdata. An image model has none.
	recorded string
	flags    []string
}

// Between them these give most kinds of flag, since a checkpoint knows its job by their spelling.
var referenceJobs = []referenceJob{
	{
		"bert-embed", "bert-embed,embed,normalize=True,dimensions=5,prefix=query: ,max_length=9",
		[]string{"--normalize", "--dimensions=5", "--prefix=query: ", "--max-length=9", "--long=truncate", "--keep=id,text"},
	},
	{"st-old", "st-old,embed,normalize=False", []string{"--no-normalize", "--template={text}", "--input-format=jsonl", "--format=jsonl"}},
	{"bert-classify", "bert-classify,classify,pairs,top_k=2", []string{"--column=text", "--pair-column=pair", "--top-k=2", "--encoding=utf-8"}},
	{"distilbert-ner", "distilbert-ner,ner,max_length=16,stride=0", []string{"--max-length=16", "--stride=0", "--aggregation=simple"}},
	{
		"t5", "t5,generate,num_beams=3,length_penalty=2.0,min_new_tokens=4,max_new_tokens=12",
		[]string{"--num-beams=3", "--length-penalty=2.0", "--min-new-tokens=4", "--max-new-tokens=12"},
	},
	{
		"llama-generate", "llama-generate,generate,prefix=Sum up: ,num_beams=2,repetition_penalty=1.2,max_new_tokens=6",
		[]string{"--prefix=Sum up: ", "--num-beams=2", "--repetition-penalty=1.2", "--max-new-tokens=6"},
	},
	{"smolvlm", "", []string{"--image-column=image", "--column=text", "--max-new-tokens=20"}},
}

// rows gives the job's input, and the result columns that the reference has for each row.
func (j referenceJob) rows(t *testing.T) (input, want []map[string]any) {
	t.Helper()
	if j.recorded == "" {
		var vision struct{ Models map[string][]map[string]any }
		readJSON(t, filepath.Join(testenv.Root(), "testdata", "vision.json"), &vision)
		for _, row := range vision.Models[j.model] {
			input = append(input, map[string]any{"text": row["prompt"], "image": fmt.Sprint("images/", row["image"])})
			want = append(want, map[string]any{"output": row["text"], "finish_reason": row["finish_reason"]})
		}
		return input, want
	}
	for _, file := range []string{"tiny.jsonl", "generate.jsonl"} {
		lines := readJSONLines(t, filepath.Join(testenv.Root(), "internal", "compute", "task", "testdata", file))
		at := slices.IndexFunc(lines, func(line map[string]any) bool { return line["name"] == j.recorded })
		if at < 0 {
			continue
		}
		for i, row := range lines[at]["rows"].([]any) {
			text := lines[0]["texts"].([]any)[i].(string)
			input, want = append(input, map[string]any{"id": i, "text": text}), append(want, asColumns(t, row.(map[string]any), text))
			if lines[at]["pairs"] == true {
				input[i]["pair"] = lines[0]["pairs"].([]any)[i]
			}
		}
		return input, want
	}
	t.Fatalf("%s is not recorded", j.recorded)
	return nil, nil
}

// asColumns spells a recorded row as an output does.
func asColumns(t *testing.T, recorded map[string]any, text string) map[string]any {
	columns := map[string]any{}
	for key, value := range recorded {
		var list []any
		switch key {
		case "prompt":
		case "finish":
			columns["finish_reason"] = value
		case "embedding":
			data, err := base64.StdEncoding.DecodeString(value.(string))
			must(t, err)
			for _, number := range messages.Elements[float32](messages.Tensor{DType: messages.Float32, Data: data}) {
				list = append(list, float64(number))
			}
			columns[key] = list
		case "entities":
			for _, entity := range value.([]any) {
				e := entity.([]any)
				span := string([]rune(text)[int(e[1].(float64)):int(e[2].(float64))])
				list = append(list, map[string]any{"label": e[0], "start": e[1], "end": e[2], "score": e[3], "text": span})
			}
			columns[key] = list
		default:
			columns[key] = value
		}
	}
	return columns
}

// requireReference compares an output's rows with the reference's.
func (j referenceJob) requireReference(t *testing.T, got []map[string]any) {
	t.Helper()
	input, want := j.rows(t)
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
	for i := range want {
		maps.Copy(want[i], map[string]any{"text": input[i]["text"], "error": nil})
		for column, value := range want[i] {
			if !sameValue(got[i][column], value, 1e-4) {
				t.Fatalf("row %d has the %s %v, want %v", i, column, got[i][column], value)
			}
		}
	}
}

func (j referenceJob) inputText(t *testing.T) (text []byte) {
	input, _ := j.rows(t)
	for _, row := range input {
		line, err := json.Marshal(row)
		must(t, err)
		text = append(append(text, line...), '\n')
	}
	return text
}

// folder makes a folder with the job's input as in.jsonl, and the images that it may name.
func (j referenceJob) folder(t *testing.T) string {
	dir := t.TempDir()
	writeInput(t, filepath.Join(dir, "in.jsonl"), j.inputText(t))
	must(t, os.CopyFS(filepath.Join(dir, "images"), os.DirFS(filepath.Join(testenv.Root(), "testdata", "images"))))
	return dir
}

// submit names the model and the files with no path, so that none gets into what is stored.
func (j referenceJob) submit(f *fleet, producer, dir string, args ...string) *process {
	cmd := command(producer, slices.Concat([]string{"submit", "--nats", f.url, "--model", j.model}, j.flags, args)...)
	cmd.Dir = dir
	return start(f.t, cmd)
}

func (j referenceJob) newFleet(t *testing.T) *fleet {
	f := newFleet(t)
	f.model = testenv.Tiny(j.model)
	return f
}
