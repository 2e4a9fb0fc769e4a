// Package task turns rows into a model's inputs, and its outputs into result columns.
//
// A [Preparer] is the first half, and needs no weights. An [Executor] is the second. Each task is one file with both
// halves, and one line in the table below.
package task

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/batch"
	"github.com/stoker/stoker/internal/graph"
	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/messages"
)

// The first task that suits a model is its default.
var tasks = []*definition{
	&rerank,
	&classify,
	&ner,
	&embed,
	&raw,
}

type definition struct {
	name string
	// head is what the graph must end in. Without one, only an exported graph will do.
	head graph.Head
	// suits says whether the model's own files ask for this task.
	suits func(m *model.Model) bool
	// flags are the job's flags that apply, beside --max-length.
	flags     []string
	needsPair bool
	// prepare makes the first half for a job.
	prepare func(j *job) (prepareFunc, error)
	// bind picks the outputs to read, at start-up.
	bind func(ctx context.Context, m *model.Model, r *runner) (reader, error)
}

type prepareFunc = func(batch.Source) (batch.Row, error)

// A reader makes the second half for a job.
type reader func(j *job) ([]messages.Column, decodeFunc, error)

// A decodeFunc fills one value for each column. It may keep or change the row's outputs. One goroutine calls it.
type decodeFunc func(r row, values []messages.Value) error

func find(m *model.Model, name string) (*definition, error) {
	i := slices.IndexFunc(tasks, func(d *definition) bool { return d.name == name || (name == "" && d.suits(m)) })
	if i < 0 {
		var names []string
		for _, d := range tasks {
			names = append(names, d.name)
		}
		slices.Sort(names)
		return nil, fmt.Errorf("there is no task %q: --task is one of %s", name, strings.Join(names, ", "))
	}
	d := tasks[i]
	switch {
	case m.ONNX != "":
	case d.head == "":
		return nil, m.Refuse(fmt.Errorf("--task %s needs an ONNX graph, and none was named by --onnx", d.name))
	case d.head != graph.Embedding && d.head != m.Config.Head && m.Config.Class != "":
		// Checked by class, since BERT's two classifiers have the same tensors.
		return nil, fmt.Errorf("%s has no trained head for --task %s: it was saved as %s. Leave out --task, or use a model fine-tuned for %s",
			m.Source, d.name, m.Config.Class, d.head)
	}
	return d, nil
}
