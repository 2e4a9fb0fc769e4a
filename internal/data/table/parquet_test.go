package table_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	pq "github.com/parquet-go/parquet-go/format"

	"github.com/stoker/stoker/internal/data/table"
)

// reference/table_files.py wrote these, and what pyarrow reads in them.
var parquetFixtures = []string{"pyarrow", "pyarrow-options", "pandas", "duckdb"}

func fixture(name string) input {
	return input{format: "parquet", data: readFile("testdata/" + name + ".parquet")}
}

func openParquet(data string) *parquet.File {
	return must(parquet.OpenFile(strings.NewReader(data), int64(len(data))))
}

func TestParquetFromOtherWriters(t *testing.T) {
	for _, name := range parquetFixtures {
		t.Run(name, func(t *testing.T) {
			in, want := fixture(name), readFile("testdata/"+name+".want.jsonl")
			equal(t, to(t, "jsonl", in), want)

			copied := input{format: "parquet", data: to(t, "parquet", in, in)}
			equal(t, brief(t, copied), shorten(want+want))
			_, before, _ := strings.Cut(openParquet(in.data).Schema().String(), "{")
			_, after, _ := strings.Cut(openParquet(copied.data).Schema().String(), "{")
			equal(t, strings.Replace(after, "\toptional binary error (STRING);\n", "", 1), before)
			for _, chunk := range openParquet(copied.data).Metadata().RowGroups[0].Columns {
				if chunk.MetaData.Type < 0 {
					t.Errorf("%s has no physical type", chunk.MetaData.PathInSchema)
				}
			}

			streamed := must(table.Open(strings.NewReader(in.data), table.ReadOptions{Format: format("parquet")}))
			equal(t, len(must(drain(streamed))), strings.Count(want, "\n"))
		})
	}
}

func TestPandasNotesAndCategoriesAreCarried(t *testing.T) {
	in := fixture("pandas")
	file := openParquet(to(t, "parquet", in))
	got, _ := file.Lookup("pandas")
	want, _ := openParquet(in.data).Lookup("pandas")
	if _, ok := file.Lookup("ARROW:schema"); !ok || got == "" || got != want {
		t.Errorf("the footer has %v", file.Metadata().KeyValueMetadata)
	}
	pages := file.RowGroups()[0].ColumnChunks()[2].Pages()
	defer pages.Close()
	dictionary := must(pages.ReadPage()).Dictionary().Page().Data()
	categories, _ := dictionary.ByteArray()
	equal(t, string(categories), "SML")
}

func TestParquetText(t *testing.T) {
	r := must(fixture("pyarrow").open())
	records := must(drain(r))
	text := func(row int, name string) (string, error) { return records[row].Text(must(r.Layout().Column(name))) }
	equal(t, must(text(1, "text")), "")
	equal(t, must(text(3, "blob")), "abc")
	_, err := text(2, "text")
	errorHas(t, err, `row 3: "text" is null`)
	_, err = text(0, "blob")
	errorHas(t, err, "not text")
	equal(t, must(records[0].Render(must(r.Layout().Column("price")))), "-0.05")
}

func TestRowGroupsAndFooterAreBounded(t *testing.T) {
	data := to(t, "parquet", input{format: "txt", data: strings.Repeat(strings.Repeat("long ", 1<<18)+"\n", 60)})
	groups := openParquet(data).Metadata().RowGroups
	equal(t, len(groups), 2)
	bounds := groups[0].Columns[0].MetaData.Statistics
	equal(t, string(bounds.MinValue), strings.Repeat("long ", 13)[:64])
	equal(t, string(bounds.MaxValue), string(bounds.MinValue)+"\U0010ffff")
}

// reference/table_files.py names a folder for these outputs, and reads them with other libraries.
func TestOutputsForOtherReaders(t *testing.T) {
	dir := cmp.Or(os.Getenv("STOKER_TEST_OUTPUTS"), t.TempDir())
	reviews := jsonl(readFile("../../../examples/reviews.jsonl"))
	outputs := map[string]input{
		"reviews.parquet": reviews, "reviews.jsonl.zst": reviews, "reviews.csv.gz": reviews, "reviews.tsv": reviews,
		"many.parquet": csv("text\n" + strings.Repeat("a\n", 33000)), "empty.parquet": csv("text\n"),
	}
	for _, name := range parquetFixtures {
		outputs[name+".parquet"] = fixture(name)
	}
	for name, in := range outputs {
		opts := table.WriteOptions{Format: must(table.FormatOf(name)), Schema: sampleSchema, Attribution: true}
		out := input{format: opts.Format.String(), data: must(convert(opts, in)).data}
		equal(t, len(must(drain(must(out.open())))), len(must(drain(must(in.open())))))
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(out.data), 0o600))
	}
}

func TestDurationsInOtherUnitsAreNotJoined(t *testing.T) {
	// Each note is pyarrow's schema([("n", TYPE)]).serialize().
	noted := func(note string) input {
		in := onePage(pq.Int64, pq.Required, pq.Uncompressed, 1, pageOf(1, 8, pq.Plain), []byte{7, 0, 0, 0, 0, 0, 0, 0})
		footer := openParquet(in.data).Metadata()
		footer.KeyValueMetadata = []pq.KeyValue{{Key: "ARROW:schema", Value: note}}
		chunk := footer.RowGroups[0].Columns[0].MetaData
		in.data = in.data[:chunk.DataPageOffset+chunk.TotalCompressedSize] + ending(footer)
		return in
	}
	seconds := noted("/////3AAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAEAAAAUAAAAEAAUAAgABgAHAAwAAAAQABAAAAAAAAESEAAAABgAAAAEAAAAAAAAAAEAAABuAAYACAAGAAYAAAAAAAAA")
	millis := noted("/////3AAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAEAAAAUAAAAEAAUAAgABgAHAAwAAAAQABAAAAAAAAESEAAAABgAAAAEAAAAAAAAAAEAAABuAAAABAAEAAQAAAAAAAAA")
	listOfMicros := noted("/////6AAAAAQAAAAAAAKAAwABgAFAAgACgAAAAABBAAMAAAACAAIAAAABAAIAAAABAAAAAEAAAAEAAAA1P///wAAAQwUAAAAHAAAAAQAAAABAAAAJAAAAAEAAABuAAAABAAEAAQAAAAQABQACAAGAAcADAAAABAAEAAAAAAAARIQAAAAHAAAAAQAAAAAAAAABAAAAGl0ZW0AAAYACAAGAAYAAAAAAAIA")
	equal(t, viaParquet(t, seconds, seconds), `{"n":7} {"n":7}`)
	opts := table.WriteOptions{Format: format("parquet")}
	_, err := convert(opts, seconds, jsonl(`{"n":null}`), millis)
	errorHas(t, err, `"n" has durations in seconds`, "in milliseconds", "--keep")
	opts.Format = format("csv")
	_, err = convert(opts, millis, listOfMicros)
	errorHas(t, err, "in milliseconds", "in microseconds")
}
