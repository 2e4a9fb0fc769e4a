package libs

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
)

// CUDA is a GPU build of ONNX Runtime with the NVIDIA libraries that it needs.
type CUDA struct {
	Runtime string
	// Preload is to be opened in order before the runtime, whose own requests for them are then
	// met by name, wherever they lie. The first is CUDA's runtime library.
	Preload []string
}

// component is one of NVIDIA's packages.
type component struct {
	name  string
	files []string // patterns, all met in one folder
	// loadedLate marks one that is opened at run time, and so needed even if it is not linked.
	loadedLate bool
	// besideCuBLAS marks one whose file names are the same for every CUDA version, which leaves
	// only its company to go by.
	besideCuBLAS bool
	wheel        wheel
}

// CUDA returns a runtime and libraries built for CUDA version newest or an earlier one. Builds of
// ONNX Runtime that are CPU-only or too new are passed over, unless one was named.
func (f *Finder) CUDA(ctx context.Context, newest int) (CUDA, error) {
	library, err := f.gpuRuntime(ctx, newest)
	if err != nil {
		return CUDA{}, err
	}
	p, err := readProvider(library, newest)
	if err != nil {
		return CUDA{}, fmt.Errorf("%s is %w. Name another with --onnxruntime, or leave that out and one is fetched", library, err)
	}
	found := CUDA{Runtime: library}
	var cuBLAS string
	for _, c := range toolkits[p.major].components {
		if !c.loadedLate && !slices.Contains(p.linked, c.files[0]) {
			continue
		}
		near := slices.Concat([]string{filepath.Dir(library)}, besideProgram(), []string{f.cached(c.wheel)})
		dir := f.search(ctx, near, func(dir string) string {
			if c.besideCuBLAS && f.origin(dir) != f.origin(cuBLAS) || !p.satisfiedBy(c.in(dir)) {
				return ""
			}
			return dir
		})
		if dir == "" {
			if dir, err = f.fetchComponent(ctx, c, p); err != nil {
				return CUDA{}, fmt.Errorf("%s for CUDA %d is missing (%s): %w", c.name, p.major, c.files[len(c.files)-1], err)
			}
		}
		if c.name == "cuBLAS" {
			cuBLAS = dir
		}
		found.Preload = append(found.Preload, c.in(dir)...)
	}
	return found, nil
}

func (f *Finder) gpuRuntime(ctx context.Context, newest int) (string, error) {
	if f.Named != "" {
		return f.named(gpuRuntimeIn)
	}
	var majors []int
	near := besideProgram()
	for major := newest; major >= 12; major-- {
		if kit, known := toolkits[major]; known {
			majors = append(majors, major)
			near = append(near, f.cached(kit.runtime))
		}
	}
	library := f.search(ctx, near, func(dir string) string {
		library := gpuRuntimeIn(dir)
		if _, err := readProvider(library, newest); library == "" || err != nil {
			return ""
		}
		return library
	})
	switch {
	case library != "":
		return library, nil
	case len(majors) == 0:
		return "", fmt.Errorf("the driver supports only CUDA %d: install driver 525 or later", newest)
	case platform() != cudaPlatform:
		return "", fmt.Errorf("found no GPU build of ONNX Runtime, and one is fetched only on %s: name one with --onnxruntime", cudaPlatform)
	}
	// A version whose libraries are already installed saves a download of over a gigabyte.
	installed := slices.IndexFunc(majors, func(major int) bool {
		return f.search(ctx, nil, func(dir string) string {
			return firstMatch(dir, "libcublas.so."+strconv.Itoa(major))
		}) != ""
	})
	return f.fetchRuntime(ctx, toolkits[majors[max(installed, 0)]].runtime)
}

// gpuRuntimeIn is runtimeIn, but takes a GPU build before a newer one for the CPU.
func gpuRuntimeIn(dir string) string {
	libraries := runtimesIn(dir)
	if i := slices.IndexFunc(libraries, gpuBuild); i >= 0 {
		return libraries[i]
	}
	return runtimeIn(dir)
}

func (f *Finder) fetchComponent(ctx context.Context, c component, p *provider) (string, error) {
	if platform() != cudaPlatform {
		return "", fmt.Errorf("it is fetched only on %s: run pip install %s", cudaPlatform, c.wheel.name().project)
	}
	dir, err := f.fetch(ctx, c.wheel)
	if err == nil && !p.satisfiedBy(c.in(dir)) {
		err = fmt.Errorf("the one in %s is damaged, or older than this runtime needs: delete that folder, or run pip install --upgrade %s",
			dir, c.wheel.name().project)
	}
	return dir, err
}

// origin names the installation that a folder of libraries belongs to: the cache, one Python
// environment, or the system.
func (f *Finder) origin(dir string) string {
	if filepath.Dir(dir) == f.cache() {
		return "cache"
	}
	if packages := filepath.Dir(filepath.Dir(dir)); filepath.Base(packages) == "nvidia" {
		return packages
	}
	return "system"
}

// in returns the component's files in dir, or nil unless it has them all.
func (c component) in(dir string) []string {
	var paths []string
	for _, pattern := range c.files {
		path := firstMatch(dir, pattern)
		if path == "" {
			return nil
		}
		paths = append(paths, path)
	}
	return paths
}
