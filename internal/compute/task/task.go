// Package task turns rows into a model's inputs, and its outputs into result columns.
//
// A [Preparer] is the first half, and needs no weights. An [Executor] is the second. Each task is a [definition] of both
// halves, and one line in the table below.
package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// The first task that suits a model is its default.
var tasks = []*definition{
	&setFit,
	&embedEither,
	&classifyBySimilarity,
	&rerank,
	&classify,
	&ner,
	&qa,
	&embed,
	&generateText,
	&raw,
}

type definition struct {
	name string
	// head is what the graph must end in. Without one, only an exported graph will do.
	head graph.Head
	// suits says whether the model's own files ask for this task.
	suits func(m *config.Model) bool
	// only, if set, picks the models for which this takes the place of a later definition of the same name.
	only func(m *config.Model) bool
	// takesPair lets a row have a second text. Which options a task takes is part of their declarations.
	takesPair, needsPair bool
	// images says that the task can serve a model that reads images.
	images bool
	// prepare makes the first half for a job.
	prepare func(j *job) (prepareFunc, error)
	// load makes the second half, at start-up.
	load loadFunc
}

type prepareFunc = func(batch.Source) (batch.Prepared, error)

type loadFunc = func(ctx context.Context, p *Preparer, setup Config, open OpenFunc) (computer, loadedGraph, error)

// A computer is a task's second half, loaded on a device. It is safe for concurrent use.
type computer interface {
	// columns refuses a job that only a worker can see to be impossible.
	columns(j *job) ([]messages.Column, error)
	// newRunner's rows were valid as a message, but may come from anyone.
	newRunner(p *Preparer) schedule.Runner
}

func find(m *config.Model, name string) (*definition, error) {
	i := slices.IndexFunc(tasks, func(d *definition) bool {
		return (d.only == nil || d.only(m)) && (d.name == name || (name == "" && d.suits(m)))
	})
	if i < 0 {
		var names []string
		for _, d := range tasks {
			names = append(names, d.name)
		}
		slices.Sort(names)
		return nil, fmt.Errorf("there is no task %q: --task is one of %s", name, strings.Join(slices.Compact(names), ", "))
	}
	d, c := tasks[i], &m.Config
	generates := d.head == graph.Generation
	// Checked by class, since BERT's two classifiers have the same tensors.
	lacksHead := d.head != graph.Embedding && d.head != c.Head && c.Class != "" && (!m.Headless() || !c.Builds(d.head))
	switch {
	case d == &setFit, d == &rerank && scoresByToken(m):
	case m.HeadBeside != "" && (name == "" && d.head == graph.Embedding || lacksHead && m.ONNX == ""):
		return nil, m.RefuseHeadBeside(errors.New("it reads only SetFit's, over weights"))
	case m.ONNX != "" && (generates || c.Images):
		return nil, fmt.Errorf("%s is an exported graph, and stoker generates text or reads images only with graphs that it builds: "+
			"use a model that has model.safetensors or pytorch_model.bin, without --onnx", m.ONNX)
	case m.ONNX != "":
	case c.Images && !d.images:
		return nil, fmt.Errorf("%s reads images, and --task %s reads only text: leave out --task", m.Source, d.name)
	case generates && !c.Builds(graph.Generation):
		return nil, fmt.Errorf("%s cannot generate text, since its architecture is %q: leave out --task", m.Source, c.Type)
	case !generates && !c.Builds(graph.Embedding):
		return nil, fmt.Errorf("%s can only generate text: leave out --task %s", m.Source, d.name)
	case d.head == "":
		return nil, m.Refuse(fmt.Errorf("--task %s needs an ONNX graph, and none was named by --onnx", d.name))
	case lacksHead:
		return nil, fmt.Errorf("%s has no trained head for --task %s: it was saved as %s. Leave out --task, or use a model fine-tuned for %s",
			m.Source, d.name, c.Class, d.head)
	}
	return d, nil
}
