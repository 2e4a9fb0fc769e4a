package tokenize

import (
	"cmp"
	"encoding/hex"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sugarme/tokenizer"
)

func (f *folder) addTokens() *addedVocabulary {
	if f.class != nil && f.class.prepare != nil {
		f.class.prepare(f)
	}
	v := &addedVocabulary{
		modelIDs: f.model.ids, special: map[string]bool{}, tokens: map[string]tokenizer.TokenConfig{},
		next: int64(max(len(f.model.ids), len(f.model.scores))),
	}
	if f.class == nil {
		for _, tok := range f.definition.AddedTokens {
			v.add(tok)
		}
	}
	add := func(tok tokenizer.TokenConfig) {
		tok.Special = tok.Special || f.specials.hasRole(tok.Content)
		v.add(tok)
	}
	for _, id := range slices.Sorted(maps.Keys(f.added)) {
		add(f.added[id])
	}
	for _, tok := range f.specials.inOrder() {
		if _, known := v.tokens[tok.Content]; !known {
			add(tok)
		}
	}
	return v
}

func (f *folder) build() (t *Tokenizer, err error) {
	added := f.addTokens()
	id := func(role string) int32 { return added.id(f.specials.named[role].Content) }
	t = &Tokenizer{
		layout: plainLayout(), cache: &wordCache{seed: maphash.MakeSeed()},
		vocabulary: added, padID: id("pad_token"), unknownID: id("unk_token"),
		cleanUp: f.settings.CleanUp, mayCleanUp: f.model.kind != kindBPE || f.settings.CleanUpBPE,
		fingerprint: hex.EncodeToString(f.digest.Sum(nil)),
	}
	t.named = map[string]string{}
	for role, token := range f.specials.named {
		if token.Content != "" {
			t.named[role] = token.Content
		}
	}
	t.scanners.New = func() any { return &scanner{Tokenizer: t} }
	build := useDefinition
	if f.class != nil {
		build = f.class.build
	}
	if err := build(t, f, id); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(t.layout.pair, func(s slot) bool { return s.id < 0 }) {
		return nil, errors.New("a special token that goes around every text is null: set it in tokenizer_config.json")
	}
	if t.model, err = f.model.build(t.splitter); err != nil {
		return nil, err
	}
	t.names, t.marksSubwords = f.model.names, f.model.subwordPrefix != ""
	var raw, normalized []tokenizer.TokenConfig
	for _, tok := range added.inOrder() {
		if !tok.Normalized {
			raw = append(raw, tok)
		} else if tok.Content = t.normalizer.apply(tok.Content); tok.Content != "" {
			normalized = append(normalized, tok)
		}
		t.names = withName(t.names, int(tok.Id), tok.Content)
	}
	t.rawTokens, t.normalizedTokens = newAddedTokens(raw), newAddedTokens(normalized)
	if len(normalized) > 0 {
		t.idle = 0 // one of them could be anywhere in a run
	}
	if t.rawTokens.overlap() || t.normalizedTokens.overlap() {
		return nil, unsupported("added token", "rstrip beside tokens that start with a space")
	}
	// transformers writes 1e30 for no limit.
	if limit := cmp.Or(f.settings.ModelMaxLength, f.settings.MaxLen); limit > 0 && limit < math.MaxInt32 {
		t.modelMaxLength = int(limit)
	}
	t.languages = f.languages(t)
	direction, _ := f.definition.Truncation["direction"].(string)
	t.truncateLeft = strings.EqualFold(cmp.Or(f.settings.TruncationSide, direction), "left")
	return t, nil
}

// addedVocabulary gives added tokens their ids as Hugging Face does: the model's if it has one, else the next free.
// The id written beside a token only decides its turn.
type addedVocabulary struct {
	modelIDs map[string]int
	special  map[string]bool
	tokens   map[string]tokenizer.TokenConfig
	next     int64
}

func (v *addedVocabulary) add(tok tokenizer.TokenConfig) {
	if tok.Content == "" {
		return
	}
	if tok.Id = int64(v.id(tok.Content)); tok.Id < 0 {
		tok.Id = v.next
	}
	v.tokens[tok.Content], v.next = tok, max(v.next, tok.Id+1)
	if tok.Special {
		v.special[tok.Content] = true
	}
}

func (v *addedVocabulary) id(name string) int32 {
	if tok, ok := v.tokens[name]; ok {
		return int32(tok.Id)
	}
	if id, ok := v.modelIDs[name]; ok && name != "" {
		return int32(id)
	}
	return -1
}

func (v *addedVocabulary) inOrder() []tokenizer.TokenConfig {
	return slices.SortedFunc(maps.Values(v.tokens), func(a, b tokenizer.TokenConfig) int { return cmp.Compare(a.Id, b.Id) })
}
