package graph

import (
	"bufio"
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stoker/stoker/messages"
)

// value names a tensor in the graph. The empty value leaves an optional input out.
type value string

// elemType is an ONNX TensorProto.DataType.
type elemType int

const (
	typeFloat32 elemType = 1
	typeInt8    elemType = 3
	typeInt32   elemType = 6
	typeInt64   elemType = 7
	typeFloat16 elemType = 10
)

// contrib prefixes the operators that are ONNX Runtime's own.
const (
	contribDomain = "com.microsoft"
	contrib       = contribDomain + ":"
)

// attr is a node's attribute: an int, an elemType, a float32 or an []int.
type attr struct {
	name  string
	value any
}

// message is an encoded protobuf message. The field numbers in this file are those of onnx.proto.
type message []byte

func (m message) int(field protowire.Number, v int) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(v))
}

func (m message) bytes(field protowire.Number, v []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), v)
}

func (m message) string(field protowire.Number, v string) message {
	return m.bytes(field, []byte(v))
}

// writer collects a graph, and streams its weights to a file beside it.
type writer struct {
	graph   message
	names   int
	data    *bufio.Writer // keeps its first error for Flush
	written int
}

func (w *writer) name(hint string) value {
	w.names++
	return value(hint + "_" + strconv.Itoa(w.names))
}

// op adds a node. Each argument is an input (a value) or an attr.
func (w *writer) op(kind string, args ...any) value {
	output := w.name(strings.TrimPrefix(kind, contrib))
	w.node(kind, output, args...)
	return output
}

func (w *writer) node(kind string, output value, args ...any) {
	kind, isContrib := strings.CutPrefix(kind, contrib)
	node := message{}.string(2, string(output)).string(3, string(output)).string(4, kind)
	if isContrib {
		node = node.string(7, contribDomain)
	}
	var inputs []value
	for _, arg := range args {
		if a, ok := arg.(attr); ok {
			node = node.bytes(5, a.encode())
		} else {
			inputs = append(inputs, arg.(value))
		}
	}
	// ONNX allows absent inputs at the end, but with them ModernBERT's graph crashes ONNX Runtime on CUDA.
	for len(inputs) > 0 && inputs[len(inputs)-1] == "" {
		inputs = inputs[:len(inputs)-1]
	}
	for _, input := range inputs {
		node = node.string(1, string(input))
	}
	w.graph = w.graph.bytes(1, node)
}

func (a attr) encode() message {
	const kindField, kindFloat, kindInt, kindInts = 20, 1, 2, 7
	m := message{}.string(1, a.name)
	switch v := a.value.(type) {
	case float32:
		m = protowire.AppendFixed32(protowire.AppendTag(m, 2, protowire.Fixed32Type), math.Float32bits(v))
		return m.int(kindField, kindFloat)
	case []int:
		for _, element := range v {
			m = m.int(8, element)
		}
		return m.int(kindField, kindInts)
	case elemType:
		return m.int(3, int(v)).int(kindField, kindInt)
	default:
		return m.int(3, v.(int)).int(kindField, kindInt)
	}
}

func (w *writer) initializer(kind elemType, dims []int, content message) value {
	name := w.name("constant")
	tensor := content.int(2, int(kind)).string(8, string(name))
	for _, dim := range dims {
		tensor = tensor.int(1, dim)
	}
	w.graph = w.graph.bytes(5, tensor)
	return name
}

func (w *writer) inline(kind elemType, raw []byte, dims ...int) value {
	return w.initializer(kind, dims, message{}.bytes(9, raw))
}

// ints is a list of int64, such as a shape or axes.
func (w *writer) ints(values ...int) value {
	var raw []byte
	for _, v := range values {
		raw = binary.LittleEndian.AppendUint64(raw, uint64(v))
	}
	return w.inline(typeInt64, raw, len(values))
}

func (w *writer) scalarInt(v int) value {
	return w.inline(typeInt32, binary.LittleEndian.AppendUint32(nil, uint32(v)))
}

func (w *writer) scalar(v float32) value {
	return w.inline(typeFloat32, encodeFloats(typeFloat32, []float32{v}))
}

// external adds a constant that lives in the weights file. produce calls write with its bytes, in as many pieces as
// it likes.
func (w *writer) external(kind elemType, dims []int, produce func(write func([]byte))) value {
	write := func(raw []byte) {
		_, _ = w.data.Write(raw)
		w.written += len(raw)
	}
	const alignment = 64 // ONNX Runtime maps the file and computes from it in place
	write(make([]byte, -w.written&(alignment-1)))
	offset := w.written
	produce(write)

	var content message
	for _, entry := range [][2]string{
		{"location", weightsFile}, {"offset", strconv.Itoa(offset)}, {"length", strconv.Itoa(w.written - offset)},
	} {
		content = content.bytes(13, message{}.string(1, entry[0]).string(2, entry[1]))
	}
	return w.initializer(kind, dims, content.int(14, 1))
}

func encodeFloats(kind elemType, values []float32) []byte {
	if kind == typeFloat32 {
		return messages.NewTensor(values).Data
	}
	raw := make([]byte, 0, 2*len(values))
	for _, v := range values {
		half := float16.Fromfloat32(v)
		if half.IsInf(0) {
			fail(ErrPrecision, "the model has a weight of %g, which fp16 cannot hold: use --precision fp32", v)
		}
		raw = binary.LittleEndian.AppendUint16(raw, half.Bits())
	}
	return raw
}

// valueInfo describes an input or an output. Each dimension is a name or a size.
func valueInfo(name string, kind elemType, dims ...any) message {
	var shape message
	for _, dim := range dims {
		if size, ok := dim.(int); ok {
			shape = shape.bytes(1, message{}.int(1, size))
		} else {
			shape = shape.bytes(1, message{}.string(2, dim.(string)))
		}
	}
	tensorType := message{}.int(1, int(kind)).bytes(2, shape)
	return message{}.string(1, name).bytes(2, message{}.bytes(1, tensorType))
}

// model encodes the finished graph.
func (w *writer) model(opset int, inputs []message, output message) []byte {
	const irVersion = 10
	graph := w.graph.string(2, "stoker")
	for _, input := range inputs {
		graph = graph.bytes(11, input)
	}
	return message{}.int(1, irVersion).string(2, "stoker").
		bytes(8, message{}.string(1, "").int(2, opset)).
		bytes(8, message{}.string(1, contribDomain).int(2, 1)).
		bytes(7, graph.bytes(12, output))
}
