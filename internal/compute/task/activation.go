package task

import (
	"fmt"
	"math"
	"strings"
)

var activations = map[string]func(float64) float64{
	"Identity": func(x float64) float64 { return x },
	"Sigmoid":  sigmoid,
	"Tanh":     math.Tanh,
	"ReLU":     func(x float64) float64 { return max(x, 0) },
	"GELU":     func(x float64) float64 { return x * (1 + math.Erf(x/math.Sqrt2)) / 2 },
	"SiLU":     func(x float64) float64 { return x * sigmoid(x) },
}

// activation looks up a class as sentence-transformers saves it, such as torch.nn.modules.linear.Identity.
func activation(class string) (func(float64) float64, error) {
	f, known := activations[class[strings.LastIndex(class, ".")+1:]]
	if !known || !strings.HasPrefix(class, "torch.") {
		return nil, fmt.Errorf("stoker does not know its activation, %s", class)
	}
	return f, nil
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
