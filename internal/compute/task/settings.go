package task

import (
	"cmp"
	"fmt"

	"github.com/stoker/stoker/internal/compute/generate"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/chat"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/messages"
)

const (
	// usualNewTokens lets an ordinary answer finish, and still bounds the cost of one that never does.
	usualNewTokens = 256
	maxNewTokens   = 8192
	maxBeams       = 16
	// maxSource bounds T5's input, which has no last position, and whose memory grows with the square of its length.
	maxSource = 8192
)

// generation is what a model's files say about generating.
type generation struct {
	*config.Generation
	// template and turn are zero unless the model is a chat model that reads only text.
	template  *chat.Template
	turn      turn
	languages *tokenize.Languages
}

// readGeneration also settles the length limit.
func (p *Preparer) readGeneration() (err error) {
	if err := p.tokenizer.CanDecode(); err != nil {
		return fmt.Errorf("%s cannot generate text: %w", p.model.Source, err)
	}
	g, c := &generation{languages: p.tokenizer.Languages()}, &p.model.Config
	if g.Generation, err = p.model.ReadGeneration(); err != nil {
		return err
	}
	if g.Args != nil {
		p.maxLength = cmp.Or(g.Args.MaxLength, p.maxLength)
	}
	if c.Source {
		p.maxLength = min(p.maxLength, maxSource)
	} else {
		p.maxLength = max(1, c.Positions-1) // The last position is the output's.
	}
	if !c.Source && !c.Images {
		if err := p.readTemplate(g); err != nil {
			return err
		}
	}
	p.generation = g
	return nil
}

// merged puts a job's options over the defaults in model_args.json, and those over the generation config.
func (g *generation) merged(opts messages.Options) generate.Settings {
	s := generate.Settings(g.Settings)
	for _, o := range []*messages.Options{cmp.Or(g.Args, &messages.Options{}), &opts} {
		if o.MaxNewTokens > 0 {
			s.MaxNewTokens, s.MaxLength = o.MaxNewTokens, 0
		}
		if o.MinNewTokens != nil {
			s.MinNewTokens, s.MinLength = *o.MinNewTokens, 0
		}
		s.NumBeams = cmp.Or(o.NumBeams, s.NumBeams)
		s.LengthPenalty = *cmp.Or(o.LengthPenalty, &s.LengthPenalty)
		s.RepetitionPenalty = *cmp.Or(o.RepetitionPenalty, &s.RepetitionPenalty)
		s.NoRepeatNGramSize = *cmp.Or(o.NoRepeatNGramSize, &s.NoRepeatNGramSize)
	}
	if opts.Samples() || opts.JSONSchema != "" || opts.Choices != "" {
		s.NumBeams = 1
	}
	if opts.JSONSchema != "" { // JSON must be free to end, and to repeat its marks
		s.MinNewTokens, s.MinLength, s.NoRepeatNGramSize = 0, 0, 0
	}
	g.writeIn(opts.TargetLanguage, &s)
	return s
}

// settings are a job's, within stoker's limits.
func (g *generation) settings(opts messages.Options) (generate.Settings, error) {
	s := g.merged(opts)
	if s.MaxNewTokens == 0 && s.MaxLength == 0 {
		s.MaxNewTokens = usualNewTokens + max(s.MinNewTokens, s.MinLength)
	}
	s.MaxNewTokens, s.NumBeams = min(cmp.Or(s.MaxNewTokens, maxNewTokens), maxNewTokens), max(s.NumBeams, 1)
	switch limit := longestOutput(s); {
	case opts.MaxNewTokens > maxNewTokens:
		return s, option.Errorf("%s is more than the limit of %d", option.Key("max_new_tokens").Is(opts.MaxNewTokens), maxNewTokens)
	case opts.TopK > 0 && opts.Choices == "":
		return s, option.Errorf("%s does not apply to generate without %s: to narrow sampling, give %s", option.Key("top_k"), option.Key("choices"), option.Key("top_p"))
	case opts.NumBeams > maxBeams:
		return s, option.Errorf("%s is more than the limit of %d", option.Key("num_beams").Is(opts.NumBeams), maxBeams)
	case s.NumBeams > maxBeams:
		return s, option.Errorf("the model's files ask for %d beams, and the limit is %d: give %s", s.NumBeams, maxBeams, option.Key("num_beams"))
	case opts.MinNewTokens != nil && s.MinNewTokens > limit:
		return s, option.Errorf("%s is more than the %d that an output can have: give a larger %s, up to %d",
			option.Key("min_new_tokens").Is(s.MinNewTokens), limit, option.Key("max_new_tokens"), maxNewTokens)
	}
	return s, nil
}

// longestOutput is the most new tokens after the shortest prompt.
func longestOutput(s generate.Settings) int {
	if s.MaxLength > 0 {
		return min(s.MaxNewTokens, s.MaxLength-1)
	}
	return s.MaxNewTokens
}
