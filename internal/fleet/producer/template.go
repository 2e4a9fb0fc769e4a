package producer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/stoker/stoker/internal/data/table"
	"github.com/stoker/stoker/internal/data/table/cell"
)

// parseTemplate takes a brace that is neither doubled nor around a name as it is.
func parseTemplate(template string) (literals, names []string) {
	var literal strings.Builder
	// open has, for each plain brace that is not yet closed, whether it stood alone. So does the one that closes it.
	var open []bool
	for rest := template; rest != ""; {
		taken := 1
		switch last := len(open) - 1; {
		case strings.HasPrefix(rest, "{{"):
			open, taken = append(open, false), 2
		case rest[0] == '{':
			if end := 1 + strings.IndexAny(rest[1:], "{}"); end > 1 && rest[end] == '}' {
				literals, names, rest = append(literals, literal.String()), append(names, rest[1:end]), rest[end+1:]
				literal.Reset()
				continue
			}
			open = append(open, true)
		case rest[0] == '}':
			if strings.HasPrefix(rest, "}}") && (last < 0 || !open[last]) {
				taken = 2
			}
			open = open[:max(last, 0)]
		}
		literal.WriteByte(rest[0])
		rest = rest[taken:]
	}
	return append(literals, literal.String()), names
}

func (p *picker) render(record *table.Record) (string, error) {
	p.buffer = append(p.buffer[:0], p.literals[0]...)
	for i, literal := range p.literals[1:] {
		value, err := record.Render(p.columns[i])
		if err == nil && p.fields[i] != nil {
			if value, err = nested(value, p.fields[i]); err != nil {
				err = fmt.Errorf("line %d: %q %w", record.Line(), p.names[i], err)
			}
		}
		if err != nil {
			return "", err
		}
		p.buffer = append(append(p.buffer, value...), literal...)
	}
	return string(p.buffer), nil
}

// nested finds a field in an object's JSON, which in a CSV file is the cell's text.
func nested(object string, keys []string) (string, error) {
	value, err := cell.Parse(object, nil)
	for _, sought := range keys {
		if err != nil || value.Kind != cell.Object {
			return "", errors.New("is not within a JSON object")
		}
		outer := value
		value = cell.Value{}
		outer.Each(func(key string, member cell.Value) {
			if key == sought {
				value = member
			}
		})
		if value.Absent() {
			return "", fmt.Errorf("is %s", value.Kind)
		}
	}
	return value.Plain(), nil
}
