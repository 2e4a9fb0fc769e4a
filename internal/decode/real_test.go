package decode_test

import (
	"encoding/csv"
	"os"
	"slices"
	"testing"

	"github.com/stoker/stoker/internal/decode"
	"github.com/stoker/stoker/internal/graph"
	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/internal/tokenize"
)

// translating opens t5-small, and asks it for the German of a CSV file's first texts.
func translating(t testing.TB, precision graph.Precision, path string, count int) (*decode.Model, []decode.Row) {
	testenv.NeedRealModels(t)
	m := must(model.Open(t.Context(), "google-t5/t5-small", model.Options{Weights: true, CacheDir: testenv.Cache(t)}))
	tokenizer := must(tokenize.Load(m.Dir))
	file := must(os.Open(path))
	defer file.Close()
	records := must(csv.NewReader(file).ReadAll())
	var rows []decode.Row
	for _, record := range records[1:][:count] {
		text := "translate English to German: " + record[slices.Index(records[0], "text")]
		rows = append(rows, decode.Row{IDs: tokenizer.Encode(text, tokenize.Options{MaxLength: 512}).IDs})
	}
	built := must(graph.Build(t.Context(), graph.Request{Dir: m.Dir, Head: graph.Generation, Precision: precision, CacheDir: testenv.Cache(t)}))
	return must(decode.LoadOnCPU(t, built)), rows
}

func BenchmarkT5Small(b *testing.B) {
	for _, precision := range []graph.Precision{graph.FP32, graph.Int8} {
		for name, beams := range map[string]int{"greedy": 1, "beams": 4} {
			b.Run(string(precision)+"/"+name, func(b *testing.B) {
				m, rows := translating(b, precision, testenv.Shared(b, "data/text/short.csv"), 160/beams)
				for b.Loop() {
					must(m.Generate(b.Context(), rows, decode.Settings{EOS: []int32{1}, MaxNewTokens: 64, NumBeams: beams, LengthPenalty: 1}))
				}
				b.ReportMetric(float64(b.N*len(rows))/b.Elapsed().Seconds(), "rows/s")
			})
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
