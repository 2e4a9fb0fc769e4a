package columnar

import (
	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// The numbers of the types in Arrow's Schema.fbs.
const (
	arrowNull = iota + 1
	arrowInt
	arrowFloat
	arrowBinary
	arrowUTF8
	arrowBool
	arrowDecimal
	arrowDate
	arrowTime
	arrowTimestamp
	_
	arrowList
	arrowStruct
	_
	arrowFixedBinary
	arrowFixedList
	arrowMap
	arrowDuration
)

// And those of their precisions and units.
const (
	arrowHalf, arrowSingle, arrowDouble             = 0, 1, 2
	arrowDays, arrowMillis, arrowMicros, arrowNanos = 0, 1, 2, 3
)

// arrowField describes a node as Arrow would read it with no note, except for a list of a fixed size.
func arrowField(b *flatbuffers.Builder, n *node) offset {
	kind, details, children := arrowList, []any{}, []*node{n.listItem()}
	switch {
	case n.Repeated():
		children[0] = n.required()
	case n.isMap():
		kind, children[0] = arrowMap, n.children[0].required()
		children[0].typ = groupType
	case n.width > 0:
		kind, details = arrowFixedList, []any{n.width}
	case children[0] != nil && children[0].Repeated():
		children[0] = children[0].required()
	case children[0] != nil:
	case !n.Leaf():
		kind, children = arrowStruct, n.children
	default:
		kind, details = arrowLeaf(b, n)
		children = nil
	}
	fields := make([]offset, len(children))
	for i, child := range children {
		fields[i] = arrowField(b, child)
	}
	return flatTable(b, b.CreateString(n.name), n.Optional(), kind, flatTable(b, details...), nil, b.CreateVectorOfTables(fields))
}

// required is one item of a repeated node.
func (n *node) required() *node {
	item := *n
	item.repetition = format.Required
	return &item
}

func arrowLeaf(b *flatbuffers.Builder, n *node) (kind int, details []any) {
	switch logical := n.logical().(type) {
	case *format.NullType:
		return arrowNull, nil
	case *format.StringType, *format.JsonType:
		return arrowUTF8, nil
	case *format.IntType:
		return arrowInt, []any{int(logical.BitWidth), logical.IsSigned}
	case *format.Float16Type:
		return arrowFloat, []any{arrowHalf}
	case *format.DecimalType:
		return arrowDecimal, []any{int(logical.Precision), int(logical.Scale), 128 << min(logical.Precision/39, 1)}
	case *format.DateType:
		return arrowDate, []any{arrowDays}
	case *format.TimeType:
		return arrowTime, []any{arrowUnit(logical.Unit), 32 << min(arrowUnit(logical.Unit)-arrowMillis, 1)}
	case *format.TimestampType:
		if details = []any{arrowUnit(logical.Unit)}; logical.IsAdjustedToUTC {
			details = append(details, b.CreateString("UTC"))
		}
		return arrowTimestamp, details
	}
	switch n.typ.Kind() {
	case parquet.Boolean:
		return arrowBool, nil
	case parquet.Int32:
		return arrowInt, []any{32, true}
	case parquet.Int64:
		return arrowInt, []any{64, true}
	case parquet.Int96:
		return arrowTimestamp, []any{arrowNanos}
	case parquet.Float:
		return arrowFloat, []any{arrowSingle}
	case parquet.Double:
		return arrowFloat, []any{arrowDouble}
	case parquet.FixedLenByteArray:
		return arrowFixedBinary, []any{n.typ.Length()}
	}
	return arrowBinary, nil
}

func arrowUnit(unit format.TimeUnit) int {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return arrowMillis
	case *format.MicroSeconds:
		return arrowMicros
	}
	return arrowNanos
}
