package columnar

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/parquet-go/parquet-go/format"
)

// Parquet has no time zones, durations, categories or index. Arrow and pandas note them in the
// footer under these keys, and Arrow drops its note unless it lists exactly the file's columns.
const (
	arrowKey  = "ARROW:schema"
	pandasKey = "pandas"
)

// The numbers of fields and types in Arrow's Message.fbs and Schema.fbs.
const (
	messageHeader                  = 2
	schemaFields, schemaMetadata   = 1, 2
	fieldKind, fieldType           = 2, 3
	fieldDictionary, fieldChildren = 4, 5
	versionV5, headerSchema        = 4, 1
)

// A message follows this mark and its own length.
const arrowMark = "\xff\xff\xff\xff"

type offset = flatbuffers.UOffsetT

// arrowNote is Arrow's message, with the places in it of each column's field and of the metadata.
type arrowNote struct {
	message     []byte
	fields      []offset
	categorical []bool
	// durations has the units of those in each column.
	durations []string
	metadata  offset
}

// notesFor says that lists are of a fixed size, if any are, even when no input has a note for Arrow.
func notesFor(columns []Column, nodes []*node) []format.KeyValue {
	notes := carryNotes(columns, nodes)
	if slices.ContainsFunc(nodes, func(n *node) bool { return n.width > 0 }) && !slices.ContainsFunc(notes, func(n format.KeyValue) bool { return n.Key == arrowKey }) {
		notes = append(notes, format.KeyValue{Key: arrowKey, Value: new(arrowNote).extend(columns, nodes, false)})
	}
	return notes
}

// carryNotes returns the footer notes for an output whose Parquet columns all have the same ones.
func carryNotes(columns []Column, nodes []*node) (notes []format.KeyValue) {
	var from *Schema
	carried := 0
	for i, column := range columns {
		in := column.Input
		if !in.IsParquet() {
			continue
		}
		if in.mixedNotes || (from != nil && in.schema != from) || nodes[i].name != in.node().name {
			return nil
		}
		from = in.schema
		carried++
	}
	if from == nil {
		return nil
	}
	// What pandas noted about a dropped column could be taken for a result of the same name.
	whole := carried == len(from.root.children)
	if whole && from.pandas != "" {
		notes = append(notes, format.KeyValue{Key: pandasKey, Value: from.pandas})
	}
	if from.note.fields != nil {
		notes = append(notes, format.KeyValue{Key: arrowKey, Value: from.note.extend(columns, nodes, whole)})
	}
	return notes
}

// openArrow returns no fields for a note that is absent, damaged, or about other columns.
func openArrow(text string, columns int) arrowNote {
	defer func() { _ = recover() }() // The library panics on an offset that is out of bounds.
	framed, err := base64.StdEncoding.DecodeString(text)
	if err != nil || !bytes.HasPrefix(framed, []byte(arrowMark)) {
		return arrowNote{}
	}
	note := arrowNote{message: slices.Clip(framed)[8:]}
	m := &flatMessage{Table: flatbuffers.Table{Bytes: note.message}, unvisited: len(note.message) / 4}
	schema := m.follow(m.Indirect(0), messageHeader)
	if vector := m.follow(schema, schemaFields); vector != 0 && int(m.GetUint32(vector)) == columns {
		for i := range offset(columns) {
			field := m.Indirect(vector + 4 + 4*i)
			note.fields, note.categorical = append(note.fields, field), append(note.categorical, m.follow(field, fieldDictionary) != 0)
			note.durations = append(note.durations, strings.Join(m.durationUnits(field), " and "))
		}
	}
	if at := m.follow(schema, schemaMetadata); int(at) < len(note.message) {
		note.metadata = at
	}
	return note
}

type flatMessage struct {
	flatbuffers.Table
	// unvisited ends the walk of a damaged note, whose fields may contain each other.
	unvisited int
}

// at moves to a table, and gives the slot of one of its fields.
func (m *flatMessage) at(table offset, field int) flatbuffers.VOffsetT {
	m.Pos = table
	return flatbuffers.VOffsetT(4 + 2*field)
}

// follow gives the place of a table's field that is a table or a vector, or 0.
func (m *flatMessage) follow(table offset, field int) offset {
	if at := m.Offset(m.at(table, field)); at != 0 {
		return m.Indirect(table + offset(at))
	}
	return 0
}

// durationUnits lists, once each, the units of the durations at any depth of a field.
func (m *flatMessage) durationUnits(field offset) (units []string) {
	for fields := []offset{field}; len(fields) > 0; fields = fields[1:] {
		if m.GetUint8Slot(m.at(fields[0], fieldKind), 0) == arrowDuration {
			unit := m.GetInt16Slot(m.at(m.follow(fields[0], fieldType), 0), arrowMillis)
			units = append(units, [...]string{"seconds", "milliseconds", "microseconds", "nanoseconds"}[unit])
		}
		children := m.follow(fields[0], fieldChildren)
		for i := offset(0); children != 0 && i < m.GetUOffsetT(children) && m.unvisited > 0; i, m.unvisited = i+1, m.unvisited-1 {
			fields = append(fields, m.Indirect(children+4+4*i))
		}
	}
	slices.Sort(units)
	return slices.Compact(units)
}

// extend describes the output's columns. The input's are not decoded: offsets in a flatbuffer
// are relative, so a new schema can point into a copy of the old one that follows it.
func (note *arrowNote) extend(columns []Column, nodes []*node, withMetadata bool) string {
	b := flatbuffers.NewBuilder(0)
	b.Prep(8, len(note.message))
	old := b.CreateByteVector(note.message) - 4
	fields, metadata := make([]offset, len(columns)), offset(0)
	for i, column := range columns {
		if column.Input.IsParquet() && note.fields != nil {
			fields[i] = old - note.fields[column.Input.index]
		} else {
			fields[i] = arrowField(b, nodes[i])
		}
	}
	if withMetadata && note.metadata != 0 {
		metadata = old - note.metadata
	}
	b.FinishSizePrefixed(flatTable(b, versionV5, headerSchema, flatTable(b, nil, b.CreateVectorOfTables(fields), metadata)))
	return base64.StdEncoding.EncodeToString(append([]byte(arrowMark), b.FinishedBytes()...))
}

// flatTable takes a table's fields in order. An int serves for any scalar of up to four bytes.
func flatTable(b *flatbuffers.Builder, fields ...any) offset {
	b.StartObject(len(fields))
	for i, field := range fields {
		switch field := field.(type) {
		case bool:
			b.PrependBoolSlot(i, field, false)
		case int:
			b.PrependInt32Slot(i, int32(field), -1) // some default to other than 0
		case offset:
			b.PrependUOffsetTSlot(i, field, 0)
		}
	}
	return b.EndObject()
}
