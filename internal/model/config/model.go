// Package config says what a model's files mean, and fetches those that are needed.
package config

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/model/chat"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/hub"
	"github.com/stoker/stoker/internal/model/picture"
	"github.com/stoker/stoker/internal/model/tokenize"
)

// Options say how much of a model to fetch.
type Options struct {
	// Weights fetches what a worker needs. Without it only the tokenizer and the configs are fetched.
	Weights bool
	// ONNX names a graph to run instead of the weights: one of the model's files, any file on this machine, or [NoGraph].
	ONNX string
	// Adapter names a PEFT LoRA to go with the weights, as a model is named.
	Adapter string
	// CacheDir is stoker's cache.
	CacheDir string
	// Logger gets the progress of downloads, and defaults to silence.
	Logger *zap.Logger
}

func (o Options) open(ctx context.Context, source string) (hub.Repo, error) {
	return hub.Open(ctx, source, hub.Options{CacheDir: o.CacheDir, Logger: o.Logger})
}

// Model is a model on the disk.
type Model struct {
	hub.Origin
	// EncoderDir holds config.json, the tokenizer and the weights. It is Dir, except in the oldest
	// sentence-transformers folders.
	EncoderDir string
	// AdapterDir is the folder of the adapter, if any.
	AdapterDir string
	// ONNX is the path of the user's own graph, or empty when stoker builds one from the weights.
	ONNX     string
	Config   Config
	Sentence Sentence
	// TokenTypes is false if the model reads zeros whatever types the tokenizer's template gives.
	TokenTypes bool
	// HeadBeside names a file with a head of its own, such as SetFit's. It is empty if --onnx names the graph.
	HeadBeside string

	// buildable says that ONNX was chosen over weights that stoker could build from.
	buildable bool
	repo      hub.Repo
	// encoder is EncoderDir as the repository names it.
	encoder string
}

// Open finds a model by hub id[@revision], folder or bucket URL. It refuses one that stoker cannot run, as far as its
// configs tell, before it fetches any weights.
func Open(ctx context.Context, source string, options Options) (*Model, error) {
	repo, err := options.open(ctx, source)
	if err != nil {
		return nil, err
	}
	return read(ctx, repo, options)
}

func read(ctx context.Context, repo hub.Repo, options Options) (*Model, error) {
	m := &Model{Origin: repo.Origin(), repo: repo}
	if err := m.readConfigs(ctx); err != nil {
		return nil, err
	}
	exported, err := m.chooseGraph(options)
	if err != nil {
		return nil, err
	}
	if options.Weights && options.Adapter != "" {
		err = m.fetchAdapter(ctx, options)
	}
	if options.Weights && err == nil {
		err = m.fetchWeights(ctx, exported)
	}
	if err != nil {
		return nil, err
	}
	m.findUnnamedHead(ctx, options.Logger)
	return m, ctx.Err()
}

func (m *Model) readConfigs(ctx context.Context) error {
	if err := m.fetchAny(ctx, "", modulesFile); err != nil {
		return err
	}
	modules, err := listModules(m.Dir)
	if err != nil {
		return err
	}
	if len(modules) > 0 && modules[0].kind() == "Transformer" {
		m.encoder = modules[0].Path
	}
	m.EncoderDir = m.local(m.encoder)
	names := []string{modelConfigFile}
	for _, name := range slices.Concat([]string{"config.json"}, tokenize.Files, transformerConfigFiles) {
		names = append(names, path.Join(m.encoder, name))
	}
	if m.present(m.encoder, "tokenizer.json") == nil {
		names = append(names, m.present(m.encoder, tokenize.FallbackFiles...)...)
	}
	for _, module := range modules {
		names = append(names, path.Join(module.Path, "config.json"))
	}
	if err := m.fetchAny(ctx, "", names...); err != nil {
		return err
	}
	var configErr, typesErr error
	m.Config, configErr = readConfig(m.EncoderDir)
	m.Sentence, err = readSentence(m.Dir, m.EncoderDir, modules)
	m.TokenTypes, typesErr = readTokenTypes(m.EncoderDir)
	if err := errors.Join(configErr, err, typesErr); err != nil {
		return err
	}
	names = nil
	if m.Config.Builds(graph.Generation) && (m.Config.builtByFirstRelease() || !m.keepsOwnGraph()) || m.Sentence.Chat {
		names = slices.Concat([]string{generationFile, ArgsFile}, chat.Files)
	}
	if m.Config.Images {
		if !m.Sentence.HasModules {
			m.Sentence.Pooling.Modes = []graph.Mode{graph.CLS}
		}
		names = append(names, picture.Files...)
	}
	return m.fetchAny(ctx, m.encoder, names...)
}

func (m *Model) local(name string) string {
	return filepath.Join(m.Dir, filepath.FromSlash(name))
}

// present returns those of the names that the model has in dir, as the repository names them.
func (m *Model) present(dir string, names ...string) []string {
	var found []string
	files := m.repo.Files()
	for _, name := range names {
		name = path.Join(dir, name)
		if _, ok := slices.BinarySearch(files, name); ok && !slices.Contains(found, name) {
			found = append(found, name)
		}
	}
	return found
}

// fetchAny fetches those of the names that the model has.
func (m *Model) fetchAny(ctx context.Context, dir string, names ...string) error {
	return m.repo.Fetch(ctx, m.present(dir, names...)...)
}
