package integration

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
)

func pid(p *process) string { return strconv.Itoa(p.cmd.Process.Pid) }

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
