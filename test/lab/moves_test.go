package main

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/placement"
	"trimtab/test/browser"
	"trimtab/test/testbed"
)

const settle = "--placement-settle=1s"

// Each service starts with two replicas on n1, beside two nodes that have nothing.
// Pauses choose which of them a plan may move.
func TestMoves(t *testing.T) {
	t.Parallel()
	s := newSwarm(t, 3, settle)
	s.docker("network", "create", "--driver", "overlay", "--attachable", "shop")
	for _, n := range s.Nodes[1:] {
		s.docker("node", "update", "--availability", "pause", n.Hostname)
	}
	s.must(s.deploy("testdata/moves.yml"))
	s.tasks("shop_web", on("n1 n1"))
	s.update("shop_web", "--env-add", "RELEASE=2")
	const unchecked = "--replicas 2 -l trimtab.enable=true -l trimtab.placement.allow=no-healthcheck"
	s.create("sturdy", unchecked, "idle")
	s.create("roamer", unchecked+" -l trimtab.placement=auto", "idle")
	s.create("bare", "--replicas 2 -l trimtab.enable=true -l trimtab.placement=auto --no-healthcheck", "idle")
	s.update("sturdy", "--label-add", "release=2")
	s.tasks("bare", on("n1 n1"))
	for _, service := range []string{"shop_sick", "sturdy", "roamer"} {
		s.tasks(service, on("n1 n1"))
		s.pause(service)
	}
	s.eventually("the rollout is over", func() error {
		return mentions(s.docker("service", "inspect", "--format", "{{.UpdateStatus.State}}", "shop_web"), "completed")
	})
	for _, n := range s.Nodes[1:] {
		s.docker("node", "update", "--availability", "active", n.Hostname)
	}

	shows := func(words ...string) func(swarm) {
		return func(s swarm) {
			browser.Open(s.t, browser.Through(s.Nodes[1].HTTP(), api.DefaultAgentAddr)).Visit("hosts", words...)
		}
	}
	s.due("shop_web")
	s.step("the dashboard shows the plan", shows("Moves that are due", "n1 → n", "Left where they are"))
	s.step("a move under load fails no request", moveUnderLoad)
	s.step("an unhealthy task is undone", unhealthyMove)
	s.step("a move outlives its coordinator", orphanedMove)
	s.step("a service on automatic moves by itself", func(s swarm) {
		s.trimtab(s.Nodes[0], "resume", "roamer")
		s.eventually("it has moved, and no more is due", func() error {
			p := s.plan()
			last := p.Log.Done[len(p.Log.Done)-1]
			return unless(last.Service == "roamer" && last.Automatic && last.Outcome == placement.Moved && len(p.Moves) == 0 && !held(p, "roamer"), p)
		})
	})
	s.step("a service with no health check gets only advice", func(s swarm) {
		s.tasks("bare", on("n1 n1"))
		s.must(mentions(s.trimtab(s.Nodes[1], "plan"), "bare from n1", "Needs trimtab.placement.allow=no-healthcheck"))
	})
	s.step("a rollback goes past a move", rollBack)
	s.step("a rollback goes past a change of the count", rollBackPastScaling)
	s.step("the dashboard shows the outcomes", shows("Moves that were ordered", "moved", "undone"))
}

func (s swarm) deploy(file string) error {
	_, err := s.Nodes[0].Docker(s.t.Context(), "stack", "deploy", "--resolve-image=never", "--compose-file", file, "shop")
	return err
}

func (s swarm) plan() (p api.Plan) {
	s.t.Helper()
	s.must(json.Unmarshal([]byte(s.trimtab(s.Nodes[1], "plan", "--format", "json")), &p))
	return p
}

// due waits until the plan begins with a move of a service.
func (s swarm) due(service string) (m placement.Move) {
	s.t.Helper()
	s.eventually("a move of "+service+" is due", func() error {
		p := s.plan()
		if len(p.Moves) > 0 {
			m = p.Moves[0]
		}
		return unless(m.Service == service, p)
	})
	return m
}

func (s swarm) pause(service string) {
	s.t.Helper()
	s.trimtab(s.Nodes[0], "pause", service, "--addr", api.DefaultAddr)
}

func held(p api.Plan, service string) bool {
	return slices.ContainsFunc(p.Held, func(h placement.Held) bool { return h.Service == service })
}

func (s swarm) spec(service string) string {
	s.t.Helper()
	return s.docker("service", "inspect", "--format", "{{json .Spec}}", service)
}

func moveUnderLoad(s swarm) {
	move := s.due("shop_web")
	s.must(mentions(s.trimtab(s.Nodes[2], "plan"), "shop_web from n1 to "+move.To, "n1 has 2 of its replicas"))
	spec, before := s.spec("shop_web"), s.containers()
	s.docker("run", "--detach", "--name", "customers", "--network", "shop", testbed.Image, "load", "--url", "http://web:8080/", "--peak", "60", "--seconds", "30")

	_, err := s.Nodes[2].Trimtab(s.t.Context(), "plan", "--apply", "--max-moves=1")
	s.must(err)
	s.tasks("shop_web", on("n1 "+move.To))
	s.docker("wait", "customers")
	var result load.Result
	s.must(json.Unmarshal([]byte(s.docker("logs", "customers")), &result))
	s.must(unless(result.Requests > 100 && result.Misses() == 0, result))

	after := s.containers()
	gone := slices.DeleteFunc(slices.Clone(before), func(c string) bool { return slices.Contains(after, c) })
	s.must(unless(len(after) == len(before) && len(gone) == 1 && strings.HasPrefix(gone[0], "shop_web."), gone))
	s.must(unless(s.spec("shop_web") == spec, s.spec("shop_web")+" after "+spec))
	s.pause("shop_web")
}

func unhealthyMove(s swarm) {
	s.trimtab(s.Nodes[0], "resume", "shop_sick")
	s.due("shop_sick")
	spec, before := s.spec("shop_sick"), s.containers()
	out, err := s.Nodes[1].Trimtab(s.t.Context(), "plan", "--apply", "--max-moves=1")
	s.must(unless(err != nil, out))
	s.must(mentions(out, "undone", "unhealthy"))
	s.tasks("shop_sick", on("n1 n1"))
	s.must(unless(slices.Equal(s.containers(), before), s.containers()))
	s.must(unless(s.spec("shop_sick") == spec, s.spec("shop_sick")+" after "+spec))
	s.pause("shop_sick")
}

func orphanedMove(s swarm) {
	s.trimtab(s.Nodes[0], "resume", "sturdy")
	move, spec := s.due("sturdy"), s.spec("sturdy")
	leader, _ := s.led()
	applied := make(chan error, 1)
	go func() {
		_, err := s.others(leader)[0].Trimtab(s.t.Context(), "plan", "--apply", "--max-moves=1")
		applied <- err
	}()
	s.eventually("the spec is marked for a move", func() error { return mentions(s.spec("sturdy"), "trimtab-move", "node.id", `"Replicas":3`) })
	leader.Coordinator.Stop(syscall.SIGKILL)

	s.must(<-applied)
	s.tasks("sturdy", on("n1 "+move.To))
	s.must(unless(s.spec("sturdy") == spec, s.spec("sturdy")+" after "+spec))
	s.must(leader.StartCoordinator(settle))
	s.led()
	s.pause("sturdy")
}

func rollBack(s swarm) {
	earlier := strings.Replace(s.spec("shop_web"), "RELEASE=2", "RELEASE=1", 1)
	s.docker("service", "rollback", "--detach", "shop_web")
	s.eventually("the earlier release is back", func() error { return unless(s.spec("shop_web") == earlier, s.spec("shop_web")) })
	_, err := s.Nodes[1].Trimtab(s.t.Context(), "rollback", "shop_web")
	s.must(unless(err != nil && strings.Contains(err.Error(), "use `docker service rollback`"), err))

	s.must(mentions(s.spec("sturdy"), `"release":"2"`))
	s.trimtab(s.Nodes[1], "rollback", "sturdy")
	s.must(unless(!strings.Contains(s.spec("sturdy"), "release"), s.spec("sturdy")))
}
