// Package columnar reads and writes Parquet. Rows stay as Parquet's own values and levels, so any
// column passes through unchanged; they become text only when a text format asks.
package columnar

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/format"
)

// node is a parquet.Field whose children keep their order, which parquet.Group's do not.
type node struct {
	name       string
	id         int
	typ        parquet.Type
	repetition format.FieldRepetitionType
	children   []*node
	// leaves counts the leaf columns in the node.
	leaves int
	// categories is set for a categorical column from pandas or Arrow.
	categories []parquet.Value
}

var (
	groupType = parquet.Group{}.Type()
	listType  = parquet.List(parquet.String()).Type()
)

func leaf(name string, of parquet.Node) *node {
	return &node{name: name, typ: of.Type(), repetition: format.Optional, leaves: 1}
}

func group(name string, typ parquet.Type, children ...*node) *node {
	n := &node{name: name, typ: typ, repetition: format.Optional, children: children}
	for _, child := range children {
		n.leaves += child.leaves
	}
	return n
}

// listOf makes the standard three-level list. Its items are optional, as pyarrow's and DuckDB's are.
func listOf(name string, item *node) *node {
	item.name = "element"
	repeated := group("list", groupType, item)
	repeated.repetition = format.Repeated
	return group(name, listType, repeated)
}

// copyNode takes a file's types without the file, its encodings or its compression.
func copyNode(name string, from parquet.Node) *node {
	var children []*node
	for _, field := range from.Fields() {
		children = append(children, copyNode(field.Name(), field))
	}
	n := group(name, from.Type(), children...)
	n.id = from.ID()
	if from.Leaf() {
		n.leaves = 1
	}
	if from.Repeated() {
		n.repetition = format.Repeated
	} else if from.Required() {
		n.repetition = format.Required
	}
	return n
}

func (n *node) Name() string                      { return n.name }
func (n *node) ID() int                           { return n.id }
func (n *node) Optional() bool                    { return n.repetition == format.Optional }
func (n *node) Repeated() bool                    { return n.repetition == format.Repeated }
func (n *node) Required() bool                    { return n.repetition == format.Required }
func (n *node) Leaf() bool                        { return n.typ.PhysicalType() != nil }
func (n *node) GoType() reflect.Type              { return reflect.TypeFor[any]() }
func (n *node) Value(reflect.Value) reflect.Value { return reflect.Value{} }

// Encoding keeps to those that every reader knows.
func (n *node) Encoding() encoding.Encoding {
	if n.categories != nil {
		return &parquet.RLEDictionary
	}
	return &parquet.Plain
}

// Compression skips floats, on which it spends most of the time and saves nothing.
func (n *node) Compression() compress.Codec {
	if n.Leaf() && n.typ.Kind() == parquet.Float {
		return &parquet.Uncompressed
	}
	return &parquet.Snappy
}

func (n *node) Type() parquet.Type {
	_, decimal := n.logical().(*format.DecimalType)
	_, null := n.logical().(*format.NullType)
	switch {
	case null:
		return nullType{parquet.Int32Type}
	case n.categories != nil:
		return &categoricalType{n.typ, n.categories}
	case n.Leaf() && n.typ.Kind() == parquet.ByteArray && !decimal:
		return shortBoundsType{n.typ}
	}
	return n.typ
}

// nullType replaces the library's own, whose column chunks name no physical type: DuckDB refuses those.
type nullType struct{ parquet.Type }

func (nullType) ConvertedType() *deprecated.ConvertedType { return nil }
func (nullType) LogicalType() *format.LogicalType {
	return &format.LogicalType{Value: new(format.NullType)}
}

func (n *node) Fields() []parquet.Field {
	fields := make([]parquet.Field, len(n.children))
	for i, child := range n.children {
		fields[i] = child
	}
	return fields
}

// String spells out the type, such that equal spellings mean equal values and levels.
func (n *node) String() string {
	text := n.typ.String()
	if _, decimal := n.logical().(*format.DecimalType); decimal {
		text += fmt.Sprintf(" in %s(%d)", n.typ.Kind(), n.typ.Length())
	}
	if item := n.listItem(); item != nil && item != n.children[0] {
		text += "<" + item.String() + ">"
	} else if !n.Leaf() {
		var fields []string
		for _, child := range n.children {
			fields = append(fields, child.name+": "+child.String())
		}
		text += "<" + strings.Join(fields, ", ") + ">"
	}
	if !n.Optional() {
		text = strings.ToLower(n.repetition.String()) + " " + text
	}
	return text
}

func (n *node) logical() format.LogicalTypeValue {
	if logical := n.typ.LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

// listItem is the node of a list's items, or nil for another type. In the older two-level forms
// that the Parquet specification lists, that is the repeated node itself.
func (n *node) listItem() *node {
	if _, ok := n.logical().(*format.ListType); !ok || len(n.children) != 1 || !n.children[0].Repeated() {
		return nil
	}
	repeated := n.children[0]
	if len(repeated.children) != 1 || repeated.children[0].Repeated() || repeated.name == "array" || repeated.name == n.name+"_tuple" {
		return repeated
	}
	return repeated.children[0]
}

func (n *node) isMap() bool {
	_, ok := n.logical().(*format.MapType)
	return ok && len(n.children) == 1 && n.children[0].Repeated() && len(n.children[0].children) == 2
}
