package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/stoker/stoker/internal/data/bucket"
)

func readJSONLines(t *testing.T, path string) []map[string]any {
	t.Helper()
	return parseJSONLines(t, readFile(t, path))
}

func parseJSONLines(t *testing.T, data []byte) (rows []map[string]any) {
	t.Helper()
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

// readOutput gives an output, on disk or in a bucket, as JSON Lines would have it. Parquet must be of embeddings.
func readOutput(t *testing.T, location string) (rows []map[string]any) {
	t.Helper()
	data, err := bucket.ReadFile(t.Context(), location)
	must(t, err)
	switch filepath.Ext(location) {
	case ".parquet":
		type row struct {
			ID        string    `parquet:"id,optional" json:"id"`
			Text      string    `parquet:"text,optional" json:"text"`
			Embedding []float32 `parquet:"embedding,list,optional" json:"embedding"`
			Error     *string   `parquet:"error,optional" json:"error"`
		}
		typed, err := parquet.Read[row](bytes.NewReader(data), int64(len(data)))
		must(t, err)
		data, err = json.Marshal(typed)
		must(t, err)
		must(t, json.Unmarshal(data, &rows))
		return rows
	case ".gz":
		text, err := gzip.NewReader(bytes.NewReader(data))
		must(t, err)
		return readCSV(t, text)
	case ".csv":
		return readCSV(t, bytes.NewReader(bytes.TrimPrefix(data, []byte("\uFEFF"))))
	}
	return parseJSONLines(t, data)
}

func readCSV(t *testing.T, text io.Reader) (rows []map[string]any) {
	t.Helper()
	records, err := csv.NewReader(text).ReadAll()
	must(t, err)
	for _, record := range records[1:] {
		row := map[string]any{}
		for i, name := range records[0] {
			if row[name] = record[i]; name == "embedding" {
				var vector any
				must(t, json.Unmarshal([]byte(record[i]), &vector))
				row[name] = vector
			} else if name == "error" && record[i] == "" {
				row[name] = nil
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func requireAbsent(t *testing.T, location string) {
	t.Helper()
	if _, err := bucket.Stat(t.Context(), location); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s should not exist (%v)", location, err)
	}
}

// report is what --report wrote.
type report struct {
	Rows, Truncated int
	ResumedRows     int `json:"resumed_rows"`
	Deduplicated    int `json:"deduplicated_rows"`
	CutOff          int `json:"cut_off"`
	Notices         []string
	Workers         []struct{ Rows int }
}

func readReport(t *testing.T, path string) (r report) {
	t.Helper()
	readJSON(t, path, &r)
	return r
}

// computed is the rows that the workers did in this run.
func (r report) computed() (rows int) {
	for _, worker := range r.Workers {
		rows += worker.Rows
	}
	return rows
}
