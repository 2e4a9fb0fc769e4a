package config

import (
	"context"
	"path"
	"path/filepath"

	"github.com/stoker/stoker/internal/model/onnx"
	"github.com/stoker/stoker/internal/model/weights"
)

func (m *Model) fetchWeights(ctx context.Context, graph string) error {
	for _, dense := range m.Sentence.Dense {
		dir, err := filepath.Rel(m.Dir, dense.Dir)
		if err == nil {
			err = m.fetchWeightFiles(ctx, filepath.ToSlash(dir), "")
		}
		if err != nil {
			return err
		}
	}
	if m.ONNX == "" {
		return m.fetchWeightFiles(ctx, m.encoder, m.Config.weightsFile)
	}
	if graph == "" {
		return nil
	}
	if err := m.repo.Fetch(ctx, graph); err != nil {
		return err
	}
	file, err := onnx.Read(m.ONNX)
	if err != nil {
		return err
	}
	return m.fetchAny(ctx, path.Dir(graph), file.External...)
}

// fetchWeightFiles fetches one form of the weights in dir. Whoever reads them reports what is missing.
func (m *Model) fetchWeightFiles(ctx context.Context, dir, named string) error {
	forms := m.present(dir, weights.Forms(named)...)
	if len(forms) == 0 {
		return nil
	}
	if err := m.repo.Fetch(ctx, forms[0]); err != nil {
		return err
	}
	parts, err := weights.Parts(m.local(forms[0]))
	if err != nil {
		return err
	}
	return m.fetchAny(ctx, path.Dir(forms[0]), parts...)
}

// OpenWeights opens the weights of a model that stoker builds.
func (m *Model) OpenWeights() (*weights.Files, error) {
	return weights.Open(m.EncoderDir, m.Config.weightsFile)
}
