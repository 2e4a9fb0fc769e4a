package messages

import (
	"fmt"
	"unsafe"
)

// DType is a tensor's element type, named as numpy names it.
type DType string

// The element types of a tensor.
const (
	Bool    DType = "bool"
	Uint8   DType = "uint8"
	Int32   DType = "int32"
	Int64   DType = "int64"
	Float16 DType = "float16"
	Float32 DType = "float32"
	Float64 DType = "float64"
)

// Size is the number of bytes in one element, or 0 for an unknown type.
func (d DType) Size() int {
	switch d {
	case Bool, Uint8:
		return 1
	case Float16:
		return 2
	case Int32, Float32:
		return 4
	case Int64, Float64:
		return 8
	}
	return 0
}

// Tensor is a dense row-major array, held as raw little-endian bytes.
type Tensor struct {
	DType DType  `msgpack:"dtype"`
	Shape []int  `msgpack:"shape"`
	Data  []byte `msgpack:"data"`
}

// Element lists the Go types that a tensor's bytes can be viewed as.
type Element interface {
	uint8 | int32 | int64 | float32 | float64
}

// NewTensor wraps values without copying them.
func NewTensor[T Element](values []T, shape ...int) Tensor {
	dtype := dtypeOf[T]()
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*dtype.Size())
	return Tensor{DType: dtype, Shape: shape, Data: data}
}

// Elements views a tensor's bytes without copying them. It panics if T is not the tensor's type.
func Elements[T Element](t Tensor) []T {
	if want := dtypeOf[T](); t.DType != want {
		panic(fmt.Sprintf("messages: a %s tensor was read as %s", t.DType, want))
	}
	if len(t.Data) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(t.Data))), len(t.Data)/t.DType.Size())
}

func dtypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case uint8:
		return Uint8
	case int32:
		return Int32
	case int64:
		return Int64
	case float32:
		return Float32
	default:
		return Float64
	}
}

func (t *Tensor) validate() error {
	size := t.DType.Size()
	if size == 0 {
		return fmt.Errorf("unknown dtype %q", t.DType)
	}
	const maxBytes = 1 << 31
	for _, dim := range t.Shape {
		if dim < 0 || dim > maxBytes || size*dim > maxBytes {
			return fmt.Errorf("impossible shape %v", t.Shape)
		}
		size *= dim
	}
	if size != len(t.Data) {
		return fmt.Errorf("shape %v of %s needs %d bytes, not %d", t.Shape, t.DType, size, len(t.Data))
	}
	return nil
}
