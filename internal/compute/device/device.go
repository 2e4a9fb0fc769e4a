// Package device says what each kind of device is good at. Every size of a batch or a step comes from here.
package device

import (
	"cmp"
	"errors"
	"math"
	"runtime"

	"golang.org/x/sys/cpu"

	"github.com/stoker/stoker/internal/model/graph"
)

var (
	// ErrOutOfMemory means that a graph or a run does not fit on its device. A smaller input may succeed.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrBroken means that the device has had a fault that only a new process recovers from. No input will succeed.
	ErrBroken = errors.New("the device is broken")
	// ErrFull means that nothing was run, because other lanes hold the room that it needs. It is no fault.
	ErrFull = errors.New("the cache is full")
)

// A Tensor stays in a device's own memory between runs.
type Tensor interface {
	// View is the start of the same memory in another shape. It lasts as long as the tensor, and its Free does nothing.
	View(shape ...int) Tensor
	Free()
}

// BatchTokens is the usual budget of a batch: enough to fill a GPU.
const BatchTokens = 16384

// Profile is what sizing and the graph builder know of a kind of device.
type Profile struct {
	graph.Target
	// Provider is ONNX Runtime's name for it.
	Provider string
	// Lanes is the number of steps that run at once, or 0 for one on each core. Threads overrides it.
	Lanes, Threads int
	// StepTokens is the most positions in a step, and WindowTokens in one run over a long row's windows.
	StepTokens, WindowTokens int
	// BatchTokensPerCore, if set, makes batches smaller than BatchTokens, so that workers end a job together.
	BatchTokensPerCore int
	// Rounding is how far padding may move an fp32 result, as a share of it, with no fault in the graph.
	Rounding float64

	// GeneratorTokens is StepTokens for a generator, and Sequences the most rows, or beams, that one of its lanes extends.
	GeneratorTokens, Sequences int
	// TokensAhead is how many new tokens a row must have room for in the cache before it starts.
	TokensAhead int
	// PickElements is the most logits that are sampled in one run, and Masks the most masks that a lane keeps on the device.
	PickElements, Masks int
	// TensorElements is the most that its kernels can address in one tensor.
	TensorElements int
	// CacheMemory, if set, is the size of a generator's cache in bytes. Later counts the replicas that are yet to be
	// loaded on the same device.
	CacheMemory, Later int
}

// CPUTarget is for a CPU whose vectors suit that panel, or for 0, one that gets ONNX Runtime's kernels. So does int8 with VNNI.
func CPUTarget(panel int, vnni bool) graph.Target {
	t := graph.Target{
		Name: "cpu", Title: "a CPU", Precisions: []graph.Precision{graph.FP32, graph.Int8}, GeneratorPrecisions: []graph.Precision{graph.Int4},
		Opset: 23, Panel: panel, Packed: panel > 0, Int8Kernel: panel > 0 && !vnni,
	}
	if panel == 64 { // oneDNN has bf16 wherever there is AVX-512
		t.Precisions = append(t.Precisions, graph.BF16)
	}
	return t
}

// widestPanel names only the instruction sets on which stoker's products have run.
func widestPanel() int {
	switch {
	case cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512BW:
		return 64
	case cpu.X86.HasAVX2 && cpu.X86.HasFMA:
		return 16
	}
	return 0
}

// CPU runs a step on each core, which is fastest while the step's activations stay in its cache.
var CPU = Profile{
	Target:   CPUTarget(widestPanel(), cpu.X86.HasAVX512VNNI || cpu.X86.HasAVXVNNI),
	Provider: "CPUExecutionProvider", StepTokens: 384, WindowTokens: 1024, BatchTokensPerCore: 1024, Rounding: 1e-4,
	PickElements: 1 << 17, Masks: 128, GeneratorTokens: 512, Sequences: 128, TokensAhead: 64, TensorElements: math.MaxInt32,
}

// CUDA is for a card of a compute capability, such as 80, under a minor version of ONNX Runtime. It takes a batch whole.
// Steps are launched, copied and decoded while another runs.
func CUDA(capability, runtimeMinor int) Profile {
	p := Profile{
		Target: graph.Target{
			Name: "cuda", Title: "CUDA", Precisions: []graph.Precision{graph.FP16, graph.FP32}, GeneratorPrecisions: []graph.Precision{graph.BF16},
			Opset:   18, // later versions of some operators have no kernel, and would run on the host
			OffHost: true, FusedLayers: true, Packed: true, ScatterElements: true,
		},
		Provider: "CUDAExecutionProvider", Lanes: 3, StepTokens: 131072, WindowTokens: 16384, Rounding: 1e-2,
		PickElements: 1 << 26, Masks: 512, GeneratorTokens: 8192, Sequences: 1024, TokensAhead: 64, TensorElements: math.MaxInt32,
	}
	if capability >= 80 { // flash attention, which needs blocks of 256
		p.Paging = graph.Paging{Block: 256, Masks: true, Bounds: runtimeMinor >= 30}
	}
	return p
}

// WebGPU has one queue. Its default is fp32, since its products in fp16 also add up in fp16. On Mesa's software driver, its fused
// attention is wrong for 32 queries or more, and no other driver has been tried.
var WebGPU = Profile{
	Target: graph.Target{
		Name: "webgpu", Title: "WebGPU", Precisions: []graph.Precision{graph.FP32, graph.FP16}, Opset: 18,
		OffHost: true, PlainAttention: true,
	},
	Provider: "WebGpuExecutionProvider", Lanes: 1, StepTokens: 4096, WindowTokens: 4096, Rounding: 1e-2,
	PickElements: 1 << 24, Masks: 128, GeneratorTokens: 1024, Sequences: 128, TokensAhead: 64, TensorElements: 1 << 25, // the 128 MB that every adapter can bind
}

// Labelled is the profile of a device that a worker announces, such as "cpu" or "cuda:1", as far as its label tells.
func Labelled(label string) Profile {
	switch label {
	case CPU.Name:
		return CPU
	case WebGPU.Name:
		return WebGPU
	}
	return CUDA(0, 0)
}

// Parallel gives the lanes to run, and how many of them it takes to keep the device busy.
func (p Profile) Parallel() (lanes, cores int) {
	if p.Lanes > 0 {
		return cmp.Or(p.Threads, p.Lanes), 1
	}
	lanes = cmp.Or(p.Threads, runtime.GOMAXPROCS(0))
	return lanes, lanes
}

// Generating is the profile for a generator. Each lane's step reads all the weights, so a GPU gets a second lane only for a
// model so small that launching its kernels takes longer than that.
func (p Profile) Generating(d graph.Decoder) Profile {
	const small = 2 << 30
	p.StepTokens, p.Lanes = p.GeneratorTokens, min(p.Lanes, 2)
	if d.Width*(12*d.Layers*d.Width+d.Vocabulary) > small {
		p.Lanes = min(p.Lanes, 1)
	}
	return p
}

// CacheBlocks sizes a generator's cache, given the bytes that are free once its weights are loaded, or 0 if unknown.
func (p Profile) CacheBlocks(d graph.Decoder, free int) int {
	const gigabyte, forSteps, longestRow = 1 << 30, 16 << 30, 32768
	block, bytes := d.Block*d.TokenBytes(), gigabyte
	switch lanes, _ := p.Parallel(); {
	case p.CacheMemory > 0:
		bytes = p.CacheMemory
	case !p.OffHost: // other programs need the host's memory too
		bytes = max(lanes*gigabyte, min(d.Positions, longestRow)*d.TokenBytes())
		bytes = min(bytes, cmp.Or(free/2, bytes))
	case free > 0:
		bytes = max(free/2, free-forSteps) / (p.Later + 1)
	}
	return min(bytes/block, p.TensorElements/(d.Block*d.KeyHeads*d.HeadSize))
}
