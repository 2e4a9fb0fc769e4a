package tokenize

import "github.com/sugarme/tokenizer"

// addedTokens finds the tokens that are never split, such as [MASK], in a text.
type addedTokens struct {
	trie    trie // spelling to index in tokens
	tokens  []tokenizer.TokenConfig
	starts  [256]bool
	longest int // in bytes
}

func (a *addedTokens) add(spelling string, tok tokenizer.TokenConfig) {
	if spelling == "" {
		return
	}
	a.trie.put(spelling, int32(len(a.tokens)))
	a.tokens = append(a.tokens, tok)
	a.starts[spelling[0]] = true
	a.longest = max(a.longest, len(spelling))
}

type match struct {
	id         int32
	start, end int // with any spaces that the token takes
}

// find returns the leftmost, longest token that starts in text[from:to]. It may end later.
func find[T bytesOrString](a *addedTokens, text T, from, to int) (match, bool) {
	if len(a.tokens) == 0 {
		return match{}, false
	}
	for start := from; start < to; start++ {
		if !a.starts[text[start]] {
			continue
		}
		index, end := longestPrefix(&a.trie, text, start)
		if index < 0 {
			continue
		}
		tok := &a.tokens[index]
		if tok.SingleWord {
			before, _ := runeBefore(text, start)
			after, _ := runeAt(text, end)
			if is(before, wordCharacter) || is(after, wordCharacter) {
				start = end - 1
				continue
			}
		}
		if tok.Lstrip {
			start = spacesBefore(text, from, start)
		}
		for tok.Rstrip {
			r, size := runeAt(text, end)
			if !is(r, space) {
				break
			}
			end += size
		}
		return match{int32(tok.Id), start, end}, true
	}
	return match{}, false
}
