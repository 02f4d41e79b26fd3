//go:build full

package main

import (
	"strings"
	"testing"
)

// Adding a constraint and taking it away again leaves a task as a move does.
func TestFullATaskLeftOnItsOldPortsIsReported(t *testing.T) {
	t.Parallel()
	s := newSwarmOf(t, 1, 1)
	manager := s.Nodes[0]
	s.create("web", "--constraint node.role==manager --publish mode=host,published=8001,target=8080 --stop-grace-period 1s", "serve")
	s.update("web", "--env-add", "RELEASE=1") // the command line fills in a spec at its first update
	s.eventually("the rollout ends", func() error {
		return mentions(s.docker("service", "inspect", "--format", "{{.UpdateStatus}}", "web"), "completed")
	})
	s.update("web", "--constraint-rm", "node.role==manager")
	s.update("web", "--publish-add", "mode=host,published=8002,target=8080")
	s.eventually("status says so", func() error {
		return mentions(s.trimtab(manager, "status"), "old ports", "docker service update --force web")
	})
	t.Log("\n" + s.trimtab(manager, "status"))
	ports := func() string { return s.docker("ps", "--format", "{{.Ports}}") }
	s.must(unless(!strings.Contains(ports(), "8002"), "Swarm has replaced the task after all"))

	s.update("web", "--force")
	s.eventually("the task has the new port, and status is content", func() error {
		status := s.trimtab(manager, "status")
		return unless(strings.Contains(ports(), "8002") && !strings.Contains(status, "old ports"), status)
	})
}
