package config

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/hub"
	"github.com/stoker/stoker/internal/model/weights"
)

// A tally is a repository that notes which files were asked for.
type tally struct {
	hub.Repo
	asked map[string]bool
}

func (t *tally) Fetch(ctx context.Context, names ...string) error {
	for _, name := range names {
		t.asked[name] = true
	}
	return t.Repo.Fetch(ctx, names...)
}

// Preview opens a model by its small files alone. It also gives the bytes that a worker would fetch, and how many of
// those are weights. It refuses what the configs show that a worker would.
func Preview(ctx context.Context, source string, options Options) (m *Model, total, ofWeights int64, err error) {
	repo, err := options.open(ctx, source)
	if err != nil {
		return nil, 0, 0, err
	}
	small := &tally{repo, map[string]bool{}}
	m = &Model{Origin: repo.Origin(), repo: small}
	if err := m.readConfigs(ctx); err != nil {
		return m, 0, 0, err
	}
	options.Weights = true
	exported, err := m.chooseGraph(options)
	if err != nil {
		return m, 0, 0, err
	}
	large, err := m.largeFiles(ctx, exported)
	for _, name := range large {
		ofWeights += repo.Size(name)
	}
	for name := range small.asked {
		total += repo.Size(name)
	}
	if err == nil && m.ONNX == "" {
		err = m.checkSettings()
	}
	return m, total + ofWeights, ofWeights, err
}

func (m *Model) checkSettings() error {
	data, err := os.ReadFile(filepath.Join(m.EncoderDir, "config.json"))
	if err != nil {
		return err
	}
	if err := graph.Check(data); err != nil {
		return m.Refuse(err)
	}
	return nil
}

// largeFiles names the weights or the graph, and fetches at most an index of shards.
func (m *Model) largeFiles(ctx context.Context, exported string) (names []string, err error) {
	for _, dense := range m.Sentence.Dense {
		if forms := m.present(filepath.ToSlash(dense.Dir[len(m.Dir)+1:]), weights.Forms("")...); len(forms) > 0 {
			names = append(names, forms[0])
		}
	}
	if m.ONNX != "" { // Only the graph says where its data is, and these are the exporters' names.
		return slices.Concat(names, m.present("", exported, exported+"_data", exported+".data")), nil
	}
	form := m.present(m.encoder, weights.Forms(m.Config.weightsFile)...)[0]
	if path.Ext(form) != ".json" {
		return append(names, form), nil
	}
	if err := m.repo.Fetch(ctx, form); err != nil {
		return nil, err
	}
	parts, err := weights.Parts(m.local(form))
	return append(names, m.present(path.Dir(form), parts...)...), err
}
