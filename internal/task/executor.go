package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/graph"
	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/messages"
)

// Session is a loaded graph.
type Session interface {
	// Run is safe for concurrent use, and stops when ctx ends. It does not change the inputs. The outputs are the
	// caller's, with float16 widened to float32.
	Run(ctx context.Context, inputs map[string]messages.Tensor) (map[string]messages.Tensor, error)
}

// OpenFunc loads the graph at path, for which sample is a valid input. The session is the caller's to close, even
// when [Load] fails.
type OpenFunc = func(path string, sample map[string]messages.Tensor) (Session, error)

// Config says how a model is to run.
type Config struct {
	// Task defaults to what the model's files say.
	Task string
	// Precision defaults to the device's own, or to what a graph was exported in.
	Precision string
	CUDA      bool
	// CacheDir is stoker's cache.
	CacheDir string
	// Logger defaults to silence.
	Logger *zap.Logger
}

// Executor runs prepared rows through a model. It is safe for concurrent use.
type Executor struct {
	*Preparer
	runner *runner
	reader reader
}

// Load builds or checks the model's graph, and opens it. The model must have been opened with its weights.
func Load(ctx context.Context, m *model.Model, config Config, open OpenFunc) (*Executor, error) {
	config.Logger = cmp.Or(config.Logger, zap.NewNop())
	p, err := NewPreparer(m, config.Task)
	if err != nil {
		return nil, err
	}
	r := &runner{pad: max(0, p.tokenizer.PadID()), firstPosition: int32(m.Config.FirstPosition), windowTokens: cpuWindowTokens}
	if config.CUDA {
		r.windowTokens = cudaWindowTokens
	}
	load := r.loadBuilt
	if m.ONNX != "" {
		load = r.loadExported
	}
	if err := load(ctx, p, config, open); err != nil {
		return nil, err
	}
	reader, err := p.task.bind(ctx, m, r)
	if err != nil {
		return nil, fmt.Errorf("%s cannot serve --task %s: %w", cmp.Or(m.ONNX, m.Source), p.task.name, err)
	}
	if r.meanPooledByDefault {
		config.Logger.Warn("the model has no modules.json, so its token vectors are mean-pooled, and not normalized unless a job asks",
			zap.String("model", m.Source), zap.String("graph", r.file))
	}
	if r.exported {
		r.warnOfPadding(config.Logger, config.CUDA)
	}
	return &Executor{p, r, reader}, nil
}

func (r *runner) loadBuilt(ctx context.Context, p *Preparer, config Config, open OpenFunc) error {
	m := p.model
	request := graph.Request{
		Dir: m.EncoderDir, Head: p.task.head, CUDA: config.CUDA,
		Precision: graph.Precision(config.Precision), CacheDir: config.CacheDir,
	}
	const defaultLabels = 2
	shape := []int{cmp.Or(len(m.Config.Labels), defaultLabels)}
	switch request.Head {
	case graph.Embedding:
		request.Pooling = m.Sentence.Pooling
		for _, dense := range m.Sentence.Dense {
			request.Dense = append(request.Dense, graph.Dense{Dir: dense.Dir})
		}
		shape[0] = embeddingWidth(m, m.Config.Width)
	case graph.Token:
		shape = []int{tokenAxis, shape[0]}
	}
	built, err := graph.Build(ctx, request)
	switch {
	case errors.Is(err, graph.ErrUnusedWeights) && m.Config.Class == "":
		return m.Refuse(fmt.Errorf("%w. Its config.json names no class: if it is a classifier, pass --task classify or --task ner", err))
	case errors.Is(err, graph.ErrUnusedWeights) && p.task.head != m.Config.Head:
		return fmt.Errorf("%s cannot serve --task %s: %w. It was saved as %s: leave out --task", m.Source, p.task.name, err, m.Config.Class)
	case errors.Is(err, graph.ErrUnusedWeights), errors.Is(err, graph.ErrUnsupported), errors.Is(err, graph.ErrMissingWeights):
		return m.Refuse(err)
	case err != nil:
		return fmt.Errorf("%s: %w", m.Source, err)
	}
	r.file, r.fingerprint, r.precision = built.Path, built.Fingerprint, string(built.Precision)
	r.outputs = []*output{{name: graph.Output, dtype: messages.Float32, shape: shape}}
	for _, name := range built.Inputs {
		r.inputs = append(r.inputs, input{name, features[name], messages.Int32})
	}
	r.session, err = open(built.Path, r.feed(p.sample(sampleText)))
	return err
}

// ModelFingerprint covers the weights, config, tokenizer, task and precision. It is the same on every machine.
func (e *Executor) ModelFingerprint() string {
	c, s := &e.model.Config, &e.model.Sentence
	return digest(e.fingerprint, e.runner.fingerprint, e.runner.precision, e.runner.pad,
		c.Labels, c.ProblemType, c.Activation, c.FirstPosition, s.Activation, s.Pooling, s.Normalize, s.TruncateDim)
}

// Precision is the number type that the graph computes in.
func (e *Executor) Precision() string { return e.runner.precision }

// GraphFile is the ONNX file that runs: the user's own, or the one that stoker built.
func (e *Executor) GraphFile() string { return e.runner.file }

// SliceTokens is the size of slice that suits the task, or 0 for the device's own.
func (e *Executor) SliceTokens() int { return 0 }

// Notices are what whoever runs a job should be told of its settings.
func (e *Executor) Notices(messages.Options) []string { return nil }

// Describe fills in what the model's own files decide.
func (e *Executor) Describe() messages.Description {
	m := e.model
	d := messages.Description{
		Model: m.Source, Revision: m.Commit, Fingerprint: e.ModelFingerprint(),
		Task: e.task.name, Precision: e.runner.precision, MaxLength: e.maxLength,
	}
	switch e.task.head {
	case graph.Embedding:
		for _, mode := range m.Sentence.Pooling.Modes {
			d.Pooling = append(d.Pooling, string(mode))
		}
	case graph.Sequence, graph.Token:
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
	columns, _, err := e.reader(j)
	return columns, err
}

// Run computes one outcome for each row. A fault of one row is that row's Error. An error from the session is
// wrapped.
func (e *Executor) Run(ctx context.Context, slice *messages.Batch) ([]messages.Outcome, error) {
	j, err := e.newJob(slice.Options, false)
	if err != nil {
		return nil, err
	}
	columns, decode, err := e.reader(j)
	if err != nil || len(slice.Rows) == 0 {
		return nil, err
	}
	in, ids, err := tokensOf(slice)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", messages.ErrMalformed, err)
	}
	if e.model.Sentence.Pooling.ExcludePrompt {
		in.prompt = j.promptLength()
	}
	outputs, err := e.runner.run(ctx, in, len(ids.RowSplits) > 0)
	if err != nil {
		return nil, err
	}
	outcomes := make([]messages.Outcome, len(slice.Rows))
	values := make([]messages.Value, len(outcomes)*len(columns))
	for i := range outcomes {
		r := row{in: in, outputs: outputs}
		r.from, r.to = ids.Entries(i)
		if len(slice.Extra) > 0 {
			r.extra = slice.Extra[i]
		}
		own := values[i*len(columns):][:len(columns):len(columns)]
		if err := decode(r, own); err != nil {
			outcomes[i].Error = err.Error()
		} else {
			outcomes[i].Values = own
		}
	}
	return outcomes, nil
}
