package columnar

import (
	"errors"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"
)

// readCategories keeps the dictionary of each categorical column. Nothing else in a file tells
// pandas that "low" comes before "high", or which categories no row has.
func (s *Schema) readCategories(groups []parquet.RowGroup) error {
	old, _, fields := s.openArrow()
	if fields == nil || len(groups) == 0 {
		return nil
	}
	for i, n := range s.root.children {
		if old.field(fields[i], fieldDictionary) == 0 || !n.Leaf() || n.typ.Kind() != parquet.ByteArray {
			continue
		}
		pages := groups[0].ColumnChunks()[s.firstLeaf[i]].Pages()
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			err = nil
		} else if err == nil && page.Dictionary() != nil {
			for at := range int32(page.Dictionary().Len()) {
				n.categories = append(n.categories, page.Dictionary().Index(at).Clone())
			}
		}
		if err = errors.Join(err, pages.Close()); err != nil {
			return err
		}
	}
	return nil
}

// categoricalType starts each row group's dictionary with the input's categories.
type categoricalType struct {
	parquet.Type
	categories []parquet.Value
}

func (t *categoricalType) NewDictionary(columnIndex, numValues int, data encoding.Values) parquet.Dictionary {
	dictionary := seededDictionary{t.Type.NewDictionary(columnIndex, numValues, data), t.categories}
	dictionary.Reset()
	return &dictionary
}

type seededDictionary struct {
	parquet.Dictionary
	seeds []parquet.Value
}

func (d *seededDictionary) Reset() {
	d.Dictionary.Reset()
	d.Insert(make([]int32, len(d.seeds)), d.seeds)
}
