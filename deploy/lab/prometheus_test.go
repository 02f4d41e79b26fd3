package main

import (
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/testenv"
)

// prometheusFindsEveryone needs agents and coordinators that listen beyond loopback.
func prometheusFindsEveryone(s swarm) {
	testenv.NeedProgram(s.t, "prometheus")
	manager, dir := s.Nodes[0], s.t.TempDir()
	for _, path := range []string{"../prometheus/swarm.yml", "../prometheus/alerts.yml", filepath.Join(manager.StateDir(), api.ReadTokenFile)} {
		text, err := os.ReadFile(path)
		s.must(err)
		s.must(os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(strings.NewReplacer("unix:///var/run/docker.sock", manager.Host(), ": 15s", ": 1s").Replace(string(text))), 0o600))
	}
	prometheus := manager.Command(s.t.Context(), "prometheus", "--config.file", filepath.Join(dir, "swarm.yml"), "--storage.tsdb.path", dir, "--web.listen-address=127.0.0.1:9090")
	s.must(prometheus.Start())
	defer func() { _, _ = prometheus.Process.Kill(), prometheus.Wait() }()

	client := manager.HTTP()
	defer client.CloseIdleConnections()
	for _, query := range []string{`count(trimtab_agent_info{instance=~"n[123]"}) == 3`, `trimtab_coordinator_acting{instance="n1"} == 1`, `count(up) == 4`} {
		s.eventually(query, func() error {
			response, err := client.Get("http://127.0.0.1:9090/api/v1/query?query=" + url.QueryEscape(query))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			answer, _ := io.ReadAll(response.Body)
			return mentions(string(answer), `"value"`)
		})
	}
}
