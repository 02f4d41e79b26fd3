package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"trimtab/test/testenv"
)

// Prometheus is a real Prometheus server, in an engine's network.
type Prometheus struct {
	t      testing.TB
	client *http.Client
}

// StartPrometheus runs one until the test ends, on copies of a config and the files that it names. It works once a second.
func (e *Engine) StartPrometheus(t testing.TB, config string, files ...string) Prometheus {
	t.Helper()
	testenv.NeedProgram(t, "prometheus")
	dir := t.TempDir()
	hurried := strings.NewReplacer("unix:///var/run/docker.sock", e.Host(), "scrape_interval: 15s", "scrape_interval: 1s\n  evaluation_interval: 1s", ": 15s", ": 1s")
	for _, path := range append(files, config) {
		text, err := os.ReadFile(path)
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(hurried.Replace(string(text))), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	server := e.Command(context.Background(), "prometheus", "--config.file", filepath.Join(dir, filepath.Base(config)), "--storage.tsdb.path", dir, "--web.listen-address=127.0.0.1:9090")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	p := Prometheus{t, e.HTTP()}
	t.Cleanup(func() {
		p.client.CloseIdleConnections()
		_, _ = server.Process.Kill(), server.Wait()
	})
	return p
}

// Query returns the number of series in the answer.
func (p Prometheus) Query(query string) (int, error) {
	response, err := p.client.Get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(query))
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return 0, errors.Join(fmt.Errorf("%s: %s", query, answer.Error), err)
	}
	return len(answer.Data.Result), nil
}

// Finds waits until a query has data.
func (p Prometheus) Finds(query string) {
	p.t.Helper()
	testenv.Eventually(p.t, query+" has data", func() error {
		n, err := p.Query(query)
		if err == nil && n == 0 {
			err = errors.New("it has none")
		}
		return err
	})
}

// ShippedQueries returns the queries of the alert rules and of the Grafana dashboard, with its variables filled in.
func ShippedQueries(t testing.TB) (queries []string) {
	t.Helper()
	alerts, errAlerts := os.ReadFile(filepath.Join(testenv.Root(t), "deploy/prometheus/alerts.yml"))
	grafana, errGrafana := os.ReadFile(filepath.Join(testenv.Root(t), "deploy/grafana/trimtab.json"))
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	err := errors.Join(errAlerts, errGrafana, json.Unmarshal(grafana, &dashboard))
	for _, rule := range regexp.MustCompile(`expr: (.+)`).FindAllSubmatch(alerts, -1) {
		queries = append(queries, string(rule[1]))
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$service", ".*", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	if err != nil || len(queries) < 15 {
		t.Fatalf("found %d queries: %v", len(queries), err)
	}
	return queries
}
