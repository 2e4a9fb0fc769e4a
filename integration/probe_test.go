package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func get(t *testing.T, address, path string) (status int, body string) {
	t.Helper()
	response, err := http.Get("http://" + address + path)
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(data)
}

// metric adds up the series whose lines start with a pattern.
func metric(t *testing.T, address, pattern string) (sum float64) {
	t.Helper()
	_, body := get(t, address, "/metrics")
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(body, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		must(t, err)
		sum += value
	}
	return sum
}

// api calls a gateway.
type api struct {
	t            *testing.T
	address, key string
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

// call posts a body, or without one gets.
func (a api) call(path, body string) answer {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, _ := http.NewRequest(method, "http://"+a.address+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+a.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{body: []byte(err.Error())}
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, data}
}

func (a api) expect(path, body string, status int, phrases ...string) answer {
	a.t.Helper()
	got := a.call(path, body)
	for _, phrase := range append(phrases, "") {
		if got.status != status || !bytes.Contains(got.body, []byte(phrase)) {
			a.t.Fatalf("%s %.80s: got %d %.400s, want %d with %q", path, body, got.status, got.body, status, phrase)
		}
	}
	return got
}

func fetch[T any](a api, path, body string) (value T) {
	a.t.Helper()
	must(a.t, json.Unmarshal(a.expect(path, body, http.StatusOK).body, &value))
	return value
}

// awaitHealth waits for /health to give a status.
func (a api) awaitHealth(status int) {
	a.t.Helper()
	eventually(a.t, fmt.Sprint("/health gives ", status), func() bool { return a.call("/health", "").status == status })
}
