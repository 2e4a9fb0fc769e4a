package tokenize

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A tokenizerClass is one of transformers 5's. It keeps only the vocabulary of tokenizer.json, and builds the rest
// from its own defaults and tokenizer_config.json.
type tokenizerClass struct {
	names      []string // the first is its own; the others differ in nothing that matters here
	modelTypes []string
	kind       string
	specials   map[string]string
	// prepare, if set, changes the folder's settings before tokens are added.
	prepare func(f *folder)
	// build sets the normalizer, the splitter and the layout. id looks up a special token by its role.
	build func(t *Tokenizer, f *folder, id func(role string) int32) error
}

var (
	bertSpecials = map[string]string{
		"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
	}
	robertaSpecials = angledSpecials("<unk>")
)

func angledSpecials(unknown string) map[string]string {
	return map[string]string{
		"bos_token": "<s>", "eos_token": "</s>", "unk_token": unknown, "sep_token": "</s>", "pad_token": "<pad>",
		"cls_token": "<s>", "mask_token": "<mask>",
	}
}

var tokenizerClasses = []tokenizerClass{
	{
		names:      []string{"BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer"},
		modelTypes: []string{"bert", "distilbert", "electra", "mobilebert", "nomic_bert"},
		kind:       kindWordPiece, specials: bertSpecials,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useBertWords(t, f)
			t.layout = bertLayout(id("cls_token"), id("sep_token"))
			return nil
		},
	},
	{
		names: []string{"MPNetTokenizer"}, modelTypes: []string{"mpnet"},
		kind: kindWordPiece, specials: angledSpecials("[UNK]"),
		prepare: func(f *folder) {
			if mask := f.specials.named["mask_token"]; mask.bare {
				mask.Lstrip = true
				f.specials.named["mask_token"] = mask
			}
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useBertWords(t, f)
			t.layout = robertaLayout(id("cls_token"), id("sep_token"), true, false)
			return nil
		},
	},
	{
		names: []string{"RobertaTokenizer", "BartTokenizer"}, modelTypes: []string{"roberta", "bart"},
		kind: kindBPE, specials: robertaSpecials,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			prefixSpace := useByteLevelWords(t, f)
			t.layout = robertaLayout(id("cls_token"), id("sep_token"), orTrue(f.settings.TrimOffsets), prefixSpace)
			return nil
		},
	},
	{
		names: []string{"GPT2Tokenizer"}, modelTypes: []string{"gpt2"},
		kind:     kindBPE,
		specials: map[string]string{"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useByteLevelWords(t, f)
			if bos := id("bos_token"); f.settings.AddBOS && !f.hasDefinition {
				t.layout.single = template{{id: bos}, {text: 1}}
				t.layout.pair = template{{id: bos}, {text: 1}, {id: bos, typeID: 1}, {text: 2, typeID: 1}}
			}
			return t.layout.apply(f.definition.PostProcessor)
		},
	},
	{
		names: []string{"XLMRobertaTokenizer"}, modelTypes: []string{"xlm-roberta"},
		kind: kindUnigram, specials: robertaSpecials,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			t.layout = robertaLayout(id("bos_token"), id("eos_token"), false, false)
			return useSentencePieceWords(t, f, 3, orTrue(f.settings.AddPrefixSpace))
		},
	},
	{
		names: []string{"T5Tokenizer"}, modelTypes: []string{"t5"},
		kind: kindUnigram, specials: map[string]string{"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
		prepare: func(f *folder) {
			for i := range *cmp.Or(f.settings.ExtraIDs, new(uint16(100))) {
				f.specials.extra = append(f.specials.extra, bareToken(fmt.Sprintf("<extra_id_%d>", i)))
			}
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			eos := slot{id: id("eos_token")}
			t.layout = layout{single: template{{text: 1}, eos}, pair: template{{text: 1}, eos, {text: 2}, eos}}
			return useSentencePieceWords(t, f, 2, true)
		},
	},
}

// findClass chooses as AutoTokenizer does. It returns nil where tokenizer.json is to be taken as it is.
func findClass(name, modelType string) *tokenizerClass {
	if modelType == "modernbert" { // transformers distrusts the class that these name
		return nil
	}
	for i, c := range tokenizerClasses {
		if slices.Contains(c.names, strings.TrimSuffix(name, "Fast")) || name == "" && slices.Contains(c.modelTypes, modelType) {
			return &tokenizerClasses[i]
		}
	}
	return nil
}

func bareToken(content string) configuredToken {
	tok := configuredToken{bare: true}
	tok.Content = content
	return tok
}

func useBertWords(t *Tokenizer, f *folder) {
	t.normalizer = bertNormalizer(true, orTrue(f.settings.ChineseChars), orTrue(f.settings.LowerCase), f.settings.StripAccents)
	t.splitter, t.idle = splitter{next: nextBertWord}, space|letter|number
	f.model.unknown, f.model.subwordPrefix, f.model.maxWordRunes = f.specials.named["unk_token"].Content, "##", 100
}

func useByteLevelWords(t *Tokenizer, f *folder) (prefixSpace bool) {
	prefixSpace = *cmp.Or(f.settings.AddPrefixSpace, new(false))
	t.splitter = byteLevelSplitter(prefixSpace)
	f.model.unknown = ""
	return prefixSpace
}

func useSentencePieceWords(t *Tokenizer, f *folder, unknownID int, prepend bool) (err error) {
	t.splitter, t.idle = metaspaceSplitter("▁", true, prepend), space
	f.model.unknownID = unknownID
	if outer := f.definition.Normalizer; outer != nil {
		for _, c := range append([]*component{outer}, outer.Normalizers...) {
			if c != nil && c.Type == "Precompiled" {
				t.normalizer, err = newNormalizer(c)
				break
			}
		}
	}
	return err
}

// useDefinition builds what tokenizer.json says, for a folder with no class of the above.
func useDefinition(t *Tokenizer, f *folder, _ func(string) int32) (err error) {
	if t.normalizer, err = newNormalizer(f.definition.Normalizer); err != nil {
		return err
	}
	if t.splitter, err = newSplitter(f.definition.PreTokenizer); err != nil {
		return err
	}
	return t.layout.apply(f.definition.PostProcessor)
}
