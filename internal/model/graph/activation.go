package graph

// activation is an elementwise function, named as transformers names it.
type activation string

const (
	identity  activation = "linear"
	gelu      activation = "gelu"
	quickGELU activation = "quick_gelu"
	relu      activation = "relu"
	silu      activation = "silu"
	tanh      activation = "tanh"
	sigmoid   activation = "sigmoid"
)

// activations gives each function's operator.
var activations = map[activation]string{
	identity: "Identity", relu: "Relu", tanh: "Tanh", sigmoid: "Sigmoid",
	silu: contrib + "QuickGelu", "swish": contrib + "QuickGelu", quickGELU: contrib + "QuickGelu",
	gelu: contrib + "Gelu", "gelu_python": contrib + "Gelu",
	"gelu_new": contrib + "FastGelu", "gelu_fast": contrib + "FastGelu", "gelu_pytorch_tanh": contrib + "FastGelu",
}

func (c config) activation(fallback activation, key string) activation {
	a := setting(c, fallback, key)
	if activations[a] == "" {
		c.refuse(key)
	}
	return a
}

// fusedActivations are those that stoker's products compute, by their numbers in engine/product.c.
var fusedActivations = map[activation]int{
	"": 0, identity: 0, relu: 1, gelu: 2, "gelu_python": 2, "gelu_new": 3, "gelu_fast": 3, "gelu_pytorch_tanh": 3, quickGELU: 4, silu: 5, "swish": 5,
}

var torchActivations = map[string]activation{
	"torch.nn.modules.linear.Identity":    identity,
	"torch.nn.modules.activation.GELU":    gelu,
	"torch.nn.modules.activation.ReLU":    relu,
	"torch.nn.modules.activation.SiLU":    silu,
	"torch.nn.modules.activation.Sigmoid": sigmoid,
	"torch.nn.modules.activation.Tanh":    tanh,
}
