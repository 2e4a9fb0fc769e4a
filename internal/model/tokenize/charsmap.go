package tokenize

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/sugarme/tokenizer/spm"
)

// maxGraphemeBytes is the longest grapheme that is looked up whole. Longer ones go a character at a time.
const maxGraphemeBytes = 5

// charsmap is SentencePiece's precompiled table of replacements.
type charsmap struct {
	*spm.Precompiled
	stable [256]bool // ASCII that is no key by itself
}

// newCharsmap applies a table by one of two methods: Hugging Face's, or SentencePiece's own.
func newCharsmap(data []byte, apply func(*charsmap, *chunk)) (normalizer, error) {
	if len(data) == 0 {
		return nil, nil
	}
	damaged := errors.New("the precompiled_charsmap in tokenizer.json is damaged: save or download the tokenizer again")
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, damaged
	}
	table, err := spm.NewPrecompiledFrom(data)
	if err != nil || !inBounds(table) {
		return nil, damaged
	}
	m := &charsmap{Precompiled: table}
	for b := range byte(utf8.RuneSelf) {
		_, replaced := m.lookUp([]byte{b})
		m.stable[b] = !replaced
	}
	return normalizer{func(c *chunk) { apply(m, c) }}, nil
}

// inBounds says that no search leaves the table, which package spm does not check.
func inBounds(table *spm.Precompiled) bool {
	units := table.Trie.Array
	for i, unit := range units {
		if isValue := unit.Label() > 0xFF; isValue && i > 0 {
			continue
		}
		children := i ^ int(unit.Offset())
		if children|0xFF >= len(units) || unit.HasLeaf() && units[children].Value() > len(table.Normalized) {
			return false
		}
	}
	return len(units) > 0
}

// lookUp returns the replacement for the shortest key that text starts with.
func (m *charsmap) lookUp(text []byte) (string, bool) {
	found := m.Trie.CommonPrefixSearch(text)
	if len(found) == 0 {
		return "", false
	}
	return m.replacement(found[0]), true
}

func (m *charsmap) replacement(at int) string {
	replacement, _, _ := strings.Cut(m.Normalized[at:], "\x00")
	return replacement
}

// byLongestKey is SentencePiece's method, which composes a letter with all its marks.
func (m *charsmap) byLongestKey(c *chunk) {
	for rest, source := c.text, 0; len(rest) > 0; {
		_, size := utf8.DecodeRune(rest)
		if found := m.Trie.CommonPrefixSearch(rest); len(found) == 0 {
			source = c.putText(rest[:size], source)
		} else {
			for len(m.Trie.CommonPrefixSearch(rest[:size])) < len(found) { // the search does not say where a key ends
				_, more := utf8.DecodeRune(rest[size:])
				size += more
			}
			for _, r := range m.replacement(found[len(found)-1]) {
				c.put(r, source)
			}
			source += utf8.RuneCount(rest[:size])
		}
		rest = rest[size:]
	}
	c.swap()
}

// byGrapheme is Hugging Face's method, which replaces a short grapheme by the shortest key that it starts with.
func (m *charsmap) byGrapheme(c *chunk) {
	if c.first {
		c.unused = c.unused[:0]
	}
	if len(c.unused) == 0 && !slices.ContainsFunc(c.text, func(b byte) bool { return !m.stable[b] }) {
		return
	}
	text, skipped := c.text, 0
	c.edits = c.edits[:0]
	// Finding graphemes is slow, so boundary only catches up where a key starts.
	for at, boundary := 0, 0; at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		if at > 0 && r >= ' ' && r|rune(text[at-1]) < utf8.RuneSelf {
			boundary = at
		}
		replacement, found := m.lookUp(text[at:min(at+maxGraphemeBytes, len(text))])
		if found {
			var grapheme []byte
			for boundary <= at {
				grapheme, _, _, _ = uniseg.FirstGraphemeCluster(text[boundary:], -1)
				boundary += len(grapheme)
			}
			if boundary-len(grapheme) == at && len(grapheme) <= maxGraphemeBytes {
				size = len(grapheme)
			}
			replacement, found = m.lookUp(text[at : at+size])
		}
		if found {
			skipped += c.replace(utf8.RuneCount(text[at:at+size]), replacement)
		} else {
			c.edits = append(c.edits, edit{r: r, uses: 1})
		}
		at += size
	}
	// Hugging Face forgets characters removed at a segment's start, so that all its later offsets lag by as many.
	if c.tracking {
		c.origins = slices.Insert(c.origins, 0, c.unused...)
		if !c.first {
			c.origins = slices.Delete(c.origins, 0, skipped)
		}
	}
	if used := c.applyEdits(); c.tracking {
		c.unused = append(c.unused[:0], c.origins[used:]...)
	}
	c.swap()
}

// replace adds the edits that turn n characters into a replacement. It returns how many no edit could account for.
func (c *chunk) replace(n int, replacement string) int {
	for _, r := range replacement {
		uses := min(n, 1)
		c.edits = append(c.edits, edit{r: r, uses: int32(uses)})
		n -= uses
	}
	if len(c.edits) == 0 {
		return n
	}
	c.edits[len(c.edits)-1].uses += int32(n)
	return 0
}
