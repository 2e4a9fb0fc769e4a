package graph_test

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/stoker/stoker/internal/decode"
	"github.com/stoker/stoker/internal/graph"
)

// The field numbers of onnx.proto.
const (
	modelGraph, graphNode                          = 7, 1
	nodeInput, nodeOutput, nodeKind, nodeAttribute = 1, 2, 4, 5
	attrName, attrFloat, attrInt, attrGraph        = 1, 2, 3, 6
	attrType                                       = 20
)

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func intField(number protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), v)
}

// replaceFields puts what edit returns in place of each field of a number, and gives edit the field's content.
func replaceFields(message []byte, number protowire.Number, edit func([]byte) []byte) (edited []byte) {
	for len(message) > 0 {
		found, _, size := protowire.ConsumeField(message)
		whole := message[:size]
		if message = message[size:]; found == number {
			content, _ := protowire.ConsumeBytes(whole[protowire.SizeTag(number):])
			whole = edit(content)
		}
		edited = append(edited, whole...)
	}
	return edited
}

func encodeNode(kind, output string, attribute []byte, inputs ...string) []byte {
	node := slices.Concat(field(nodeKind, []byte(kind)), field(nodeOutput, []byte(output)), attribute)
	for _, input := range inputs {
		node = append(node, field(nodeInput, []byte(input))...)
	}
	return field(graphNode, node)
}

// withFP16Range makes a value that is cast to float32 infinite if fp16 could not have held it. The CPU provider computes
// fp16 graphs in float32 and drops such casts, so that nothing would overflow there.
func withFP16Range(graph []byte) []byte {
	toFloat := field(nodeAttribute, slices.Concat(field(attrName, []byte("to")), intField(attrInt, 1), intField(attrType, 2)))
	largest := protowire.AppendFixed32(protowire.AppendTag(nil, attrFloat, protowire.Fixed32Type), math.Float32bits(65504))
	largest = field(nodeAttribute, slices.Concat(field(attrName, []byte("value_float")), largest, intField(attrType, 1)))
	return replaceFields(graph, graphNode, func(node []byte) []byte {
		widens := false
		node = replaceFields(node, nodeAttribute, func(a []byte) []byte {
			a = field(nodeAttribute, replaceFields(a, attrGraph, func(body []byte) []byte { return field(attrGraph, withFP16Range(body)) }))
			widens = widens || slices.Equal(a, toFloat)
			return a
		})
		if !widens {
			return field(graphNode, node)
		}
		var y string
		node = replaceFields(node, nodeOutput, func(name []byte) []byte {
			y = string(name)
			return field(nodeOutput, []byte(y+" cast"))
		})
		return slices.Concat(
			field(graphNode, node),
			encodeNode("Constant", y+" largest", largest),
			encodeNode("Abs", y+" size", nil, y+" cast"),
			encodeNode("Less", y+" fits", nil, y+" size", y+" largest"),
			encodeNode("Cast", y+" one or zero", toFloat, y+" fits"),
			encodeNode("Div", y, nil, y+" cast", y+" one or zero"))
	})
}

// openInFP16 runs the CUDA graph on the CPU, with fp16's range.
func openInFP16(t *testing.T, req graph.Request) *decode.Model {
	req.CUDA, req.Precision = true, graph.FP16
	path := must(graph.Build(t.Context(), req)).Path
	limited := replaceFields(must(os.ReadFile(path)), modelGraph, func(g []byte) []byte { return field(modelGraph, withFP16Range(g)) })
	succeed(t, os.WriteFile(path, limited, 0o666))
	return openGenerator(t, req, "cpu")
}

// amplified multiplies bf16 tensors by powers of two, by adding to their exponents.
func amplified(t *testing.T, name string, doublings map[string]uint16) graph.Request {
	req := llamaNamed(name).request(t)
	editWeights(t, req.Dir, func(header object, data []byte) {
		for tensor, n := range doublings {
			offsets := header["model."+tensor+".weight"].(object)["data_offsets"].([]any)
			for at := int(offsets[0].(float64)); at < int(offsets[1].(float64)); at += 2 {
				binary.LittleEndian.PutUint16(data[at:], binary.LittleEndian.Uint16(data[at:])+n<<7)
			}
		}
	})
	return req
}

// Trained decoders have a few huge values, which a feed-forward layer writes into the residual stream.
func TestFP16SurvivesAHugeResidualStream(t *testing.T) {
	for _, name := range []string{"mistral", "gemma2"} {
		req := amplified(t, name, map[string]uint16{"layers.0.mlp.gate_proj": 10, "layers.0.mlp.up_proj": 10, "layers.0.mlp.down_proj": 4})
		want := firstLogits(t, openGenerator(t, req, "cpu"))
		requireSimilar(t, firstLogits(t, openInFP16(t, req)), want, graph.FP16)
	}
}

func TestFP16OverflowFailsTheRow(t *testing.T) {
	for _, name := range []string{"mistral", "gemma2"} {
		mlpNorm := map[string]string{"mistral": "post_attention_layernorm", "gemma2": "pre_feedforward_layernorm"}[name]
		for layer, norm := range map[string]string{
			"self_attn.q_proj": "input_layernorm", "self_attn.k_proj": "input_layernorm", "self_attn.v_proj": "input_layernorm",
			"self_attn.o_proj": "input_layernorm", "mlp.gate_proj": mlpNorm, "mlp.up_proj": mlpNorm,
		} {
			t.Run(name+" "+layer, func(t *testing.T) {
				requireOverflow(t, amplified(t, name, map[string]uint16{"layers.1." + layer: 14, "layers.1." + norm: 8}))
			})
		}
	}
	t.Run("capped logits", func(t *testing.T) {
		requireOverflow(t, amplified(t, "gemma2", map[string]uint16{"embed_tokens": 12, "norm": 10}))
	})
}

func requireOverflow(t *testing.T, req graph.Request) {
	t.Helper()
	for m, want := range map[*decode.Model]error{openGenerator(t, req, "cpu"): nil, openInFP16(t, req): decode.ErrNotFinite} {
		for i, result := range must(m.Generate(t.Context(), llamaReference().Rows[:2], llamaSettings(1))) {
			if !errors.Is(result.Err, want) {
				t.Errorf("row %d: got %v, %v; want the error %v", i, result.IDs, result.Err, want)
			}
		}
	}
}
