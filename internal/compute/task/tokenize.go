package task

import (
	"errors"
	"fmt"

	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/messages"
)

// ErrTooManyTokens is returned by [Preparer.Tokenize].
var ErrTooManyTokens = errors.New("the texts have too many tokens")

// Tokenize gives all of each text's tokens, with its prompt, unless together they are more than most.
func (p *Preparer) Tokenize(asked *messages.Tokenize, most int) ([][]messages.Token, error) {
	if p.tokenizer == nil {
		return nil, fmt.Errorf("%s reads only images, and has no tokenizer", p.model.Source)
	}
	j, err := p.newJob(messages.Options{PromptName: asked.PromptName}, false)
	if err != nil {
		return nil, err
	}
	all := make([][]messages.Token, len(asked.Texts))
	for i, text := range asked.Texts {
		if text = j.Prefix + text; p.model.Sentence.LowerCase {
			text = lowerCase(text)
		}
		encoding := p.tokenizer.Encode(text, tokenize.Options{Offsets: true, Bare: asked.Bare, MaxLength: most + 1})
		if most -= len(encoding.IDs); most < 0 {
			return nil, ErrTooManyTokens
		}
		var places []int
		for at := range text {
			places = append(places, at)
		}
		places, all[i] = append(places, len(text)), make([]messages.Token, len(encoding.IDs))
		for t, id := range encoding.IDs {
			if encoding.Special[t] {
				all[i][t] = messages.Token{ID: id, Text: p.tokenizer.Token(id), Special: true}
			} else {
				start, stop := &places[encoding.Offsets[t].Start], &places[encoding.Offsets[t].End]
				all[i][t] = messages.Token{ID: id, Text: text[*start:max(*start, *stop)], Start: start, Stop: stop}
			}
		}
	}
	return all, nil
}
