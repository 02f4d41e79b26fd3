package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "promtool")
	if out, err := exec.Command("promtool", "test", "rules", "../../deploy/prometheus/alerts_test.yml").CombinedOutput(); err != nil {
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
	d := h.up("--spans", "--gateway-listen=8080")
	defer h.keepAsking(1, "/", func(int) {})()

	prometheus := h.StartPrometheus(t, "../../deploy/prometheus/prometheus.yml", "../../deploy/prometheus/alerts.yml")
	prometheus.Finds(`ALERTS{alertname="TrimtabBadLabel",service="typo"}`)
	for _, query := range testbed.ShippedQueries(t) {
		// The alerts are quiet here, so the series that they read are checked instead. Under `up` no coordinator stands by.
		if !strings.Contains(read("../../deploy/prometheus/alerts.yml"), query) {
			prometheus.Finds(query)
		}
		for _, series := range regexp.MustCompile(`trimtab_\w+`).FindAllString(query, -1) {
			prometheus.Finds(strings.Replace(series, "coordinator_acting", "coordinator_nodes", 1))
		}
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
