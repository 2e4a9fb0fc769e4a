package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stoker/stoker/internal/model/graph"
)

// Dense is a Dense module.
type Dense struct {
	Dir        string `json:"-"`
	In         int    `json:"in_features"`
	Out        int    `json:"out_features"`
	Bias       bool   `json:"bias"`
	Activation string `json:"activation_function"`
	Residual   bool   `json:"use_residual"`
}

// module is an entry of modules.json.
type module struct {
	Path string `json:"path"`
	Type string `json:"type"`
}

// kind is the module's class. Release 5.4 moved the classes to other packages, and kept their names.
func (m module) kind() string {
	if !strings.HasPrefix(m.Type, "sentence_transformers.") {
		return m.Type
	}
	return m.Type[strings.LastIndex(m.Type, ".")+1:]
}

func listModules(dir string) ([]module, error) {
	var modules []module
	if _, err := readJSON(filepath.Join(dir, modulesFile), &modules); err != nil {
		return nil, err
	}
	for _, m := range modules {
		if m.Path != "" && !filepath.IsLocal(m.Path) {
			return nil, fmt.Errorf("%s names %q, which is outside the model's folder", modulesFile, m.Path)
		}
	}
	return modules, nil
}

// readModules accepts Transformer, Pooling, any number of Dense, and Normalize, in that order.
func (s *Sentence) readModules(dir string, modules []module) error {
	pooled := false
	for i, m := range modules {
		var err error
		config := filepath.Join(dir, m.Path, "config.json")
		switch kind := m.kind(); {
		case kind == "Transformer" && i == 0, kind == "Dropout" && i > 0:
		case kind == "Pooling" && i > 0 && !pooled && !s.CrossEncoder:
			pooled = true
			err = s.readPooling(config)
		case kind == "LogitScore" && i == 1 && s.CrossEncoder:
			err = s.readLogitScore(config)
		case kind == "Dense" && pooled && !s.Normalize:
			dense := Dense{Dir: filepath.Dir(config), Bias: true, Activation: "torch.nn.modules.activation.Tanh"}
			var names featureNames
			err = readSettings(config, &struct {
				*Dense
				*featureNames
			}{&dense, &names})
			if err = cmp.Or(err, names.check(config)); err == nil && (dense.In <= 0 || dense.Out <= 0) {
				err = fmt.Errorf("%s is missing, or lacks in_features and out_features", config)
			}
			s.Dense = append(s.Dense, dense)
		case kind == "Normalize" && pooled:
			s.Normalize = true
			var names featureNames
			if m.Path != "" {
				err = cmp.Or(readSettings(config, &names), names.check(config))
			}
		default:
			return fmt.Errorf("%s has %s at place %d, and stoker knows only Transformer, Pooling, Dense and Normalize, in that order",
				modulesFile, m.Type, i)
		}
		if err != nil {
			return err
		}
	}
	if !pooled && !s.CrossEncoder {
		return fmt.Errorf("%s has no Pooling module", modulesFile)
	}
	return nil
}

func (s *Sentence) readLogitScore(path string) error {
	var file struct {
		True  *int `json:"true_token_id"`
		False *int `json:"false_token_id"`
	}
	if err := readSettings(path, &file, "module_input_name"); err != nil {
		return err
	}
	if file.True == nil {
		return fmt.Errorf("%s is missing, or lacks true_token_id", path)
	}
	if s.Verdict = []int{*file.True}; file.False != nil {
		s.Verdict = append(s.Verdict, *file.False)
	}
	return nil
}

// featureNames say what a module reads and writes.
type featureNames struct {
	Input  string `json:"module_input_name"`
	Output string `json:"module_output_name"`
}

func (n *featureNames) check(path string) error {
	for _, name := range []string{n.Input, n.Output} {
		if name != "" && name != "sentence_embedding" {
			return fmt.Errorf("%s: the module works on %q, and stoker knows only \"sentence_embedding\"", path, name)
		}
	}
	return nil
}

var poolingModes = []graph.Mode{graph.CLS, graph.Max, graph.Mean, graph.MeanSqrtLen, graph.WeightedMean, graph.LastToken}

func (s *Sentence) readPooling(path string) error {
	file := struct {
		Width         int             `json:"embedding_dimension"`
		OldWidth      int             `json:"word_embedding_dimension"`
		Modes         json.RawMessage `json:"pooling_mode"`
		IncludePrompt bool            `json:"include_prompt"`
		CLS           bool            `json:"pooling_mode_cls_token"`
		Max           bool            `json:"pooling_mode_max_tokens"`
		Mean          bool            `json:"pooling_mode_mean_tokens"`
		MeanSqrtLen   bool            `json:"pooling_mode_mean_sqrt_len_tokens"`
		WeightedMean  bool            `json:"pooling_mode_weightedmean_tokens"`
		LastToken     bool            `json:"pooling_mode_lasttoken"`
	}{IncludePrompt: true}
	if err := readSettings(path, &file); err != nil {
		return err
	}
	if cmp.Or(file.Width, file.OldWidth) == 0 {
		return fmt.Errorf("%s is missing, or lacks the embedding's dimension", path)
	}
	var modes []graph.Mode
	switch {
	case file.Modes == nil:
		for i, on := range []bool{file.CLS, file.Max, file.Mean, file.MeanSqrtLen, file.WeightedMean, file.LastToken} {
			if on {
				modes = append(modes, poolingModes[i])
			}
		}
	case json.Unmarshal(file.Modes, &modes) != nil:
		modes = []graph.Mode{graph.Mode(strings.Trim(string(file.Modes), `"`))}
	}
	for _, mode := range modes {
		if !slices.Contains(poolingModes, mode) {
			return fmt.Errorf("%s: stoker does not know the pooling mode %q", path, mode)
		}
	}
	if len(modes) > 0 {
		s.Pooling.Modes = modes
	}
	s.Pooling.ExcludePrompt = !file.IncludePrompt
	return nil
}
