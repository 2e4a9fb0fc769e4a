// Command gpuworker runs a model's batches, on GPUs or on CPU cores.
package main

import (
	"github.com/stoker/stoker/internal/cli"
	"github.com/stoker/stoker/internal/gpuworker"
	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/internal/service"
	"github.com/stoker/stoker/internal/task"
)

const description = `Run a model's batches with ONNX Runtime, on GPUs or on CPU cores.

Examples:

  gpuworker --model sentence-transformers/all-MiniLM-L6-v2
  gpuworker --model ./my-model --device cuda:0,cuda:1 --nats nats://broker:4222 --metrics :9090

Every flag is also a variable: --device is STOKER_DEVICE.`

type command struct {
	cli.Role
	gpuworker.Flags
}

func main() { cli.Main("gpuworker", description, &command{}) }

func (c *command) Run(p *cli.Program) error {
	return c.Serve(p, "gpuworker", true, func(m *model.Model, config task.Config) (func(*service.Env) (cli.Runner, error), error) {
		replicas, err := gpuworker.Load(p.Context, c.Flags, m, config)
		return func(env *service.Env) (cli.Runner, error) { return gpuworker.New(p.Context, env, replicas) }, err
	})
}
