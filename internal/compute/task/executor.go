package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/compute/generate"
	"github.com/stoker/stoker/internal/compute/schedule"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/messages"
)

// Session is a loaded graph.
type Session = generate.Session

// OpenFunc loads the graph at path, for which sample is a valid input. A model can have several. The session is the
// caller's to close, even when [Load] fails.
type OpenFunc = generate.OpenFunc

// Config says how a model is to run.
type Config struct {
	// Task defaults to what the model's files say.
	Task string
	// Precision defaults to the device's own, or to what a graph was exported in.
	Precision string
	Device    device.Profile
	// CacheDir is stoker's cache.
	CacheDir string
	// Logger defaults to silence.
	Logger *zap.Logger
}

// Executor runs prepared rows through a model. It is safe for concurrent use.
type Executor struct {
	*Preparer
	computer computer
	graph    loadedGraph
}

// A loadedGraph says what runs.
type loadedGraph struct {
	file, fingerprint, precision string
	profile                      device.Profile
	// labels, if set, stand in for those of config.json.
	labels []string
}

// Load builds or checks the model's graph, and opens it. The model must have been opened with its weights.
func Load(ctx context.Context, m *config.Model, setup Config, open OpenFunc) (*Executor, error) {
	setup.Logger = cmp.Or(setup.Logger, zap.NewNop())
	p, err := NewPreparer(m, setup.Task)
	if err != nil {
		return nil, err
	}
	e := &Executor{Preparer: p}
	if e.computer, e.graph, err = p.task.load(ctx, p, setup, open); err != nil {
		return nil, err
	}
	return e, nil
}

// build makes the task's graph from the weights.
func (p *Preparer) build(ctx context.Context, setup Config) (graph.Built, loadedGraph, error) {
	m := p.model
	request := graph.Request{
		Dir: m.EncoderDir, Adapter: m.AdapterDir, Head: p.task.head, Pooling: m.Sentence.Pooling, Target: setup.Device.Target,
		Precision: graph.Precision(setup.Precision), CacheDir: setup.CacheDir,
		Verdict: p.verdict, Caption: m.Config.Captions && p.pictures == nil,
	}
	for _, dense := range m.Sentence.Dense {
		request.Dense = append(request.Dense, graph.Dense{Dir: dense.Dir})
	}
	if p.pictures != nil {
		request.Pixels = graph.Pixels(p.pictures.Pixels())
	}
	built, err := graph.Build(ctx, request)
	switch {
	case errors.Is(err, graph.ErrUnusedWeights) && m.Headless():
		err = m.Refuse(fmt.Errorf("%w. Its config.json names no head: if it is a classifier of transformers, pass --task classify or --task ner", err))
	case errors.Is(err, graph.ErrNoHead) && m.Config.Class != "":
		err = fmt.Errorf("%s: %w. It was saved as %s: leave out --task, or use a model fine-tuned for it", m.Source, err, m.Config.Class)
	case errors.Is(err, graph.ErrUnusedWeights) && p.task.head != m.Config.Head:
		err = fmt.Errorf("%s cannot serve --task %s: %w. It was saved as %s: leave out --task", m.Source, p.task.name, err, m.Config.Class)
	case errors.Is(err, graph.ErrUnusedWeights), errors.Is(err, graph.ErrUnsupported), errors.Is(err, graph.ErrMissingWeights):
		err = m.Refuse(err)
	case err != nil:
		err = fmt.Errorf("%s: %w", m.Source, err)
	}
	return built, loadedGraph{file: built.Path, fingerprint: built.Fingerprint, precision: string(built.Precision)}, err
}

// Precision is the number type that the graph computes in.
func (e *Executor) Precision() string { return e.graph.precision }

// GraphFile is the ONNX file that runs: the user's own, or the one that stoker built.
func (e *Executor) GraphFile() string { return e.graph.file }

// Profile is the device's, fitted to the model.
func (e *Executor) Profile() device.Profile { return e.graph.profile }

// Generator is nil unless the task generates.
func (e *Executor) Generator() *generate.Generator {
	if g, generates := e.computer.(*generator); generates {
		return g.model
	}
	return nil
}

// Describe fills in what the model's own files decide.
func (e *Executor) Describe() messages.Description {
	m := e.model
	d := messages.Description{
		Model: m.Source, Revision: m.Commit, Fingerprint: e.ModelFingerprint(),
		Task: e.task.name, Precision: e.graph.precision, MaxLength: e.maxLength, Images: e.pictures != nil, OrText: m.Config.Captions,
	}
	switch head := e.task.head; {
	case e.graph.labels != nil:
		d.Labels = e.graph.labels
	case m.Config.Captions:
	case head == graph.Embedding:
		for _, mode := range m.Sentence.Pooling.Modes {
			d.Pooling = append(d.Pooling, string(mode))
		}
	case head == graph.Sequence, head == graph.Token:
		d.Labels = m.Config.Labels
	}
	return d
}

// Schema lists a job's result columns. An error refuses the job.
func (e *Executor) Schema(opts messages.Options) ([]messages.Column, error) {
	j, err := e.newJob(opts, false)
	if err != nil {
		return nil, err
	}
	return e.computer.columns(j)
}

// NewRunner makes a lane's runner. A fault of one row is that row's Error. An error from the session is wrapped.
func (e *Executor) NewRunner() schedule.Runner { return e.computer.newRunner(e.Preparer) }
