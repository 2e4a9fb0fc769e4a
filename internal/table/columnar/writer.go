package columnar

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/stoker/stoker/messages"
)

const (
	groupRows  = 16384
	groupBytes = 64 << 20
	// Values go to the library in runs that fit the processor's cache.
	runValues = 2048
	runBytes  = 256 << 10
)

// Column is one column of an output: a result if Result is set, and otherwise an input's.
type Column struct {
	Name   string
	Input  Input
	Result *messages.Column
}

// Writer writes a Parquet file. Each row gives every column once, and ends with [Writer.EndRow].
type Writer struct {
	file      *parquet.Writer
	columns   []*node
	firstLeaf []int
	// pending has each leaf's values that the library has not seen yet.
	pending [][]parquet.Value
	// The counts for the pending values, and for the row group before them.
	values, bytes     int
	rows, groupedSize int
}

// NewWriter starts a file. If partial, columns that have had only nulls may get any value later.
func NewWriter(out io.Writer, columns []Column, partial bool) (w *Writer, err error) {
	defer func() { err = orPanic(err, recover()) }()
	w = new(Writer)
	for _, column := range columns {
		var n *node
		switch {
		case column.Result != nil:
			n = resultNode(column.Name, column.Result)
		case column.Input.IsParquet():
			renamed := *column.Input.node()
			renamed.name, n = column.Name, &renamed
		default:
			n = shapeNode(column.Name, column.Input.shape(), partial)
		}
		w.columns, w.firstLeaf = append(w.columns, n), append(w.firstLeaf, len(w.pending))
		w.pending = append(w.pending, make([][]parquet.Value, n.leaves)...)
	}
	if len(w.pending) > parquet.MaxColumnIndex {
		return nil, fmt.Errorf("the output has %d columns, past the limit of %d for Parquet: pick some with --keep", len(w.pending), parquet.MaxColumnIndex)
	}
	root := group("schema", groupType, w.columns...)
	root.repetition = format.Required
	options := []parquet.WriterOption{
		parquet.NewSchema(root.name, root),
		parquet.DataPageVersion(1),
		parquet.DataPageStatistics(false),
		parquet.PageBufferSize(min(1<<20, max(groupBytes/4/len(w.pending), 4<<10))),
		parquet.WriteBufferSize(runBytes),
	}
	for key, value := range carryNotes(columns, w.columns) {
		options = append(options, parquet.KeyValueMetadata(key, value))
	}
	w.file = parquet.NewWriter(out, options...)
	return w, nil
}

// Copy gives a column the value from a Parquet column of the same type.
func (w *Writer) Copy(column int, from *Schema, row Row, index int) {
	shift := w.firstLeaf[column] - from.firstLeaf[index]
	for _, v := range row.leaves(from.firstLeaf[index], from.firstLeaf[index+1]) {
		w.add(v.Column()+shift, v)
	}
}

func (w *Writer) add(leaf int, v parquet.Value) {
	v.SetColumnIndex(leaf)
	w.pending[leaf] = append(w.pending[leaf], v)
	w.values++
	if v.Kind() >= parquet.ByteArray {
		w.bytes += len(v.ByteArray())
	}
}

// EndRow completes a row.
func (w *Writer) EndRow() error {
	if w.rows++; w.values < runValues && w.bytes < runBytes && w.rows < groupRows {
		return nil
	}
	if err := w.handOver(); err != nil || (w.rows < groupRows && w.groupedSize < groupBytes) {
		return err
	}
	w.rows, w.groupedSize = 0, 0
	return w.file.Flush()
}

func (w *Writer) handOver() error {
	for i, column := range w.file.ColumnWriters() {
		if _, err := column.WriteRowValues(w.pending[i]); err != nil {
			return err
		}
		if w.pending[i] = w.pending[i][:0]; w.bytes >= runBytes {
			clear(w.pending[i][:cap(w.pending[i])])
		}
	}
	const typicalValueBytes = 6
	w.groupedSize += w.bytes + typicalValueBytes*w.values
	w.values, w.bytes = 0, 0
	return nil
}

// Close writes the last row group and the footer.
func (w *Writer) Close() error {
	var err error
	if w.values > 0 {
		err = w.handOver()
	}
	return errors.Join(err, w.file.Close())
}
