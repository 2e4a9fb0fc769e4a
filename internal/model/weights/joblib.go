package weights

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/nlpodyssey/gopickle/pickle"
	"github.com/nlpodyssey/gopickle/types"
)

// Logistic is a LogisticRegression of scikit-learn.
type Logistic struct {
	// Weights is [len(Biases), Width]. Two classes have one row, which is for the second.
	Weights, Biases []float32
	Width           int
	// Classes are numbers unless Named.
	Classes []string
	Named   bool
	// OneVersusRest scores each class by a sigmoid, and Multinomial asks for a softmax even of two classes.
	OneVersusRest, Multinomial bool
}

// ReadLogistic reads what joblib.dump wrote. Every class that the pickle names becomes an inert record, so none of its code runs.
func ReadLogistic(data []byte) (l *Logistic, err error) {
	defer catchDamage(&err)
	if !bytes.HasPrefix(data, []byte{0x80}) {
		return nil, errors.New("it is not a pickle as SetFit saves one")
	}
	root := joblibFile{newPickleReader(bytes.NewReader(data), int64(len(data)))}.load().(*record)
	if root.class != "LogisticRegression" {
		return nil, fmt.Errorf("it holds a %s, and stoker reads only a LogisticRegression", root.class)
	}
	weights, classes, scheme := root.field("coef_").(*record), root.field("classes_").(*record), root.field("multi_class")
	l = &Logistic{
		Weights: weights.floats(), Biases: root.field("intercept_").(*record).floats(), Width: weights.shape[1], Multinomial: scheme == "multinomial",
	}
	l.OneVersusRest = scheme == "ovr" || scheme == "warn" || !l.Multinomial && root.field("solver") == "liblinear"
	for _, item := range classes.items {
		_, l.Named = item.(string)
		l.Classes = append(l.Classes, fmt.Sprint(item))
	}
	if rows := len(l.Biases); len(l.Weights) != rows*l.Width || rows == 0 || len(l.Classes) != max(rows, 2) {
		return nil, errDamaged
	}
	return l, nil
}

// A joblibFile is a pickle in which the bytes of each array follow the record that describes it.
type joblibFile struct{ *pickleReader }

func (f joblibFile) load() any {
	u := pickle.NewUnpickler(f)
	u.FindClass = func(_, name string) (any, error) { return &record{file: f, class: name}, nil }
	value, err := u.Load()
	if err != nil {
		panic(err)
	}
	return value
}

// A record stands for any Python class, and for what calling it would make.
type record struct {
	file  joblibFile
	class string
	args  []any
	state any
	// shape and items are an array's, in row-major order.
	shape []int
	items []any
}

func (r *record) Call(args ...any) (any, error) {
	return &record{file: r.file, class: r.class, args: args}, nil
}

func (r *record) PyNew(args ...any) (any, error) { return r.Call(args...) }

func (r *record) PySetState(state any) error {
	if r.state = state; r.class == "NumpyArrayWrapper" {
		r.readArray()
	}
	return nil
}

func (r *record) field(name string) any {
	value, _ := r.state.(*types.Dict).Get(name)
	return value
}

func (r *record) readArray() {
	r.shape = ints(r.field("shape"))
	dtype := r.field("dtype").(*record)
	name := dtype.args[0].(string)
	if name[0] == 'O' { // Python's own objects are a pickle of their own
		state := *r.file.load().(*record).state.(*types.Tuple)
		r.items = *state[len(state)-1].(*types.List)
		return
	}
	if r.field("numpy_array_alignment_bytes") != nil {
		r.file.take(uint64(r.file.take(1)[0]))
	}
	size, _ := strconv.Atoi(name[1:])
	if name[0] == 'U' {
		size *= 4
	}
	if size < 1 || dtype.state.(*types.Tuple).Get(1) == ">" {
		panic("an array of type " + name)
	}
	for range (Tensor{Shape: r.shape}).Len() {
		r.items = append(r.items, decodeItem(name[0], r.file.take(uint64(size))))
	}
	if r.field("order") == "F" && len(r.shape) == 2 {
		byColumn := r.items
		r.items = make([]any, len(byColumn))
		for i, item := range byColumn {
			r.items[i%r.shape[0]*r.shape[1]+i/r.shape[0]] = item
		}
	}
}

func decodeItem(kind byte, raw []byte) any {
	var word [8]byte
	copy(word[:], raw)
	switch bits, spare := binary.LittleEndian.Uint64(word[:]), 64-8*len(raw); {
	case kind == 'U':
		var text []rune
		for ; len(raw) > 0; raw = raw[4:] {
			text = append(text, rune(binary.LittleEndian.Uint32(raw)))
		}
		return strings.TrimRight(string(text), "\x00")
	case kind == 'f' && len(raw) == 4:
		return float64(math.Float32frombits(uint32(bits)))
	case kind == 'f' && len(raw) == 8:
		return math.Float64frombits(bits)
	case kind == 'i':
		return int64(bits) << spare >> spare
	case kind == 'u', kind == 'b':
		return bits
	}
	panic("an array of kind " + string(kind))
}

func (r *record) floats() []float32 {
	values := make([]float32, len(r.items))
	for i, item := range r.items {
		values[i] = float32(item.(float64))
	}
	return values
}
