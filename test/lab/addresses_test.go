//go:build full

package main

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model/route"
	"trimtab/test/testbed"
)

func TestFullAGatewayWithNoCoordinatorSendsNothingToAnotherTask(t *testing.T) {
	s := newSwarm(t, 1, "--listen=0.0.0.0:7380")
	// Swarm gives out addresses in turn, so only a small subnet soon repeats one.
	s.docker("network", "create", "--driver", "overlay", "--subnet", "10.9.0.0/28", "edge")
	far := "--network edge --constraint node.hostname==" + s.Nodes[1].Hostname
	for _, name := range []string{"web", "cart"} {
		s.create(name, far+" -l trimtab.http.port=8080 -l trimtab.http.host="+name+".example", "serve --work 100us")
	}
	answers := s.startGateway()
	s.eventually("the gateway has both", func() error {
		status, err := testbed.Ask[api.Status](s.t.Context(), s.Nodes[0], "status")
		if err != nil || len(status.Gateways) == 0 {
			return unless(false, err)
		}
		queues := status.Gateways[0].Queues
		return unless(len(queues) == 2 && !slices.ContainsFunc(queues, func(q route.Queue) bool { return q.Replicas == 0 }), queues)
	})
	s.eventually("it serves", func() error { return answers("web.example", http.StatusOK) })
	addresses := func(service string, n int) (all []string) {
		for _, task := range s.tasks(service, count(n)) {
			out, err := s.Nodes[1].Command(s.t.Context(), "docker", "inspect", "--format", "{{.NetworkSettings.Networks.edge.IPAddress}}", task.ID).Output()
			s.must(err)
			all = append(all, strings.TrimSpace(string(out)))
		}
		return all
	}
	old := addresses("web", 1)[0]
	s.orphanGateway()

	s.docker("service", "rm", "web")
	s.create("stranger", far+" --replicas 7", "serve --work 100us")
	for n := 7; !slices.Contains(addresses("stranger", n), old); {
		n++
		s.update("stranger", "--replicas", strconv.Itoa(n))
	}
	for range 5 {
		s.must(answers("web.example", http.StatusServiceUnavailable))
		s.must(answers("cart.example", http.StatusOK)) // its first request needs a new connection
	}
}
