package deploy

import (
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

var metricName = regexp.MustCompile(`(\w+)\{`)

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(read(t, "compose/grafana/dashboards/stoker.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			if !metricName.MatchString(target.Expr) {
				t.Errorf("cannot find the metrics of %s", target.Expr)
			}
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func checkDashboard(t *testing.T, roles []*container) {
	t.Helper()
	var addresses []string
	var exposed string
	for _, role := range roles {
		addresses = append(addresses, role.address("9090"))
		_, metrics := request("http://"+role.address("9090")+"/metrics", "", "")
		exposed += metrics
	}
	// Only a worker with a GPU has these, so their registration has to do.
	sources, err := filepath.Glob("../internal/fleet/gpuworker/*.go")
	must(t, err)
	for _, source := range sources {
		for _, match := range regexp.MustCompile(`Gauge\("(gpu_\w+)"`).FindAllStringSubmatch(read(t, source), -1) {
			exposed += "# TYPE stoker_" + match[1] + " gauge\n"
		}
	}
	queries := dashboardQueries(t)
	for _, match := range metricName.FindAllStringSubmatch(strings.Join(queries, " "), -1) {
		if !strings.Contains(exposed, "# TYPE "+match[1]+" ") {
			t.Errorf("no service has the metric %s", match[1])
		}
	}
	if !thorough {
		return
	}
	prometheus := startPrometheus(t, addresses)
	for _, query := range queries {
		query = strings.NewReplacer("$model", "tiny", "$__rate_interval", "1m").Replace(query)
		eventually(t, "Prometheus answers "+query, func() bool {
			_, reply := request("http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(query), "", "")
			return strings.Contains(reply, `"status":"success"`) && (strings.Contains(reply, `"value"`) || strings.Contains(query, "stoker_gpu_"))
		})
	}
}

// startPrometheus uses the stack's configuration, with addresses in place of Docker's DNS.
func startPrometheus(t *testing.T, targets []string) (address string) {
	t.Helper()
	var config struct {
		Global  map[string]any   `yaml:"global"`
		Scrapes []map[string]any `yaml:"scrape_configs"`
	}
	must(t, yaml.Unmarshal([]byte(read(t, "compose/prometheus.yml")), &config))
	delete(config.Scrapes[0], "dns_sd_configs")
	config.Scrapes[0]["static_configs"] = []any{map[string]any{"targets": targets}}
	text, err := yaml.Marshal(config)
	must(t, err)
	address = freeAddress(t)
	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
		"--web.listen-address", address, "--log.level=warn")
	cmd.Dir, cmd.Stderr = t.TempDir(), t.Output()
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "prometheus.yml"), text, 0o600))
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	return address
}
