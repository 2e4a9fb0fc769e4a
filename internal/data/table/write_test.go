package table_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/messages"
)

func TestFormats(t *testing.T) {
	for name, want := range map[string]string{"a.b/Reviews.CSV": "csv", "gs://b/x.ndjson.ZSTD": "jsonl.zst", "v1.2.parquet": "parquet"} {
		equal(t, must(table.FormatOf(name)).String(), want)
	}
	equal(t, format("parquet").Rename("in/v1.2.CSV.gz"), "in/v1.2.parquet")
	equal(t, format("csv.gz").Rename("A.CSV.GZ"), "A.CSV.GZ")
	equal(t, format("txt.gz").Output().String(), "jsonl.gz")
	_, err := table.FormatOf("notes.gz")
	errorHas(t, err, "notes.gz", "csv")
	_, err = table.ParseFormat("x.csv")
	errorHas(t, err, "not known")
	errorHas(t, format("json").CheckWritable(), "try .jsonl")
}

func TestResults(t *testing.T) {
	in := csv("text\na\nb\n")
	write := func(name string) string {
		return must(convert(table.WriteOptions{Format: format(name), Schema: sampleSchema, Attribution: true}, in)).data
	}
	equal(t, write("csv"), `text,label,score,embedding,scores,entities,matrix,error,worker,device,batch
a,good,0.5,"[0.25,-1.5,0.0]","[{""label"":""a"",""score"":0.125}]","[]","[[1,2],[3,4]]",,w1,cpu,b7
b,,,,,,,failed,,,
`)
	equal(t, write("jsonl"), `{"text":"a","label":"good","score":0.5,"embedding":[0.25,-1.5,0.0],"scores":[{"label":"a","score":0.125}],"entities":[],"matrix":[[1,2],[3,4]],"error":null,"worker":"w1","device":"cpu","batch":"b7"}
{"text":"b","label":null,"score":null,"embedding":null,"scores":null,"entities":null,"matrix":null,"error":"failed","worker":null,"device":null,"batch":null}
`)
	in = csv("text\na\nb\nc\n")
	equal(t, brief(t, input{format: "parquet", data: write("parquet")}), shorten(write("jsonl")))
}

func TestFormulaGuard(t *testing.T) {
	guarded := []string{
		"=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "- a list", "-1e5x", "=-1", "'=1", "''@a",
		"\u00a0=1+1", "\u3000=1+1", "\ufeff=1+1", "\u200b\v=1+1", "＝1+1",
	}
	kept := []string{"-12.50", "+5", "-1e5", "-1.234,5", "-3 %", "-$4", "-", "a=b", "'tis", "'-5", "é=1", ""}
	var rows []map[string]string
	for _, text := range append(guarded, kept...) {
		rows = append(rows, map[string]string{"=n": "-1", "text": text})
	}
	out := must(convert(table.WriteOptions{Format: format("tsv")}, jsonLines(rows)))
	equal(t, out.Guarded(), int64(len(guarded)+1))
	for opts, guard := range map[*table.ReadOptions]string{{}: "", {RawCells: true}: "'", {FirstReading: true}: "'"} {
		r := must(input{"tsv", out.data, *opts}.open())
		equal(t, r.Layout().Columns()[0], guard+"=n")
		for i, rec := range must(drain(r)) {
			if got := must(rec.Text(must(r.Layout().Column("")))); i < len(guarded) {
				equal(t, got, guard+guarded[i])
			} else {
				equal(t, got, kept[i-len(guarded)])
			}
		}
	}
	equal(t, to(t, "csv", csv("text\n=1+1\n")), "text,error\n=1+1,\n")
	equal(t, brief(t, csv("error,text\n,'@kite'\n")), `{"error":"","text":"'@kite'"}`)
	equal(t, brief(t, csv("text,error_pred,worker,device,batch\n'@kite,,,,\n"))[:15], `{"text":"@kite"`)
}

func TestClashes(t *testing.T) {
	opts := table.WriteOptions{Format: format("csv"), Schema: sampleSchema[:1]}
	out := must(convert(opts, csv("text,label,label_pred,error\na,b,c,d\n")))
	equal(t, out.data, "text,label,label_pred,error,label_pred_pred,error_pred\na,b,c,d,good,\n")
	equal(t, fmt.Sprint(out.Renamed()), "[{label label_pred_pred} {error error_pred}]")

	for _, name := range []string{"csv", "jsonl", "parquet"} {
		opts := table.WriteOptions{Format: format(name), Schema: sampleSchema[:2]}
		for _, in := range []input{csv("text,Label,SCORE,Error\na,b,c,d\n"), jsonl(`{"text":"a","Label":"b","SCORE":"c","Error":"d"}`)} {
			back := must(input{format: name, data: must(convert(opts, in)).data}.open())
			equal(t, strings.Join(back.Layout().Columns(), ","), "text,Label,SCORE,Error,label_pred,score_pred,error_pred")
		}
	}

	opts.Format = format("jsonl")
	for rows, first := range map[int]string{3000: `"label_pred":"good"`, 18000: `"label":"good"`} {
		out = must(convert(opts, jsonl(strings.Repeat("{\"text\":\"a\"}\n", rows)+`{"text":"z","label":"mine"}`)))
		lines := strings.Split(out.data, "\n")
		equal(t, lines[0], `{"text":"a",`+first+`,"error":null}`)
		equal(t, lines[rows], `{"text":"z","label":"mine","label_pred":"good","error":null}`)
		equal(t, fmt.Sprint(out.Renamed()), "[{label label_pred}]")
	}
}

func TestKeep(t *testing.T) {
	for _, in := range []input{csv("a,label,text\n1,2,3\n"), jsonl(`{"a":1,"label":2,"text":"3"}`)} {
		opts := table.WriteOptions{Format: format("csv"), Schema: sampleSchema[:1], Keep: []string{"Text", "a"}}
		equal(t, must(convert(opts, in)).data, "text,a,label,error\n3,1,good,\n")
		opts.Keep = []string{}
		equal(t, must(convert(opts, in)).data, "label,error\ngood,\n")
		opts.Keep = []string{"b"}
		_, err := convert(opts, in)
		errorHas(t, err, "--keep", `"b"`, `"a", "label", "text"`)
	}
}

func TestJoin(t *testing.T) {
	first, other := csv("id,text\n1,a\n"), csv("text,stars\nc,5\n")
	first.opts.Name, other.opts.Name = "first.csv", "other.csv"
	equal(t, to(t, "csv", csv(""), first, csv("Text;id\nb;2\n"), jsonl(`{"text":"c","more":[1]}`)),
		"id,text,more,error\n1,a,,\n2,b,,\n,c,[1],\n")
	equal(t, to(t, "csv", first, other), "id,text,stars,error\n1,a,,\n,c,5,\n")
	equal(t, must(convert(table.WriteOptions{Format: format("csv"), Keep: []string{"stars", "id"}}, first, other)).data, "stars,id,error\n,1,\n5,,\n")
	equal(t, must(convert(table.WriteOptions{Format: format("csv"), Keep: []string{"text"}}, first, other)).data, "text,error\na,\nc,\n")

	typed := func(in input) input {
		out := must(convert(table.WriteOptions{Format: format("parquet"), Keep: []string{"id", "text"}}, in))
		return input{format: "parquet", data: out.data}
	}
	flags := typed(jsonl(`{"text":"b","id":true}`))
	equal(t, brief(t, typed(typed(first)), typed(first)), `{"id":"1","text":"a"} {"id":"1","text":"a"}`)
	_, err := convert(table.WriteOptions{Format: format("parquet")}, typed(first), flags)
	errorHas(t, err, `"id"`, "STRING", "BOOLEAN")
	_, err = convert(table.WriteOptions{Format: format("parquet")}, flags, jsonl(`{"text":"c","id":false}`))
	errorHas(t, err, `"id"`, "only Parquet's text and integers join with another format")
	joined := must(convert(table.WriteOptions{Format: format("parquet"), Keep: []string{"text"}}, flags, first, jsonl(`"c"`)))
	equal(t, brief(t, input{format: "parquet", data: joined.data}), `{"text":"b"} {"text":"a"} {"text":"c"}`)
}

func TestVaryingJSON(t *testing.T) {
	in := jsonl(`{"text":"a","n":1,"big":9007199254740993,"mixed":"1","o":{"x":[1]},"none":{}}
{"late":true,"n":2.5,"big":0.5,"mixed":1,"o":{"y":"s","x":[]},"text":"b"}`)
	equal(t, to(t, "csv", in), `text,n,big,mixed,o,none,late,error
a,1,9007199254740993,1,"{""x"":[1]}",{},,
b,2.5,0.5,1,"{""y"":""s"",""x"":[]}",,true,
`)
	equal(t, brief(t, input{format: "parquet", data: to(t, "parquet", in)}),
		`{"text":"a","n":1.0,"big":9007199254740993,"mixed":"1","o":{"x":[1],"y":null},"none":{},"late":null} `+
			`{"text":"b","n":2.5,"big":0.5,"mixed":1,"o":{"x":[],"y":"s"},"none":null,"late":true}`)
}

func TestLateKeysNeedASurvey(t *testing.T) {
	rows := strings.Repeat("{\"text\":\"a\",\"n\":1}\n", 17000)
	for name, last := range map[string]string{"csv": `{"text":"z","late":1}`, "parquet": `{"text":"z","n":"one"}`} {
		in, opts := jsonl(rows+last), table.WriteOptions{Format: format(name)}
		_, err := convert(opts, in)
		errorHas(t, err, "line 17001", "--keep")

		opts.Inputs = []*table.Layout{must(must(in.open()).Survey(opts.Format))}
		if opts.Inputs[0].NeedsSurvey() {
			t.Error("a surveyed layout needs a survey")
		}
		got := brief(t, input{format: name, data: must(convert(opts, in)).data})
		want := map[string]string{"csv": `{"text":"z","n":"","late":"1","error":""}`, "parquet": `{"text":"z","n":"one"}`}[name]
		equal(t, got[len(got)-len(want):], want)
	}
}

func TestFlushReachesTheReader(t *testing.T) {
	for _, name := range []string{"csv", "jsonl", "jsonl.gz", "csv.zst"} {
		r := must(table.Open(endless("", "{\"text\":\"a\"}\n"), table.ReadOptions{Format: format("jsonl"), Pipe: true}))
		var out bytes.Buffer
		w := must(table.NewWriter(&out, table.WriteOptions{Format: format(name), Inputs: []*table.Layout{r.Layout()}}))
		must(0, w.Write(must(r.Next()), messages.Outcome{}, messages.Origin{}))
		must(0, w.Flush())
		back := must(table.Open(&out, table.ReadOptions{Format: format(name), Pipe: true}))
		equal(t, must(must(back.Next()).Text(must(back.Layout().Column("")))), "a")
	}
}

func TestFailedOutputIsReported(t *testing.T) {
	for _, name := range []string{"csv", "jsonl.gz", "tsv.zst", "parquet"} {
		in, out := io.Pipe()
		in.Close()
		r := must(csv("text\na\n").open())
		w := must(table.NewWriter(out, table.WriteOptions{Format: format(name), Inputs: []*table.Layout{r.Layout()}}))
		must(0, w.Write(must(r.Next()), messages.Outcome{}, messages.Origin{}))
		errorHas(t, w.Close(), "closed pipe")
	}
}
