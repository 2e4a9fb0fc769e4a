package task

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/weights"
	"github.com/stoker/stoker/messages"
)

// classifyBySimilarity labels an image with the choice whose caption is most like it, for CLIP and SigLIP.
var classifyBySimilarity = definition{
	name: "classify", head: graph.Embedding, only: hasTowers, suits: func(*config.Model) bool { return false }, images: true,
	prepare: prepareSimilarity, load: loadSimilarity,
}

// captions are a job's hypotheses, as the text tower reads them.
func (j *job) captions() (*tokens, error) {
	if j.Choices == "" {
		return nil, option.Errorf("this model has no labels of its own: give them with %s", option.Key("choices"))
	}
	if j.MultiLabel {
		return nil, option.Errorf("%s applies to an NLI model: leave it out", option.Key("multi_label"))
	}
	texts := j.hypotheses("This is a photo of {}.")
	for _, text := range texts {
		if j.encode(text, "").Truncated {
			return nil, fmt.Errorf("the hypothesis %.80q is longer than the limit of %d tokens", text, j.MaxLength)
		}
	}
	return j.tokensOf(texts...), nil
}

func prepareSimilarity(j *job) (prepareFunc, error) {
	if j.imageless {
		return nil, option.Errorf("this model labels images, and these rows have none: give them with %s", option.Key("image_column"))
	}
	if _, err := j.captions(); err != nil {
		return nil, err
	}
	return prepareImage(j)
}

// A labeller scores an image's vector against those of a job's choices.
type labeller struct {
	texts       *runner
	scale, bias float32

	mu sync.Mutex
	// known has the unit vectors of recent jobs' captions, one after another.
	known map[string][]float32
}

func loadSimilarity(ctx context.Context, p *Preparer, setup Config, open OpenFunc) (computer, loadedGraph, error) {
	texts, err := loadTextTower(ctx, p, setup, open)
	if err != nil {
		return nil, loadedGraph{}, err
	}
	l := &labeller{texts: texts.runner, known: map[string][]float32{}}
	independent, err := l.readTemperature(p.model)
	if err != nil {
		return nil, loadedGraph{}, fmt.Errorf("%s: %w", p.model.Source, err)
	}
	activate := softmax
	if independent {
		activate = sigmoids
	}
	return onePass(func(ctx context.Context, _ *config.Model, r *runner) (reader, error) {
		r.use(r.outputs[0])
		ctx = context.WithoutCancel(ctx) // jobs come long after the start
		return func(j *job) ([]messages.Column, decodeFunc, error) {
			captions, err := l.vectors(ctx, j)
			choices := j.ChoiceList()
			columns, decode := labelling(j, choices, activate, func(row row) ([]float32, error) {
				image, err := row.floats(r.outputs[0], row.from)
				normalize(image)
				logits := make([]float32, len(choices))
				addProduct(logits, captions, image)
				apply(func(cosine float64) float64 { return cosine*float64(l.scale) + float64(l.bias) }, logits)
				return logits, err
			})
			return columns, decode, err
		}, nil
	})(ctx, p, setup, open)
}

// readTemperature also says whether the model has a bias, as SigLIP does, which scores each choice by itself.
func (l *labeller) readTemperature(m *config.Model) (biased bool, err error) {
	files, err := m.OpenWeights()
	if err != nil {
		return false, err
	}
	defer files.Close()
	read := func(t weights.Tensor) float32 {
		value := []float32{0}
		err = errors.Join(err, t.Read(value, 0))
		return value[0]
	}
	for name, tensor := range files.Tensors {
		if strings.HasSuffix(name, "logit_scale") {
			l.scale = float32(math.Exp(float64(read(tensor))))
		} else if strings.HasSuffix(name, "logit_bias") {
			l.bias, biased = read(tensor), true
		}
	}
	if l.scale == 0 && err == nil {
		err = errors.New("its weights have no logit_scale")
	}
	return biased, err
}

func (l *labeller) vectors(ctx context.Context, j *job) ([]float32, error) {
	const mostJobs = 64
	key := fmt.Sprintf("%q %q %q %d %t", j.Choices, j.Hypothesis, j.Prefix, j.MaxLength, j.MultiLabel)
	l.mu.Lock()
	defer l.mu.Unlock()
	if vectors, ok := l.known[key]; ok {
		return vectors, nil
	}
	captions, err := j.captions()
	if err != nil {
		return nil, err
	}
	outputs, err := l.texts.run(ctx, captions, true)
	if err != nil {
		return nil, err
	}
	var vectors []float32
	for i := range captions.lengths {
		vector, err := row{in: captions, outputs: outputs}.floats(l.texts.outputs[0], i)
		if err != nil {
			return nil, err
		}
		normalize(vector)
		vectors = append(vectors, vector...)
	}
	if len(l.known) == mostJobs {
		clear(l.known)
	}
	l.known[key] = vectors
	return vectors, nil
}
