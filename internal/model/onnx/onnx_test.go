package onnx

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/testenv"
	"github.com/stoker/stoker/messages"
)

func TestReadsWhatPyTorchExported(t *testing.T) {
	usual := []Input{{"input_ids", messages.Int64}, {"attention_mask", messages.Int64}}
	narrow := []Input{{"input_ids", messages.Int32}, {"attention_mask", messages.Bool}, {"token_type_ids", messages.Int32}}
	for _, want := range []*File{
		{"onnx-embed/onnx/model.onnx", usual, []string{"last_hidden_state", "pooler_output"}, []string{"model.onnx.data"}, "fp32"},
		{"onnx-classify/model.onnx", narrow, []string{"logits"}, nil, "fp32"},
		{"onnx-custom-head/model_fp16.onnx", usual, []string{"logits"}, []string{"model_fp16.onnx.data"}, "fp16"},
	} {
		want.Path = testenv.Tiny(want.Path)
		if got, err := Read(want.Path); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and error %v, want %+v", got, err, want)
		}
	}
}

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(testenv.Tiny(name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestWeightsOutsideTheFolderAreRefused(t *testing.T) {
	moved := strings.ReplaceAll(string(fixture(t, "onnx-embed/onnx/model.onnx")), "model.onnx.data", "../../onnx.data")
	if _, err := parse([]byte(moved)); err == nil || !strings.Contains(err.Error(), "outside its folder") {
		t.Errorf("got error %v", err)
	}
}

func FuzzParse(f *testing.F) {
	whole := fixture(f, "onnx-odd/shapes.onnx")
	f.Add(whole)
	f.Add(whole[:len(whole)/2])
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := parse(data); err == nil && len(file.Outputs) == 0 {
			t.Error("accepted a graph with no outputs")
		}
	})
}
