package main

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/model/calls"
	"trimtab/model/placement"
	"trimtab/model/profile"
	"trimtab/test/browser"
	"trimtab/test/testbed"
)

// The lab has one manager, so that workers are covered too.
func TestTwinAcrossThreeNodes(t *testing.T) {
	t.Setenv("LOAD_CORES", "0.15")
	s := newSwarm(t, 1, "--listen=0.0.0.0:7380")
	manager, worker := s.Nodes[0], s.Nodes[2]
	const file, front, store = "socialnetwork.yml", "social_nginx-web-server", "social_post-storage-service"
	var running []string

	s.step("it starts where the first placement says", func(s swarm) {
		override := filepath.Join(s.t.TempDir(), "placed.yml")
		s.must(os.WriteFile(override, []byte(s.trimtab(worker, "plan", file, "--project", "social")), 0o600))
		first, err := testbed.Ask[placement.Initial](s.t.Context(), worker, "plan", file, "--project", "social")
		s.must(err)
		s.must(deployTwin(s.t.Context(), s.Lab, file, override))
		for _, start := range first.Services {
			s.tasks(start.Service, on(start.Nodes[0]))
		}
		for _, n := range first.Nodes {
			s.must(unless(n.After.Tasks >= 4, first.Nodes))
		}
		running = s.containers()
		s.must(deployTwin(s.t.Context(), s.Lab, file))
	})

	s.step("traces that cross hosts arrive whole", func(s swarm) {
		s.eventually("compose-post has been traced", func() error {
			p, err := testbed.Ask[api.Profile](s.t.Context(), worker, "profile")
			s.must(err)
			whole := func(r profile.Request) bool { return len(r.Services()) == 12 && r.Count >= 5 && 2*r.Partial < r.Count }
			return unless(slices.ContainsFunc(p.Requests, whole), p.Traces)
		})
	})

	s.step("packets give latency and the service map across the overlay", func(s swarm) {
		entry := s.tasks(front, count(1))[0].Node
		s.eventually("the entry is seen to call a service on another node", func() error {
			graph, err := testbed.Ask[api.Graph](s.t.Context(), worker, "graph", front)
			s.must(err)
			status, err := testbed.Ask[api.Status](s.t.Context(), worker, "status")
			s.must(err)
			return unless(slices.ContainsFunc(graph.Edges, func(e calls.Edge) bool {
				return e.Caller == front && e.WaitShare.Or(0) > 0 && slices.ContainsFunc(status.Containers, func(c api.Container) bool {
					traffic, _ := c.Traffic.Get()
					return c.Service == e.Callee && c.Node != entry.Hostname && traffic.Source == "wire" && traffic.P99MS.Known()
				})
			}), graph)
		})
		s.t.Log("\n" + s.trimtab(worker, "graph"))
	})

	s.step("the service's labels change limits", func(s swarm) {
		// On a busy machine the SLO soon calls for another weight than the class does.
		s.limits(store, 1, "has a weight of its own", func(l model.Limits) bool { return l.Weight.Shares != 1024 && l.Weight.Shares != 100 })
		advised, err := testbed.Ask[api.Recommendation](s.t.Context(), worker, "recommend")
		s.must(err)
		s.must(unless(len(advised.Services) == 13 && slices.ContainsFunc(advised.Services, func(a advice.Service) bool { return a.Service == store }), advised))
	})

	s.step("a worker's dashboard and doctor see the whole cluster", func(s swarm) {
		tab := browser.Open(s.t, browser.Through(worker.HTTP(), api.DefaultAgentAddr))
		for page, words := range map[string][]string{
			"overview":              {"Capacity", front, store},
			"service?name=" + front: {"SLO", "Decisions", "→"},
			"hosts":                 {"n1 acting coordinator", "n3", "CPU demand"},
			"graphs?request=nginx-web-server /wrk2-api/post/compose": {"Service map", store, "Critical path", "compose-post-service"},
		} {
			tab.Visit(page, words...)
			tab.Shoot("lab-" + page[:5])
		}
		s.must(mentions(s.trimtab(manager, "doctor"), "the one on n1 acts", "3 hosts reporting", "reaches 4 gossip ports", "they match social_"))
	})

	s.step("a starved callee on another host is named", func(s swarm) {
		entry := s.tasks(front, count(1))[0].Node
		var callee string
		for _, callee = range []string{store, "social_home-timeline-service", "social_user-timeline-service"} {
			if s.tasks(callee, count(1))[0].Node != entry {
				break
			}
		}
		s.must(unless(s.tasks(callee, count(1))[0].Node != entry, "every callee beside the entry"))
		s.trimtab(worker, "pin", callee, "--cpus", "0.01")
		s.eventually("explain follows the wait", func() error {
			e, err := testbed.Ask[api.Explanation](s.t.Context(), manager, "explain", "nginx-web-server")
			s.must(err)
			return unless(e.Cause == model.CauseDownstream && e.Callee == callee, e.Reason)
		})
	})

	if now := s.containers(); !slices.Equal(now, running) {
		t.Errorf("tasks were restarted: %q became %q", running, now)
	}
	s.docker("stack", "rm", "social")
	for _, n := range s.Nodes {
		n.Agent.Stop(syscall.SIGTERM)
		s.eventually("doctor misses the agent", func() error {
			return mentions(s.trimtab(manager, "doctor", "--wide"), "none reports from "+n.Hostname+"\n")
		})
		s.must(n.StartAgent("--listen=0.0.0.0:7381"))
	}
	s.step("Prometheus finds every member through Swarm", prometheusFindsEveryone)
	s.step("the gateway runs as a service on an overlay", gatewayOnTheOverlay)
}
