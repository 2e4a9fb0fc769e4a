package messages

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func TestOutcomesHaveTheBytesThatTheirTagsDescribe(t *testing.T) {
	values := slices.Concat(sampleResult().Outcomes[1].Values, []Value{{}, {Text: "both", Number: 1}, {Tensor: new(NewTensor([]int64{1, 2}, 2, 1))}})
	outcomes := Outcomes{{Values: values}, {Values: values, Truncated: true}, {Error: "no"}, {}}
	direct, err := msgpack.Marshal(outcomes)
	reflected, _ := msgpack.Marshal([]Outcome(outcomes))
	if err != nil || !bytes.Equal(direct, reflected) {
		t.Fatalf("%v\n%q\n%q", err, direct, reflected)
	}
	var got Outcomes
	if err := msgpack.Unmarshal(direct, &got); err != nil || !reflect.DeepEqual(got, outcomes) {
		t.Fatalf("%v: %+v", err, got)
	}
}

func TestOutcomesSkipFieldsOfALaterRelease(t *testing.T) {
	data, _ := msgpack.Marshal([]map[string]any{{"later": []int{1}, "values": []map[string]any{{"later": "x", "text": "a"}}}})
	var got Outcomes
	if err := msgpack.Unmarshal(data, &got); err != nil || !reflect.DeepEqual(got, Outcomes{{Values: []Value{{Text: "a"}}}}) {
		t.Fatalf("%v: %+v", err, got)
	}
}

func BenchmarkLabelResult(b *testing.B) {
	const rows = 1000
	result := &Result{
		Schema: []Column{{Name: "label", Type: TextColumn}, {Name: "score", Type: NumberColumn}}, Rows: make([]int64, rows),
		Outcomes: slices.Repeat([]Outcome{{Values: []Value{{Text: "POSITIVE"}, {Number: 0.5}}}}, rows),
	}
	for b.Loop() {
		if err := Decode(mustEncode(b, result), &Result{}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
}
