package libs

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// provider is what a runtime's CUDA provider is linked against.
type provider struct {
	major   int
	linked  []string
	symbols map[string][]string // by library
}

// gpuBuild tells a runtime that can load the CUDA provider. A provider beside it proves nothing, since pip puts
// onnxruntime and onnxruntime-gpu in one folder, where the CPU build may be the newer or have overwritten the other.
func gpuBuild(library string) bool {
	return exports(library, []string{"OrtSessionOptionsAppendExecutionProvider_CUDA"})
}

// readProvider reads the CUDA provider beside a runtime. Its errors complete "the runtime is".
func readProvider(library string, newest int) (*provider, error) {
	path := filepath.Join(filepath.Dir(library), "libonnxruntime_providers_cuda.so")
	if !exists(path) {
		return nil, errors.New("a CPU-only runtime: it has no libonnxruntime_providers_cuda.so beside it")
	}
	if !gpuBuild(library) {
		return nil, errors.New("a CPU-only runtime, though a GPU build's provider lies beside it")
	}
	file, err := elf.Open(path)
	if err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	defer file.Close()
	linked, linkedErr := file.ImportedLibraries()
	symbols, symbolsErr := file.ImportedSymbols()
	if err := cmp.Or(linkedErr, symbolsErr); err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	p := &provider{linked: linked, symbols: map[string][]string{}}
	for _, symbol := range symbols {
		p.symbols[symbol.Library] = append(p.symbols[symbol.Library], symbol.Name)
	}
	for _, name := range linked {
		if version, found := strings.CutPrefix(name, "libcudart.so."); found {
			p.major, _ = strconv.Atoi(version)
		}
	}
	if _, known := toolkits[p.major]; !known {
		return nil, errors.New("not built for CUDA 12 or 13")
	}
	if p.major > newest {
		return nil, fmt.Errorf("built for CUDA %d, while this driver and GPU go up to CUDA %d", p.major, newest)
	}
	return p, nil
}

// satisfiedBy reports whether the libraries have every function that the provider calls. An older
// PyTorch brings libraries with the right names that do not.
func (p *provider) satisfiedBy(libraries []string) bool {
	for _, path := range libraries {
		if wanted := p.symbols[filepath.Base(path)]; wanted != nil && !exports(path, wanted) {
			return false
		}
	}
	return libraries != nil
}

func exports(path string, wanted []string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	defined := make(map[string]bool, len(symbols))
	for _, symbol := range symbols {
		defined[symbol.Name] = defined[symbol.Name] || symbol.Section != elf.SHN_UNDEF
	}
	return !slices.ContainsFunc(wanted, func(name string) bool { return !defined[name] })
}
