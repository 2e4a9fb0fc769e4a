package weights

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// AdapterConfig and one of AdapterForms are what PEFT saves.
const AdapterConfig = "adapter_config.json"

// AdapterForms are in the order in which PEFT prefers them.
var AdapterForms = []string{"adapter_model.safetensors", "adapter_model.bin"}

type loraConfig struct {
	Type         string             `json:"peft_type"`
	Base         string             `json:"base_model_name_or_path"`
	Alpha        float64            `json:"lora_alpha"`
	AlphaPattern map[string]float64 `json:"alpha_pattern"`
	RootOfRank   bool               `json:"use_rslora"`
	Init         any                `json:"init_lora_weights"`
}

// unmerged are the settings with which an adapter is more than the product of two matrices.
var unmerged = strings.Fields(`use_dora lora_bias use_qalora use_bdlora layer_replication trainable_token_indices target_parameters
	alora_invocation_tokens arrow_config loftq_config kasa_config velora_config monteclora_config`)

const mergeCure = "save the model after merge_and_unload(), and use that folder"

func readLoRA(path string) (c loraConfig, err error) {
	var all map[string]json.RawMessage
	c.Alpha = 8
	data, err := os.ReadFile(path)
	if err == nil {
		err = errors.Join(json.Unmarshal(data, &c), json.Unmarshal(data, &all))
	}
	if err != nil {
		return c, err
	}
	if c.Type != "LORA" {
		return c, fmt.Errorf("it is of the kind %q, and only LoRA is merged: %s", c.Type, mergeCure)
	}
	for _, key := range unmerged {
		if !slices.Contains([]string{"", "null", "false", "{}", "[]"}, string(all[key])) {
			return c, fmt.Errorf("it sets %s, which stoker does not follow: %s", key, mergeCure)
		}
	}
	if init, _ := c.Init.(string); !slices.Contains([]string{"", "gaussian", "eva", "orthogonal"}, init) {
		return c, fmt.Errorf("it was begun with %q, which changes the base model too: %s", init, mergeCure)
	}
	return c, nil
}

// scale follows PEFT, in which a key of alpha_pattern is a regular expression for the end of a module's name.
func (c loraConfig) scale(module string, rank int) (float32, error) {
	var alphas []float64
	for key, alpha := range c.AlphaPattern {
		if matched, err := regexp.MatchString(`^(.*\.)?(`+key+`)$`, module); err != nil {
			return 0, fmt.Errorf("alpha_pattern: %w", err)
		} else if matched {
			alphas = append(alphas, alpha)
		}
	}
	if alphas = append(slices.Compact(alphas), c.Alpha); len(alphas) > 2 {
		return 0, fmt.Errorf("several keys of alpha_pattern match %s: keep one", module)
	}
	if c.RootOfRank {
		return float32(alphas[0] / math.Sqrt(float64(rank))), nil
	}
	return float32(alphas[0] / float64(rank)), nil
}

var loraTensor = regexp.MustCompile(`^(.*)\.lora_(embedding_)?([AB])(\.weight)?$`)

// Adapt makes the tensors read as they are once a PEFT LoRA is merged. Digest then covers its files too.
func (c *Files) Adapt(dir string) error {
	if err := c.adapt(dir); err != nil {
		return fmt.Errorf("cannot merge the adapter in %s: %w", dir, err)
	}
	return nil
}

func (c *Files) adapt(dir string) error {
	settings, err := readLoRA(filepath.Join(dir, AdapterConfig))
	if err != nil {
		return err
	}
	form := slices.IndexFunc(AdapterForms, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
	adapter := &Files{Tensors: map[string]Tensor{}}
	if err = adapter.add(filepath.Join(dir, AdapterForms[max(form, 0)])); err == nil {
		_, err = adapter.open(filepath.Join(dir, AdapterConfig))
	}
	if c.files = append(c.files, adapter.files...); err != nil {
		return err
	}
	if len(adapter.Tensors) == 0 {
		return errors.New("it has no tensors")
	}
	// Whole tensors come first, since a pair may apply to one of them.
	names := slices.Sorted(maps.Keys(adapter.Tensors))
	for _, whole := range []bool{true, false} {
		for _, full := range names {
			name := strings.TrimPrefix(full, "base_model.model.")
			switch parts := loraTensor.FindStringSubmatch(name); {
			case parts == nil && whole:
				target := strings.Replace(name, ".base_layer.", ".", 1)
				c.Tensors[cmp.Or(c.target(target), target)] = adapter.Tensors[full]
			case parts != nil && !whole && parts[3] == "A":
				other := strings.TrimSuffix(full, "A"+parts[4]) + "B" + parts[4]
				if err := c.merge(settings, parts[1], adapter.Tensors[full], adapter.Tensors[other], parts[2] != ""); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// target finds a module's tensor, whose file may name the modules around it otherwise. It unties the head from the
// embeddings, since PEFT changes only one of them.
func (c *Files) target(name string) string {
	const head, table = "lm_head.weight", "embed_tokens.weight"
	if (strings.HasSuffix(name, head) || strings.HasSuffix(name, table)) && c.find(head) == "" {
		if shared := cmp.Or(c.find(table), c.find("shared.weight"), c.find("wte.weight")); shared != "" {
			c.Tensors[head] = c.Tensors[shared]
		}
	}
	return c.find(name)
}

func (c *Files) find(name string) (found string) {
	if _, there := c.Tensors[name]; there {
		return name
	}
	plain := func(name string) string { return strings.ReplaceAll("."+name, ".model.", ".") }
	for other := range c.Tensors {
		if a, b := plain(name), plain(other); strings.HasSuffix(a, b) || strings.HasSuffix(b, a) {
			if found != "" {
				return ""
			}
			found = other
		}
	}
	return found
}

func (c *Files) merge(settings loraConfig, module string, a, b Tensor, embedding bool) error {
	name := c.target(module + ".weight")
	t := c.Tensors[name]
	if name == "" || len(a.Shape) != 2 || len(b.Shape) != 2 || a.Shape[0] != b.Shape[1] || a.Shape[0] == 0 {
		return fmt.Errorf("it changes %s, which is not a linear layer or a table of this model. It was made for %q", module, settings.Base)
	}
	// A table, and GPT-2's layers, are stored with their inputs first.
	u := &update{a: make([]float32, a.Len()), b: make([]float32, b.Len()), rank: a.Shape[0], transposed: embedding || conv1D.MatchString(module)}
	want := []int{b.Shape[0], a.Shape[1]}
	if u.transposed {
		slices.Reverse(want)
	}
	if !slices.Equal(t.Shape, want) {
		return fmt.Errorf("its %s has the shape %v, and the model's %v. It was made for %q", module, want, t.Shape, settings.Base)
	}
	var err error
	u.scale, err = settings.scale(module, u.rank)
	t.update = u
	c.Tensors[name] = t
	return errors.Join(err, a.Read(u.a, 0), b.Read(u.b, 0))
}

var conv1D = regexp.MustCompile(`\bh\.\d+\.(attn|mlp)\.c_(attn|proj|fc)$`)

// An update is scale × b × a, or its transpose.
type update struct {
	a, b       []float32
	rank       int
	scale      float32
	transposed bool
}

// addTo changes the elements from start on, of a matrix with that many columns.
func (u *update) addTo(values []float32, start, columns int) {
	inputs := len(u.a) / u.rank
	for len(values) > 0 {
		row, from := start/columns, start%columns
		piece := values[:min(len(values), columns-from)]
		for r := range u.rank {
			if u.transposed {
				for i := range piece {
					piece[i] += u.scale * u.a[r*inputs+row] * u.b[(from+i)*u.rank+r]
				}
				continue
			}
			factor := u.scale * u.b[row*u.rank+r]
			for i, a := range u.a[r*inputs+from:][:len(piece)] {
				piece[i] += factor * a
			}
		}
		values, start = values[len(piece):], start+len(piece)
	}
}
