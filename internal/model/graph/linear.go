package graph

// linear is a torch.nn.Linear.
type linear struct {
	in, out int
	weight  []float32 // [out, in]
	bias    []float32 // nil if it has none
}

func (w params) linear(name string, in, out int, bias bool) linear {
	l := linear{in: in, out: out, weight: w.take(name+".weight", out, in).values()}
	if bias {
		l.bias = w.take(name+".bias", out).values()
	}
	return l
}

// split cuts a layer's outputs into equal parts.
func (l linear) split(parts int) []linear {
	out := l.out / parts
	pieces := make([]linear, parts)
	for i := range pieces {
		pieces[i] = linear{in: l.in, out: out, weight: l.weight[i*out*l.in:][:out*l.in]}
		if l.bias != nil {
			pieces[i].bias = l.bias[i*out:][:out]
		}
	}
	return pieces
}

func scale(weights []float32, factor float64) {
	for i, weight := range weights {
		weights[i] = float32(float64(weight) * factor)
	}
}

// scale multiplies the layer's outputs.
func (l linear) scale(factor float64) {
	scale(l.weight, factor)
	scale(l.bias, factor)
}

// shifted is the layer that gives for x what l gives for x + shift.
func (l linear) shifted(shift []float32) linear {
	if shift == nil {
		return l
	}
	bias := l.biasOrZeros()
	l.bias = make([]float32, l.out)
	for row := range l.out {
		sum := float64(bias[row])
		for i, weight := range l.weight[row*l.in:][:l.in] {
			sum += float64(weight) * float64(shift[i])
		}
		l.bias[row] = float32(sum)
	}
	return l
}

func (l linear) biasOrZeros() []float32 {
	if l.bias == nil {
		return make([]float32, l.out)
	}
	return l.bias
}

// transposed lays [rows, columns] out as [columns, rows].
func transposed[T any](matrix []T, rows, columns int) []T {
	const band = 16 // rows read side by side, so that writes fill whole cache lines
	result := make([]T, len(matrix))
	for top := 0; top < rows; top += band {
		for column := range columns {
			for row := top; row < min(top+band, rows); row++ {
				result[column*rows+row] = matrix[row*columns+column]
			}
		}
	}
	return result
}

func (w params) transposedLinear(name string, in, out int) linear {
	return linear{in: in, out: out, weight: transposed(w.take(name+".weight", in, out).values(), in, out), bias: w.take(name+".bias", out).values()}
}
