// Package onnx reads what a user's ONNX file declares, and puts the file in a form that the engine can load.
package onnx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stoker/stoker/messages"
)

// Field numbers from onnx.proto.
const (
	modelGraph = 7

	graphNode        = 1
	graphInitializer = 5
	graphInput       = 11
	graphOutput      = 12

	nodeAttribute = 5

	attributeTensor = 5
	attributeGraph  = 6

	tensorDims     = 1
	tensorType     = 2
	tensorName     = 8
	tensorExternal = 13

	entryKey   = 1
	entryValue = 2

	valueName = 1
	valueType = 2

	typeTensor  = 1
	typeElement = 1
)

// Element types from onnx.proto.
const (
	float32Type  = 1
	uint8Type    = 2
	int8Type     = 3
	int32Type    = 6
	int64Type    = 7
	boolType     = 9
	float16Type  = 10
	float64Type  = 11
	bfloat16Type = 16
)

var dtypes = map[uint64]messages.DType{
	float32Type: messages.Float32, uint8Type: messages.Uint8, int32Type: messages.Int32, int64Type: messages.Int64,
	boolType: messages.Bool, float16Type: messages.Float16, float64Type: messages.Float64,
}

var precisions = map[uint64]string{
	float32Type: "fp32", float16Type: "fp16", bfloat16Type: "bf16", float64Type: "fp64", int8Type: "int8", uint8Type: "int8",
}

// File is what an ONNX file declares.
type File struct {
	Path    string
	Inputs  []Input
	Outputs []string
	// External lists the files that hold its weights, relative to its folder.
	External []string
	// Precision is the number type of most of its weights.
	Precision string
}

// Input is a tensor that a graph must be given.
type Input struct {
	Name string
	// DType is empty for a type that cannot be fed.
	DType messages.DType
}

// Read parses the ONNX file at path.
func Read(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable ONNX file: %w", path, err)
	}
	f.Path = path
	return f, nil
}

type parser struct {
	err      error
	external []string
	weights  map[string]uint64 // the number of values in each precision
	constant map[string]bool
}

func parse(data []byte) (*File, error) {
	p := &parser{weights: map[string]uint64{}, constant: map[string]bool{}}
	graph := p.last(data, modelGraph).bytes
	p.graph(graph, 0)
	f := &File{Precision: precisions[float32Type]}
	for _, field := range p.fields(graph) {
		if field.number != graphInput && field.number != graphOutput {
			continue
		}
		name := string(p.last(field.bytes, valueName).bytes)
		tensor := p.last(p.last(field.bytes, valueType).bytes, typeTensor).bytes
		switch {
		case field.number == graphOutput:
			f.Outputs = append(f.Outputs, name)
		case !p.constant[name]: // Older exports list their weights as inputs too.
			f.Inputs = append(f.Inputs, Input{name, dtypes[p.last(tensor, typeElement).varint]})
		}
	}
	if p.err != nil {
		return nil, p.err
	}
	if len(f.Outputs) == 0 {
		return nil, errors.New("it has no graph with outputs")
	}
	slices.Sort(p.external)
	f.External = slices.Compact(p.external)
	for precision, count := range p.weights {
		if most := p.weights[f.Precision]; count > most || (count == most && precision < f.Precision) {
			f.Precision = precision
		}
	}
	return f, nil
}

// graph visits every tensor of a graph and of the graphs within it.
func (p *parser) graph(graph []byte, depth int) {
	const maxDepth = 32
	if depth > maxDepth {
		p.err = fmt.Errorf("its graphs nest deeper than %d levels", maxDepth)
		return
	}
	for _, field := range p.fields(graph) {
		switch field.number {
		case graphInitializer:
			p.constant[string(p.last(field.bytes, tensorName).bytes)] = true
			p.tensor(field.bytes)
		case graphNode:
			for _, attribute := range p.fields(field.bytes) {
				if attribute.number == nodeAttribute {
					p.tensor(p.last(attribute.bytes, attributeTensor).bytes)
					p.graph(p.last(attribute.bytes, attributeGraph).bytes, depth+1)
				}
			}
		}
	}
}

func (p *parser) tensor(tensor []byte) {
	count := uint64(1)
	for _, field := range p.fields(tensor) {
		switch {
		case field.number == tensorDims && field.bytes == nil:
			count *= field.varint
		case field.number == tensorExternal && string(p.last(field.bytes, entryKey).bytes) == "location":
			location := string(p.last(field.bytes, entryValue).bytes)
			if !filepath.IsLocal(location) {
				p.err = fmt.Errorf("it keeps weights in %q, which is outside its folder", location)
			}
			p.external = append(p.external, filepath.Clean(location))
		}
	}
	if precision, ok := precisions[p.last(tensor, tensorType).varint]; ok {
		p.weights[precision] += count
	}
}

type field struct {
	number protowire.Number
	varint uint64
	bytes  []byte
}

// fields splits a message. A malformed one sets p.err.
func (p *parser) fields(message []byte) []field {
	var fields []field
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			p.err = fmt.Errorf("it is cut short, or is not ONNX at all, such as a Git LFS pointer (%w)", protowire.ParseError(size))
			return nil
		}
		f := field{number: number}
		_, _, tagSize := protowire.ConsumeTag(message)
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(message[tagSize:])
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(message[tagSize:])
		}
		fields, message = append(fields, f), message[size:]
	}
	return fields
}

// last returns the value of a field that is not repeated, or the zero field.
func (p *parser) last(message []byte, number protowire.Number) field {
	for _, f := range slices.Backward(p.fields(message)) {
		if f.number == number {
			return f
		}
	}
	return field{}
}
