package main

import (
	"slices"
	"testing"

	"trimtab/internal/docker"
	"trimtab/model/placement"
	"trimtab/test/testbed"
)

// New registry credentials stand in for an upgrade of Docker: either makes a task
// differ from its spec in a way that the API does not show.
func TestAMoveOfOutdatedTasksRestartsNone(t *testing.T) {
	s := swarm{testbed.NewLab(t, 2, 1), t}
	t.Setenv("DOCKER_HOST", s.Nodes[0].Host())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	engine, err := docker.Connect(t.Context())
	s.must(err)
	defer engine.Close()
	s.docker("node", "update", "--availability", "pause", "n2")
	s.create("web", "--replicas 2 --stop-grace-period 1s -l trimtab.enable=true -l trimtab.placement.allow=no-healthcheck", "idle")
	s.update("web") // the command line fills in a spec at its first update
	s.eventually("the rollout is over", func() error { return unless(len(s.planned(engine).Held) == 0, s.planned(engine).Held) })
	s.update("web", "--with-registry-auth")
	s.docker("node", "update", "--availability", "active", "n2")

	spec, before := s.spec("web"), s.containers()
	if r := s.move(engine); r.Outcome != placement.Skipped || !r.Outdated {
		t.Errorf("the move gave %+v", r)
	}
	s.eventually("Swarm is at rest", func() error {
		return mentions(s.docker("service", "inspect", "--format", "{{.UpdateStatus.State}}", "web"), "rollback_completed")
	})
	s.must(unless(s.spec("web") == spec && slices.Equal(s.containers(), before), s.containers()))
	p := s.planned(engine)
	s.must(unless(len(p.Held) == 1, p))
	s.must(mentions(p.Held[0].Reason, "docker service update --force"))
}
