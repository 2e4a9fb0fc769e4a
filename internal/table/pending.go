package table

import (
	"errors"
	"io"
)

func (r *Reader) spoolParquet(io.Reader) error              { return errors.ErrUnsupported }
func (r *Reader) openParquet(io.ReaderAt, int64) error      { return errors.ErrUnsupported }
func (r *Reader) openWorkbook(io.Reader, ReadOptions) error { return errors.ErrUnsupported }
func newParquetEncoder(io.Writer, *plan) (encoder, error)   { return nil, errors.ErrUnsupported }
