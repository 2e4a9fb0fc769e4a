package task

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stoker/stoker/internal/model/config"
	"github.com/stoker/stoker/internal/model/weights"
)

// A dense is a Dense module, for an exported graph that stops before it. Matrices are [out, in].
type dense struct {
	config.Dense
	weight, bias, shortcut []float32
	activate               func(float64) float64
	digest                 []byte
}

func loadDense(ctx context.Context, module config.Dense, width int) (*dense, error) {
	if module.In != width {
		return nil, fmt.Errorf("it takes %d values, and is given %d", module.In, width)
	}
	files, err := weights.Open(module.Dir, "")
	if err != nil {
		return nil, err
	}
	defer files.Close()
	read := func(name string, shape ...int) []float32 {
		tensor := files.Tensors[name]
		if !slices.Equal(tensor.Shape, shape) {
			err = errors.Join(err, fmt.Errorf("it has no tensor %s of shape %v", name, shape))
			return nil
		}
		values := make([]float32, tensor.Len())
		err = errors.Join(err, tensor.Read(values, 0))
		return values
	}
	d := &dense{Dense: module}
	if d.activate, err = activation(module.Activation); err != nil {
		return nil, err
	}
	d.weight = read("linear.weight", d.Out, d.In)
	if d.Bias {
		d.bias = read("linear.bias", d.Out)
	}
	if d.Residual && d.In != d.Out {
		d.shortcut = read("residual.weight", d.Out, d.In)
	}
	if err == nil {
		d.digest, err = files.Digest(ctx)
	}
	return d, err
}

func (d *dense) forward(x []float32) []float32 {
	y := make([]float32, d.Out)
	copy(y, d.bias)
	addProduct(y, d.weight, x)
	apply(d.activate, y)
	switch {
	case d.shortcut != nil:
		addProduct(y, d.shortcut, x)
	case d.Residual:
		for i, value := range x {
			y[i] += value
		}
	}
	return y
}
