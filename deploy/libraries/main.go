// Command libraries fills a new folder with the pinned ONNX Runtime, for an image or a release
// archive. The CPU's comes with oneDNN, for bf16. A worker finds them when the folder is lib/ beside the program.
//
//	go run ./deploy/libraries [-cuda 12|13] FOLDER
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/compute/engine/libs"
)

func main() {
	cuda := flag.Int("cuda", 0, "take the GPU build and NVIDIA's libraries, for CUDA 12 or 13")
	flag.Parse()
	if flag.NArg() != 1 || (*cuda != 0 && *cuda != 12 && *cuda != 13) {
		fmt.Fprintln(os.Stderr, "usage: libraries [-cuda 12|13] FOLDER")
		os.Exit(2)
	}
	if err := bundle(flag.Arg(0), *cuda); err != nil {
		fmt.Fprintln(os.Stderr, "libraries:", err)
		os.Exit(1)
	}
}

func bundle(dest string, cuda int) error {
	dest, err := filepath.Abs(dest)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(dest), 0o755), os.Mkdir(dest, 0o755)); err != nil {
		return err
	}
	cache := filepath.Join(dest, ".cache")
	defer os.RemoveAll(cache)
	fetched, err := find(cache, &libs.Finder{CacheDir: cache}, cuda)
	if err != nil {
		return err
	}
	for _, library := range fetched {
		if err := moveWheel(library, dest); err != nil {
			return err
		}
	}
	// The folder must now serve by itself.
	if err := os.Setenv("STOKER_LIBRARY_PATH", dest); err != nil {
		return err
	}
	_, err = find(dest, &libs.Finder{CacheDir: cache, Named: dest}, cuda)
	return err
}

// find returns the libraries that a worker would load, all of which must be under root.
func find(root string, finder *libs.Finder, cuda int) ([]string, error) {
	finder.Logger = zap.NewExample()
	var found libs.CUDA
	var err error
	if cuda == 0 {
		found.Runtime, err = finder.CPU(context.Background())
	} else {
		found, err = finder.CUDA(context.Background(), cuda)
	}
	libraries := append([]string{found.Runtime}, found.Preload...)
	if err == nil && cuda == 0 && libs.HasOneDNN() {
		var oneDNN string
		oneDNN, err = finder.OneDNN(context.Background())
		libraries = append(libraries, oneDNN)
	}
	if err != nil {
		return nil, err
	}
	for _, library := range libraries {
		if !strings.HasPrefix(library, root) {
			return nil, fmt.Errorf("%s is installed here and would be shipped in place of the pinned one: "+
				"run this without it, in a container or an empty Python environment", library)
		}
	}
	return libraries, nil
}

// moveWheel empties a library's unpacked wheel into dest. Licences share their names, so they get a folder each.
func moveWheel(library, dest string) error {
	wheel, name := filepath.Split(library)
	licences := filepath.Join(dest, "licenses", filepath.Base(wheel))
	if err := os.MkdirAll(licences, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(wheel)
	for _, entry := range entries {
		// A wheel cannot hold links, so libx.so and libx.so.3 are whole copies of libx.so.3.2.
		if strings.HasPrefix(name, entry.Name()+".") {
			continue
		}
		to := licences
		if strings.HasPrefix(entry.Name(), "lib") {
			to = dest
		}
		err = errors.Join(err, os.Rename(filepath.Join(wheel, entry.Name()), filepath.Join(to, entry.Name())))
	}
	return err
}
