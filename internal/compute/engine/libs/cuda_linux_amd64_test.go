package libs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var realPath = os.Getenv("PATH")

// compile makes a shared library whose symbols have its name as their version, as NVIDIA's do.
func compile(t *testing.T, path, source string, linked ...string) string {
	t.Helper()
	write(t, path, "")
	arguments := []string{"cc", "-shared", "-nostdlib", "-fPIC", "-Wl,--default-symver,-soname," + filepath.Base(path), "-o", path, "-xc", "-", "-xnone"}
	cmd := exec.Command("/usr/bin/env", append(arguments, linked...)...)
	cmd.Env, cmd.Stdin = []string{"PATH=" + realPath}, strings.NewReader(source)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	return path
}

// install is a Python environment with PyTorch's libraries and a GPU runtime, for one CUDA version.
type install struct {
	runtime, toolkit, cuDNN string // folders
	preload                 []string
}

func newInstall(t *testing.T, major int) install {
	packages := filepath.Join(tempDir(t), "env [1]")
	in := install{
		runtime: filepath.Join(packages, "onnxruntime", "capi"),
		toolkit: filepath.Join(packages, "nvidia", "cuda", "lib"),
		cuDNN:   filepath.Join(packages, "nvidia", "cudnn", "lib"),
	}
	path := func(name string) string { return filepath.Join(in.toolkit, fmt.Sprintf(name, major)) }
	in.preload = []string{
		compile(t, path("libcudart.so.%d"), "void cudaNew(void) {}"),
		compile(t, path("libcublasLt.so.%d"), "void lt(void) {}"),
		write(t, path("libcublas.so.%d"), ""),
		write(t, path("libnvrtc-builtins.so.%d.0"), ""),
		write(t, path("libnvrtc.so.%d"), ""),
		write(t, filepath.Join(in.cuDNN, "libcudnn_graph.so.9"), ""),
		write(t, filepath.Join(in.cuDNN, "libcudnn.so.9"), ""),
	}
	compile(t, filepath.Join(in.runtime, "libonnxruntime.so.1.26.0"), "void OrtSessionOptionsAppendExecutionProvider_CUDA(void) {}")
	compile(t, filepath.Join(in.runtime, "libonnxruntime_providers_cuda.so"),
		"void cudaNew(void), lt(void); void run(void) { cudaNew(); lt(); }", in.preload[:2]...)
	return in
}

func TestFindingCUDA(t *testing.T) {
	cuda12, cuda13 := newInstall(t, 12), newInstall(t, 13)
	cpuOnly := filepath.Dir(write(t, filepath.Join(tempDir(t), "libonnxruntime.so.1.30.0"), ""))
	older := filepath.Dir(compile(t, filepath.Join(tempDir(t), "libcudart.so.12"), "void cudaOld(void) {}"))

	t.Run("what does not suit hides nothing", func(t *testing.T) {
		f := bareMachine(t, cpuOnly, older, cuda13.runtime, cuda12.runtime, cuda12.cuDNN, cuda13.cuDNN, cuda13.toolkit, cuda12.toolkit)
		write(t, filepath.Join(f.cached(cpuRuntimes[platform()]), "libonnxruntime.so.1.30.0"), "")
		for newest, want := range map[int]install{12: cuda12, 13: cuda13, 14: cuda13} {
			got, err := f.CUDA(t.Context(), newest)
			if err != nil || filepath.Dir(got.Runtime) != want.runtime || !slices.Equal(got.Preload, want.preload) {
				t.Errorf("CUDA %d: got %v, %v; want %v", newest, got, err, want)
			}
		}
	})

	for _, c := range []struct {
		name, named string
		system      []string
		newest      int
		want        string
	}{
		{"a named CPU runtime", cpuOnly, []string{cuda13.runtime}, 13, "CPU-only runtime"},
		{"a named runtime too new", cuda13.runtime, nil, 12, "built for CUDA 13"},
		{"cuDNN of the other version", cuda13.runtime, []string{cuda13.toolkit, cuda12.cuDNN}, 13, "cuDNN for CUDA 13 is missing"},
		{"an old driver", "", nil, 11, "install driver 525"},
		{"only a CUDA 13 driver", "", []string{cpuOnly}, 13, "onnxruntime-gpu==1.30.0"},
		{"only a CUDA 12 driver", "", nil, 12, "onnxruntime-gpu==1.26.0"},
		{"CUDA 12 libraries on a newer driver", "", []string{cuda12.toolkit}, 13, "onnxruntime-gpu==1.26.0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := bareMachine(t, c.system...)
			f.Named = c.named
			_, err := f.CUDA(t.Context(), c.newest)
			wantError(t, err, c.want)
		})
	}
}

func TestTheCPUPackageInTheSameFolderIsNotTakenForTheGPUs(t *testing.T) {
	in := newInstall(t, 13)
	const cpuSource = "void OrtSessionOptionsAppendExecutionProvider_CPU(void) {}"
	gpu, cpu := runtimeIn(in.runtime), compile(t, filepath.Join(in.runtime, "libonnxruntime.so.1.30.0"), cpuSource)
	f := bareMachine(t, in.runtime, in.toolkit, in.cuDNN)
	for _, f.Named = range []string{"", in.runtime} {
		if got, err := f.CUDA(t.Context(), 13); got.Runtime != gpu {
			t.Errorf("beside a newer CPU build, with %q named: got %v, %v", f.Named, got, err)
		}
	}
	f.Named = cpu
	_, err := f.CUDA(t.Context(), 13)
	wantError(t, err, "CPU-only runtime")

	// One of the same version overwrites the library, and leaves the provider.
	compile(t, gpu, cpuSource)
	f.Named = ""
	_, err = f.CUDA(t.Context(), 13)
	wantError(t, err, "no pip", "onnxruntime-gpu==1.30.0")
}

func TestOneDNNIsTakenFromBesideTheProgramAndNotFromTheSystem(t *testing.T) {
	library := write(t, filepath.Join(tempDir(t), oneDNNFile), "")
	f := bareMachine(t, filepath.Dir(library))
	_, err := f.OneDNN(t.Context())
	wantError(t, err, "no pip", "onednn-cpu-gomp")
	t.Setenv("STOKER_LIBRARY_PATH", filepath.Dir(library))
	if got, err := f.OneDNN(t.Context()); got != library {
		t.Errorf("got %q, %v", got, err)
	}
}
