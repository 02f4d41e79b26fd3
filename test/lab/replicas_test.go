package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/replicas"
	"trimtab/test/testbed"
)

// A replica of web serves 20 requests a second, and cannot be given more CPU where it is.
const elasticStack = `version: "3.8"
networks: {shop: {external: true}}
services:
  web:
    image: %s
    command: serve --work 5ms
    environment: [RELEASE=%d]
    networks: [shop]
    stop_grace_period: 5s
    deploy:
      replicas: 1
      endpoint_mode: dnsrr
      resources: {limits: {cpus: "0.1"}}
      update_config: {parallelism: 0, monitor: 1s, order: start-first}
      labels: [trimtab.enable=true, trimtab.slo=500ms, trimtab.cpu.max=0.1, trimtab.replicas.max=4]
`

// The test needs idle CPU, since no replica is added unless some node has room.
func TestAloneReplicasFollowTheLoad(t *testing.T) {
	s := newSwarm(t, 3)
	s.docker("network", "create", "--driver", "overlay", "--attachable", "shop")
	s.deployElastic(1)
	s.tasks("shop_web", count(1))
	s.deployElastic(2)
	s.eventually("the rollout is over", func() error {
		return mentions(s.docker("service", "inspect", "--format", "{{.UpdateStatus.State}}", "shop_web"), "completed")
	})
	declared := s.spec("shop_web")
	s.customers("crowd", 36)

	s.step("a step outlives its coordinator", func(s swarm) {
		leader, _ := s.led()
		s.replicas("it is scaled up", func(r api.Replicas) bool { return r.Count >= 3 })
		leader.Coordinator.Stop(syscall.SIGKILL)
		s.replicas("a successor finds that it helped", func(r api.Replicas) bool { return r.Step != nil && r.Step.Outcome == replicas.Helped })
		other := s.others(leader)[0]
		s.must(mentions(s.trimtab(other, "history", "shop_web"), "replicas: 1 → ", "requests a second", "holds"))
		s.must(mentions(s.trimtab(other, "explain", "shop_web"), "in a range of 1 to 4; 1 declared", "helped"))
		s.must(leader.StartCoordinator())
	})
	s.step("a redeploy is corrected", func(s swarm) {
		s.deployElastic(2)
		s.replicas("it is scaled up again", func(r api.Replicas) bool { return r.Count >= 3 && s.noted("taken for a redeploy") })
	})
	s.step("an operator's count wins until unpin", func(s swarm) {
		s.update("shop_web", "--replicas=2")
		s.replicas("it is pinned", func(r api.Replicas) bool { return r.Pinned && r.Count == 2 && r.Declared == 1 })
		s.must(mentions(s.trimtab(s.Nodes[0], "unpin", "shop_web", "--addr", api.DefaultAddr), "replicas"))
		s.replicas("it is scaled up again", func(r api.Replicas) bool { return !r.Pinned && r.Count > 2 })
		s.tasks("shop_web", func(tasks []testbed.Task) bool { return len(tasks) > 2 })
	})
	s.step("the declared count returns with no failed request", func(s swarm) {
		s.docker("rm", "--force", "crowd")
		s.customers("few", 8)
		s.eventually("the load has begun", func() error {
			e, err := testbed.Ask[api.Explanation](s.t.Context(), s.Nodes[0], "explain", "few")
			return unless(err == nil && len(e.Containers) == 1 && e.Containers[0].CPU.Used.Known(), err)
		})
		began := time.Now()
		s.trimtab(s.Nodes[0], "manage", "shop_web", "enable=false", "--addr", api.DefaultAddr)
		s.tasks("shop_web", count(1))
		time.Sleep(time.Until(began.Add(12 * time.Second))) // for enough requests to count
		s.docker("stop", "few")
		var result load.Result
		s.must(json.Unmarshal([]byte(s.docker("logs", "few")), &result))
		s.must(unless(result.Requests > 50 && result.Misses() == 0, result))
		s.must(unless(s.spec("shop_web") == declared, s.spec("shop_web")+" after "+declared))
	})
}

// Scaling overwrites Swarm's previous spec, and must not lose the release before. Labels drive it here, so it needs no idle CPU.
func rollBackPastScaling(s swarm) {
	s.create("elastic", "--env RELEASE=1 --update-monitor 1s -l trimtab.enable=true", "idle")
	earlier := s.spec("elastic")
	s.update("elastic", "--label-add=trimtab.replicas.min=2", "--label-add=trimtab.replicas.max=3")
	s.tasks("elastic", count(2))
	s.docker("service", "rollback", "--detach", "elastic")
	s.eventually("the earlier spec is back", func() error { return unless(s.spec("elastic") == earlier, s.spec("elastic")+" after "+earlier) })
	s.tasks("elastic", count(1))
}

func (s swarm) deployElastic(release int) {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "stack.yml")
	s.must(os.WriteFile(file, fmt.Appendf(nil, elasticStack, testbed.Image, release), 0o600))
	s.eventually("the stack is deployed", func() error { return s.deploy(file) })
}

// customers starts a container that sends web a steady load until it is stopped.
func (s swarm) customers(name string, rate int) {
	s.t.Helper()
	const seconds = 900
	curve := filepath.Join(s.Nodes[0].StateDir(), name+".curve")
	s.must(os.WriteFile(curve, []byte(strings.Repeat("1\n", seconds)), 0o644))
	s.docker("run", "--detach", "--name", name, "--network", "shop", "--volume", curve+":/curve:ro", testbed.Image,
		"load", "--url=http://web:8080/", "--balance", "--curve=/curve", "--timeout=3s", "--until-stopped", "--peak", strconv.Itoa(rate), "--seconds", strconv.Itoa(seconds))
}

// replicas waits until what the status says of shop_web passes a test.
func (s swarm) replicas(what string, pass func(api.Replicas) bool) {
	s.t.Helper()
	s.eventually(what, func() error {
		status, err := testbed.Ask[api.Status](s.t.Context(), s.Nodes[0], "status")
		if err != nil || len(status.Replicas) != 1 {
			return fmt.Errorf("the status has %+v: %w", status.Replicas, err)
		}
		return unless(pass(status.Replicas[0]), fmt.Sprintf("%+v, after %+v", status.Replicas[0], status.Replicas[0].Step))
	})
}

func (s swarm) noted(text string) bool {
	return mentions(s.trimtab(s.Nodes[0], "history", "shop_web"), text) == nil
}
