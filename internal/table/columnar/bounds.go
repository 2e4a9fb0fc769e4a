package columnar

import (
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
)

// shortBoundsType cuts a byte array column's minimum and maximum short. The library would keep two
// whole cells for each row group, in memory and then in the footer; and its option to skip bounds
// still writes a page index, which says that every value is empty.
type shortBoundsType struct{ parquet.Type }

func (t shortBoundsType) NewColumnBuffer(columnIndex, numValues int) parquet.ColumnBuffer {
	return shortBoundsBuffer{t.Type.NewColumnBuffer(columnIndex, numValues)}
}

type shortBoundsBuffer struct{ parquet.ColumnBuffer }

func (b shortBoundsBuffer) Page() parquet.Page { return shortBoundsPage{b.ColumnBuffer.Page()} }

type shortBoundsPage struct{ parquet.Page }

func (p shortBoundsPage) Bounds() (least, greatest parquet.Value, ok bool) {
	if least, greatest, ok = p.Page.Bounds(); ok {
		least, greatest = shorten(least, ""), shorten(greatest, string(utf8.MaxRune))
	}
	return least, greatest, ok
}

// shorten replaces a long value's tail, from a character that sorts before the last one in Unicode.
func shorten(v parquet.Value, tail string) parquet.Value {
	const keep = 64
	data := v.ByteArray()
	for at := keep; at < len(data); at++ {
		if utf8.RuneStart(data[at]) && data[at] < 0xf4 {
			return parquet.ByteArrayValue(append(slices.Clone(data[:at]), tail...))
		}
	}
	return v
}
