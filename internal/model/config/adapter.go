package config

import (
	"context"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/model/weights"
)

// fetchAdapter finds an adapter as a model is found.
func (m *Model) fetchAdapter(ctx context.Context, options Options) error {
	if m.ONNX != "" {
		return m.OrFromWeights(fmt.Errorf("--adapter changes a model's weights, and %s is an exported graph: use a model that has model.safetensors, without --onnx", m.ONNX))
	}
	repo, err := options.open(ctx, options.Adapter)
	if err != nil {
		return fmt.Errorf("--adapter: %w", err)
	}
	has := func(name string) bool { return slices.Contains(repo.Files(), name) }
	form := slices.IndexFunc(weights.AdapterForms, has)
	if form < 0 || !has(weights.AdapterConfig) {
		return fmt.Errorf("--adapter %s needs %s and %s: name the folder that PEFT's save_pretrained() wrote", options.Adapter, weights.AdapterConfig, weights.AdapterForms[0])
	}
	m.AdapterDir = repo.Origin().Dir
	return repo.Fetch(ctx, weights.AdapterConfig, weights.AdapterForms[form])
}
