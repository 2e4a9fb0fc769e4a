package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	ort "github.com/yalue/onnxruntime_go"

	"github.com/stoker/stoker/internal/compute/device"
	"github.com/stoker/stoker/messages"
)

// Session is a graph loaded on one device.
type Session struct {
	*signature
	device    Device
	placement string

	open   sync.RWMutex // held for reading by each run
	native *ort.DynamicAdvancedSession
	// residents has the tensors that Allocate made, as its keys.
	residents sync.Map
}

// Open loads the graph at path on a device. On a GPU it runs sample, a valid input, and fails unless the graph's matrix
// products ran there. A tensor of the sample that has a shape and no type is made on the device. On the CPU sample is not used.
func (r *Runtime) Open(path string, device Device, sample map[string]messages.Tensor) (*Session, error) {
	session, err := openPlaced(path, device, sample)
	if err != nil {
		return nil, fmt.Errorf("loading %s on %s: %w", path, device.Label, err)
	}
	return session, nil
}

func openPlaced(path string, device Device, sample map[string]messages.Tensor) (session *Session, err error) {
	placement := "all operators on cpu"
	if device.Profile().OffHost {
		if placement, err = confirmPlacement(path, device, sample); err != nil {
			return nil, err
		}
	}
	if session, err = open(path, device, ""); err != nil {
		return nil, err
	}
	session.placement = placement
	return session, nil
}

// open loads a graph. With a profile prefix, closing the session writes a profile there.
func open(path string, device Device, profile string) (*Session, error) {
	graph, err := readSignature(path)
	if err != nil {
		return nil, err
	}
	options, err := ort.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	defer func() { _ = options.Destroy() }()
	if err := configure(options, device); err != nil {
		return nil, err
	}
	if !device.Profile().OffHost {
		if err := addOperators(options); err != nil {
			return nil, err
		}
	}
	if profile != "" {
		if err := options.EnableProfiling(profile); err != nil {
			return nil, err
		}
	}
	session := &Session{signature: graph, device: device}
	err = device.do(func() (err error) {
		session.native, err = graph.load(path, options)
		return err
	})
	return session, err
}

func configure(options *ort.SessionOptions, device Device) error {
	err := errors.Join(
		// With one thread the runtime makes no pool: a run computes on its caller's thread.
		options.SetIntraOpNumThreads(1),
		options.SetInterOpNumThreads(1),
		// A memory pattern is planned and kept for every input shape, and ours seldom repeat.
		options.SetMemPattern(false),
		options.SetLogSeverityLevel(ort.LoggingLevelFatal),
	)
	if err != nil {
		return err
	}
	if device.cuda() {
		return appendCUDA(options, device.ordinal)
	}
	if device.adapter != nil {
		return device.adapter.use(options)
	}
	// On a CPU these fused kernels are slower than their parts.
	return options.AddSessionConfigEntry("optimization.disable_specified_optimizers", "SkipLayerNormFusion;BiasGeluFusion")
}

func (s *signature) load(path string, options *ort.SessionOptions) (*ort.DynamicAdvancedSession, error) {
	fetched := make([]string, len(s.outputs))
	for i, out := range s.outputs {
		fetched[i] = out.fetched
	}
	if s.adapters == nil {
		return ort.NewDynamicAdvancedSession(path, s.inputs, fetched, options)
	}
	model, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := options.AddSessionConfigEntry("session.model_external_initializers_file_folder_path", filepath.Dir(path)); err != nil {
		return nil, err
	}
	return ort.NewDynamicAdvancedSessionWithONNXData(slices.Concat(model, s.adapters), s.inputs, fetched, options)
}

// Placement says where the graph's operators run, for the log.
func (s *Session) Placement() string {
	return s.placement
}

// Run computes every output of the graph from exactly the inputs that it declares. It is safe for
// concurrent use: on the CPU each call uses one core, and on a GPU a stream of its own, so that one
// call's copies and launches overlap another's kernels. The inputs are read in place until Run
// returns, and the outputs are the caller's. An output of float16, or of a type that messages
// lacks, is widened to one that holds its values exactly.
//
// When ctx ends, Run starts no more operators and returns ctx's error.
func (s *Session) Run(ctx context.Context, inputs map[string]messages.Tensor) (map[string]messages.Tensor, error) {
	return s.RunWith(ctx, inputs, nil)
}

// RunWith is Run with tensors from Allocate for the inputs and the outputs of their names. Those outputs are not returned.
func (s *Session) RunWith(ctx context.Context, inputs map[string]messages.Tensor, residents map[string]device.Tensor) (map[string]messages.Tensor, error) {
	s.open.RLock()
	defer s.open.RUnlock()
	if s.native == nil {
		return nil, errClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	values := make([]ort.Value, len(s.inputs)+len(s.outputs))
	defer destroy(values)
	in, out := values[:len(s.inputs)], values[len(s.inputs):]
	bound, err := bind(residents)
	defer bound.release()
	if err != nil {
		return nil, err
	}
	if err := s.wrap(inputs, bound, in); err != nil {
		return nil, err
	}
	for i, o := range s.outputs {
		if value := bound[o.name]; value != nil {
			out[i] = value
		}
	}
	if err := s.compute(ctx, in, out); err != nil {
		return nil, err
	}
	return s.unwrap(out)
}

func (s *Session) wrap(inputs map[string]messages.Tensor, bound bindings, values []ort.Value) error {
	for i, name := range s.inputs {
		if value := bound[name]; value != nil {
			values[i] = value
			continue
		}
		tensor, given := inputs[name]
		if !given || bound == nil && len(inputs) != len(s.inputs) {
			return fmt.Errorf("the graph takes the inputs %q, not %q", s.inputs, slices.Sorted(maps.Keys(inputs)))
		}
		value, err := toValue(tensor)
		if err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
		values[i] = value
	}
	return nil
}

func (s *Session) compute(ctx context.Context, in, out []ort.Value) error {
	options, err := ort.NewRunOptions()
	if err != nil {
		return err
	}
	terminated := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = options.Terminate() // only sets a flag
		close(terminated)
	})
	err = s.device.do(func() error { return s.native.RunWithOptions(in, out, options) })
	if !stop() {
		<-terminated // the options must outlive that call
	}
	_ = options.Destroy()
	if err == nil {
		return nil
	}

	// An output that the binding could not convert is left as the last one, holding a nil pointer.
	for i, value := range slices.Backward(out) {
		if value != nil {
			out[i] = nil
			if errors.Is(err, ort.ZeroShapeLengthError) {
				return fmt.Errorf("output %q has no dimensions and the graph does not say so: declare its shape, or export the graph without it", s.outputs[i].name)
			}
			break
		}
	}
	if ctx.Err() != nil && !errors.Is(err, device.ErrBroken) {
		return ctx.Err()
	}
	return err
}

func (s *Session) unwrap(values []ort.Value) (map[string]messages.Tensor, error) {
	outputs := make(map[string]messages.Tensor, len(values))
	for i, out := range s.outputs {
		if _, bound := values[i].(*binding); bound {
			continue
		}
		tensor, err := fromValue(values[i])
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", out.name, err)
		}
		if out.scalar {
			if len(tensor.Data) != tensor.DType.Size() {
				return nil, fmt.Errorf("output %q is declared as one number, but has %d: correct its shape in the graph", out.name, tensor.Shape[1])
			}
			tensor.Shape = []int{}
		}
		outputs[out.name] = tensor
	}
	return outputs, nil
}

// FreeMemory is the bytes that its device has to spare, or 0 if that is unknown.
func (s *Session) FreeMemory() int { return s.device.freeMemory() }

// Close waits for the runs in progress, then frees the graph. Later runs fail.
func (s *Session) Close() error {
	s.open.Lock()
	defer s.open.Unlock()
	if s.native == nil {
		return nil
	}
	for r := range s.residents.Range {
		r.(*resident).Free()
	}
	native := s.native
	s.native = nil
	return s.device.do(native.Destroy)
}
