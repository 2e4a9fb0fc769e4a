package tokenize

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sugarme/tokenizer"
)

// settings is tokenizer_config.json.
type settings struct {
	Class                string                    `json:"tokenizer_class"`
	ModelMaxLength       float64                   `json:"model_max_length"`
	MaxLen               float64                   `json:"max_len"`
	TruncationSide       string                    `json:"truncation_side"`
	LowerCase            *bool                     `json:"do_lower_case"`
	StripAccents         *bool                     `json:"strip_accents"`
	ChineseChars         *bool                     `json:"tokenize_chinese_chars"`
	AddPrefixSpace       *bool                     `json:"add_prefix_space"`
	TrimOffsets          *bool                     `json:"trim_offsets"`
	AddBOS               bool                      `json:"add_bos_token"`
	AddEOS               bool                      `json:"add_eos_token"`
	Legacy               bool                      `json:"legacy"`
	CleanUp              bool                      `json:"clean_up_tokenization_spaces"`
	CleanUpBPE           bool                      `json:"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"`
	SplitSpecialTokens   bool                      `json:"split_special_tokens"`
	SplitByPunctuation   bool                      `json:"split_by_punct"`
	SeparateVocabularies bool                      `json:"separate_vocabs"`
	SourceLanguage       string                    `json:"src_lang"`
	LanguageCodes        string                    `json:"language_codes"`
	LegacyLanguages      bool                      `json:"legacy_behaviour"`
	ExtraIDs             *uint16                   `json:"extra_ids"`
	AddedTokens          map[int64]configuredToken `json:"added_tokens_decoder"`
}

// configuredToken is written as a string, or as an object that also says how to match it.
type configuredToken struct {
	tokenizer.TokenConfig
	bare bool // written as a string
}

func (t *configuredToken) UnmarshalJSON(data []byte) error {
	if t.bare = data[0] != '{'; t.bare {
		t.Special = true
		return json.Unmarshal(data, &t.Content)
	}
	return json.Unmarshal(data, &t.TokenConfig)
}

// roles are the keys of the usual special tokens, in the order in which new ones get their ids.
var roles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// specialTokens gathers what the class, tokenizer_config.json and special_tokens_map.json call special.
type specialTokens struct {
	named map[string]configuredToken
	extra []configuredToken
}

// merge takes the tokens from one file's top-level fields. Fields of other shapes, such as add_bos_token, are not tokens.
func (s *specialTokens) merge(fields map[string]json.RawMessage) {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		var one configuredToken
		var list []configuredToken
		var named map[string]configuredToken
		switch value := fields[key]; {
		case strings.HasSuffix(key, "_token") && json.Unmarshal(value, &one) == nil:
			s.named[key] = one
		case key != "additional_special_tokens" && key != "extra_special_tokens":
		case json.Unmarshal(value, &list) == nil:
			s.extra = append(s.extra, list...)
		case json.Unmarshal(value, &named) == nil:
			maps.Copy(s.named, named)
		}
	}
}

// hasRole says whether a token is one of the named ones, which are special whatever else is said of them.
func (s *specialTokens) hasRole(content string) bool {
	for _, tok := range s.named {
		if tok.Content == content {
			return true
		}
	}
	return false
}

// listsExtraTokens says whether tokenizer_config.json has a list of further special tokens, be it null.
func listsExtraTokens(fields map[string]json.RawMessage) bool {
	list, ok := fields["extra_special_tokens"]
	if !ok {
		list, ok = fields["additional_special_tokens"]
	}
	return ok && list[0] != '{'
}

func (s *specialTokens) inOrder() []tokenizer.TokenConfig {
	var tokens []tokenizer.TokenConfig
	for _, key := range slices.Concat(roles, slices.Sorted(maps.Keys(s.named))) {
		tokens = append(tokens, s.named[key].TokenConfig)
	}
	for _, tok := range s.extra {
		tokens = append(tokens, tok.TokenConfig)
	}
	return tokens
}
