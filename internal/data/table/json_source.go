package table

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/textio"
)

type jsonSource struct {
	text   *textio.Buffer
	packed *unpacked
	next   func() (*Record, error)
	// first is where parse leaves the first value, while that is being read.
	first *cell.Value
	// items is at least how many values the last row has, at any depth. It is counted if the input is compressed.
	items int
	// ofLists is set for an array of lists, whose columns are numbered as pandas does.
	ofLists bool
	// inArray is set between the brackets of a JSON array, and started after the first row.
	inArray, started, ended bool
	// headers is keyed by a row's keys as it spells them, one after another.
	headers map[string]*header
	spelled []byte
	keys    []string
	cells   []cell.Value
}

func (s *jsonSource) nextLine() (*Record, error) {
	for {
		number := s.text.Line()
		line, err := s.text.TakeLine()
		if err != nil {
			return nil, err
		}
		// Files that were joined with cat have a byte-order mark at each seam.
		if line = strings.TrimPrefix(line, "\ufeff"); strings.TrimSpace(line) == "" {
			if err := s.packed.countRow(0); err != nil {
				return nil, err
			}
			continue
		}
		rec, err := s.parse(line, number)
		switch {
		case err == nil:
			s.started = true
		case !s.started && (line == "[" || line == "{"):
			return nil, fmt.Errorf("line %d starts indented JSON, and the lines above it are not JSON: remove them", number)
		default:
			rec = &Record{header: noKeys, line: number, err: err}
		}
		return rec, nil
	}
}

// nextValue reads an array's next item, or the next of several indented objects.
func (s *jsonSource) nextValue() (*Record, error) {
	next, err := s.skipSpace()
	if err == nil && s.inArray && s.started && next != ']' && next != 0 {
		if next != ',' {
			return nil, fmt.Errorf("line %d: a comma is missing between the items of the JSON array", s.text.Line())
		}
		s.text.Skip(1)
		next, err = s.skipSpace()
	}
	if err == nil && s.inArray && next == ']' {
		s.text.Skip(1)
		s.inArray, s.ended = false, true
		next, err = s.skipSpace()
	}
	number := s.text.Line()
	switch {
	case err != nil:
		return nil, err
	case len(s.text.Bytes()) == 0 && s.inArray:
		return nil, fmt.Errorf("line %d: the file ends before its JSON array is closed", number)
	case len(s.text.Bytes()) == 0:
		return nil, io.EOF
	case s.ended:
		return nil, fmt.Errorf("line %d: %q follows the end of the JSON array; a file holds one array, or one object on each line", number, next)
	}
	s.started = true
	value, err := s.takeValue()
	if err != nil {
		return nil, err
	}
	return s.parse(value, number)
}

// skipSpace returns the next byte, or 0 at the end.
func (s *jsonSource) skipSpace() (byte, error) {
	for {
		if more, err := s.text.Has(0); !more {
			return 0, err
		}
		data := s.text.Bytes()
		rest := bytes.TrimLeft(data, " \t\r\n")
		if s.text.Skip(len(data) - len(rest)); len(rest) > 0 {
			return rest[0], nil
		}
	}
}

// takeValue finds a value's end by its brackets and quotes, and takes it without its indentation.
func (s *jsonSource) takeValue() (string, error) {
	var compact []byte
	depth, inString, escaped, inWord := 0, false, false, false
	for at := 0; ; at++ {
		if more, err := s.text.Has(at); err != nil {
			return "", err
		} else if !more {
			return s.text.Take(at)
		}
		c := s.text.Bytes()[at]
		space := c == ' ' || c == '\n' || c == '\r' || c == '\t'
		switch {
		case inString:
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
		case depth == 0 && at > 0 && (space || c == ',' || c == ']'), depth > cell.MaxDepth:
			_, err := s.text.Take(at)
			return string(compact), err
		case space && !inWord:
			continue
		case c == '"':
			inString = true
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		// One space stays after a number or a word, so that "1 2" does not become 12.
		inWord = !inString && !space && strings.IndexByte(`{}[]:,"`, c) < 0
		if n := len(compact); !inString && n > 0 && compact[n-1] == ' ' && strings.IndexByte("}],", c) >= 0 {
			compact = compact[:n-1]
		}
		if space && !inString {
			c = ' '
		}
		compact = append(compact, c)
		if depth <= 0 && !inString && !inWord {
			_, err := s.text.Take(at + 1)
			return string(compact), err
		}
	}
}

// parse returns an error for text that is not JSON, and a failed record for JSON that is not a row.
func (s *jsonSource) parse(text string, line int64) (*Record, error) {
	s.spelled, s.keys, s.cells = s.spelled[:0], s.keys[:0], s.cells[:0]
	if s.packed != nil {
		s.items = strings.Count(text, ",") + 1
	}
	value, err := cell.Parse(text, func(key string, v cell.Value) {
		if len(s.keys) <= cell.MaxColumns {
			if key == "" && s.ofLists {
				key = strconv.Quote(strconv.Itoa(len(s.keys)))
			}
			s.spelled, s.keys, s.cells = append(s.spelled, key...), append(s.keys, key), append(s.cells, v)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("line %d is not valid JSON (%w): %s", line, err, cell.Excerpt(text))
	}
	rec := &Record{header: noKeys, line: line}
	if s.first != nil {
		*s.first = value
	}
	switch {
	case value.Kind == cell.Escaped:
		rec.header, rec.cells = bareText, []cell.Value{value}
	case value.Kind == cell.Object, value.Kind == cell.List && s.ofLists:
		if h, err := s.header(); err != nil {
			rec.err = fmt.Errorf("line %d %w: %s", line, err, cell.Excerpt(text))
		} else {
			rec.header, rec.cells = h, slices.Clone(s.cells)
		}
	default:
		rec.err = fmt.Errorf("line %d is %s, not an object: %s", line, value.Kind, cell.Excerpt(text))
	}
	return rec, nil
}

func (s *jsonSource) header() (*header, error) {
	if h := s.headers[string(s.spelled)]; h != nil {
		return h, nil
	}
	if len(s.keys) > cell.MaxColumns {
		return nil, fmt.Errorf("has more than the limit of %d keys", cell.MaxColumns)
	}
	keys, seen := make([]string, len(s.keys)), make(map[string]bool, len(s.keys))
	for i, literal := range s.keys {
		key, _ := cell.Unescape(literal)
		if seen[key] {
			return nil, fmt.Errorf("has the key %s twice", cell.Excerpt(key))
		}
		keys[i], seen[key] = strings.Clone(key), true
	}
	if len(s.headers) == maxCachedHeaders {
		clear(s.headers)
	}
	h := &header{names: keys, keys: keys, json: true}
	s.headers[string(s.spelled)] = h
	return h, nil
}
