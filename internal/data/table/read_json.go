package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/data/table/cell"
	"github.com/stoker/stoker/internal/data/table/frame"
	"github.com/stoker/stoker/internal/data/table/grid"
	"github.com/stoker/stoker/internal/data/table/textio"
	"github.com/stoker/stoker/internal/data/table/unpack"
)

// The most that opening reads in search of the wanted keys.
const (
	lookAheadRows  = 1000
	lookAheadBytes = 8 << 20
)

// maxCachedHeaders bounds what is remembered about JSON rows whose keys keep changing.
const maxCachedHeaders = 256

var (
	noKeys   = &header{json: true}
	bareText = &header{names: []string{grid.DefaultColumn}, keys: []string{grid.DefaultColumn}, json: true}
)

// openJSON goes by the content, since JSON Lines is often named .json, and the reverse.
func (r *Reader) openJSON(text *textio.Buffer, opts ReadOptions) error {
	s := &jsonSource{text: text, packed: r.packed, headers: map[string]*header{}}
	first, err := s.skipSpace()
	if err != nil {
		return err
	}
	s.next = s.nextValue
	r.next = func() (*Record, error) {
		rec, err := s.next()
		return rec, cmp.Or(err, s.packed.countRow(s.items))
	}
	if s.inArray = first == '['; s.inArray {
		text.Skip(1)
		first, err = s.skipSpace()
		s.ofLists = first == '[' && !opts.FirstReading
	} else if err = text.FindLineEnd(); err == nil {
		err = s.openObjects(opts)
	}
	if err != nil {
		return err
	}
	return r.lookAhead(opts)
}

// openObjects tells lines from indented objects, and either from one object that is a whole table.
func (s *jsonSource) openObjects(opts ReadOptions) (err error) {
	whole := int(max(opts.Limit.Scale(cell.MaxRowBytes), cell.MaxRowBytes))
	defer func() {
		if s.text.MaxRow, s.first = cell.MaxRowBytes, nil; errors.Is(err, cell.ErrTooLarge) {
			err = option.Errorf("%w; or if it is a whole table, save it with a row on each line", unpack.Refuse("its first JSON value is too large", int64(whole>>20), "MB"))
		}
	}()
	s.text.MaxRow = whole
	end, err := s.text.EndOfLine(0)
	if err != nil {
		return err
	}
	if string(bytes.TrimSpace(s.text.Bytes()[:end])) != "{" {
		s.next = s.nextLine
	}
	var object cell.Value
	s.first = &object
	rec, err := s.next()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	rest := s.next
	s.next = func() (*Record, error) {
		s.next = rest
		return rec, nil
	}
	if object.Kind != cell.Object || opts.FirstReading {
		return nil
	}
	wanted := opts.wanted()
	for i, name := range wanted {
		wanted[i] = cmp.Or(name, grid.DefaultColumn)
	}
	table, doubt := frame.Find(object, wanted)
	// In a file that is named as JSON Lines, the doubt goes to its having a single row.
	if named := opts.Format.Kind == JSONArray; (table == nil && (doubt == nil || !named)) || (table != nil && !table.Plain && !named) {
		return nil
	}
	if _, err := s.skipSpace(); err != nil || len(s.text.Bytes()) > 0 {
		return err
	} else if doubt != nil {
		return doubt
	}
	rows, number := table.Rows(), int64(0)
	s.next = func() (*Record, error) {
		if row := rows(); row != "" {
			number++
			return s.parse(row, number)
		}
		return nil, io.EOF
	}
	return nil
}

func (r *Reader) lookAhead(opts ReadOptions) error {
	r.layout = newJSONLayout("")
	lacks := func(name string) bool {
		_, err := r.layout.Column(name)
		return err != nil || len(r.layout.keys) == 0
	}
	for size := 0; len(r.ahead) < lookAheadRows && size < lookAheadBytes; {
		if opts.Pipe && !slices.ContainsFunc(opts.wanted(), lacks) {
			break
		}
		var rec *Record
		if rec, r.err = r.next(); errors.Is(r.err, io.EOF) {
			r.layout.partial = false
			break
		} else if r.err != nil {
			return r.err
		}
		if err := r.layout.observe(rec); err != nil {
			return err
		}
		r.ahead, size = append(r.ahead, rec), size+rec.Size()
	}
	if len(r.ahead) > 0 && !slices.ContainsFunc(r.ahead, func(rec *Record) bool { return rec.err == nil }) {
		return fmt.Errorf("none of the first rows is a JSON object, so this may be another format: %w", r.ahead[0].err)
	}
	return nil
}
