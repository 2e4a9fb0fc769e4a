package producer

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stoker/stoker/client"
	"github.com/stoker/stoker/messages"
)

type passageRow struct {
	Path, Passage, Error, Output, Label string
	Text                                *string
	Index                               int `json:"passage_index"`
	Start                               int `json:"passage_start"`
	End                                 int `json:"passage_end"`
	Tokens                              int `json:"input_tokens"`
	Truncated                           bool
	Score                               float64
	Embedding                           []float64
	Entities                            []struct{ Text string }
}

func requireSamePassages(t testing.TB, got, want []passageRow) {
	t.Helper()
	equal(t, "rows", len(got), len(want))
	for i, row := range got {
		near := func(a, b float64) bool { return -1e-5 < a-b && a-b < 1e-5 }
		for j := 0; j < len(row.Embedding) && j < len(want[i].Embedding) && near(row.Embedding[j], want[i].Embedding[j]); j++ {
			row.Embedding[j] = want[i].Embedding[j]
		}
		if near(row.Score, want[i].Score) {
			row.Score = want[i].Score
		}
		equal(t, fmt.Sprint("row ", i), row, want[i])
	}
}

func prose(name string, sentences int) (text string) {
	for i := range sentences {
		text += fmt.Sprintf("Parcel %d of %s came late to Köln 😀.%s", i, name, []string{" ", " ", "\n\n"}[i%3])
	}
	return text
}

func documents(output string, split, overlap int) Job {
	return with(job(output, "docs"), func(f *Flags) { f.InputFormat, f.Split, f.Overlap = documentsFormat, split, overlap })
}

func TestDocumentsAreARowEach(t *testing.T) {
	f := newFleet(t, "bert-classify")
	for name, content := range map[string]string{
		"a.md": "# Late\r\n", "b/c.html": "<p>very <i>late</i>", "d.txt": "K\xf6ln", "e.pdf": "%PDF", ".git/f.txt": "hidden",
	} {
		write(t, "docs/"+name, content)
	}
	summary := f.run(documents("out/", 0, 0))
	rows := results(t, "out/documents.jsonl")
	equal(t, "rows", []string{rows[0].Path, rows[0].Text, rows[1].Path, rows[1].Text, rows[2].Path}, []string{"docs/a.md", "# Late\n", "docs/b/c.html", "very late", "docs/d.txt"})
	equal(t, "counts", []any{summary.Rows, summary.Failed, summary.FirstErrors[0].Input, summary.LeftOut}, []any{3, 1, "docs/d.txt", []string{"docs/e.pdf"}})
	equal(t, "the notice", summary.Notices, []string{"left out 1 file not named as text, Markdown or HTML: docs/e.pdf"})
	f.run(documents("out.parquet", 0, 0))
	f.fails(with(documents("docs/a.md", 0, 0), func(f *Flags) { f.Input, f.Format, f.Overwrite = []string{"docs/a.md"}, "csv", true }), "a.md")
	equal(t, "the document", read(t, "docs/a.md"), "# Late\r\n")
}

func TestAPassageFitsAndIsComputedAsARow(t *testing.T) {
	for model, options := range map[string]messages.Options{
		"bert-embed": {Prefix: "passage: "}, "st-new-cross": {Query: "late?"}, "roberta-ner": {}, "llama-generate": {MaxNewTokens: 2},
	} {
		t.Run(model, func(t *testing.T) {
			f := newFleet(t, model)
			texts := map[string]string{"docs/a.md": prose("a", 7), "docs/b.txt": strings.Repeat("今天下雨", 20), "docs/c.txt": "late"}
			for path, text := range texts {
				write(t, path, text)
			}
			options.Usage = true
			split := with(documents("out.jsonl", 0, 0), func(f *Flags) { f.Options = options })
			split.Split, split.Overlap = 60, 6
			if model == "llama-generate" {
				split.Split += 50 // for its chat template
			}
			f.run(split)
			rows, table := jsonRows[passageRow](t, "out.jsonl"), ""
			ends := map[string]int{}
			for _, row := range rows {
				text := []rune(texts[row.Path])
				gap := string(text[min(ends[row.Path], row.Start):row.Start])
				if row.Error != "" || row.Truncated || row.Tokens > split.Split || row.Text != nil || string(text[row.Start:row.End]) != row.Passage || strings.TrimSpace(gap) != "" {
					t.Fatalf("after the gap %q: %+v", gap, row)
				}
				ends[row.Path] = row.End
				line, _ := json.Marshal(map[string]any{"path": row.Path, "passage": row.Passage, "passage_index": row.Index, "passage_start": row.Start, "passage_end": row.End})
				table += string(line) + "\n"
			}
			for path, text := range texts {
				equal(t, "the end of "+path, ends[path], len([]rune(strings.TrimSpace(text))))
			}
			write(t, "rows.jsonl", table)
			f.run(with(job("plain.jsonl", "rows.jsonl"), func(f *Flags) { f.Options, f.Column = options, "passage" }))
			requireSamePassages(t, rows, jsonRows[passageRow](t, "plain.jsonl"))
		})
	}
}

func TestPassagesOfATable(t *testing.T) {
	f := newFleet(t, "st-new-cross")
	write(t, "in.csv", "id,query,text\n1,late?,\""+prose("a", 4)+"\"\n2,late?\n3,"+strings.Repeat("why ", 50)+",late\n")
	pairs := with(job("out.csv", "in.csv"), func(f *Flags) { f.Column, f.PairColumn, f.Split, f.As = "query", "text", 40, "m" })
	summary := f.run(pairs)
	header, rest, _ := strings.Cut(read(t, "out.csv"), "\n")
	equal(t, "the header", header, "id,query,passage,passage_index,passage_start,passage_end,m_score,m_error")
	if summary.Failed != 2 || !strings.Contains(rest, "\n2,late?,,,,,,") || !strings.Contains(summary.FirstErrors[1].Error, "raise --split") {
		t.Fatalf("got %+v and\n%s", summary, rest)
	}
	f.run(overwriting(with(pairs, func(f *Flags) { f.Keep, f.Limit = []string{"text"}, 1 })))
	equal(t, "whole texts", strings.Count(read(t, "out.csv"), prose("a", 4)), int(summary.Rows-2))

	f.fails(overwriting(with(pairs, func(f *Flags) { f.Split = 100_000 })), "--split 100000 is more than")
	f.fails(overwriting(with(pairs, func(f *Flags) { f.Overlap = 38 })), "--overlap 38 must be less than the 37 tokens")
	f.fails(with(pairs, func(f *Flags) { f.Split, f.Overlap = 0, 1 }), "--overlap needs --split")
	_, err := client.Infer(t.Context(), f.conn, "tiny", messages.Request{Texts: []string{"a"}, Pairs: []string{"b"}, Options: messages.Options{Split: 9}})
	requireError(t, err, "split", "is for a job")
}

func TestPassagesResumeInParts(t *testing.T) {
	f := newFleet(t, "bert-classify")
	for _, name := range []string{"a", "b", "c"} {
		write(t, "docs/"+name+".txt", prose(name, 300))
	}
	f.run(documents("whole.jsonl", 32, 0))
	parts := with(documents("out.jsonl", 32, 0), func(f *Flags) { f.RowsPerFile = 100 })
	f.interrupt(parts, 800, func() bool {
		_, err := os.Stat("out-00000.jsonl")
		return err == nil
	})
	summary := f.run(parts)
	var rows []passageRow
	for part := range summary.WrittenFiles + summary.SkippedFiles {
		rows = append(rows, jsonRows[passageRow](t, fmt.Sprintf("out-%05d.jsonl", part))...)
	}
	if requireSamePassages(t, rows, jsonRows[passageRow](t, "whole.jsonl")); summary.ResumedRows < 100 {
		t.Errorf("only %d rows were resumed", summary.ResumedRows)
	}
}
