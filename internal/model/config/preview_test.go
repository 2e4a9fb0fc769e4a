package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The weights here are junk, so reading them would fail.
func TestPreviewCountsWhatAWorkerFetches(t *testing.T) {
	const index = `{"weight_map": {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}}`
	dir := folder(t, "deberta-classify", files{
		"model.safetensors.index.json": index, "one.safetensors": "12345", "two.safetensors": "123", "pytorch_model.bin": junk, "README.md": junk,
	})
	if err := os.Remove(filepath.Join(dir, "model.safetensors")); err != nil {
		t.Fatal(err)
	}
	want := int64(len(index) + 8)
	for _, name := range []string{"config.json", "tokenizer_config.json", "spm.model"} {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		want += info.Size()
	}
	if _, total, ofWeights, err := Preview(t.Context(), dir, Options{}); err != nil || total != want || ofWeights != 8 {
		t.Errorf("got %d bytes, %d of them weights, and %v; want %d and 8", total, ofWeights, err, want)
	}
}

func TestPreviewRefusesWhatAWorkerWould(t *testing.T) {
	for config, want := range map[string]string{
		albert: "python -c",
		`{"model_type": "llama", "rope_scaling": {"rope_type": "yarn"}}`:        "yarn",
		`{"model_type": "bert", "quantization_config": {"load_in_4bit": true}}`: "quantization_config",
		`{"model_type": "marian", "share_encoder_decoder_embeddings": false}`:   "share_encoder_decoder_embeddings",
	} {
		if _, _, _, err := Preview(t.Context(), folder(t, "bert-embed", files{"config.json": config}), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error that says %q", config, err, want)
		}
	}
}
