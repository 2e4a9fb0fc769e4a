package libs

import (
	"context"
	"fmt"
	"path/filepath"
)

// oneDNN is the last build that Intel published for CPUs alone. Later ones need its compiler's runtime, a gigabyte.
var oneDNN = wheel{
	"onednn_cpu_gomp-2023.2.0-py2.py3-none-manylinux1_x86_64.whl",
	"2f22a54d6a890ed14bfa185d42a4be65d8b5b1df85dc1f0f3a9abe31620416fb",
}

const oneDNNFile = "libdnnl.so.3.2"

// HasOneDNN reports whether oneDNN is published for this platform.
func HasOneDNN() bool { return platform() == "linux/amd64" }

// OneDNN returns the path of the library that multiplies in bf16. Only the pinned build serves, since others differ in
// their threads. So it is taken from beside the program, as in an image, or from the cache, and never from the system.
func (f *Finder) OneDNN(ctx context.Context) (string, error) {
	if !HasOneDNN() {
		return "", fmt.Errorf("oneDNN is not published for %s", platform())
	}
	for _, dir := range besideProgram() {
		if library := firstMatch(dir, oneDNNFile); library != "" {
			return library, nil
		}
	}
	dir, err := f.fetch(ctx, oneDNN)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, oneDNNFile), nil
}
