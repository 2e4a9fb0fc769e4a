// Package columnar reads and writes Parquet.
package columnar

import "github.com/stoker/stoker/internal/table/cell"

type Schema struct{}
type Row struct{}
type Input struct{ Shape *cell.Shape }

func (Row) Size() int                              { return 0 }
func (*Schema) Cell(Row, int) cell.Value           { return cell.Value{} }
func (*Schema) BinaryText(Row, int) (string, bool) { return "", false }
func (*Schema) Input(int) Input                    { return Input{} }
func (*Input) Join(Input) bool                     { return true }
func (Input) String() string                       { return "" }
