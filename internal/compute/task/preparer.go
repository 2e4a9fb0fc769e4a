package task

import (
	"cmp"

	"github.com/stoker/stoker/internal/compute/batch"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/graph"
	"github.com/stoker/stoker/internal/model/picture"
	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/messages"
)

// Preparer turns rows into model inputs. It is safe for concurrent use.
type Preparer struct {
	model *config.Model
	task  *definition
	// tokenizer is nil for a model that reads no text, and pictures for one that reads no images.
	tokenizer *tokenize.Tokenizer
	pictures  *picture.Processor
	// generation is nil unless the task is generate.
	generation *generation
	// judge and verdict are set for a reranker that reads a prompt, and for one that scores by tokens' logits.
	judge       *judge
	verdict     []int
	classToken  string
	maxLength   int
	fingerprint string
}

// NewPreparer loads the model's tokenizer and image processor. An empty task is read from the model's files.
func NewPreparer(m *config.Model, task string) (*Preparer, error) {
	definition, err := find(m, task)
	if err != nil {
		return nil, err
	}
	p := &Preparer{model: m, task: definition}
	if m.Config.Images {
		if p.pictures, err = picture.Load(m.EncoderDir); err != nil {
			return nil, err
		}
		if !p.pictures.Prompted() && !m.Config.Captions {
			p.fingerprint = p.digest()
			return p, nil
		}
	}
	if p.tokenizer, err = tokenize.Load(m.EncoderDir); err != nil {
		return nil, err
	}
	const usualMaxLength = 512
	p.maxLength = cmp.Or(m.Sentence.MaxLength, p.tokenizer.ModelMaxLength(), m.Config.Positions, usualMaxLength)
	p.maxLength = min(p.maxLength, cmp.Or(m.Config.Positions, p.maxLength))
	switch {
	case definition.head == graph.Generation:
		err = p.readGeneration()
	case definition.head == graph.Span:
		p.maxLength, p.classToken = min(p.maxLength, usualPassage), p.tokenizer.NamedTokens()["cls_token"]
	case definition.name == "rerank":
		err = p.readJudge()
	}
	if err != nil {
		return nil, err
	}
	p.fingerprint = p.digest()
	return p, nil
}

// Task is the task's name.
func (p *Preparer) Task() string { return p.task.name }

// For returns the function that prepares a job's rows, which is safe for concurrent use. An error from For refuses
// the whole job, and one from the function fails its row.
func (p *Preparer) For(opts messages.Options, parts batch.Parts) (func(batch.Source) (batch.Prepared, error), error) {
	if opts.Query == "" {
		return p.forRows(opts, parts)
	}
	// The query and each row's text become a pair here, so that no task need know of it.
	if _, err := p.newJob(opts, true); err != nil {
		return nil, err
	}
	if parts.Pair {
		return nil, option.Errorf("%s is the first text of every pair, and each row's text is the second: leave out %s",
			option.Key("query"), option.Key("pair_column"))
	}
	parts.Pair = true
	prepare, err := p.forRows(opts, parts)
	if err != nil {
		return nil, err
	}
	return func(source batch.Source) (batch.Prepared, error) {
		source.Text, source.Pair = opts.Query, source.Text
		return prepare(source)
	}, nil
}

func (p *Preparer) forRows(opts messages.Options, parts batch.Parts) (prepareFunc, error) {
	if err := p.checkParts(parts, opts.Prefix); err != nil {
		return nil, err
	}
	j, err := p.newJob(opts, parts.Pair)
	if err == nil {
		j.conversations, j.imageless = parts.Conversation, p.pictures != nil && !parts.Image
		err = j.checkChat()
	}
	if err != nil {
		return nil, err
	}
	return p.task.prepare(j)
}

// checkParts refuses rows that lack what the model reads, or have something that it would ignore.
func (p *Preparer) checkParts(parts batch.Parts, prefix string) error {
	images, text, source := p.pictures != nil, p.tokenizer != nil, p.model.Source
	if p.model.Config.Captions {
		images, text = parts.Image, !parts.Image
	}
	switch {
	case p.model.Config.Captions && parts.Image && parts.Text:
		return option.Errorf("%s reads an image or a text, and these rows have both: leave out %s or %s", source, option.Key("column"), option.Key("image_column"))
	case parts.Image && !images:
		return option.Errorf("%s reads only text, and these rows have images: use a model that reads images, or leave out %s",
			source, option.Key("image_column"))
	case !parts.Image && images && !parts.Conversation:
		return option.Errorf("%s reads images, and these rows have none: give them with %s", source, option.Key("image_column"))
	case parts.Text && !text:
		return option.Errorf("%s reads only images, and would ignore the text: leave out %s", source, option.Key("column"))
	case !parts.Text && text && prefix == "":
		return option.Errorf("%s needs a text with each row: give one with %s, or one for all rows with %s",
			source, option.Key("column"), option.Key("prefix"))
	case parts.Pair && !text:
		return option.Errorf("%s does not apply to a model that reads only images: leave it out", option.Key("pair_column"))
	case parts.Pair && !p.task.takesPair:
		return p.notTaken("pair_column")
	case !parts.Pair && p.task.needsPair:
		return option.Errorf("%s scores pairs of texts: give the second texts as %s, or one first text for all rows as %s",
			p.task.name, option.Key("pair_column"), option.Key("query"))
	}
	return nil
}

// Probe is a row that costs next to nothing, with its options, for checking a device.
func (p *Preparer) Probe() (opts messages.Options, row batch.Prepared, err error) {
	if p.generation != nil {
		opts = messages.Options{MaxNewTokens: 2, NumBeams: 1}
	}
	if p.model.Config.Captions && p.task.name == "classify" {
		opts.Choices = "a,b"
	}
	if p.pictures != nil {
		input, err := p.pictures.Probe(p.tokenizer)
		return opts, imageRow(input), err
	}
	prepare, err := p.For(opts, batch.Parts{Text: true, Pair: p.task.needsPair})
	if err == nil {
		row, err = prepare(batch.Source{Text: "a", Pair: "a"})
	}
	return opts, row, err
}
