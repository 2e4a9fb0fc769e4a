package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stoker/stoker/internal/compute/task"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/hub"
	"github.com/stoker/stoker/jetstream"
)

// ModelName says which model is meant, and what it is called on the bus.
type ModelName struct {
	Model string `short:"m" group:"Model" placeholder:"MODEL" help:"A hub id (org/name[@revision]), a folder, or a gs:// or s3:// URL."`
	Name  string `group:"Model" placeholder:"NAME" help:"The name by which jobs and requests ask for the model (default: the last part of --model)."`
}

// Resolve makes a folder's path absolute, so that it means the same to every role, and fills in the name.
func (m *ModelName) Resolve() (err error) {
	if m.Model == "" {
		return Usage(errors.New("--model is needed: a hub id, a folder or a bucket URL"))
	}
	if info, missing := os.Stat(m.Model); missing == nil && info.IsDir() {
		if m.Model, err = filepath.Abs(m.Model); err != nil {
			return err
		}
	}
	m.Name = cmp.Or(m.Name, jetstream.ModelName(m.Model))
	if err := jetstream.CheckName(m.Name); err != nil {
		return Usage(fmt.Errorf("--name: %w", err))
	}
	return nil
}

// ModelChoices say how a model is read.
type ModelChoices struct {
	Task  string `group:"Model" enum:"embed,classify,ner,qa,rerank,generate,raw," default:"" placeholder:"TASK" help:"embed, classify, ner, qa, rerank, generate or raw (default: read from the model)."`
	ONNX  string `name:"onnx" group:"Model" placeholder:"FILE" help:"Run this graph of the model's, instead of building one from its weights; none always builds."`
	Cache string `group:"Model" placeholder:"DIR" help:"Where built graphs and ONNX Runtime are kept (default: stoker in the user's cache folder)."`
}

// CacheDir is stoker's cache.
func (m *ModelChoices) CacheDir() (string, error) {
	if m.Cache != "" {
		return m.Cache, nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: name a folder with --cache", err)
	}
	return filepath.Join(dir, "stoker"), nil
}

// ModelFlags are the flags of every role that loads a model.
type ModelFlags struct {
	ModelName
	ModelChoices
	Adapter string `group:"Model" placeholder:"DIR" help:"Merge this PEFT LoRA into the weights: a folder, a hub id or a bucket URL."`

	Upstream string `group:"Model" placeholder:"URL" help:"Hand rows to this vLLM, SGLang or llama.cpp server, which knows the model as --model. Its key is read from STOKER_UPSTREAM_KEY."`
}

// Open gets the model onto the disk, with or without its weights. One behind --upstream has only its name.
func (m *ModelFlags) Open(p *Program, weights bool) (*config.Model, task.Config, error) {
	setup := task.Config{Task: m.Task, CacheDir: m.Cache, Logger: p.Logger}
	if m.Upstream != "" && (m.ONNX+m.Adapter != "" || cmp.Or(m.Task, "generate") != "generate") {
		return nil, setup, Usage(errors.New("a model behind --upstream only generates text: leave out --task, --onnx and --adapter"))
	} else if m.Upstream != "" {
		return &config.Model{Origin: hub.Origin{Source: m.Model}}, setup, nil
	}
	var err error
	if setup.CacheDir, err = m.CacheDir(); err != nil {
		return nil, setup, err
	}
	opened, err := config.Open(p.Context, m.Model, config.Options{Weights: weights, ONNX: m.ONNX, Adapter: m.Adapter, CacheDir: setup.CacheDir, Logger: p.Logger})
	return opened, setup, err
}
