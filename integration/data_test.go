package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stoker/stoker/internal/data/bucket"
	"github.com/stoker/stoker/internal/testenv"
)

// writeRows makes a CSV file of id and text, with texts that all differ and vary in length.
func writeRows(t *testing.T, rows int) string {
	t.Helper()
	words := strings.Fields("the parcel came late and my card was charged twice but support replied in one day with a full refund")
	random := rand.New(rand.NewPCG(1, 2))
	csv := []byte("id,text\n")
	for id := range rows {
		csv = fmt.Appendf(csv, "%d,%d", id, id)
		for range random.IntN(8) {
			csv = append(append(csv, ' '), words[random.IntN(len(words))]...)
		}
		csv = append(csv, '\n')
	}
	path := scratch(t, "rows.csv")
	must(t, os.WriteFile(path, csv, 0o600))
	return path
}

// undisturbed is the JSON Lines output of `stoker run`.
func undisturbed(t *testing.T, input, model string, args ...string) string {
	t.Helper()
	path := scratch(t, "undisturbed.jsonl")
	start(t, command("stoker", append([]string{"run", input, "-o", path, "--model", model}, args...)...)).exits(0)
	return path
}

func scratch(t *testing.T, name string) string { return filepath.Join(t.TempDir(), name) }

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func readJSON(t *testing.T, path string, into any) {
	t.Helper()
	must(t, json.Unmarshal(readFile(t, path), into))
}

// dataRoot makes a folder that has the same rows under each of the names.
func dataRoot(t *testing.T, rows int, names ...string) string {
	t.Helper()
	root := t.TempDir()
	data := readFile(t, writeRows(t, rows))
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, name), data, 0o600))
	}
	return root
}

func upload(t *testing.T, dir, url string) {
	t.Helper()
	files, err := bucket.List(t.Context(), dir)
	must(t, err)
	for _, file := range files {
		must(t, bucket.WriteFile(t.Context(), bucket.Join(url, file.Name), readFile(t, file.Location)))
	}
}

// emptyCache has no graph yet, and shares the usual cache's ONNX Runtime.
func emptyCache(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Symlink(filepath.Join(testenv.Cache(t), "libraries"), filepath.Join(dir, "libraries")))
	return dir
}
