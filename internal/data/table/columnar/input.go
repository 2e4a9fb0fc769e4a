package columnar

import (
	"cmp"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/stoker/stoker/internal/data/table/cell"
)

// Input is the type of a column that an output carries: that of a Parquet column, or the shape of
// cells from a text format. The zero Input joins with anything.
type Input struct {
	Shape *cell.Shape

	schema *Schema
	index  int
	// promoted takes the place of the column's own type, once that has been joined with another.
	promoted *node
	// mixedNotes is set when the files joined differ in what Arrow noted about their types.
	mixedNotes bool
}

// Input is a column's type.
func (s *Schema) Input(column int) Input { return Input{schema: s, index: column} }

// IsParquet reports whether rows give this column by [Writer.Copy], and not by [Writer.Put].
func (in Input) IsParquet() bool { return in.schema != nil }

// DurationUnits names the units of a Parquet column's durations, if it has any. Only Arrow's note tells those from integers.
func (in Input) DurationUnits() string {
	if !in.IsParquet() || in.schema.note.durations == nil {
		return ""
	}
	return in.schema.note.durations[in.index]
}

// Join widens in to hold another input's column too. It reports false if no type holds both.
func (in *Input) Join(other Input) bool {
	if other.IsParquet() && *in == (Input{}) {
		*in = other
		return true
	}
	if other.IsParquet() && in.IsParquet() && in.String() == other.String() {
		in.mixedNotes = in.mixedNotes || in.schema.arrow != other.schema.arrow
		return true
	}
	if other.IsParquet() && in.IsParquet() {
		if both := promote(in.node(), other.node()); both != nil {
			in.promoted, in.mixedNotes = both, true
			return true
		}
	}
	ours, theirs := in.shape(), other.shape()
	if ours == nil || theirs == nil {
		return in.joinNulls(other)
	}
	joined := new(cell.Shape)
	joined.Merge(ours)
	joined.Merge(theirs)
	*in = Input{Shape: joined}
	return true
}

// Holds reports whether joining another Parquet column would leave the type as it is.
func (in Input) Holds(other Input) bool {
	both := promote(in.node(), other.node())
	return both != nil && both.String() == in.String()
}

// joinNulls lets any column stand for one that is null throughout its file.
func (in *Input) joinNulls(other Input) bool {
	isNulls := func(in Input) bool { return in.shape() != nil && in.shape().Type == cell.NoValues }
	if isNulls(*in) {
		*in = other
	} else if !isNulls(other) {
		return false
	}
	in.AllowNulls()
	return true
}

// AllowNulls makes room for the rows of an input that lacks the column.
func (in *Input) AllowNulls() {
	if in.IsParquet() && in.node().Required() {
		in.promoted, in.mixedNotes = in.node().optional(), true
	}
}

// shape describes the column's cells, or is nil if they would lose their type as cells.
func (in Input) shape() *cell.Shape {
	if !in.IsParquet() {
		if in.Shape == nil {
			return new(cell.Shape)
		}
		return in.Shape
	}
	n := in.node()
	if !n.Leaf() || n.Repeated() {
		return nil
	}
	switch n.logical().(type) {
	case *format.StringType:
		return &cell.Shape{Type: cell.Strings}
	case *format.NullType:
		return new(cell.Shape)
	}
	if bits, signed := n.integer(); bits == 64 && signed {
		return cell.AnyIntegers()
	} else if 0 < bits && bits < 64 {
		return &cell.Shape{Type: cell.Integers}
	}
	return nil
}

func (in Input) node() *node {
	if in.IsParquet() {
		return cmp.Or(in.promoted, in.schema.root.children[in.index])
	}
	return shapeNode("", in.shape(), false)
}

// String names the Parquet type.
func (in Input) String() string { return in.node().String() }

// shapeNode picks the type for cells of a shape. Where only nulls were seen and more may come,
// that is JSON, which holds anything.
func shapeNode(name string, shape *cell.Shape, partial bool) *node {
	switch shape.Type {
	case cell.Bools:
		return leaf(name, parquet.Leaf(parquet.BooleanType))
	case cell.Integers:
		return leaf(name, parquet.Int(64))
	case cell.Floats:
		return leaf(name, parquet.Leaf(parquet.DoubleType))
	case cell.Lists:
		return listOf(name, shapeNode("", shape.Item, partial))
	case cell.Objects:
		var fields []*node
		for _, field := range shape.Fields {
			fields = append(fields, shapeNode(field.Name, field.Shape, partial))
		}
		if fields != nil {
			return group(name, groupType, fields...)
		}
	case cell.Strings:
		return leaf(name, parquet.String())
	case cell.NoValues:
		if !partial {
			return leaf(name, parquet.String())
		}
	}
	return leaf(name, parquet.JSON())
}
