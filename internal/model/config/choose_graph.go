package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/weights"
)

// NoGraph is the [Options.ONNX] that builds from the weights even where the model's own graph would run.
const NoGraph = "none"

// chooseGraph sets ONNX if a graph is to run, and returns its name if it is one of the model's files.
func (m *Model) chooseGraph(options Options) (string, error) {
	name, err := m.findGraph(options)
	if m.ONNX != "" {
		m.Config.forExport()
	}
	if options.ONNX == "" || options.ONNX == NoGraph {
		m.HeadBeside = m.headBeside()
	}
	return name, err
}

var usualGraphs = []string{"model.onnx", "onnx/model.onnx"}

func (m *Model) findGraph(options Options) (string, error) {
	var found []string
	graphs := m.graphs()
	if options.ONNX == NoGraph {
		graphs, options.ONNX = nil, ""
	}
	has := func(names ...string) bool { return len(m.present(m.encoder, names...)) > 0 }
	switch name := filepath.ToSlash(options.ONNX); {
	case name != "":
		if found = m.present("", name, "onnx/"+name); len(found) == 0 {
			return "", m.useLocalGraph(options)
		}
	case has(weights.AdapterConfig) && (options.Adapter == "" || !has("config.json")):
		return "", fmt.Errorf("%s is a PEFT adapter: give it as --adapter, and its base model as --model", m.Source)
	case has("config.json") && has(weights.Forms(m.Config.weightsFile)...) && m.unbuildable() == nil:
		if m.buildable = graphs != nil && m.keepsOwnGraph(); !m.buildable {
			return "", nil
		}
		found = append(m.present(m.encoder, usualGraphs...), graphs...)
	case len(graphs) > 0:
		if found = m.present(m.encoder, usualGraphs...); len(found) > 0 {
			break
		}
		if found = graphs; len(graphs) > 1 {
			return "", fmt.Errorf("%s has several graphs: choose one with --onnx, from %s", m.Source, strings.Join(graphs, ", "))
		}
	case !has("config.json"):
		return "", fmt.Errorf("%s is not a model: it has no config.json and no .onnx file. Name the folder that save_pretrained() wrote", m.Source)
	case m.unbuildable() != nil:
		return "", m.Refuse(m.unbuildable())
	case options.Weights:
		return "", fmt.Errorf("%s has no weights: it needs %s or an .onnx file", m.Source, cmp.Or(m.Config.weightsFile, "model.safetensors, pytorch_model.bin"))
	default:
		return "", nil // A preprocessor's copy of a folder needs no weights.
	}
	m.ONNX = m.local(found[0])
	return found[0], nil
}

func (m *Model) graphs() []string {
	return slices.DeleteFunc(m.repo.Files(), func(name string) bool { return !strings.EqualFold(path.Ext(name), ".onnx") })
}

func (m *Model) useLocalGraph(options Options) (err error) {
	if info, err := os.Stat(options.ONNX); options.Weights && (err != nil || info.IsDir()) {
		return fmt.Errorf("--onnx %s is neither a file here nor one of the graphs of %s, which are %q", options.ONNX, m.Source, m.graphs())
	}
	m.ONNX, err = filepath.Abs(options.ONNX)
	return err
}

// unbuildable says why stoker cannot build the graph from the weights, or is nil if the configs give no reason.
func (m *Model) unbuildable() error {
	switch c := &m.Config; {
	case c.unsupported != nil:
		return c.unsupported
	case !c.Builds(graph.Embedding) && (c.Head == graph.Embedding || m.Sentence.HasModules):
		return fmt.Errorf("it was saved to give vectors, and stoker builds %q only to generate text", c.Type)
	case c.Captions && m.Sentence.HasModules:
		return errors.New("it is a sentence-transformers folder of a model with two towers: name the model that it was made from")
	case !c.Builds(c.Head):
		return fmt.Errorf("it was saved as %s, and stoker would drop that head", c.Class)
	}
	return m.Sentence.Unsupported
}

// OrFromWeights adds a way out to an error of a graph that was chosen over the weights.
func (m *Model) OrFromWeights(err error) error {
	if m.buildable {
		return fmt.Errorf("%w. Or pass --onnx %s, to build the graph from the model's weights", err, NoGraph)
	}
	return err
}
