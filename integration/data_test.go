package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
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
	path := filepath.Join(t.TempDir(), "rows.csv")
	must(t, os.WriteFile(path, csv, 0o600))
	return path
}

// undisturbed is the JSON Lines output of `stoker run`.
func undisturbed(t *testing.T, input, model string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "undisturbed.jsonl")
	start(t, command("stoker", append([]string{"run", input, "-o", path, "--model", model}, args...)...)).exits(0)
	return path
}

func readJSONLines(t *testing.T, path string) []map[string]any {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	var rows []map[string]any
	for line := range bytes.Lines(data) {
		var row map[string]any
		must(t, json.Unmarshal(line, &row))
		rows = append(rows, row)
	}
	return rows
}

// requireSameOutput compares two JSON Lines files: the same rows in order, with numbers within 1e-5.
func requireSameOutput(t *testing.T, gotPath, wantPath string) {
	t.Helper()
	requireSameRows(t, readJSONLines(t, gotPath), readJSONLines(t, wantPath))
}

func requireSameRows(t *testing.T, got, want []map[string]any) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
	for i := range want {
		if !sameValue(got[i], want[i], 1e-5) {
			t.Fatalf("row %d is %v, want %v", i, got[i], want[i])
		}
	}
}

func sameValue(got, want any, tolerance float64) bool {
	switch want := want.(type) {
	case float64:
		got, ok := got.(float64)
		return ok && math.Abs(got-want) <= tolerance
	case []any:
		got, ok := got.([]any)
		ok = ok && len(got) == len(want)
		for i := 0; ok && i < len(want); i++ {
			ok = sameValue(got[i], want[i], tolerance)
		}
		return ok
	case map[string]any:
		got, ok := got.(map[string]any)
		ok = ok && len(got) == len(want)
		for key := range want {
			ok = ok && sameValue(got[key], want[key], tolerance)
		}
		return ok
	}
	return got == want
}

// report is what --report wrote.
type report struct {
	Rows, Failed, Truncated int
	ResumedRows             int     `json:"resumed_rows"`
	PaddingShare            float64 `json:"padding_share"`
	Workers                 []struct {
		ID, Device string
		Rows       int
		BusyShare  float64 `json:"busy_share"`
	}
}

func readReport(t *testing.T, path string) (r report) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &r))
	return r
}
