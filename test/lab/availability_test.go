//go:build full

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/internal/load"
	"trimtab/test/testbed"
)

// A new task takes 8 s to pass its first health check, which leaves time to disturb the move.
const slowStack = `version: "3.8"
services:
  %s:
    image: %s
    command: serve
    hostname: "{{.Node.Hostname}}"
    environment: [RELEASE=1]
    healthcheck: {test: [CMD, /workload, probe, --only-on=%s], interval: 8s, timeout: 30s, retries: 1}
    deploy:
      replicas: %d
      endpoint_mode: dnsrr
      labels: [trimtab.enable=true, trimtab.placement.allow=singleton]
      update_config: {failure_action: rollback, monitor: 30s}
`

// Each service starts with all its replicas on n3.
func TestFullMovesKeepReplicasHealthy(t *testing.T) {
	t.Parallel()
	s := newSwarm(t, 3)
	s.step("the leader changes while the new task starts", func(s swarm) {
		s.crowd("web", 4, "")
		leader, _ := s.led()
		other := s.others(leader)[0]
		out, least := s.disturbedMove("shop_web", func() {
			s.eventually("the leader steps down", func() error { _, err := other.Docker(s.t.Context(), "node", "demote", leader.Hostname); return err })
			s.eventually("another leads", func() error {
				next, err := other.Leader(s.t.Context())
				return unless(err == nil && next != leader, err)
			})
			s.eventually("it is a manager again", func() error {
				_, _ = other.Docker(s.t.Context(), "node", "promote", leader.Hostname) // refused until it has stepped down
				_, err := leader.Leader(s.t.Context())
				return err
			})
		})
		s.must(unless(least == 4 && strings.Contains(out, "moved"), fmt.Sprint(least, " healthy: ", out)))
		s.tasks("shop_web", func(tasks []testbed.Task) bool { return len(tasks) == 4 && strings.Count(hostsOf(tasks), "n3") == 3 })
		s.docker("service", "rm", "shop_web")
		s.tasks("shop_web", count(0)) // the next step compares all containers
	})
	s.step("the source's record changes under an unhealthy task", func(s swarm) {
		s.crowd("sick", 3, "n3")
		before := s.containers()
		out, least := s.disturbedMove("shop_sick", func() { s.docker("node", "update", "--label-add", "touched=1", "n3") })
		s.must(unless(least == 3 && strings.Contains(out, "undone"), fmt.Sprint(least, " healthy: ", out)))
		s.eventually("the same tasks run", func() error { return unless(fmt.Sprint(s.containers()) == fmt.Sprint(before), s.containers()) })
		s.docker("service", "rm", "shop_sick")
	})
	s.step("a bad update during a move is rolled back", func(s swarm) {
		s.crowd("api", 2, "")
		spec := s.spec("shop_api")
		out, least := s.disturbedMove("shop_api", func() { s.update("shop_api", "--args", "no-such-command") })
		s.must(unless(least >= 1 && strings.Contains(out, "interrupted"), fmt.Sprint(least, " healthy: ", out)))
		s.eventually("the spec is as before", func() error { return unless(s.spec("shop_api") == spec, s.spec("shop_api")) })
		s.docker("service", "rm", "shop_api")
	})
	s.step("a node's only replica leaves it", func(s swarm) {
		s.crowd("one", 1, "")
		s.create("neighbour", "--constraint node.hostname==n3", "idle")
		out, least := s.disturbedMove("shop_one", func() {})
		s.must(unless(least == 1 && strings.Contains(out, "moved"), fmt.Sprint(least, " healthy: ", out)))
		s.tasks("shop_one", func(tasks []testbed.Task) bool { return len(tasks) == 1 && hostsOf(tasks) != "n3" })
	})
}

// crowd deploys a service on n3. If healthyOn names a node, it is healthy only there.
func (s swarm) crowd(name string, replicas int, healthyOn string) {
	availability := func(value string) {
		for _, n := range s.Nodes[:2] {
			s.docker("node", "update", "--availability", value, n.Hostname)
		}
	}
	availability("pause")
	file := filepath.Join(s.t.TempDir(), "stack.yml")
	s.must(os.WriteFile(file, fmt.Appendf(nil, slowStack, name, testbed.Image, healthyOn, replicas), 0o600))
	s.must(s.deploy(file))
	s.tasks("shop_"+name, on(strings.TrimSpace(strings.Repeat("n3 ", replicas))))
	availability("active")
}

// disturbedMove applies a move, and calls disturb once the new container runs. It returns
// what the command printed, and the fewest healthy replicas that it saw meanwhile.
func (s swarm) disturbedMove(service string, disturb func()) (out string, least int) {
	s.due(service)
	before := s.tasks(service, func([]testbed.Task) bool { return true })
	ctx, stop := context.WithCancel(s.t.Context())
	defer stop()
	applied, fewest := make(chan string, 1), make(chan int, 1)
	go func() {
		defer stop()
		out, err := s.Nodes[2].Trimtab(ctx, "plan", "--apply", "--max-moves=1")
		applied <- fmt.Sprint(out, err)
	}()
	go func() { fewest <- s.fewestHealthy(ctx, service, len(before)) }()
	s.tasks(service, count(len(before)+1))
	disturb()
	return <-applied, <-fewest
}

// fewestHealthy asks the source first, so that a task which stops there is never counted without its successor.
func (s swarm) fewestHealthy(ctx context.Context, service string, least int) int {
	for load.Sleep(ctx, 300*time.Millisecond) == nil {
		healthy, whole := 0, true
		for _, n := range slices.Backward(s.Nodes) {
			ids, err := n.Docker(ctx, "ps", "--quiet", "--filter", "health=healthy", "--filter", "label=com.docker.swarm.service.name="+service)
			healthy, whole = healthy+len(strings.Fields(ids)), whole && err == nil
		}
		if whole {
			least = min(least, healthy)
		}
	}
	return least
}
