//go:build full

package main

import (
	"strings"
	"syscall"
	"testing"

	"trimtab/test/testbed"
)

func TestFullDaemonsWaitForDockerAndALockedSwarm(t *testing.T) {
	t.Parallel()
	s := swarm{testbed.NewLab(t, 1, 1), t}
	n := s.Nodes[0]
	waits := func(p *testbed.Process, reason string) {
		t.Helper()
		s.eventually("the daemon says why it waits", func() error {
			log := p.Log()
			return unless(strings.Contains(log, "waiting for Docker") && strings.Contains(log, reason), log)
		})
	}
	s.must(s.StartTrimtab())
	s.settled(n, n)
	s.docker("swarm", "update", "--autolock")
	unlock := n.Command(t.Context(), "docker", "swarm", "unlock")
	unlock.Stdin = strings.NewReader(s.docker("swarm", "unlock-key", "--quiet"))
	n.Agent.Stop(syscall.SIGTERM)
	n.Coordinator.Stop(syscall.SIGTERM)
	s.must(n.Stop(t.Context()))

	s.must(n.StartCoordinator())
	s.must(n.StartAgent())
	waits(n.Coordinator, n.Host())
	waits(n.Agent, n.Host())
	s.must(n.Start(t.Context()))
	waits(n.Coordinator, "docker swarm unlock")
	waits(n.Agent, "docker swarm unlock")
	s.must(unlock.Run())
	s.settled(n, n)
}
