package task

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stoker/stoker/messages"
)

// An output is a tensor that the graph returns.
type output struct {
	name  string
	dtype messages.DType
	// shape is that of one entry's part.
	shape []int
	// unusable says why the output cannot be divided among rows.
	unusable error
	// drift is how far padding moved its values at start-up, as a share of the largest.
	drift float64
	// unitLength says that it was normalized at start-up.
	unitLength bool
	// slot is its place in a row's outputs, counting from 1, or 0 if the task does not read it.
	slot int
}

// tokenAxis stands in a shape for the length of the input.
const tokenAxis = -1

// sized is the output's shape for an input of that length.
func (o *output) sized(length int) []int {
	shape := slices.Clone(o.shape)
	for i := range shape {
		if shape[i] == tokenAxis {
			shape[i] = length
		}
	}
	return shape
}

func (o *output) String() string {
	if o.unusable != nil {
		return fmt.Sprintf("%s (%v)", o.name, o.unusable)
	}
	axes := []string{"rows"}
	for _, size := range o.shape {
		axes = append(axes, strings.Replace(strconv.Itoa(size), strconv.Itoa(tokenAxis), "length", 1))
	}
	return fmt.Sprintf("%s %s[%s]", o.name, o.dtype, strings.Join(axes, ", "))
}

// width is the size of the last axis.
func (o *output) width() int { return o.shape[len(o.shape)-1] }

// perRow says that the output is one float vector for each row.
func (o *output) perRow() bool {
	return o.unusable == nil && o.dtype == messages.Float32 && len(o.shape) == 1 && o.shape[0] > 0
}

// perToken says that the output is one float vector for each token.
func (o *output) perToken() bool {
	return o.unusable == nil && o.dtype == messages.Float32 && len(o.shape) == 2 && o.shape[0] == tokenAxis && o.shape[1] > 0
}

// A row is one row's share of a slice's outputs: the entries from one index up to another.
type row struct {
	// in is nil for a model that reads no text.
	in       *tokens
	outputs  []messages.Tensor
	from, to int
	extra    []byte
}

var errNotFinite = errors.New("the model's result has a NaN or an infinity; if it runs in fp16, try fp32")

// padded is an entry's part of an output, with its padding.
func (r row) padded(o *output, entry int) []byte {
	all := &r.outputs[o.slot]
	size := len(all.Data) / all.Shape[0]
	return all.Data[entry*size:][:size:size]
}

// floats is an entry's part of a per-row or per-token output, without padding.
func (r row) floats(o *output, entry int) ([]float32, error) {
	values := messages.Elements[float32](messages.Tensor{DType: o.dtype, Data: r.padded(o, entry)})
	if o.perToken() {
		values = values[:r.in.lengths[entry]*o.width()]
	}
	return values, finite(values)
}

func finite[T float32 | float64](values []T) error {
	for _, value := range values {
		if value*0 != 0 {
			return errNotFinite
		}
	}
	return nil
}

// trim copies the leading corner, of shape kept, out of an array of shape whole.
func trim(into, data []byte, whole, kept []int) []byte {
	if slices.Equal(whole, kept) {
		return append(into, data...)
	}
	size := len(data) / whole[0]
	if slices.Equal(whole[1:], kept[1:]) {
		return append(into, data[:kept[0]*size]...)
	}
	for i := range kept[0] {
		into = trim(into, data[i*size:][:size], whole[1:], kept[1:])
	}
	return into
}
