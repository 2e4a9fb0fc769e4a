package task

import (
	"math"
	"slices"
)

func apply(f func(float64) float64, values []float32) {
	for i, value := range values {
		values[i] = float32(f(float64(value)))
	}
}

func argmax(values []float32) int {
	return slices.Index(values, slices.Max(values))
}

func sigmoids(values []float32) { apply(sigmoid, values) }

func softmax(values []float32) {
	largest, sum := slices.Max(values), 0.0
	for i, value := range values {
		values[i] = float32(math.Exp(float64(value - largest)))
		sum += float64(values[i])
	}
	for i := range values {
		values[i] /= float32(sum)
	}
}

func norm(vector []float32) float64 {
	sum := 0.0
	for _, value := range vector {
		sum += float64(value) * float64(value)
	}
	return math.Sqrt(sum)
}

func normalize(vector []float32) {
	scale := 1 / max(norm(vector), 1e-12)
	for i, value := range vector {
		vector[i] = float32(float64(value) * scale)
	}
}

func addProduct(y, matrix, x []float32) {
	for i := range y {
		sum := float32(0)
		for j, weight := range matrix[i*len(x):][:len(x)] {
			sum += weight * x[j]
		}
		y[i] += sum
	}
}
