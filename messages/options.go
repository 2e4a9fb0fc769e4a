package messages

// Options are a job's choices about how its rows are computed. The zero value of each means the
// model's own default. A task refuses an option that does not apply to it.
type Options struct {
	// Prefix is put before every text.
	Prefix string `msgpack:"prefix,omitempty" json:"prefix,omitempty"`
	// PromptName picks a prefix from the model's config_sentence_transformers.json.
	PromptName string `msgpack:"prompt_name,omitempty" json:"prompt_name,omitempty"`
	// MaxLength is the most tokens that the model reads at once.
	MaxLength int `msgpack:"max_length,omitempty" json:"max_length,omitempty"`
	// Long says what happens to a longer text: "truncate" or "error".
	Long string `msgpack:"long,omitempty" json:"long,omitempty"`

	// Normalize scales embeddings to unit length, or leaves them as pooled.
	Normalize *bool `msgpack:"normalize,omitempty" json:"normalize,omitempty"`
	// Dimensions keeps an embedding's first values.
	Dimensions int `msgpack:"dimensions,omitempty" json:"dimensions,omitempty"`

	// TopK adds a column with this many of a classifier's best labels.
	TopK int `msgpack:"top_k,omitempty" json:"top_k,omitempty"`

	// Aggregation groups tokens into entities: "none", "simple", "first", "average" or "max".
	Aggregation string `msgpack:"aggregation,omitempty" json:"aggregation,omitempty"`
	// Stride is the number of tokens that neighbouring windows of a long text share.
	Stride *int `msgpack:"stride,omitempty" json:"stride,omitempty"`
}
