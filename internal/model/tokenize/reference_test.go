package tokenize_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stoker/stoker/internal/model/hub"
	"github.com/stoker/stoker/internal/model/tokenize"
	"github.com/stoker/stoker/internal/testenv"
)

// The expected values here come from reference/tokenizer_digests.py.

var transcriptsDir = flag.String("transcripts", "", "a folder written by reference/tokenizer_digests.py --transcripts")

const randomTexts = "testdata/random.jsonl"

func tinyDir(name string) string { return filepath.Join("testdata", "tokenizers", name) }

func load(t testing.TB, dir string) *tokenize.Tokenizer {
	t.Helper()
	tok, err := tokenize.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func tinyNames(t testing.TB) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(tinyDir(""))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode[T any](t testing.TB, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// readTexts returns a file's texts, and then each run of 200 joined into one.
func readTexts(t testing.TB, path string) []string {
	t.Helper()
	var texts, joined []string
	for line := range bytes.Lines(readFile(t, path)) {
		texts = append(texts, decode[struct{ Text string }](t, line).Text)
	}
	for run := range slices.Chunk(texts, 200) {
		joined = append(joined, strings.Join(run, ""))
	}
	return append(texts, joined...)
}

func describe(e tokenize.Encoding) string {
	var b strings.Builder
	for i, id := range e.IDs {
		typeID, special := int32(0), ""
		if e.TypeIDs != nil {
			typeID = e.TypeIDs[i]
		}
		if e.Special[i] {
			special = "*"
		}
		fmt.Fprintf(&b, "%d:%d:%d-%d%s ", id, typeID, e.Offsets[i].Start, e.Offsets[i].End, special)
	}
	if e.Truncated {
		b.WriteString("…")
	}
	return b.String()
}

// decodings are of a text's ids; of two in every three; and of scattered ids, some past the vocabulary.
func decodings(tok *tokenize.Tokenizer, ids []int32, seed int) []string {
	var broken, scattered []int32
	for k, id := range ids {
		if k%3 != 0 {
			broken = append(broken, id)
		}
	}
	for k := range seed % 16 {
		scattered = append(scattered, int32((seed*7919+k*k*104729)%(tok.VocabSize()+8)))
	}
	return []string{tok.Decode(ids), tok.Decode(broken), tok.Decode(scattered)}
}

// transcript encodes text i whole, truncated, paired with the next, and in windows, and decodes it.
func transcript(t *testing.T, tok *tokenize.Tokenizer, texts []string, i int) string {
	t.Helper()
	text, other := texts[i], texts[(i+1)%len(texts)]
	cut := tokenize.Options{MaxLength: 8 + i*7%61 + utf8.RuneCountInString(text)/8, Offsets: true}
	windows, err := tok.Windows(text, cut.MaxLength, i%5)
	if err != nil {
		t.Fatal(err)
	}
	whole := tok.Encode(text, tokenize.Options{Offsets: true})
	if plain := tok.Encode(text, tokenize.Options{}); !slices.Equal(plain.IDs, whole.IDs) {
		t.Errorf("text %d has other ids without offsets than with them: %+.200q", i, text)
	}
	var parts []string
	for _, e := range append([]tokenize.Encoding{whole, tok.Encode(text, cut), tok.EncodePair(text, other, cut)}, windows...) {
		parts = append(parts, describe(e))
	}
	return strings.Join(append(parts, decodings(tok, whole.IDs, i)...), "| ")
}

func hasDigest(line, digest string) bool {
	sum := sha256.Sum256([]byte(line))
	return strings.HasPrefix(hex.EncodeToString(sum[:]), digest)
}

func checkDigests(t *testing.T, tok *tokenize.Tokenizer, name, textsFile string) {
	t.Helper()
	byFile := decode[map[string]string](t, readFile(t, filepath.Join("testdata", "digests", name+".json")))
	texts, digests := readTexts(t, textsFile), strings.Fields(byFile[filepath.Base(textsFile)])
	if len(digests) != len(texts) {
		t.Fatalf("%d digests for the %d texts of %s", len(digests), len(texts), textsFile)
	}
	for i, want := range digests {
		if got := transcript(t, tok, texts, i); !hasDigest(got, want) {
			t.Fatalf("text %d of %s differs from the reference: %+.300q\ngot %.600s", i, textsFile, texts[i], got)
		}
	}
}

func TestRandomUnicodeMatchesReference(t *testing.T) {
	for _, name := range tinyNames(t) {
		t.Run(name, func(t *testing.T) { checkDigests(t, load(t, tinyDir(name)), name, randomTexts) })
	}
}

func TestModelFoldersGiveTheReferenceIDs(t *testing.T) {
	texts := readTexts(t, randomTexts)
	for name, digests := range decode[map[string]string](t, readFile(t, "testdata/id-digests.json")) {
		t.Run(name, func(t *testing.T) {
			dir := testenv.Tiny(name)
			if strings.Contains(name, "/") {
				testenv.NeedRealModels(t)
				if _, err := hub.Open(t.Context(), name, hub.Options{}); errors.Is(err, hub.ErrNotServed) {
					t.Skip(err) // not every mirror has it
				}
				dir = fetch(t, name)
			}
			tok, wanted := load(t, dir), strings.Fields(digests)
			for i, text := range texts {
				ids := tok.Encode(text, tokenize.Options{Offsets: true, Language: tok.Languages().Source}).IDs
				if got := strings.ReplaceAll(fmt.Sprint(ids), " ", ", "); wanted[i] != "-" && !hasDigest(got, wanted[i]) {
					t.Fatalf("text %d differs from the reference: %+.300q\ngot %.600s", i, text, got)
				}
			}
		})
	}
}

func TestTranscripts(t *testing.T) {
	if *transcriptsDir == "" {
		t.Skip("needs -transcripts")
	}
	files, _ := filepath.Glob(filepath.Join(*transcriptsDir, "*.json"))
	if len(files) == 0 {
		t.Fatalf("no transcripts in %s", *transcriptsDir)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			record := decode[struct {
				Folder, Texts string
				Lines         []string
			}](t, readFile(t, file))
			tok, texts, wrong := load(t, record.Folder), readTexts(t, record.Texts), 0
			for i, want := range record.Lines {
				got := transcript(t, tok, texts, i)
				if got == want {
					continue
				}
				if wrong++; wrong <= 2 {
					same := 0
					for same < min(len(got), len(want)) && got[same] == want[same] {
						same++
					}
					from := max(same-40, 0)
					t.Errorf("text %d, part %d: %+.200q\n got …%.120s\nwant …%.120s",
						i, strings.Count(got[:same], "|"), texts[i], got[from:], want[from:])
				}
			}
			t.Logf("%d of %d texts differ", wrong, len(texts))
		})
	}
}
