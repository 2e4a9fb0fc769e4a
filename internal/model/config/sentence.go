package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/stoker/stoker/internal/model/graph"
)

// Sentence is what the sentence-transformers files say. Without them it is only mean pooling, or for an image,
// its class token.
type Sentence struct {
	// HasModules says that the folder has a modules.json.
	HasModules   bool
	CrossEncoder bool
	// Activation is the torch class that a cross-encoder names for its scores.
	Activation string

	// Verdict is a LogitScore module: the token whose logit is the score, and perhaps one whose logit is taken off it.
	Verdict []int
	// Chat says that a cross-encoder's pair goes through its chat template, and OpensAnswer that this ends in a generation prompt.
	Chat, OpensAnswer bool

	Pooling   graph.Pooling
	Dense     []Dense
	Normalize bool
	// TruncateDim is the number of an embedding's values that the model was saved to keep, or 0 for all.
	TruncateDim int
	// Unsupported says why stoker cannot apply the modules itself. A graph that includes them can still run.
	Unsupported error

	Prompts       map[string]string
	DefaultPrompt string
	LowerCase     bool
	// MaxLength is the length limit in tokens, or 0 if the tokenizer has it.
	MaxLength int
}

const (
	modulesFile     = "modules.json"
	modelConfigFile = "config_sentence_transformers.json"
)

var transformerConfigFiles = []string{
	"sentence_bert_config.json", "sentence_roberta_config.json", "sentence_distilbert_config.json",
	"sentence_camembert_config.json", "sentence_albert_config.json", "sentence_xlm-roberta_config.json",
	"sentence_xlnet_config.json",
}

func readSentence(dir, encoderDir string, modules []module) (Sentence, error) {
	s := Sentence{HasModules: len(modules) > 0, Pooling: graph.Pooling{Modes: []graph.Mode{graph.Mean}}}
	if err := errors.Join(s.readModelConfig(dir), s.readTransformerConfig(encoderDir)); err != nil {
		return Sentence{}, err
	}
	if s.HasModules && s.Unsupported == nil {
		s.Unsupported = s.readModules(dir, modules)
	}
	return s, nil
}

func (s *Sentence) readModelConfig(dir string) error {
	var file struct {
		Type          string            `json:"model_type"`
		Prompts       map[string]string `json:"prompts"`
		DefaultPrompt string            `json:"default_prompt_name"`
		TruncateDim   int               `json:"truncate_dim"`
		Activation    string            `json:"activation_fn"`
	}
	path := filepath.Join(dir, modelConfigFile)
	if err := readSettings(path, &file, "__version__", "similarity_fn_name", "requirements"); err != nil {
		return err
	}
	s.CrossEncoder = file.Type == "CrossEncoder"
	if file.Type != "" && file.Type != "SentenceTransformer" && !s.CrossEncoder {
		s.Unsupported = fmt.Errorf("it is a %s, which stoker does not know", file.Type)
	}
	prompt, ok := file.Prompts[file.DefaultPrompt]
	if !ok && file.DefaultPrompt != "" {
		return fmt.Errorf("%s: the default prompt %q is not among its prompts", path, file.DefaultPrompt)
	}
	s.Prompts, s.DefaultPrompt, s.TruncateDim, s.Activation = file.Prompts, prompt, max(0, file.TruncateDim), file.Activation
	return nil
}

// processing is what a Transformer module passes to its tokenizer.
type processing struct {
	Chat struct {
		OpensAnswer bool `json:"add_generation_prompt"`
	} `json:"chat_template"`
}

func (p *processing) UnmarshalJSON(data []byte) error {
	type plain processing
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode((*plain)(p)); err != nil {
		return fmt.Errorf("processing_kwargs: %w", err)
	}
	return nil
}

func (s *Sentence) readTransformerConfig(dir string) error {
	// Loading options are harmless only when they ask for nothing but the model's own Python code.
	type loading struct {
		TrustRemoteCode bool `json:"trust_remote_code"`
	}
	var file struct {
		MaxLength  int    `json:"max_seq_length"`
		LowerCase  bool   `json:"do_lower_case"`
		Task       string `json:"transformer_task"`
		Output     string `json:"module_output_name"`
		Modalities struct {
			Text struct {
				Method string `json:"method"`
				Output string `json:"method_output_name"`
			} `json:"text"`
			Message *struct {
				Method string `json:"method"`
				Output string `json:"method_output_name"`
				Format string `json:"format"`
			} `json:"message"`
		} `json:"modality_config"`
		Processing    processing `json:"processing_kwargs"`
		ModelArgs     loading    `json:"model_args"`
		TokenizerArgs loading    `json:"tokenizer_args"`
		ConfigArgs    loading    `json:"config_args"`
	}
	for _, name := range slices.Backward(transformerConfigFiles) { // The first name has the last word.
		if err := readSettings(filepath.Join(dir, name), &file, "unpad_inputs"); err != nil {
			return err
		}
	}
	s.MaxLength, s.LowerCase = max(0, file.MaxLength), file.LowerCase

	usual := [4]string{"feature-extraction", "forward", "last_hidden_state", "token_embeddings"}
	if s.CrossEncoder {
		usual = [4]string{"sequence-classification", "forward", "logits", "scores"}
	}
	if s.CrossEncoder && file.Task == "text-generation" {
		usual = [4]string{file.Task, "forward", "logits", "causal_logits"}
	}
	s.Chat, s.OpensAnswer = file.Modalities.Message != nil, file.Processing.Chat.OpensAnswer
	if s.Chat && (!s.CrossEncoder || file.Modalities.Message.Format != "flat") {
		return errors.New("its Transformer module puts texts through a chat template, which stoker does only for a cross-encoder whose messages are plain text")
	}
	for i, value := range []string{file.Task, file.Modalities.Text.Method, file.Modalities.Text.Output, file.Output} {
		if value != "" && value != usual[i] && s.Unsupported == nil {
			s.Unsupported = fmt.Errorf("its Transformer module has %q where stoker knows only %q", value, usual[i])
		}
	}
	return nil
}

// readSettings reads a file, if it exists, and refuses a setting that into lacks, unless it is unset or harmless.
func readSettings(path string, into any, harmless ...string) error {
	var settings map[string]any
	if data, err := readJSON(path, &settings); data == nil {
		return err
	}
	maps.DeleteFunc(settings, func(name string, value any) bool {
		object, isObject := value.(map[string]any)
		return value == nil || (isObject && len(object) == 0) || slices.Contains(harmless, name)
	})
	data, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s has a setting that stoker does not know, and that could change the answer: %w", path, err)
	}
	return nil
}
