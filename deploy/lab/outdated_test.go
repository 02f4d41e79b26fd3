package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"trimtab/internal/docker"
	"trimtab/internal/testbed"
	"trimtab/model/placement"
)

// New registry credentials stand in for an upgrade of Docker: either makes a task
// differ from its spec in a way that the API does not show.
func TestAMoveNoticesOutdatedTasks(t *testing.T) {
	s := swarm{testbed.NewLab(t, 2, 1), t}
	t.Setenv("DOCKER_HOST", s.Nodes[0].Host())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	engine, err := docker.Connect(t.Context())
	s.must(err)
	defer engine.Close()
	s.create("web", "--stop-grace-period 1s", "idle")
	s.update("web") // the command line fills in a spec at its first update

	if log := s.fly(engine, func() {}); log.Halted != "" || log.Done[0].Outcome != placement.Moved {
		t.Errorf("a plain move gave %+v", log)
	}
	if log := s.fly(engine, func() { s.update("web", "--with-registry-auth") }); log.Halted != "web" || !strings.Contains(log.Done[0].Result, "outdated") {
		t.Errorf("a move of an outdated task gave %+v", log)
	}
}

// fly moves the only task to the other node as a coordinator would, with no wait for probation.
func (s swarm) fly(engine *docker.Engine, onProbation func()) (log placement.Log) {
	ctx, f := s.t.Context(), placement.Flight{Phase: placement.PhaseSteering, Since: time.Now()}
	s.eventually("the service is at rest", func() error {
		c, err := engine.Cluster(ctx)
		if err != nil {
			return err
		}
		service := c.Services[0]
		f.Service, f.ServiceID, f.Fingerprint, f.Hosts, f.Tasks = service.Name, service.ID, service.Fingerprint, nil, nil
		for _, task := range service.Tasks {
			if f.Tasks = append(f.Tasks, task.ID); task.Wanted && task.State == placement.Running {
				f.FromID, f.Hosts = task.Node, append(f.Hosts, task.Node)
			}
		}
		if f.ToID = c.Nodes[0].ID; f.ToID == f.FromID {
			f.ToID = c.Nodes[1].ID
		}
		return unless(len(f.Hosts) == 1 && !service.RollingOut, service)
	})
	var skipped time.Duration
	s.eventually("the move ends", func() error {
		service, err := engine.Service(ctx, f.ServiceID)
		if err != nil {
			return err
		}
		// The coordinator's pace leaves Swarm time to begin a rollout, and this loop's may not.
		if service.Traced && service.Leg == "" {
			time.Sleep(time.Second)
			if service, err = engine.Service(ctx, f.ServiceID); err != nil {
				return err
			}
		}
		var order placement.Order
		if f, order = f.Next(time.Now().Add(skipped), service); f.Phase == placement.PhaseWatching && skipped == 0 {
			onProbation()
			skipped = time.Minute
		}
		if log = log.With(f); order.Leg != "" || order.Restore {
			err = engine.Steer(ctx, service, order)
		}
		return unless(f.Phase == placement.PhaseDone, fmt.Sprint(f, err))
	})
	return log
}
