package graph

import (
	"context"
	"os"
	"path/filepath"

	"github.com/stoker/stoker/internal/model/weights"
)

// model is a request with its folders open.
type model struct {
	Request
	arch architecture
	// At most one of encoder and generator is set, and neither for an encoder of images.
	encoder   encoder
	generator generator
	// folders are the model's own, and then one for each Dense module.
	folders []folder
}

func (m *model) inputs() []port {
	inputs := []string{InputIDs, AttentionMask}
	if m.encoder != nil && m.encoder.dimensions().tokenTypes > 1 {
		inputs = append(inputs, TokenTypeIDs)
	}
	if m.Pooling.ExcludePrompt {
		inputs = append(inputs, PoolingMask)
	}
	if m.Target.Packed {
		return append(tokenPorts(inputs...), packingPorts()...)
	}
	return tokenPorts(inputs...)
}

func tokenPorts(names ...string) (ports []port) {
	for _, name := range names {
		ports = append(ports, port{name, typeInt32, []any{"rows", "length"}})
	}
	return ports
}

func (m *model) writeImageEncoder(ctx context.Context, w *weightsWriter) map[string][]byte {
	whole := newParams(ctx, m.folders[0].files)
	graph := m.imageGraph(newBuilder(w, m.Target, m.Precision), whole)
	whole.requireAllUsed()
	return map[string][]byte{graphFile: graph}
}

func (m *model) writeCaptionEncoder(ctx context.Context, w *weightsWriter) map[string][]byte {
	b, whole, t := newBuilder(w, m.Target, m.Precision), newParams(ctx, m.folders[0].files), m.arch.caption(m.folders[0].config)
	vectors := t.embed(b, whole)
	whole.requireAllUsed()
	return map[string][]byte{graphFile: b.model(b.Opset, m.inputs(), b.output(vectors, Output, typeFloat32, "rows", t.projected))}
}

func (m *model) imageGraph(b *builder, whole params) []byte {
	features := m.arch.see(b, m.folders[0].config, whole, m.Request)
	return b.model(b.Opset, m.arch.imageInputs, b.output(features, Output, typeFloat32, "rows", "width"))
}

func (m *model) writeTextEncoder(ctx context.Context, w *weightsWriter) map[string][]byte {
	b := newBuilder(w, m.Target, m.Precision)
	if s := m.encoder.dimensions(); m.arch.generator == nil { // a decoder's heads have a size of their own
		s.requireEvenHeads()
		m.folders[0].config.only("head_dim", float64(s.width/s.heads))
	}

	body := newParams(ctx, m.folders[0].files)
	if m.arch.vocabulary == wordEmbeddings && setting(m.folders[0].config, true, "tie_word_embeddings") {
		body.tie(wordEmbeddings, "embeddings.LayerNorm.weight", "predictions.decoder.weight", "lm_head.decoder.weight", "vocab_projector.weight")
	}
	body = body.find(m.arch.vocabulary)
	whole, _ := body.parent()
	body.ignore("pooler.dense.", "embeddings.token_type_ids")
	whole.ignore(m.arch.pretraining...)

	var result value
	var width int
	switch {
	case m.Head == Embedding:
		result, width = m.embedding(ctx, b, body)
	case m.Verdict != nil:
		result, width = m.verdict(b, body), 1
	default:
		result, width = m.logits(b, body)
	}
	body.requireAllUsed()

	dims := []any{"rows", width}
	if m.Head == Token || m.Head == Span {
		result, dims = b.byRow(result, width), []any{"rows", "length", width}
	}
	return map[string][]byte{graphFile: b.model(b.Opset, m.inputs(), b.output(result, Output, typeFloat32, dims...))}
}

// folder is a config.json and the weights beside it.
type folder struct {
	configJSON []byte
	config     config
	files      *weights.Files
}

func (m *model) open() {
	dirs := []string{m.Dir}
	for _, dense := range m.Dense {
		dirs = append(dirs, dense.Dir)
	}
	for i, dir := range dirs {
		data, err := os.ReadFile(filepath.Join(dir, "config.json"))
		check(err)
		c, err := parseConfig(data)
		check(err)
		if i == 0 {
			m.read(c)
		}
		files, err := weights.Open(dir, setting(c, "", "transformers_weights"))
		check(err)
		if m.folders = append(m.folders, folder{data, c, files}); i == 0 && m.Adapter != "" {
			check(files.Adapt(m.Adapter))
		}
	}
}

// read finds the part of the architecture that the head runs.
func (m *model) read(c config) {
	m.arch = architectureOf(c)
	name := setting(c, "", "model_type")
	switch {
	case m.Head == Generation && m.arch.generator == nil:
		fail(ErrUnsupported, "%s does not generate text", name)
	case m.Head == Generation:
		m.generator = m.arch.generator(c)
	case m.Caption && m.arch.caption == nil, m.arch.caption != nil && m.Head != Embedding:
		fail(ErrUnsupported, "%s is not built with that head", name)
	case m.arch.read != nil:
		m.encoder = m.arch.read(c)
	case m.arch.generator != nil:
		fail(ErrUnsupported, "%s is built for generating text only", name)
	}
}

func (m *model) close() {
	for _, f := range m.folders {
		f.files.Close()
	}
}
