package gpuworker

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/stoker/stoker/internal/model"
	"github.com/stoker/stoker/messages"
)

// describer returns a handler that reads the model's configs when it is first asked.
func (d *desk) describer(ctx context.Context) nats.MsgHandler {
	var known *messages.Description
	return func(msg *nats.Msg) {
		if known == nil {
			var err error
			if known, err = d.describe(ctx); err != nil {
				_ = msg.Respond(messages.Fail(messages.Internal, "cannot describe the model: %v", err).Encode(messages.JSON))
				return
			}
		}
		_ = msg.Respond(known.Encode()) // a caller whose answer is lost times out
	}
}

func (d *desk) describe(ctx context.Context) (*messages.Description, error) {
	loaded, first := d.model(), d.servers[0]
	description := &messages.Description{
		Model: d.Source, Revision: d.Commit, Fingerprint: first.fingerprint, Task: loaded.Task(),
		MaxLength: windowLength(loaded), SliceTokens: first.SliceTokens, MaxRequests: d.maxRequests(),
	}
	// A bucket's configs need somewhere to land.
	cache, err := os.MkdirTemp("", "stoker-describe-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(cache)
	options, source := model.Options{CacheDir: cache}, d.Source
	if graph, ok := loaded.(interface {
		Precision() string
		GraphFile() string
	}); ok {
		description.Precision, options.ONNX = graph.Precision(), graph.GraphFile()
	}
	if d.Revision != "" {
		source += "@" + d.Revision
	}
	m, err := model.Open(ctx, source, options)
	if err != nil {
		return nil, err
	}
	switch description.Task {
	case "embed":
		for _, mode := range m.Sentence.Pooling.Modes {
			description.Pooling = append(description.Pooling, string(mode))
		}
	case "rerank":
		class := cmp.Or(m.Sentence.Activation, m.Config.Activation, "Sigmoid")
		description.Labels, description.Activation = m.Config.Labels, class[strings.LastIndex(class, ".")+1:]
	case "classify", "ner":
		description.Labels = m.Config.Labels
	}
	return description, nil
}

// windowLength is what the task keeps of a text longer than any model reads.
func windowLength(m Model) int {
	for _, paired := range []bool{false, true} {
		if prepare, err := m.For(messages.Options{}, paired); err == nil {
			if row, err := prepare(strings.Repeat("a ", 1<<17), "a"); err == nil {
				return len(row.Sequences[0].Windows[0])
			}
		}
	}
	return 0
}
