package deploy

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stoker/stoker/internal/testenv"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// request posts body if there is one. The status is 0 when nothing answers.
func request(url, apiKey, body string) (status int, reply string) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	r.Header = http.Header{"Authorization": {"Bearer " + apiKey}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // a short reply fails its reader
	return response.StatusCode, string(data)
}

const (
	// password holds what nats-server's configuration or compose would otherwise interpret.
	password = `12 "a#b$c\d`
	apiKey   = "open-sesame"
)

// newData makes a data folder, with rows.csv and a tiny model.
func newData(t *testing.T) string {
	t.Helper()
	dir := openFolder(t)
	must(t, os.CopyFS(filepath.Join(dir, "tiny"), os.DirFS(testenv.Tiny("bert-embed"))))
	must(t, os.WriteFile(filepath.Join(dir, "rows.csv"), []byte("text\nlate parcel\nquick refund\ncharged twice\n"), 0o600))
	return dir
}

func requireEmbeddings(t *testing.T, path string) {
	t.Helper()
	var texts []string
	for line := range strings.Lines(read(t, path)) {
		var row struct {
			Text      string
			Embedding []float64
		}
		if must(t, json.Unmarshal([]byte(line), &row)); len(row.Embedding) > 0 {
			texts = append(texts, row.Text)
		}
	}
	if !slices.Equal(texts, []string{"late parcel", "quick refund", "charged twice"}) {
		t.Fatalf("%s has embeddings of %q", path, texts)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	patience := 90 * time.Second
	if thorough {
		patience = 10 * time.Minute // a pod may download a gigabyte
	}
	for began := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("timed out before: " + what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
