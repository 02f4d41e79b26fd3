package main

import (
	"path/filepath"

	"trimtab/internal/api"
)

// prometheusFindsEveryone needs agents and coordinators that listen beyond loopback.
func prometheusFindsEveryone(s swarm) {
	manager := s.Nodes[0]
	prometheus := manager.StartPrometheus(s.t, "../../deploy/prometheus/swarm.yml", "../../deploy/prometheus/alerts.yml", filepath.Join(manager.StateDir(), api.ReadTokenFile))
	for _, query := range []string{`count(trimtab_agent_info{instance=~"n[123]"}) == 3`, `trimtab_coordinator_acting{instance="n1"} == 1`, `count(up) == 4`} {
		prometheus.Finds(query)
	}
}
