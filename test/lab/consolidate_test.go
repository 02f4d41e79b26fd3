package main

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/test/browser"
	"trimtab/test/testbed"
)

// spareWorker returns a lab of two managers and the worker n3, with a replica of web on each, and load on web.
func spareWorker(t *testing.T) swarm {
	s := newSwarm(t, 2)
	s.docker("network", "create", "--driver", "overlay", "--attachable", "shop")
	s.must(s.deploy("testdata/consolidate.yml"))
	s.tasks("shop_web", on("n1 n2 n3"))
	s.docker("run", "--detach", "--name", "customers", "--network", "shop", testbed.Image, "load", "--url", "http://web:8080/", "--peak", "20", "--seconds", "900", "--until-stopped")
	return s
}

// spare waits until the plan gives n3 up.
func (s swarm) spare() (plan api.ConsolidationPlan) {
	s.t.Helper()
	s.eventually("n3 can be given up", func() (err error) {
		if plan, err = testbed.Ask[api.ConsolidationPlan](s.t.Context(), s.Nodes[2], "plan", "--consolidate"); err != nil {
			return err
		}
		return unless(slices.Equal(plan.Drain, []string{"n3"}), plan)
	})
	return plan
}

// consolidate runs `plan --consolidate --apply` on n3. The function that it returns waits for the command's end.
func (s swarm) consolidate() func() (string, error) {
	var out string
	done := make(chan error, 1)
	go func() {
		var err error
		out, err = s.Nodes[2].Trimtab(s.t.Context(), "plan", "--consolidate", "--apply", "--force")
		done <- err
	}()
	return func() (string, error) {
		err := <-done
		s.t.Log(out)
		return strings.Join(strings.Fields(out), " "), err
	}
}

// node returns a node's availability and labels, as in "active {}".
func (s swarm) node(name string) string {
	s.t.Helper()
	return s.docker("node", "inspect", "--format", "{{.Spec.Availability}} {{json .Spec.Labels}}", name)
}

func (s swarm) needed(want bool) {
	s.t.Helper()
	s.eventually("the status says whether n3 is needed", func() error {
		problems := s.settled(s.Nodes[2]).Problems
		return unless(want == slices.ContainsFunc(problems, func(p model.Problem) bool {
			return p.Code == "node-needed" && strings.Contains(p.Message, "--availability active n3")
		}), problems)
	})
}

func TestConsolidation(t *testing.T) {
	t.Parallel()
	s := spareWorker(t)
	spec := s.spec("shop_web")
	s.deployRoomy()
	s.step("the plan gives up the worker, and wants --force", func(s swarm) {
		plan := s.spare()
		s.must(unless(plan.Observation.Short && len(plan.Moves) == 1 && plan.Keep[0].Holds[0].Kind == placement.HoldManager, plan))
		out := s.trimtab(s.Nodes[2], "plan", "--consolidate")
		s.t.Log(out)
		s.must(mentions(out, "1 node can be given up", "The observation is short", "customers: it is a plain container"))
		_, err := s.Nodes[2].Trimtab(s.t.Context(), "plan", "--consolidate", "--apply")
		s.must(unless(err != nil && strings.Contains(err.Error(), "--force") && s.node("n3") == "active {}", err))
		browser.Open(s.t, browser.Through(s.Nodes[2].HTTP(), api.DefaultAgentAddr)).Visit("hosts", "n3, after 1 move", "it is a manager", "--apply --force")
	})
	s.step("recommend leads with what frees hardware", adviceFreesHardware)
	s.step("it outlives its coordinator, and fails no request", func(s swarm) {
		leader, _ := s.led()
		ended := s.consolidate()
		s.eventually("a task is being moved", func() error { return mentions(s.spec("shop_web"), "trimtab-move", `"Replicas":4`) })
		leader.Coordinator.Stop(syscall.SIGKILL)
		s.must(mentions(s.node("n3"), "pause"))

		out, err := ended()
		s.must(err)
		s.must(mentions(out, "shop_web from n3", "Drained n3"))
		s.must(mentions(s.node("n3"), "drain"))
		s.must(unless(s.node("n1") == "active {}" && s.node("n2") == "active {}", s.node("n1")+s.node("n2")))
		s.tasks("shop_web", func(tasks []testbed.Task) bool { return len(tasks) == 3 && !strings.Contains(hostsOf(tasks), "n3") })
		s.must(unless(s.spec("shop_web") == spec, s.spec("shop_web")+" after "+spec))
		s.docker("stop", "customers")
		var result load.Result
		s.must(json.Unmarshal([]byte(s.docker("logs", "customers")), &result))
		s.must(unless(result.Requests > 100 && result.Misses() == 0, result))
	})
	s.step("the status says when the node is needed again, until it is active", func(s swarm) {
		s.needed(false)
		s.create("batch", "--constraint node.role==worker", "idle")
		s.needed(true)
		s.docker("node", "update", "--availability", "active", "n3")
		s.needed(false)
		s.eventually("the label is gone", func() error { return unless(s.node("n3") == "active {}", s.node("n3")) })
	})
}
