package table_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/unicode"

	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/testenv"
)

func csv(data string) input   { return input{format: "csv", data: data} }
func tsv(data string) input   { return input{format: "tsv", data: data} }
func jsonl(data string) input { return input{format: "jsonl", data: data} }

func (in input) wanting(names ...string) input { in.opts.Wanted = names; return in }
func (in input) encoded(name string) input     { in.opts.Encoding = name; return in }

func utf16(text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	return must(unicode.UTF16(order, bom).NewEncoder().String(text))
}

func TestOrdinaryFilesReadAlike(t *testing.T) {
	const clean = "id,text\n007,\"café, noir\"\n1e5,NA\n"
	const want = `{"id":"007","text":"café, noir"} {"id":"1e5","text":"NA"}`
	for name, in := range map[string]input{
		"clean":               csv(clean),
		"byte-order mark":     csv("\ufeff" + clean),
		"mark beats flag":     csv("\ufeff" + clean).encoded("latin1"),
		"Excel Unicode":       csv(utf16("id\ttext\r\n007\tcafé, noir\r\n1e5\tNA\r\n", unicode.LittleEndian, unicode.UseBOM)),
		"big-endian":          csv(utf16(clean, unicode.BigEndian, unicode.UseBOM)),
		"UTF-16 by flag":      csv(utf16(clean, unicode.LittleEndian, unicode.IgnoreBOM)).encoded("utf-16le"),
		"Windows-1252":        csv(strings.ReplaceAll(clean, "é", "\xe9")).encoded("cp1252"),
		"CRLF":                csv(strings.ReplaceAll(clean, "\n", "\r\n")),
		"CR":                  csv(strings.ReplaceAll(clean, "\n", "\r")),
		"CRCRLF":              csv(strings.ReplaceAll(clean, "\n", "\r\r\n")),
		"no last line end":    csv(strings.TrimSpace(clean)),
		"semicolons":          csv("id;text\n007;café, noir\n1e5;NA\n"),
		"bars":                csv("id|text\n007|café, noir\n1e5|NA\n"),
		"separator hint":      csv("sep=:\nid:text\n007:café, noir\n1e5:NA\n"),
		"separator given":     {format: "csv", data: "id~text\n007~café, noir\n1e5~NA\n", opts: table.ReadOptions{Separator: "~"}},
		"commas named tsv":    tsv(clean),
		"comma and space":     csv("id, text\n007, \"café, noir\"\n1e5, NA\n"),
		"space unless quoted": csv("id, text\n007,\"café, noir\"\n1e5, NA\n"),
		"all quoted":          csv(`"id","text"` + "\n" + `"007","café, noir"` + "\n" + `"1e5","NA"`),
		"title":               csv("Spring reviews\n" + clean),
		"title with comma":    csv("Reviews, spring 2024\n" + clean),
		"title named text":    csv("Text\n" + clean),
		"title from Excel":    csv("Spring reviews,\n,\n" + clean),
		"details above":       csv("Exported,2024-01-02\n\n" + clean),
		"comments":            csv("# from: a,b\n# to: c\n" + clean),
		"blank lines":         csv("\n\nid,text\n\n007,\"café, noir\"\n   \n1e5,NA\n\n\n"),
		"bare separators":     csv(clean + ",\n,\n"),
		"trailing separator":  csv(strings.ReplaceAll(clean, "\n", ",\n")),
		"JSON Lines":          jsonl("\ufeff{\"id\": \"007\", \"text\": \"café, noir\"}\r\n\r\n{\"id\":\"1e5\",\"text\":\"NA\"}"),
		"JSON array":          jsonl("[\n {\n  \"id\": \"007\",\n  \"text\": \"café, noir\"\n },\n {\"id\":\"1e5\",\"text\":\"NA\"},\n]\n"),
		"indented objects":    {format: "json", data: "{\n \"id\": \"007\",\n \"text\": \"café, noir\"\n}\n{\n \"id\":\"1e5\",\"text\":\"NA\"\n}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, brief(t, in), want)
			in.opts.Format = format(in.format)
			records := must(drain(must(table.Open(iotest.OneByteReader(strings.NewReader(in.data)), in.opts))))
			equal(t, len(records), 2)
		})
	}
}

func TestRows(t *testing.T) {
	for name, c := range map[string]struct {
		in   input
		want string
	}{
		"empty file":            {csv(""), ""},
		"header only":           {csv("id,text\n"), ""},
		"line ends in quotes":   {csv("text,n\r\n\"a\r\nb\rc\nd\",1\r\n"), `{"text":"a\r\nb\rc\nd","n":"1"}`},
		"space in cells":        {csv("id, text \n1, a \n2,b\n"), `{"id":"1"," text ":" a "} {"id":"2"," text ":"b"}`},
		"one column":            {csv("text\na, b\n\n \nc;d\n\"\"\n\n"), `{"text":"a, b"} {"text":""} {"text":" "} {"text":"c;d"} {"text":""}`},
		"only column":           {csv("review\ngood, cheap\nbad\n"), `{"review":"good, cheap"} {"review":"bad"}`},
		"one column, title":     {csv("Reviews\n\ntext\na\n"), `{"text":"a"}`},
		"one column by name":    {csv("Reviews\nbody\na\n").wanting("body"), `{"body":"a"}`},
		"a cell that says text": {csv("name,type\nbody,text\n"), `{"name":"body","type":"text"}`},
		"empty row within":      {csv("a,text\n,\n1,x\n"), `{"a":"","text":""} {"a":"1","text":"x"}`},
		"inches":                {csv("id,text\n1,a 5\" disk\n"), `{"id":"1","text":"a 5\" disk"}`},
		"unnamed and repeated":  {csv(",a,a,text,\n1,2,3,4,5\n"), `{"column_1":"1","a":"2","a_2":"3","text":"4","column_5":"5"}`},
		"real U+FFFD":           {csv(utf16("text\n\ufffd\n", unicode.LittleEndian, unicode.UseBOM)), "{\"text\":\"\ufffd\"}"},
		"TSV that never quotes": {
			tsv("id\ttext\n1\t\"Hi\" she said\n2\t\"open\n3\tclose\"\n4\t\"last\n"),
			`{"id":"1","text":"\"Hi\" she said"} {"id":"2","text":"\"open"} {"id":"3","text":"close\""} {"id":"4","text":"\"last"}`,
		},
		"TSV that quotes": {tsv("id\ttext\n1\t\"a\nb \"\"c\"\"\"\n"), `{"id":"1","text":"a\nb \"c\""}`},
		"malformed lines": {
			csv("id,text\n\"1\n\",a,b\n2\n3,\"x\" y\n4,fine\n"),
			`{"id":"1\n","text":"a","error":"line 2 has 3 cells, and the header has 2; left over: \"b\""} ` +
				`{"id":"2","text":null,"error":"line 4 has 1 cells, and the header has 2"} ` +
				`{"id":"3","text":"\"x\" y","error":"line 5 has text after a closing quote (a quote inside quotes is written twice)"} ` +
				`{"id":"4","text":"fine"}`,
		},
		"lines":          {input{format: "txt", data: "text\r\n\r\n\"a\",b\r\n\r\n"}, `{"text":"text"} {"text":""} {"text":"\"a\",b"}`},
		"JSON spelling":  {jsonl(`{"z":1.50,"id":12345678901234567890,"a":{"b": [1e5, NaN]},"text":"\u00e9"}`), `{"z":1.50,"id":12345678901234567890,"a":{"b": [1e5, NaN]},"text":"\u00e9"}`},
		"array spelling": {jsonl("[{\"a\": [ 1 ,\n true\n ],\n\"text\": \" ] \\\\\"\n}, \"bare\"]"), `{"a":[1,true],"text":" ] \\"} {"text":"bare"}`},
		"malformed JSON lines": {
			jsonl("{\"text\":\"a\"}\n{\"text\":\n7\n{\"a\":1,\"a\":2}\n"),
			`{"text":"a"} {"error":"line 2 is not valid JSON (it ends early): \"{\\\"text\\\":\""} ` +
				`{"error":"line 3 is a number, not an object: \"7\""} {"error":"line 4 has the key \"a\" twice: \"{\\\"a\\\":1,\\\"a\\\":2}\""}`,
		},
		"xlsx": {
			input{format: "xlsx", data: readFile("testdata/openpyxl.xlsx")},
			`{"id":"1234567890123456","zip":"00501","ratio":"3.14159","day":"2024-02-29","moment":"2024-02-29 13:05:09","liked":"TRUE","Text":"two\nlines"} ` +
				`{"id":"007","zip":"90210","ratio":"0.0000001","day":"","moment":"","liked":"FALSE","Text":""}`,
		},
	} {
		t.Run(name, func(t *testing.T) { equal(t, brief(t, c.in), c.want) })
	}
}

func TestANumberFormatLosesNoPartOfANumber(t *testing.T) {
	for _, c := range []struct {
		code  string
		value float64
		want  string
	}{{"[mm]:ss", 1.05, "25:12:00"}, {"[h]:mm", 1.05, "25:12:00"}, {"00%", 0.054, "0.054"}, {"[Magenta]0.0", 1.25, "1.25"}} {
		book := excelize.NewFile()
		style := must(book.NewStyle(&excelize.Style{CustomNumFmt: &c.code}))
		must(0, errors.Join(book.SetSheetCol("Sheet1", "A1", &[]any{"text", c.value}), book.SetCellStyle("Sheet1", "A2", "A2", style)))
		equal(t, brief(t, xlsx(must(book.WriteToBuffer()).String())), `{"text":"`+c.want+`"}`)
	}
}

func TestRefusals(t *testing.T) {
	gzipped := to(t, "csv.gz", csv("text\n"+strings.Repeat("some words\n", 100)))
	book, typed := readFile("testdata/openpyxl.xlsx"), readFile("testdata/pyarrow.parquet")
	sheet := strings.Index(book, "sheet2.xml") + 200
	for name, c := range map[string]struct {
		in   input
		want []string
	}{
		"unclosed quote":       {csv("id,text\n1,a\n2,\"b\n3,c\n"), []string{"line 3", "never closed"}},
		"quote closed by next": {csv("id,text\n1,\"a\n2,b\n3,\"c\"\n"), []string{"line 2", "on line 4"}},
		"unclosed in header":   {csv("\"id,text\n1,a\n"), []string{"line 1", "never closed"}},
		"not UTF-8":            {csv("id,text\n1,\"a\ncaf\xe9\"\n"), []string{"line 3", "--encoding"}},
		"not UTF-8 after mark": {csv("\ufeffid,text\n1,caf\xe9\n"), []string{"line 2", "--encoding"}},
		"header not UTF-8":     {csv("n\xb0,text\n1,a\n"), []string{"line 1", "--encoding"}},
		"JSON not UTF-8":       {jsonl("{\"text\":\"a\"}\n{\"text\":\"\xe9\"}\n"), []string{"line 2", "--encoding"}},
		"not Shift JIS":        {csv("text\na\n\x82\n").encoded("shift_jis"), []string{"line 3", "shift_jis", "--encoding"}},
		"broken UTF-16":        {csv("\xff\xfet\x00\n\x00\x00\xd8a\x00\n\x00"), []string{"line 2", "--encoding"}},
		"UTF-16 with no mark":  {csv(utf16("text\na\n", unicode.LittleEndian, unicode.IgnoreBOM)), []string{"line 1", "--encoding"}},
		"unknown encoding":     {csv("text\n").encoded("klingon"), []string{"klingon", "--encoding"}},
		"title or header":      {csv("Reviews\ntext\na\n"), []string{"line 1", "line 2", "--column"}},
		"header or title":      {csv("Reviews\n\nbody\na\n"), []string{"line 1", "line 3", "--column"}},
		"array cut short":      {jsonl("[{\"text\":\"a\"},\n"), []string{"line 2", "before its JSON array is closed"}},
		"array item broken":    {jsonl("[{\"text\":\"a\"},\n{\"n\":1 2}]"), []string{"line 2", "not valid JSON"}},
		"comment above array":  {jsonl("// exported\n[\n \"a\"\n]"), []string{"line 2", "lines above"}},
		"two arrays":           {jsonl("[\"a\"]\n[\"b\"]\n"), []string{"line 2", "follows the end"}},
		"CSV named JSON":       {jsonl("id,text\n1,a\n"), []string{"another format", "line 1"}},
		"gzip cut short":       {csv(gzipped[:len(gzipped)-6]), []string{"file is cut short"}},
		"gzip header cut":      {csv(gzipped[:5]), []string{"file is cut short"}},
		"Parquet cut short":    {input{format: "parquet", data: typed[:len(typed)/2]}, []string{"Parquet", "cut short"}},
		"CSV named xlsx":       {input{format: "xlsx", data: "id,text\n"}, []string{"xlsx"}},
		"damaged xlsx":         {input{format: "xlsx", data: book[:sheet] + "xx" + book[sheet+2:]}, []string{"xlsx"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := convert(table.WriteOptions{Format: format("jsonl")}, c.in)
			errorHas(t, err, c.want...)
		})
	}
}

func TestLimits(t *testing.T) {
	for _, c := range []struct{ format, start, filler, want string }{
		{"csv", "id,text\n1,", "a", "line 2: the row is larger than the limit of 64 MB"},
		{"csv", "id,text\n1,\"", strings.Repeat("a", 999) + "\n", "a quote on line 2 may be unclosed"},
		{"csv", "id,text\n" + strings.Repeat(",", 200_000), "\n", "limit of 100000 cells"},
		{"jsonl", `{"text":"`, "a", "limit of 64 MB: if you trust the file, raise --unpack-limit"},
		{"jsonl", `{"text":"a"}` + "\n" + `{"text":"`, "a", "line 2: the row is larger than the limit of 64 MB"},
		{"json", `[{"text":`, "[", "limit of 100 levels"},
	} {
		r, err := table.Open(endless(c.start, c.filler), table.ReadOptions{Format: format(c.format)})
		if err == nil {
			_, err = drain(r)
		}
		errorHas(t, err, c.want)
	}
	deep := must(drain(must(jsonl("{\"text\":\"a\"}\n{\"a\":" + strings.Repeat("[", 1e6)).open())))
	errorHas(t, deep[1].Err(), "line 2", "limit of 100 levels")
}

func TestTenMegabyteCell(t *testing.T) {
	text := strings.Repeat("a sentence of some length, with \"quotes\" and a line end\n", 10<<20/56)
	in := jsonl(fmt.Sprintf(`{"text":%q}`, text))
	for _, name := range []string{"csv", "parquet"} {
		in = input{format: name, data: to(t, name, in)}
	}
	r := must(in.open())
	if rec := must(drain(r))[0]; must(rec.Text(must(r.Layout().Column("")))) != text || rec.Size() < len(text) {
		t.Error("the cell changed, or its size is not counted")
	}
}

func TestColumnLookup(t *testing.T) {
	layout := func(header string) *table.Layout { return must(csv(header + "\n").open()).Layout() }
	equal(t, must(layout("id,Text").Column("")).Name(), "Text")
	equal(t, must(layout("id, text ").Column("TEXT")).Name(), " text ")
	equal(t, must(layout("Text,text").Column("")).Name(), "text")
	equal(t, must(layout("review").Column("")).Name(), "review")
	for _, c := range [][]string{
		{"id,review", "", `"id", "review"`, "--column"},
		{"Title\nid;review\n1;a", "body", `"body"`, `"id", "review"`},
		{"Title\nid,review\n1,a", "", `"id", "review"`},
		{"Text,TEXT", "", "columns 1 and 2"},
		{"text,text", "text", "columns 1 and 2"},
	} {
		_, err := layout(c[0]).Column(c[1])
		errorHas(t, err, c[2:]...)
	}
}

func TestTextAndRender(t *testing.T) {
	r := must(jsonl(`{"id":1}
{"text":""}
{"text":"\ud83d\ude00\n"}
{"text":null}
{"text":1.50}
{"text":["a"]}
{"text":"\ud83d"}`).open())
	column := must(r.Layout().Column(""))
	var got []string
	for _, rec := range must(drain(r)) {
		text, err := rec.Text(column)
		rendered, _ := rec.Render(column)
		got = append(got, fmt.Sprintf("%q %q %v", text, rendered, err))
	}
	equal(t, strings.Join(got, "\n"), `"" "" line 1: "text" is missing
"" "" <nil>
"😀\n" "😀\n" <nil>
"" "" line 4: "text" is null
"" "1.50" line 5: "text" is a number, not text
"" "[\"a\"]" line 6: "text" is a list, not text
"" "" line 7: "text" has half of a surrogate pair, which is not a character`)
}

// A reader that waited for more than it was sent would deadlock the bubble, which fails the test.
func TestSlowPipe(t *testing.T) {
	for _, c := range [][]string{
		{"csv", "id,text\n1,a\n", "2,b\n"},
		{"csv", "review\na\n", "b\n"},
		{"jsonl", "{\"text\":\"a\"}\n", "{\"text\":\"b\"}\n"},
		{"json", "[{\"text\":\"a\"}", ",{\"text\":\"b\"}"},
		{"txt", "a\r\n", "b\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			in, out := io.Pipe()
			go out.Write([]byte(c[1])) //nolint:errcheck // The reader's rows show that it arrived.
			r := must(table.Open(in, table.ReadOptions{Format: format(c[0]), Pipe: true}))
			column := must(r.Layout().Column(""))
			equal(t, must(must(r.Next()).Text(column)), "a")
			go out.Write([]byte(c[2])) //nolint:errcheck // As above.
			equal(t, must(must(r.Next()).Text(column)), "b")
		})
	}
}

func TestCSVSpectrum(t *testing.T) {
	dir := testenv.Shared(t, "data/csv-spectrum")
	paths := must(filepath.Glob(filepath.Join(dir, "csvs", "*.csv")))
	if len(paths) == 0 {
		t.Fatal("no cases")
	}
	for _, path := range paths {
		var got, want []map[string]string
		rows := strings.ReplaceAll(brief(t, csv(readFile(path))), `"} {"`, `"},{"`)
		must(0, json.Unmarshal([]byte("["+rows+"]"), &got))
		must(0, json.Unmarshal([]byte(readFile(filepath.Join(dir, "json", table.Stem(filepath.Base(path))+".json"))), &want))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
}

func TestRecordsThatShareMemoryKeepTheirOwnCells(t *testing.T) {
	text := func(row int) string { return strings.Repeat(string(rune('a'+row%26)), 1+row*row%1500) }
	data := []byte("id,text\n")
	for row := range 2000 {
		data = append(append(append(data, "0,"...), text(row)...), '\n')
	}
	r := must(table.Open(strings.NewReader(string(data)), table.ReadOptions{Format: format("csv"), Transient: true}))
	records, column := must(drain(r)), must(r.Layout().Column("text"))
	equal(t, len(records), 2000)
	for row, rec := range records {
		equal(t, must(rec.Text(column)), text(row))
	}
}
