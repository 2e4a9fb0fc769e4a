package gpuworker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/stoker/stoker/internal/compute/engine"
	"github.com/stoker/stoker/internal/compute/task"
	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/messages"
)

// Flags say where and how the model runs. Zero means the default.
type Flags struct {
	Device       string        `group:"Worker" placeholder:"DEVICE" suggest:"auto,cpu,cuda,webgpu" help:"auto, cpu, cuda (every visible GPU), webgpu, or a replica for each of a list such as cuda:0,cuda:1 (default: auto)."`
	Precision    string        `group:"Worker" placeholder:"TYPE" suggest:"fp32,fp16,bf16,int8,int4" help:"fp32, fp16, bf16, int8, or int4 for a generator (default: fp16 on CUDA, else fp32)."`
	Threads      uint          `group:"Worker" placeholder:"N" help:"Steps of the model that each replica runs at once (default: one for each core of a CPU, up to 3 on a GPU)."`
	SliceTokens  uint          `group:"Worker" placeholder:"N" help:"The most tokens and patches in one run of the model (default: 384 on a CPU and 131072 on CUDA; to generate, 512 and 8192)."`
	SliceTimeout time.Duration `group:"Worker" placeholder:"DURATION" help:"Stop and split a step of the model that takes longer; a row that alone needs longer fails (default: 5m)."`
	CacheMemory  Megabytes     `group:"Worker" placeholder:"MB" help:"The size of each replica's cache for generating, such as 500 or 8GB (default: from the free memory)."`
	ONNXRuntime  string        `name:"onnxruntime" group:"Worker" placeholder:"PATH" help:"ONNX Runtime's library, or its folder (default: found or fetched)."`

	UpstreamConcurrency uint `group:"Worker" placeholder:"N" help:"The most rows that the --upstream server is given at once (default: 256)."`
}

const usualSliceTimeout = 5 * time.Minute

// Megabytes is a size that may name another unit.
type Megabytes float64

// UnmarshalText is called by kong.
func (m *Megabytes) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if size, plain := strconv.ParseFloat(string(text), 64); plain == nil {
		bytes = uint64(size * 1e6)
	}
	if *m = Megabytes(bytes) / 1e6; err != nil || bytes == 0 || bytes > 1<<50 {
		return fmt.Errorf("%q is not a size such as 500, in megabytes, or 8GB", text)
	}
	return nil
}

// Load puts the model on each device that the flags ask for, and logs where it landed.
func Load(ctx context.Context, flags Flags, m *config.Model, setup task.Config) ([]Replica, error) {
	rt, err := engine.Start(ctx, engine.Config{Library: flags.ONNXRuntime, Device: flags.Device, BF16: flags.Precision == "bf16", CacheDir: setup.CacheDir, Logger: setup.Logger})
	if err != nil {
		return nil, err
	}
	var replicas []Replica
	for i, device := range rt.Devices() {
		var placements []string
		setup.Precision, setup.Device = flags.Precision, device.Profile()
		setup.Device.Threads, setup.Device.CacheMemory = int(flags.Threads), int(flags.CacheMemory*1e6)
		for _, other := range rt.Devices()[i+1:] {
			if other.Label == device.Label {
				setup.Device.Later++
			}
		}
		executor, err := task.Load(ctx, m, setup, func(path string, sample map[string]messages.Tensor) (task.Session, error) {
			session, err := rt.Open(path, device, sample)
			if err != nil {
				return nil, err
			}
			placements = append(placements, session.Placement())
			return session, nil
		})
		if err != nil {
			return nil, err
		}
		r := Replica{
			Model: executor, Device: device, Generator: executor.Generator(),
			SliceTokens: cmp.Or(int(flags.SliceTokens), executor.Profile().StepTokens), SliceTimeout: cmp.Or(flags.SliceTimeout, usualSliceTimeout),
		}
		r.Lanes, r.Cores = executor.Profile().Parallel()
		replicas = append(replicas, r)
		fields := []zap.Field{zap.String("device", device.Label), zap.String("device_name", device.Name)}
		if device.UUID != "" {
			fields = append(fields, zap.String("uuid", device.UUID))
		}
		if r.Generator != nil {
			cache := r.Generator.Stats()
			fields = append(fields, zap.String("cache", humanize.Bytes(uint64(cache.Bytes))), zap.Int("cache_tokens", cache.Tokens))
		}
		setup.Logger.Info("model loaded", append(fields, zap.String("precision", executor.Precision()), zap.String("placement", strings.Join(slices.Compact(placements), " | ")),
			zap.Int("threads", r.Lanes), zap.String("model", m.Source), zap.String("task", executor.Task()), zap.String("graph", executor.GraphFile()))...)
	}
	return replicas, nil
}
