package tokenize

import (
	"bytes"
	"cmp"
	"strings"
)

// A word is text[body:end], after the splitter's marker if it is marked. The marker stands for text[start:body],
// or belongs to the word's first character when that is empty.
type word struct {
	start, body, end int
	marked           bool
}

// splitter is what tokenizer.json calls the pre-tokenizer.
type splitter struct {
	// next finds the first word from at on. If there is none, it starts at the text's end.
	// fresh says that at is the start of the text, or follows an added token.
	next      func(text []byte, at int, fresh bool) word
	marker    string
	byteLevel bool
}

func newSplitter(c *component) (splitter, error) {
	if c == nil {
		return splitter{}, unsupported("pre-tokenizer", "null")
	}
	steps := []*component{c}
	if c.Type == "Sequence" {
		steps = c.PreTokenizers
	}
	var names []string
	for _, step := range steps {
		c = cmp.Or(step, &component{Type: "null"})
		names = append(names, c.Type)
	}
	switch name := strings.Join(names, " + "); name {
	case "BertPreTokenizer":
		return splitter{next: nextBertWord}, nil
	case "Whitespace":
		return splitter{next: nextWordOrSymbols}, nil
	case "WhitespaceSplit":
		return splitter{next: nextField}, nil
	case "ByteLevel":
		if !orTrue(c.UseRegex) {
			return splitter{}, unsupported("pre-tokenizer", "ByteLevel without use_regex")
		}
		return byteLevelSplitter(orTrue(c.AddPrefixSpace)), nil
	case "Metaspace", "WhitespaceSplit + Metaspace":
		if !orTrue(c.Split) || c.PrependScheme == "first" || c.Replacement == "" {
			return splitter{}, unsupported("pre-tokenizer", "Metaspace without split or replacement, or with prepend_scheme first")
		}
		return metaspaceSplitter(c.Replacement, len(steps) > 1, orTrue(c.AddPrefixSpace) && c.PrependScheme != "never"), nil
	default:
		return splitter{}, unsupported("pre-tokenizer", name)
	}
}

func plainWord(start, end int) word { return word{start: start, body: start, end: end} }

func nextField(text []byte, at int, _ bool) word {
	start := skip(text, at, space, space)
	return plainWord(start, skip(text, start, space, 0))
}

// nextBertWord makes each punctuation mark a word of its own.
func nextBertWord(text []byte, at int, _ bool) word {
	start := skip(text, at, space, space)
	end := skip(text, start, space|punctuation, 0)
	if end == start {
		_, size := runeAt(text, start)
		end += size
	}
	return plainWord(start, end)
}

// nextWordOrSymbols matches \w+|[^\w\s]+.
func nextWordOrSymbols(text []byte, at int, _ bool) word {
	start := skip(text, at, space, space)
	r, _ := runeAt(text, start)
	return plainWord(start, skip(text, start, space|wordCharacter, classOf(r)&wordCharacter))
}

// metaspaceSplitter starts a word at each space, which it writes as the marker, and at each marker in the text.
// With dropSpaces it first splits at all white space and drops that.
func metaspaceSplitter(marker string, dropSpaces, prepend bool) splitter {
	markerBytes := []byte(marker)
	markerRune, _ := runeAt(marker, 0)
	return splitter{marker: marker, next: func(text []byte, at int, fresh bool) word {
		w := plainWord(at, at)
		if dropSpaces {
			start := skip(text, at, space, space)
			w, fresh = plainWord(start, start), fresh || start > at
		}
		switch {
		case w.start == len(text):
			return w
		case text[w.start] == ' ':
			w.body, w.end, w.marked = at+1, at+1, true
		case bytes.HasPrefix(text[w.start:], markerBytes):
			w.end += len(marker)
		default:
			w.marked = fresh && prepend
		}
		for w.end < len(text) {
			r, size := runeAt(text, w.end)
			if r == ' ' || r == markerRune || dropSpaces && is(r, space) {
				break
			}
			w.end += size
		}
		return w
	}}
}

// byteLevelSplitter matches GPT-2's pattern:
//
//	's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
func byteLevelSplitter(prefixSpace bool) splitter {
	return splitter{marker: " ", byteLevel: true, next: func(text []byte, at int, fresh bool) word {
		w, after := plainWord(at, at), at // after the optional space
		switch {
		case text[at] == ' ':
			after++
		case fresh && prefixSpace:
			w.marked = true
		case text[at] == '\'':
			for _, suffix := range contractions {
				if bytes.HasPrefix(text[at:], suffix) {
					return plainWord(at, at+len(suffix))
				}
			}
		}
		const kinds = space | letter | number
		if r, size := runeAt(text, after); size > 0 && !is(r, space) {
			w.end = skip(text, after, kinds, classOf(r)&kinds)
			return w
		}
		// A run of spaces leaves its last one to the next word, unless that is its only one.
		w.end = skip(text, after, space, space)
		if last := runeStart(text, w.end-1); w.end < len(text) && (last > at || w.marked) {
			w.end = last
		}
		return w
	}}
}

var contractions = bytes.Fields([]byte("'s 't 're 've 'm 'll 'd"))
