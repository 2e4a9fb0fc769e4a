package tokenize

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sugarme/tokenizer"

	"github.com/stoker/stoker/internal/model/pyjson"
)

// Files are the names that Load may read in a model folder. None is needed in every folder.
var Files = []string{
	"config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
	"vocab.txt", "vocab.json", "merges.txt", "spiece.model", "tokenizer.model",
}

// FallbackFiles are those that Load may also read where there is no tokenizer.json.
var FallbackFiles = []string{"spm.model", "source.spm", "sentencepiece.bpe.model"}

// Load builds the tokenizer of a model folder, and refuses one that it could not run exactly.
func Load(dir string) (*Tokenizer, error) {
	loadUnicode()
	f := &folder{dir: dir, digest: sha256.New()}
	var t *Tokenizer
	err := f.read()
	if err == nil {
		t, err = f.build()
	}
	if err != nil {
		return nil, fmt.Errorf("load the tokenizer in %s: %w", dir, err)
	}
	return t, nil
}

// folder is what a model's files say about its tokenizer.
type folder struct {
	dir    string
	digest hash.Hash
	err    error // the first from reading a file

	className, modelType string
	class                *tokenizerClass
	settings             settings
	specials             specialTokens
	listsExtraTokens     bool // which then replace those of a SentencePiece model
	definition           definition
	hasDefinition        bool
	model                *modelSpec
	added                map[int64]tokenizer.TokenConfig
}

// file returns a file's content, or nil if it is absent or could not be read.
func (f *folder) file(name string) []byte {
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			f.err = cmp.Or(f.err, err)
		}
		return nil
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if name != "config.json" { // only the class that it implies matters
		fmt.Fprintln(f.digest, name, len(data))
		f.digest.Write(data)
	}
	return data
}

// decode reads a JSON file into each target, and says whether the file is there.
func (f *folder) decode(name string, targets ...any) bool {
	data := f.file(name)
	if data == nil {
		return false
	}
	if strings.HasSuffix(name, "config.json") {
		data = pyjson.Standard(data)
	}
	for _, target := range targets {
		if err := json.Unmarshal(data, target); err != nil {
			f.err = cmp.Or(f.err, fmt.Errorf("%s is malformed (%w): save or download it again", name, err))
		}
	}
	return true
}

func (f *folder) read() (err error) {
	var config struct {
		ModelType string `json:"model_type"`
		Class     string `json:"tokenizer_class"`
	}
	var fields map[string]json.RawMessage
	f.decode("config.json", &config)
	f.decode("tokenizer_config.json", &f.settings, &fields)
	className := cmp.Or(f.settings.Class, config.Class)
	f.className, f.modelType = className, config.ModelType
	// transformers has no reader for SigLIP's tokenizer.json.
	f.hasDefinition = className != "SiglipTokenizer" && f.decode("tokenizer.json", &f.definition)
	f.class, f.listsExtraTokens = f.findClass(className, config.ModelType), listsExtraTokens(fields)
	f.readTokens(fields)
	switch {
	case f.err != nil:
		return f.err
	case f.settings.SplitSpecialTokens:
		return unsupported("setting", "split_special_tokens")
	case !f.hasDefinition:
		return f.readVocabulary(cmp.Or(className, config.ModelType))
	}
	if f.model, err = parseModel(f.definition.Model); err == nil && f.class != nil && f.class.kind != f.model.kind {
		return fmt.Errorf("tokenizer.json holds a %s model, but transformers would load it as %s, which is %s: "+
			`set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json`, f.model.kind, f.class.names[0], f.class.kind)
	}
	return err
}

// readTokens gathers the added and special tokens. The two older files count only without added_tokens_decoder.
func (f *folder) readTokens(fields map[string]json.RawMessage) {
	f.specials.named = map[string]configuredToken{}
	if f.class != nil {
		fmt.Fprintln(f.digest, f.class.names[0])
		for role, content := range f.class.specials {
			f.specials.named[role] = bareToken(content)
		}
	}
	f.specials.merge(fields)
	f.added = map[int64]tokenizer.TokenConfig{}
	for id, tok := range f.settings.AddedTokens {
		f.added[id] = tok.TokenConfig
	}
	if f.settings.AddedTokens != nil {
		return
	}
	listed := f.specials.extra // transformers does not take the next file's list for special in added_tokens.json
	var specialFields map[string]json.RawMessage
	f.decode("special_tokens_map.json", &specialFields)
	f.specials.merge(specialFields)
	var ids map[string]int64
	f.decode("added_tokens.json", &ids)
	for content, id := range ids {
		special := f.specials.hasRole(content) || slices.ContainsFunc(listed, func(tok configuredToken) bool { return tok.Content == content })
		f.added[id] = tokenizer.TokenConfig{Content: content, Normalized: !special, Special: special}
	}
	for _, tok := range f.definition.AddedTokens {
		f.added[tok.Id] = tok
	}
}

// readVocabulary reads the files that came before tokenizer.json.
func (f *folder) readVocabulary(name string) error {
	const cure = "write one with AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)"
	if f.class == nil || f.class.vocabulary == "" {
		return fmt.Errorf("there is no tokenizer.json, which %s needs: %s", cmp.Or(name, "a model of no stated type"), cure)
	}
	f.model = &modelSpec{kind: f.class.kind}
	var vocab map[string]any
	var merges []any
	needed := f.class.vocabulary
	switch needed {
	case "vocab.txt":
		vocab = map[string]any{}
		for id, line := range lines(f.file(needed)) {
			vocab[line] = float64(id)
		}
	case "vocab.json":
		needed = "vocab.json with merges.txt"
		if data := f.file("merges.txt"); data != nil {
			f.decode("vocab.json", &vocab)
			for _, line := range lines(data) {
				if !strings.HasPrefix(line, "#version") && line != "" {
					merges = append(merges, line)
				}
			}
		}
	default:
		if data := f.file(needed); data != nil {
			return f.readSentencePiece(needed, data)
		}
	}
	if f.err == nil && len(vocab) == 0 {
		return fmt.Errorf("there is neither tokenizer.json nor %s: %s", needed, cure)
	}
	return cmp.Or(f.err, f.model.setVocabulary(vocab), f.model.setMerges(merges))
}

func lines(data []byte) (all []string) {
	for line := range strings.Lines(string(data)) {
		all = append(all, strings.TrimRightFunc(line, unicode.IsSpace))
	}
	return all
}
