package engine

// #include "ortapi.h"
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/internal/model/onnx"
)

// A resident is a tensor in a device's own memory. The session holds the one that owns the memory, and not its views.
type resident struct {
	session   *Session
	allocator *C.allocator
	data      unsafe.Pointer
	bytes     int
	element   onnx.Type
	shape     []int
}

// Allocate makes a tensor for one of the graph's inputs, in the memory of its device. Its contents are undefined. It
// lasts until it is freed or the session is closed. lasting says that this will not be soon.
func (s *Session) Allocate(input string, lasting bool, shape ...int) (device.Tensor, error) {
	s.open.RLock()
	defer s.open.RUnlock()
	index := slices.Index(s.inputs, input)
	if s.native == nil {
		return nil, errClosed
	} else if index < 0 {
		return nil, fmt.Errorf("the graph has no input %q", input)
	}
	bytes := s.types[index].Size()
	for _, size := range shape {
		bytes *= size
	}
	var allocator *C.allocator
	var data unsafe.Pointer
	err := s.device.do(func() (err error) {
		var onHost C.int
		session := *(*unsafe.Pointer)(handleOf(s.native))
		if err := statusError(C.allocatorOf(session, C.size_t(index), C.size_t(len(s.inputs)), &allocator, &onHost)); err != nil {
			return err
		}
		if onHost != 0 && s.device.Profile().OffHost {
			err = fmt.Errorf("%s would be copied to the host at every step, as the device lacks a kernel that reads it: use --device cpu", input)
		} else if err = statusError(C.allocate(allocator, map[bool]C.int{true: 1}[lasting], C.size_t(bytes), &data)); err == nil && data == nil {
			err = device.ErrOutOfMemory
		}
		if err != nil {
			C.releaseAllocator(allocator)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r := &resident{s, allocator, data, bytes, s.types[index], shape}
	s.residents.Store(r, nil)
	return r, nil
}

func (r *resident) View(shape ...int) device.Tensor {
	view := *r
	view.shape = shape
	return &view
}

func (r *resident) Free() {
	if _, held := r.session.residents.LoadAndDelete(r); held {
		_ = r.session.device.do(func() error {
			C.deallocate(r.allocator, r.data)
			C.releaseAllocator(r.allocator)
			return nil
		})
	}
}

// A binding is a resident as one run takes it. The Go binding's Run asks a value only for its handle.
type binding struct {
	ort.Value
	handle unsafe.Pointer
}

func (b *binding) GetInternals() *ort.ValueInternalData {
	return (*ort.ValueInternalData)(unsafe.Pointer(&b.handle))
}

// Destroy does nothing, since one binding can be both an input and an output.
func (b *binding) Destroy() error { return nil }

type bindings map[string]*binding

// bind gives nil for nil. What it returns must be released, after an error too.
func bind(residents map[string]device.Tensor) (bound bindings, err error) {
	if residents != nil {
		bound = make(bindings, len(residents))
	}
	for name, tensor := range residents {
		r := tensor.(*resident)
		dims := make([]C.int64_t, len(r.shape))
		for i, size := range r.shape {
			dims[i] = C.int64_t(size)
		}
		var handle unsafe.Pointer
		if err := statusError(C.newValue(r.allocator, r.data, C.size_t(r.bytes), C.int(r.element), &dims[0], C.size_t(len(dims)), &handle)); err != nil {
			return bound, fmt.Errorf("%s: %w", name, err)
		}
		bound[name] = &binding{handle: handle}
	}
	return bound, nil
}

func (b bindings) release() {
	for _, value := range b {
		C.releaseValue(value.handle)
	}
}
