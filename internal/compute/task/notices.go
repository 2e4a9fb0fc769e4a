package task

import (
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/compute/generate"
	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/messages"
)

// Notices are what whoever runs a job should be told of its settings.
func (e *Executor) Notices(opts messages.Options, spelling option.Spelling) (said []string) {
	if e.generation != nil {
		for _, notice := range e.generation.notices(opts) {
			said = append(said, notice.Spell(spelling))
		}
	}
	return said
}

func (g *generation) notices(opts messages.Options) []option.Text {
	s := g.merged(opts)
	said := append(g.argsNotices(opts, s), g.languageNotices(opts, s)...)
	for _, unfollowed := range g.Unfollowed {
		if opts.Temperature == nil && opts.Choices == "" || !strings.HasSuffix(unfollowed, config.NotSampled) {
			said = append(said, option.Textf("%s", unfollowed))
		}
	}
	if (opts.TopP != nil || opts.Seed != nil) && opts.Temperature == nil {
		said = append(said, option.Textf("%s and %s change nothing without %s", option.Key("top_p"), option.Key("seed"), option.Key("temperature")))
	}
	if slices.Contains(opts.StopList(), `\n`) {
		said = append(said, option.Textf(`%s has a backslash and an n. For the end of a line, write %s`, option.Key("stop"), `$'\n' in a shell`))
	}
	if longest := max(s.MaxNewTokens, s.MaxLength); longest > maxNewTokens {
		said = append(said, option.Textf("the model's files allow an output of %d tokens, and stoker ends one at %d", longest, maxNewTokens))
	}
	if len(s.EOS) == 0 {
		said = append(said, option.Textf("the model's files name no eos_token_id, so every output runs to its length limit"))
	}
	if opts.LengthPenalty != nil && s.NumBeams <= 1 {
		said = append(said, option.Textf("%s changes nothing unless %s is 2 or more", option.Key("length_penalty"), option.Key("num_beams")))
	}
	return said
}

// argsNotices announce the defaults from model_args.json that a job leaves in force.
func (g *generation) argsNotices(opts messages.Options, s generate.Settings) (said []option.Text) {
	args := g.Args
	if args == nil {
		return nil
	}
	var taken []any
	take := func(inForce bool, setting any) {
		if inForce {
			taken = append(taken, setting)
		}
	}
	take(args.MaxLength != 0 && opts.MaxLength == 0, option.Key("max_length").Is(min(args.MaxLength, maxSource)))
	take(args.MaxNewTokens != 0 && opts.MaxNewTokens == 0, option.Key("max_new_tokens").Is(args.MaxNewTokens))
	take(args.NumBeams != 0 && opts.NumBeams == 0, option.Key("num_beams").Is(args.NumBeams))
	take(args.LengthPenalty != nil && opts.LengthPenalty == nil && s.NumBeams > 1, option.Key("length_penalty").Is(s.LengthPenalty))
	take(args.RepetitionPenalty != nil && opts.RepetitionPenalty == nil, option.Key("repetition_penalty").Is(s.RepetitionPenalty))
	take(s.EarlyStopping == config.Early && s.NumBeams > 1, "early_stopping true")
	if len(taken) > 0 {
		said = append(said, option.Textf("defaults from "+config.ArgsFile+", which options override: %s"+strings.Repeat(", %s", len(taken)-1), taken...))
	}
	if opts.Prefix == "" {
		said = append(said, option.Textf("simpletransformers trains on each row's prefix and text, and does not save the prefix: "+
			"unless the texts begin with it, give it as in %s", option.Key("prefix").Is("'normalize: '")))
	}
	return said
}
