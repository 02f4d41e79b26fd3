package e2e

import (
	"context"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"trimtab/internal/testenv"
)

func TestAlertRules(t *testing.T) {
	testenv.NeedProgram(t, "promtool")
	if out, err := exec.Command("promtool", "test", "rules", "../prometheus/alerts_test.yml").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestPrometheusHasDataForEveryQuery(t *testing.T) {
	testenv.NeedProgram(t, "prometheus")
	t.Parallel()
	h := newHost(t)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		h.must(err)
		return string(text)
	}
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	h.serve("web", "--network=shop --cpus=0.2 --memory=64m enable=true class=gold slo=1s http.port=8080", "--name=web", "--zipkin=http://10.7.0.1:9411/api/v2/spans")
	h.run("typo", "class=platinum", "idle")
	d := h.up("--gateway-listen=8080")
	defer h.keepAsking(1, "/", func(int) {})()

	dir, alerts := t.TempDir(), read("../prometheus/alerts.yml")
	h.must(os.WriteFile(filepath.Join(dir, "alerts.yml"), []byte(alerts), 0o644))
	config := strings.Replace(read("../prometheus/prometheus.yml"), "scrape_interval: 15s", "scrape_interval: 1s\n  evaluation_interval: 1s", 1)
	h.must(os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o644))
	prometheus := h.Command(context.Background(), "prometheus", "--config.file", filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path", dir, "--web.listen-address=127.0.0.1:9090")
	h.must(prometheus.Start())
	defer func() { _, _ = prometheus.Process.Kill(), prometheus.Wait() }()

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	h.must(json.Unmarshal([]byte(read("../grafana/trimtab.json")), &dashboard))
	queries := []string{`ALERTS{alertname="TrimtabBadLabel",service="typo"}`}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$service", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	// The alerts are quiet here, so their series stand for them. Under `up` no coordinator stands by.
	for _, series := range regexp.MustCompile(`trimtab_\w+`).FindAllString(alerts, -1) {
		queries = append(queries, strings.Replace(series, "coordinator_acting", "coordinator_nodes", 1))
	}
	h.must(unless(len(queries) > 15, queries))
	for _, query := range queries {
		h.eventually(query+" has data", func() error {
			answer, _ := h.get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(query))
			return mentions(answer, `"value"`)
		})
	}

	// The manual gives a family's common start once.
	manual := read("../../docs/metrics.md")
	page, err := d.get(apiURL + "/metrics")
	h.must(err)
	for _, metric := range regexp.MustCompile(`(?m)^# TYPE (trimtab_(?:container_|gateway_)?(\w+))`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+metric[1]+"`") && !strings.Contains(manual, "`"+metric[2]+"`") {
			t.Errorf("docs/metrics.md lacks %s", metric[1])
		}
	}
}
