package tokenize

import (
	"regexp"
	"slices"
	"unicode/utf8"
)

// traced is valid UTF-8 and, when offsets are wanted, the code point of the input that each character came from.
type traced struct {
	text    []byte
	origins []int32
}

// chunk is a part of a segment on its way through a normalizer. A step reads it, writes out, and calls swap.
type chunk struct {
	traced
	out         traced
	tracking    bool
	first, last bool // of its segment
	edits       []edit
	unused      []int32 // origins that applyEdits left over
}

func (c *chunk) load(text string, position int32, tracking, last bool) {
	if !utf8.ValidString(text) {
		text = string([]rune(text))
	}
	c.text, c.origins, c.tracking, c.last = append(c.text[:0], text...), c.origins[:0], tracking, last
	if tracking {
		for range text {
			c.origins = append(c.origins, position)
			position++
		}
	}
}

// put writes a character that comes from the chunk's character number source.
func (c *chunk) put(r rune, source int) {
	c.out.text = utf8.AppendRune(c.out.text, r)
	if c.tracking {
		c.out.origins = append(c.out.origins, c.origins[source])
	}
}

// putText copies text that starts at the chunk's character number source, and returns the number after it.
func (c *chunk) putText(text []byte, source int) int {
	c.out.text = append(c.out.text, text...)
	if !c.tracking {
		return source
	}
	end := source + utf8.RuneCount(text)
	c.out.origins = append(c.out.origins, c.origins[source:end]...)
	return end
}

func (c *chunk) swap() {
	c.traced, c.out = c.out, traced{c.text[:0], c.origins[:0]}
}

// An edit writes one character and uses up some of the input's: none for an insertion, one for a replacement.
// Hugging Face aligns by this count alone, even where characters were reordered.
type edit struct {
	r              rune
	uses           int32
	combiningClass uint8
}

func (c *chunk) applyEdits() (used int) {
	for _, e := range c.edits {
		if e.uses == 0 {
			c.put(e.r, max(used-1, 0))
		} else {
			c.put(e.r, used)
		}
		used += int(e.uses)
	}
	return used
}

type normalizer []func(*chunk)

func (n normalizer) run(c *chunk) {
	for _, step := range n {
		step(c)
	}
}

func (n normalizer) apply(text string) string {
	c := chunk{first: true}
	c.load(text, 0, false, true)
	n.run(&c)
	return string(c.text)
}

func newNormalizer(c *component) (normalizer, error) {
	if c == nil {
		return nil, nil
	}
	if form, ok := forms[c.Type]; ok {
		return normalizer{form.run}, nil
	}
	switch c.Type {
	case "Sequence":
		var steps normalizer
		for _, inner := range c.Normalizers {
			step, err := newNormalizer(inner)
			if err != nil {
				return nil, err
			}
			steps = slices.Concat(steps, step)
		}
		return steps, nil
	case "BertNormalizer":
		return bertNormalizer(orTrue(c.CleanText), orTrue(c.HandleChineseChars), orTrue(c.Lowercase), c.StripAccents), nil
	case "Lowercase":
		return normalizer{characterMap{lower: upper}.step()}, nil
	case "StripAccents":
		return normalizer{characterMap{drop: combiningMark}.step()}, nil
	case "Strip":
		return normalizer{strip(c.StripLeft, c.StripRight)}, nil
	case "Prepend":
		return normalizer{prepend(c.Prepend)}, nil
	case "Replace":
		return newReplace(c)
	case "Precompiled":
		return newCharsmap(c.Charsmap, (*charsmap).byGrapheme)
	}
	return nil, unsupported("normalizer", c.Type)
}

func bertNormalizer(clean, spaceIdeographs, lower bool, stripAccents *bool) normalizer {
	var before, after characterMap
	if clean {
		before.drop, before.blank = control, space
	}
	if spaceIdeographs {
		before.surround = ideograph
	}
	if lower {
		after.lower = upper
	}
	if stripAccents == nil && !lower || stripAccents != nil && !*stripAccents {
		before.lower = after.lower
		return normalizer{before.step()}
	}
	after.drop = nonspacingMark
	return normalizer{before.step(), forms["NFD"].run, after.step()}
}

// characterMap says which classes of character to drop, turn into a space, put between spaces, and lower-case.
type characterMap struct{ drop, blank, surround, lower class }

func (m characterMap) put(c *chunk, r rune, source int) {
	switch {
	case is(r, m.drop):
	case is(r, m.blank):
		c.put(' ', source)
	case is(r, m.surround):
		c.put(' ', source)
		c.put(r, source)
		c.put(' ', source)
	case is(r, m.lower):
		for _, lower := range lowercase[r] {
			c.put(lower, source)
		}
	default:
		c.put(r, source)
	}
}

func (m characterMap) step() func(*chunk) {
	// ascii holds what a byte becomes, or 0 if it takes more than a look-up.
	var ascii [256]byte
	for r := range rune(utf8.RuneSelf) {
		var c chunk
		if m.put(&c, r, 0); len(c.out.text) == 1 {
			ascii[r] = c.out.text[0]
		}
	}
	changed := m.drop | m.blank | m.surround | m.lower
	return func(c *chunk) {
		text := c.text
		for at, source := 0, 0; at < len(text); {
			start := at
			for at < len(text) {
				if b := ascii[text[at]]; b != 0 {
					text[at] = b
					at++
				} else if r, size := utf8.DecodeRune(text[at:]); !is(r, changed) {
					at += size
				} else {
					break
				}
			}
			if at-start == len(text) {
				return
			}
			if at > start {
				source = c.putText(text[start:at], source)
			}
			if r, size := utf8.DecodeRune(text[at:]); size > 0 {
				m.put(c, r, source)
				at, source = at+size, source+1
			}
		}
		c.swap()
	}
}

func strip(left, right bool) func(*chunk) {
	return func(c *chunk) {
		start, end := 0, len(c.text)
		if left && c.first {
			start = skip(c.text, 0, space, space)
		}
		if right && c.last {
			end = spacesBefore(c.text, start, end)
		}
		c.putText(c.text[start:end], utf8.RuneCount(c.text[:start]))
		c.swap()
	}
}

func prepend(prefix string) func(*chunk) {
	return func(c *chunk) {
		if !c.first || len(c.text) == 0 {
			return
		}
		for _, r := range prefix {
			c.put(r, 0)
		}
		c.putText(c.text, 0)
		c.swap()
	}
}

const anySpace = `[\t-\r\x{85}\p{Z}]`

// spacePatterns are the regular expressions that a Replace may use, in Go's dialect. None can match across a chunk's
// end, which lies between letters.
var spacePatterns = map[string]string{
	` {2,}`:           ` {2,}`, //nolint:gocritic // the space is the pattern
	`\s+`:             anySpace + `+`,
	`\s{2,}|[\n\r\t]`: anySpace + `{2,}|[\n\r\t]`,
}

func newReplace(c *component) (normalizer, error) {
	expression, ok := spacePatterns[c.Pattern.Regex]
	if literal := []rune(c.Pattern.String); len(literal) > 0 {
		expression = regexp.QuoteMeta(c.Pattern.String)
		ok = len(literal) == 1 || !slices.ContainsFunc(literal, func(r rune) bool { return is(r, letter|number) })
	}
	if !ok {
		return nil, unsupported("normalizer", "Replace of "+c.Pattern.Regex+c.Pattern.String)
	}
	return normalizer{replace(regexp.MustCompile(expression), c.Content)}, nil
}

func replace(pattern *regexp.Regexp, content string) func(*chunk) {
	return func(c *chunk) {
		at, source := 0, 0
		for _, found := range pattern.FindAllIndex(c.text, -1) {
			source = c.putText(c.text[at:found[0]], source) + utf8.RuneCount(c.text[found[0]:found[1]])
			for _, r := range content {
				c.put(r, source-1)
			}
			at = found[1]
		}
		c.putText(c.text[at:], source)
		c.swap()
	}
}
