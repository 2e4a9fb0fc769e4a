package engine

/*
#cgo LDFLAGS: -lm
#include <stdlib.h>
#include "ortapi.h"
*/
import "C"

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	ort "github.com/yalue/onnxruntime_go"
)

// attach gives the shim the library that the binding has loaded.
func attach(library string) error {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	if C.attachRuntime(name) == 0 {
		return errors.New("its C API cannot be reached")
	}
	chooseVectors(widestVector)
	return nil
}

const widestVector = 16

func chooseVectors(mostLanes int) (lanes int) { return int(C.chooseVectors(C.int(mostLanes))) }

func loadOneDNN(library string) error {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	runtime.LockOSThread() // the loader's message is the thread's
	defer runtime.UnlockOSThread()
	if failure := C.loadOneDNN(name); failure != nil {
		return errors.New(C.GoString(failure))
	}
	return nil
}

func statusError(status unsafe.Pointer) error {
	if status == nil {
		return nil
	}
	defer C.releaseStatus(status)
	return errors.New(C.GoString(C.statusText(status)))
}

// handleOf reads the first field of one of the binding's structs. A test holds the binding to that layout.
func handleOf[T any](wrapper *T) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(wrapper)) }

var addingOperators sync.Mutex

func addOperators(options *ort.SessionOptions) error {
	addingOperators.Lock()
	defer addingOperators.Unlock()
	return statusError(C.addOperators(handleOf(options)))
}

// An adapter is a device of the WebGPU plugin.
type adapter struct {
	handle              unsafe.Pointer
	hardware            bool
	vendor, description string
}

func findAdapter() (a adapter, err error) {
	var hardware C.int
	var vendor, description *C.char
	err = statusError(C.findWebGPU(&a.handle, &hardware, &vendor, &description))
	a.hardware, a.vendor, a.description = hardware != 0, C.GoString(vendor), C.GoString(description)
	return a, err
}

func (a adapter) use(options *ort.SessionOptions) error {
	return statusError(C.useWebGPU(handleOf(options), a.handle))
}
