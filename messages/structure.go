package messages

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	maxDepth = 16
	// One byte can stand for a whole struct, so a list's bytes do not bound its memory.
	maxListLength = 1 << 20
)

var errCutShort = errors.New("a length runs past its end")

// checkStructure walks the bytes without allocating. The msgpack library allocates whatever length
// a header claims and recurses without limit, so it may only be given bytes that passed.
func checkStructure(data []byte) error {
	rest, err := skipValue(data, maxDepth)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d bytes follow its end", len(rest))
	}
	return err
}

func skipValue(data []byte, depth int) ([]byte, error) {
	if len(data) == 0 {
		return nil, errCutShort
	}
	code, data := data[0], data[1:]
	var size, children, lengthBytes, childrenEach int
	switch {
	case msgpcode.IsFixedNum(code), code == msgpcode.Nil, code == msgpcode.False, code == msgpcode.True:
		return data, nil
	case msgpcode.IsFixedString(code):
		size = int(code & msgpcode.FixedStrMask)
	case msgpcode.IsFixedArray(code):
		children = int(code & msgpcode.FixedArrayMask)
	case msgpcode.IsFixedMap(code):
		children = 2 * int(code&msgpcode.FixedMapMask)
	case code == msgpcode.Float, code == msgpcode.Double:
		size = 4 << (code - msgpcode.Float)
	case code >= msgpcode.Uint8 && code <= msgpcode.Int64:
		size = 1 << ((code - msgpcode.Uint8) % 4)
	case code >= msgpcode.Bin8 && code <= msgpcode.Bin32:
		lengthBytes = 1 << (code - msgpcode.Bin8)
	case code >= msgpcode.Str8 && code <= msgpcode.Str32:
		lengthBytes = 1 << (code - msgpcode.Str8)
	case code == msgpcode.Array16, code == msgpcode.Array32:
		lengthBytes, childrenEach = 2<<(code-msgpcode.Array16), 1
	case code == msgpcode.Map16, code == msgpcode.Map32:
		lengthBytes, childrenEach = 2<<(code-msgpcode.Map16), 2
	default:
		return nil, fmt.Errorf("msgpack type %#x is not part of the format", code)
	}
	if lengthBytes > len(data) {
		return nil, errCutShort
	}
	for _, b := range data[:lengthBytes] {
		size = size<<8 | int(b)
	}
	data = data[lengthBytes:]
	if childrenEach > 0 {
		size, children = 0, size*childrenEach
	}
	if size > len(data) || children > len(data) {
		return nil, errCutShort
	}
	if children > maxListLength {
		return nil, fmt.Errorf("a list has more than %d items", maxListLength)
	}
	if children > 0 && depth == 0 {
		return nil, fmt.Errorf("it nests deeper than %d levels", maxDepth)
	}
	data = data[size:]
	for range children {
		var err error
		if data, err = skipValue(data, depth-1); err != nil {
			return nil, err
		}
	}
	return data, nil
}
