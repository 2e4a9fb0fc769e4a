package tokenize

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A tokenizerClass is one of transformers 5's. It keeps only the vocabulary of tokenizer.json, and builds the rest
// from its own defaults and tokenizer_config.json.
type tokenizerClass struct {
	names      []string // the first is its own; the others differ in nothing that matters here
	modelTypes []string
	kind       string
	vocabulary string // the file that serves without tokenizer.json, if any
	specials   map[string]string
	// prepare, if set, changes the folder's settings before tokens are added.
	prepare func(f *folder)
	// renumber, if set, gives the vocabulary by id, in which a SentencePiece model's pieces are looked up.
	renumber func(f *folder, pieces []string) []string
	// build sets the normalizer, the splitter, the layout and the decoder. id looks up a special token by its role.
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
		kind:       kindWordPiece, vocabulary: "vocab.txt", specials: bertSpecials,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useBertWords(t, f)
			t.layout = bertLayout(id("cls_token"), id("sep_token"))
			return nil
		},
	},
	{
		names: []string{"MPNetTokenizer"}, modelTypes: []string{"mpnet"},
		kind: kindWordPiece, vocabulary: "vocab.txt", specials: angledSpecials("[UNK]"),
		prepare: letMaskTakeSpaces,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useBertWords(t, f)
			t.layout = robertaLayout(id("cls_token"), id("sep_token"), true, false)
			return nil
		},
	},
	{
		names: []string{"RobertaTokenizer", "BartTokenizer"}, modelTypes: []string{"roberta", "bart"},
		kind: kindBPE, vocabulary: "vocab.json", specials: robertaSpecials,
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			prefixSpace := useByteLevelWords(t, f)
			t.layout = robertaLayout(id("cls_token"), id("sep_token"), orTrue(f.settings.TrimOffsets), prefixSpace)
			return nil
		},
	},
	{
		names: []string{"GPT2Tokenizer"}, modelTypes: []string{"gpt2"},
		kind: kindBPE, vocabulary: "vocab.json",
		specials: map[string]string{"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useByteLevelWords(t, f)
			return useSavedLayout(t, f, id)
		},
	},
	{
		names: []string{"Qwen2Tokenizer"}, modelTypes: []string{"qwen2", "qwen3", "qwen2_vl"},
		kind: kindBPE, vocabulary: "vocab.json",
		specials: map[string]string{"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			if useByteLevelWords(t, f) {
				return unsupported("setting", "add_prefix_space for Qwen2Tokenizer")
			}
			t.normalizer, t.splitter = normalizer{forms["NFC"].run}, patternSplitter(1)
			return useSavedLayout(t, f, id)
		},
	},
	{
		names: []string{"LlamaTokenizer"}, kind: kindBPE, vocabulary: "tokenizer.model",
		specials: map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useFallbackBytes(t, f, "")
			prefixed := orTrue(f.settings.AddPrefixSpace)
			if prefixed {
				t.decoder = append(t.decoder, stripEach(" ", 1, 0))
			}
			t.splitter = unsplitMetaspace(spaceMarker, prefixed)
			t.splitter.marksOnlyFirst = !f.settings.Legacy
			return useSavedLayout(t, f, id)
		},
	},
	{
		names: []string{"GemmaTokenizer"}, modelTypes: []string{"gemma", "gemma2"}, kind: kindBPE,
		specials: map[string]string{
			"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>",
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			useFallbackBytes(t, f, f.specials.named["unk_token"].Content)
			t.normalizer, t.splitter = normalizer{replace(regexp.MustCompile(" "), spaceMarker)}, splitter{next: wholeText}
			return useSavedLayout(t, f, id)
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
		names: []string{"T5Tokenizer"}, modelTypes: []string{"t5", "mt5"}, kind: kindUnigram, vocabulary: "spiece.model",
		specials: map[string]string{"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
		prepare: func(f *folder) {
			count := *cmp.Or(f.settings.ExtraIDs, new(uint16(100)))
			sentinel := func(i uint16) string { return fmt.Sprintf("<extra_id_%d>", i) }
			for i := range count {
				f.specials.extra = append(f.specials.extra, bareToken(sentinel(i)))
				if !f.hasDefinition {
					f.model.addScored(sentinel(count-1-i), 0)
				}
			}
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			eos := slot{id: id("eos_token")}
			t.layout = layout{single: template{{text: 1}, eos}, pair: template{{text: 1}, eos, {text: 2}, eos}}
			return useSentencePieceWords(t, f, 2, true)
		},
	},
	clipClass,
}

// savedAsIs are the model types for which transformers distrusts the class that a folder names.
var savedAsIs = []string{"modernbert", "mistral", "llava", "llava_next", "smolvlm", "phi3"}

// findClass chooses as AutoTokenizer does. It returns nil where tokenizer.json is to be taken as it is.
func (f *folder) findClass(name, modelType string) *tokenizerClass {
	name = strings.TrimSuffix(name, "Fast")
	switch {
	case f.hasDefinition && slices.Contains(savedAsIs, modelType):
		return nil
	case modelType == "qwen2", name == "MT5Tokenizer" && !f.hasDefinition:
		name = ""
	case name == "LlamaTokenizer" && f.definition.Decoder != nil && f.definition.Decoder.Type == "ByteLevel":
		return nil // that class would drop every space; transformers makes this exception only for some hub ids
	}
	classes := tokenizerClasses
	if !f.hasDefinition {
		classes = slices.Concat(classes, sentencePieceClasses)
	}
	for i, c := range classes {
		if slices.Contains(c.names, name) || name == "" && slices.Contains(c.modelTypes, modelType) {
			return &classes[i]
		}
	}
	return nil
}

func bareToken(content string) configuredToken {
	tok := configuredToken{bare: true}
	tok.Content, tok.Special = content, true
	return tok
}

func letMaskTakeSpaces(f *folder) {
	if mask := f.specials.named["mask_token"]; mask.bare {
		mask.Lstrip = true
		f.specials.named["mask_token"] = mask
	}
}

func useBertWords(t *Tokenizer, f *folder) {
	t.normalizer = bertNormalizer(true, orTrue(f.settings.ChineseChars), orTrue(f.settings.LowerCase), f.settings.StripAccents)
	t.splitter, t.idle = splitter{next: nextBertWord}, space|letter|number
	t.decoder = wordPieceDecoder("##", true)
	f.model.unknown, f.model.subwordPrefix, f.model.maxWordRunes = f.specials.named["unk_token"].Content, "##", 100
}

func useByteLevelWords(t *Tokenizer, f *folder) (prefixSpace bool) {
	prefixSpace = *cmp.Or(f.settings.AddPrefixSpace, new(false))
	t.splitter, t.decoder = byteLevelSplitter(prefixSpace), decoder{decodeByteLevel}
	f.model.unknown, f.model.byteFallback, f.model.fuseUnknown, f.model.ignoreMerges = "", false, false, false
	return prefixSpace
}

func useFallbackBytes(t *Tokenizer, f *folder, unknown string) {
	t.decoder = decoder{replaceInEach(spaceMarker, " "), decodeFallbackBytes, joinWith("")}
	f.model.unknown, f.model.byteFallback, f.model.fuseUnknown, f.model.ignoreMerges = unknown, true, true, false
}

// useSavedLayout takes the post-processor of tokenizer.json. Only without that file do the settings count.
func useSavedLayout(t *Tokenizer, f *folder, id func(string) int32) error {
	if !f.hasDefinition {
		t.layout = endsLayout(&f.settings, id("bos_token"), id("eos_token"))
	}
	return t.layout.apply(f.definition.PostProcessor)
}

func useSentencePieceWords(t *Tokenizer, f *folder, unknownID int, prepend bool) (err error) {
	t.splitter, t.idle = metaspaceSplitter(spaceMarker, true, prepend), space
	t.decoder = metaspaceDecoder(spaceMarker, prepend)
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
	if t.splitter.marksOnlyFirst && len(t.normalizer) > 0 { // which could move a text's start
		return unsupported("pre-tokenizer", "Metaspace with prepend_scheme first, after a normalizer")
	}
	t.decoder, t.decoderErr = newDecoder(f.definition.Decoder)
	return t.layout.apply(f.definition.PostProcessor)
}
