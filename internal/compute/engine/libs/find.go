// Package libs finds ONNX Runtime and the CUDA libraries on this machine, and fetches those that
// are missing from their makers' wheels. It loads nothing, and needs no cgo.
package libs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"
)

// oldestMinor is the oldest ONNX Runtime 1.x that the Go binding can load.
const oldestMinor = 24

// Finder looks for libraries in the named place, beside the program, in the cache and on the
// system, in that order. It is not safe for concurrent use.
type Finder struct {
	// Named is the user's own choice of ONNX Runtime: the library, or its folder. If it is set,
	// no other runtime is considered.
	Named    string
	CacheDir string
	Logger   *zap.Logger

	system []string // systemFolders, once it has been needed
}

// CPU returns the path of an ONNX Runtime library. A GPU build serves as well as any.
func (f *Finder) CPU(ctx context.Context) (string, error) {
	if f.Named != "" {
		return f.named(runtimeIn)
	}
	pinned, published := cpuRuntimes[platform()]
	near := besideProgram()
	if published {
		near = append(near, f.cached(pinned), f.cached(toolkits[13].runtime))
	}
	if library := f.search(ctx, near, runtimeIn); library != "" {
		return library, nil
	}
	if !published {
		return "", fmt.Errorf("ONNX Runtime is not published for %s: build 1.%d or later, and name it with --onnxruntime", platform(), oldestMinor)
	}
	return f.fetchRuntime(ctx, pinned)
}

func (f *Finder) fetchRuntime(ctx context.Context, w wheel) (string, error) {
	dir, err := f.fetch(ctx, w)
	if err != nil {
		return "", fmt.Errorf("found no ONNX Runtime to use (--onnxruntime names one): %w", err)
	}
	if library := runtimeIn(dir); library != "" {
		return library, nil
	}
	return "", fmt.Errorf("%s has lost its library: delete that folder, and it will be fetched again", dir)
}

func (f *Finder) named(look func(dir string) string) (string, error) {
	path, err := filepath.Abs(f.Named)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("--onnxruntime: %w", err)
	}
	if !info.IsDir() {
		return filepath.EvalSymlinks(path) // its providers lie beside the file, not beside a link
	}
	// A folder of libraries, a release archive, the Python package, or an unzipped wheel.
	for _, sub := range []string{".", "lib", "capi", "onnxruntime/capi"} {
		if library := look(filepath.Join(path, sub)); library != "" {
			return library, nil
		}
	}
	return "", fmt.Errorf("--onnxruntime: %s holds no libonnxruntime of version 1.%d or later", path, oldestMinor)
}

// search returns the first thing that look finds, in the near folders and then the system's. It passes
// over a damaged folder of the cache.
func (f *Finder) search(ctx context.Context, near []string, look func(dir string) string) string {
	first := func(dirs []string) string {
		for _, dir := range dirs {
			if abs, err := filepath.Abs(dir); err == nil && dir != "" {
				if found := look(abs); found != "" && (filepath.Dir(abs) != f.cache() || intact(abs)) {
					return found
				}
			}
		}
		return ""
	}
	if found := first(near); found != "" {
		return found
	}
	if f.system == nil {
		f.system = systemFolders(ctx)
	}
	return first(f.system)
}

var runtimeFile = regexp.MustCompile(`^libonnxruntime(?:\.so)?(?:\.1(?:\.(\d+)\.\d+)?)?(?:\.dylib)?$`)

// runtimeIn returns the newest ONNX Runtime library in dir that is not known to be too old, or "".
func runtimeIn(dir string) string {
	if libraries := runtimesIn(dir); libraries != nil {
		return libraries[0]
	}
	return ""
}

// runtimesIn lists all such libraries, the newest first.
func runtimesIn(dir string) (libraries []string) {
	minors := map[string]int{}
	entries, _ := os.ReadDir(dir) // most of the folders searched do not exist
	for _, entry := range entries {
		if !runtimeFile.MatchString(entry.Name()) {
			continue
		}
		target, err := filepath.EvalSymlinks(filepath.Join(dir, entry.Name()))
		if err != nil {
			continue
		}
		minor := oldestMinor
		if version := runtimeFile.FindStringSubmatch(filepath.Base(target)); version != nil && version[1] != "" {
			minor, _ = strconv.Atoi(version[1])
		}
		if minor >= oldestMinor {
			libraries, minors[target] = append(libraries, target), minor
		}
	}
	slices.SortStableFunc(libraries, func(a, b string) int { return minors[b] - minors[a] })
	return libraries
}

// besideProgram begins with the folders that a launcher, such as the Python package's, says belong to the program.
func besideProgram() []string {
	given := slices.DeleteFunc(filepath.SplitList(os.Getenv("STOKER_LIBRARY_PATH")), func(dir string) bool { return dir == "" })
	program, err := os.Executable()
	if err != nil {
		return given
	}
	if target, err := filepath.EvalSymlinks(program); err == nil {
		program = target
	}
	dir := filepath.Dir(program)
	return append(given, dir, filepath.Join(dir, "lib"))
}

// systemFolders lists where libraries are installed: the loader's path, Python's packages, the
// CUDA toolkit, and the usual folders.
func systemFolders(ctx context.Context) []string {
	dirs := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	for _, packages := range pythonPath(ctx) {
		dirs = append(dirs, filepath.Join(packages, "onnxruntime", "capi"))
		makers, _ := os.ReadDir(filepath.Join(packages, "nvidia"))
		for _, entry := range makers {
			dirs = append(dirs, filepath.Join(packages, "nvidia", entry.Name(), "lib"))
		}
	}
	for _, prefix := range [][2]string{{"CONDA_PREFIX", "lib"}, {"CUDA_HOME", "lib64"}, {"CUDA_PATH", "lib64"}} {
		if root := os.Getenv(prefix[0]); root != "" {
			dirs = append(dirs, filepath.Join(root, prefix[1]))
		}
	}
	for _, pattern := range standardFolders {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	return dirs
}

var standardFolders = []string{
	"/usr/local/cuda*/lib64", "/usr/local/lib", "/usr/local/lib64", "/opt/homebrew/lib",
	"/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu", "/usr/lib64", "/usr/lib",
}

// pythonPath is where python3 imports from, without the working folder. It is empty if there is
// no Python.
func pythonPath(ctx context.Context) []string {
	output, _ := exec.CommandContext(ctx, "python3", "-c", `import sys; print("\n".join(sys.path))`).Output()
	return slices.DeleteFunc(strings.Split(string(output), "\n"), func(dir string) bool { return !filepath.IsAbs(dir) })
}

// firstMatch returns the path of the first file in dir that fits the pattern, or "".
func firstMatch(dir, pattern string) string {
	// Through an FS, so that brackets in the folder's own name are not read as a pattern.
	if matches, _ := fs.Glob(os.DirFS(dir), pattern); len(matches) > 0 {
		return filepath.Join(dir, matches[0])
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func platform() string {
	return runtime.GOOS + "/" + runtime.GOARCH
}
