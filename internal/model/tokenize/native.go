package tokenize

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// This file has the classes for folders that hold a SentencePiece model and no tokenizer.json.

var sentencePieceClasses = []tokenizerClass{
	{
		names: []string{"DebertaV2Tokenizer"}, modelTypes: []string{"deberta-v2"}, kind: kindUnigram, vocabulary: "spm.model",
		specials: map[string]string{
			"bos_token": "[CLS]", "eos_token": "[SEP]", "unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]",
			"cls_token": "[CLS]", "mask_token": "[MASK]",
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			if f.settings.SplitByPunctuation {
				return unsupported("setting", "split_by_punct")
			}
			if *cmp.Or(f.settings.LowerCase, new(false)) {
				t.normalizer = normalizer{characterMap{lower: upper}.step()}
			}
			t.normalizer = append(t.normalizer, replace(regexp.MustCompile(spacePatterns[`\s{2,}|[\n\r\t]`]), " "), forms["NFC"].run, strip(false, true))
			t.splitter, t.decoder = metaspaceSplitter(spaceMarker, false, true), metaspaceDecoder(spaceMarker, true)
			t.layout, f.model.unknownID = bertLayout(id("cls_token"), id("sep_token")), int(id("unk_token"))
			return nil
		},
	},
	{
		names: []string{"MarianTokenizer"}, modelTypes: []string{"marian"}, kind: kindUnigram, vocabulary: "source.spm",
		specials: map[string]string{"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
		renumber: func(f *folder, _ []string) []string {
			names := f.listedVocabulary()
			for _, name := range names {
				if strings.HasPrefix(name, ">>") && strings.HasSuffix(name, "<<") { // it names the language to write in
					var code configuredToken
					code.Content = name
					f.specials.extra = append(f.specials.extra, code)
				}
			}
			return names
		},
		build: useNativePieces,
	},
	{
		names: []string{"M2M100Tokenizer"}, modelTypes: []string{"m2m_100"}, kind: kindUnigram, vocabulary: "sentencepiece.bpe.model",
		specials: map[string]string{"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
		renumber: func(f *folder, _ []string) []string {
			codes := m2m100Languages
			if f.settings.LanguageCodes == "wmt21" {
				codes = wmt21Languages
			}
			return append(f.listedVocabulary(), f.special(codes, "__")...)
		},
		build: useNativePieces,
	},
	{
		names: []string{"MBart50Tokenizer"}, kind: kindUnigram, vocabulary: "sentencepiece.bpe.model", specials: robertaSpecials,
		renumber: func(f *folder, pieces []string) []string {
			const control = 3 // pieces, in whose place fairseq has four
			return slices.Concat([]string{"<s>", "<pad>", "</s>", "<unk>"}, pieces[min(control, len(pieces)):], f.special(mbart50Languages, ""), []string{"<mask>"})
		},
		prepare: letMaskTakeSpaces,
		// transformers converts this one, and then a space at the end of a text is a token.
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			t.layout = closedLayout(id("eos_token"))
			err := useSentencePieceWords(t, f, int(id("unk_token")), true)
			t.normalizer = append(t.normalizer, replace(regexp.MustCompile("  +"), " "))
			t.splitter, t.idle = metaspaceSplitter(spaceMarker, false, true), 0
			return err
		},
	},
	{
		names: []string{"SiglipTokenizer"}, modelTypes: []string{"siglip"}, kind: kindUnigram, vocabulary: "spiece.model",
		specials: map[string]string{"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "</s>"},
		renumber: func(_ *folder, pieces []string) []string { return pieces },
		prepare: func(f *folder) {
			for role, tok := range f.specials.named {
				tok.Lstrip, tok.Rstrip = tok.Lstrip || tok.bare, tok.Rstrip || tok.bare
				f.specials.named[role] = tok
			}
		},
		build: func(t *Tokenizer, f *folder, id func(string) int32) error {
			err := useNativePieces(t, f, id)
			t.splitter.marksOnlyFirst = true
			t.normalizer = slices.Insert(t.normalizer, 0, replace(regexp.MustCompile(`[[:punct:]]`), ""), replace(pythonSpace, " "))
			if orTrue(f.settings.LowerCase) {
				t.normalizer = slices.Insert(t.normalizer, 0, lowerFinalSigmas, characterMap{lower: upper}.step())
			}
			return err
		},
	},
}

// These are near enough to Unicode's Cased and Case_Ignorable, which Go lacks.
const cased, caseless = `\p{Lu}\p{Ll}\p{Lt}`, `\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:·’`

var (
	finalSigma  = regexp.MustCompile(`[` + cased + `][` + caseless + `]*(Σ)[` + caseless + `]*(?:[^` + cased + caseless + `]|$)`)
	pythonSpace = regexp.MustCompile(anySpace + `|[\x1c-\x1f]`)
)

// lowerFinalSigmas is what Python's lower does beyond single characters.
func lowerFinalSigmas(c *chunk) {
	for _, found := range finalSigma.FindAllSubmatchIndex(c.text, -1) {
		copy(c.text[found[2]:], "ς")
	}
}

// listedVocabulary is vocab.json, by id.
func (f *folder) listedVocabulary() []string {
	var vocab map[string]any
	listed := modelSpec{}
	f.decode("vocab.json", &vocab)
	f.err = cmp.Or(f.err, listed.setVocabulary(vocab))
	return listed.names
}

// special makes a control token of each code, between marks.
func (f *folder) special(codes, mark string) (tokens []string) {
	for code := range strings.FieldsSeq(codes) {
		tokens = append(tokens, mark+code+mark)
		f.specials.extra = append(f.specials.extra, bareToken(mark+code+mark))
	}
	return tokens
}

// useNativePieces follows the SentencePiece library, which transformers calls for these classes.
func useNativePieces(t *Tokenizer, f *folder, id func(string) int32) (err error) {
	if f.settings.SeparateVocabularies {
		return unsupported("setting", "separate_vocabs")
	}
	t.layout, t.splitter = closedLayout(id("eos_token")), splitter{marker: spaceMarker, next: nextBetweenSpaces}
	t.decoder = decoder{replaceInEach(spaceMarker, " "), decodeFallbackBytes, func(tokens []string) []string {
		return append(tokens[:0], strings.TrimSpace(strings.Join(tokens, "")))
	}}
	f.model.unknownID = int(id("unk_token"))
	if table := f.definition.Normalizer; table != nil {
		t.normalizer, err = newCharsmap(table.Charsmap, (*charsmap).byLongestKey)
	}
	return err
}

// closedLayout is A B </s>.
func closedLayout(eos int32) layout {
	return layout{single: template{{text: 1}, {id: eos}}, pair: template{{text: 1}, {text: 2}, {id: eos}}}
}

// nextBetweenSpaces knows no white space but U+0020. The charsmap has turned into that whatever else should part words.
func nextBetweenSpaces(text []byte, at int, fresh bool) word {
	rest := bytes.TrimLeft(text[at:], " ")
	body, _, _ := bytes.Cut(rest, []byte(" "))
	start := len(text) - len(rest)
	return word{start: start, body: start, end: start + len(body), marked: fresh || start > at}
}

// renumbered cuts words as a SentencePiece model does, and looks the pieces up in another vocabulary.
type renumbered struct {
	cutter  model
	ids     map[string]int
	unknown int32
	// bytes, if set, has the tokens that spell an unknown character.
	bytes []int32
}

func newRenumbered(spec *modelSpec, words splitter) (model, error) {
	cutter, err := spec.cutter.build(words)
	r := &renumbered{cutter: cutter, ids: spec.ids, unknown: int32(spec.unknownID)}
	if bytes := newCharacterAlphabet(spec).fallback[:]; slices.Min(bytes) >= 0 {
		r.bytes = bytes
	}
	return r, err
}

func (r *renumbered) cut(word []byte, work *workspace) {
	r.cutter.cut(word, work)
	start, cut := int32(0), slices.Clone(work.pieces)
	work.pieces = work.pieces[:0]
	for _, p := range cut {
		switch id, listed := r.ids[string(word[start:p.end])]; {
		case listed:
			work.pieces = append(work.pieces, piece{int32(id), p.end})
		case r.bytes == nil:
			work.pieces = append(work.pieces, piece{r.unknown, p.end})
		default:
			for at := start; at < p.end; at++ {
				work.pieces = append(work.pieces, piece{r.bytes[word[at]], at + 1})
			}
		}
		start = p.end
	}
}

func (r *renumbered) fuses(id int32) bool { return id == r.unknown }
