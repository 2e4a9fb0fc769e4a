package producer

import (
	"cmp"
	"strings"

	"github.com/stoker/stoker/internal/table"
)

// selection says which cells of a row the model reads.
type selection struct {
	// names has the text's column, or with a template its placeholders, and then the pair's column.
	names []string
	// literals are a template's text before, between and after its placeholders.
	literals []string
	pairs    bool
}

func newSelection(f *Flags) (selection, error) {
	s := selection{names: []string{f.Column}, pairs: f.PairColumn != ""}
	if f.Template != "" {
		var err error
		if s.literals, s.names, err = parseTemplate(f.Template); err != nil {
			return s, err
		}
	}
	if s.pairs {
		s.names = append(s.names, f.PairColumn)
	}
	return s, nil
}

func parseTemplate(template string) (literals, names []string, err error) {
	var literal strings.Builder
	for rest := template; rest != ""; {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			literal.WriteByte(rest[0])
			rest = rest[2:]
		case rest[0] == '{' || rest[0] == '}':
			name, after, closed := strings.Cut(rest[1:], "}")
			if rest[0] == '}' || !closed || name == "" || strings.Contains(name, "{") {
				return nil, nil, usagef("--template has a stray %c at %q: write {column} for a cell, and {{ or }} for a brace", rest[0], rest)
			}
			literals, names, rest = append(literals, literal.String()), append(names, name), after
			literal.Reset()
		default:
			literal.WriteByte(rest[0])
			rest = rest[1:]
		}
	}
	if len(names) == 0 {
		return nil, nil, usagef("--template names no column, so every row would get the same text: write {column} for a cell")
	}
	return append(literals, literal.String()), names, nil
}

// picker is a selection for one input.
type picker struct {
	selection
	columns []table.Column
	buffer  []byte
}

func (s selection) bind(layout *table.Layout) (*picker, error) {
	p := &picker{selection: s, columns: make([]table.Column, len(s.names))}
	var firstErr error
	for i, name := range s.names {
		column, err := layout.Column(name)
		p.columns[i], firstErr = column, cmp.Or(firstErr, err)
	}
	return p, firstErr
}

// pick returns a row's texts, or the row's error.
func (p *picker) pick(record *table.Record) (text, pair string, err error) {
	if p.literals == nil {
		text, err = record.Text(p.columns[0])
	} else {
		text, err = p.render(record)
	}
	if err == nil && p.pairs {
		pair, err = record.Text(p.columns[len(p.columns)-1])
	}
	return text, pair, err
}

func (p *picker) render(record *table.Record) (string, error) {
	p.buffer = append(p.buffer[:0], p.literals[0]...)
	for i, literal := range p.literals[1:] {
		cell, err := record.Render(p.columns[i])
		if err != nil {
			return "", err
		}
		p.buffer = append(append(p.buffer, cell...), literal...)
	}
	return string(p.buffer), nil
}
