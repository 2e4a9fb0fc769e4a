package producer

import (
	"strings"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/messages"
)

// selection says which cells of a row the model reads.
type selection struct {
	// names has the text's column, or with a template its placeholders, and then the pair's column
	// and the image's. It is never empty.
	names []string
	// literals are a template's text before, between and after its placeholders.
	literals []string
	parts    messages.Parts
	// requests says that the rows are those of [batchFormat].
	requests bool
}

func newSelection(f *Flags) (selection, error) {
	if f.InputFormat == batchFormat {
		return selectRequests(f)
	}
	// Beside an image the text has no default column, since many models would have no use for it.
	s := selection{parts: messages.Parts{Text: f.ImageColumn == "" || f.Column != "" || f.Template != "", Pair: f.PairColumn != "", Image: f.ImageColumn != ""}}
	switch {
	case f.MessagesColumn != "":
		// A list is rendered as its JSON, which is what a conversation travels as.
		s.parts.Text, s.parts.Conversation, s.names, s.literals = true, true, []string{f.MessagesColumn}, []string{"", ""}
	case f.Template != "":
		if s.literals, s.names = parseTemplate(f.Template); len(s.names) == 0 && !s.parts.Image {
			return s, usagef("%s names no column, so every row would get the same text: write {column} for a cell", option.Key("template"))
		}
	case s.parts.Text:
		s.names = []string{f.Column}
	}
	if s.parts.Pair {
		s.names = append(s.names, f.PairColumn)
	}
	if s.parts.Image {
		s.names = append(s.names, f.ImageColumn)
	}
	return s, nil
}

// picker is a selection for one input.
type picker struct {
	selection
	columns []table.Column
	// fields has, for each column, the keys that lead to a placeholder's value within its cell.
	fields [][]string
	buffer []byte
}

func (s selection) bind(layout *table.Layout) (*picker, error) {
	p := &picker{selection: s, columns: make([]table.Column, len(s.names)), fields: make([][]string, len(s.names))}
	for i, name := range s.names {
		column, err := layout.Column(name)
		placeholder := i < len(s.literals)-1
		for dot := len(name); err != nil && placeholder && dot > 0; {
			if dot = strings.LastIndexByte(name[:dot], '.'); dot <= 0 {
				break
			}
			if outer, missing := layout.Column(name[:dot]); missing == nil {
				column, p.fields[i], err = outer, strings.Split(name[dot+1:], "."), nil
			}
		}
		if err != nil && placeholder && !s.parts.Conversation {
			err = option.Errorf("%w; in %s, write {{ and }} for braces that are not around a column's name", err, option.Key("template"))
		}
		if p.columns[i] = column; err != nil {
			return p, err
		}
	}
	return p, nil
}

// splitColumns names those that the text which is split comes from.
func (p *picker) splitColumns() (names []string) {
	for i, column := range p.columns {
		if !p.parts.Pair || i == len(p.columns)-1 {
			names = append(names, column.Name())
		}
	}
	return names
}

// picture is a row's image: the path of its file, or the file itself.
type picture struct {
	path string
	file []byte
}

// pick returns a row's texts and its image, or the row's error.
func (p *picker) pick(record *table.Record, reading Reading) (text, pair string, image picture, err error) {
	if p.requests {
		text, err = p.pickRequest(record)
		return text, pair, image, err
	}
	last := len(p.columns) - 1
	if p.parts.Image {
		if reading == FirstReading {
			image.path, err = record.Text(p.columns[last])
		} else {
			image.path, image.file, err = record.Image(p.columns[last])
		}
		last--
	}
	if err == nil && p.literals != nil {
		text, err = p.render(record)
	} else if err == nil && p.parts.Text {
		text, err = record.Text(p.columns[0])
	}
	if err == nil && p.parts.Pair {
		pair, err = record.Text(p.columns[last])
	}
	return text, pair, image, err
}
