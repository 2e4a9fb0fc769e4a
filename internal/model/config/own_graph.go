package config

import (
	"slices"

	"github.com/stoker/stoker/internal/model/graph"
)

// The architectures that the first release built, with what of them gives vectors or logits.
var (
	firstEncoders = []string{"bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert", "nomic_bert"}
	firstOthers   = []string{
		"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "t5", "mt5",
		"vit", "dinov2", "idefics3", "smolvlm", "paligemma", "llava_next", "qwen2_vl",
	}
)

func (c *Config) builtByFirstRelease() bool {
	return slices.Contains(firstEncoders, c.Type) || slices.Contains(firstOthers, c.Type)
}

// keepsOwnGraph says that the first release ran the model from a graph among its files. That is still the default, since
// a checkpoint holds the fingerprint of what ran.
func (m *Model) keepsOwnGraph() bool {
	c := &m.Config
	builtThen := c.builtByFirstRelease() && c.Head != graph.Span && (c.Head != graph.Sequence || slices.Contains(firstEncoders, c.Type))
	return !builtThen && !c.Images && (c.Head != graph.Generation || m.Sentence.HasModules) &&
		(len(m.present(m.encoder, usualGraphs...)) > 0 || len(m.graphs()) == 1)
}

// forExport forgets what only building the architecture tells, where the first release did not know it. The default
// task and the length limit of an exported graph follow from that, and are in its fingerprint.
func (c *Config) forExport() {
	if c.heads != nil && !c.builtByFirstRelease() && !c.Images {
		c.heads, c.Source, c.Positions, c.Width = nil, false, c.statedPositions, c.statedWidth
		c.Head, c.namedHead = c.head(), c.head()
	}
}
