package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

func TestClusterOutlivesItsFaults(t *testing.T) {
	t.Parallel()
	s, phone := swarm{testbed.NewLab(t, 3, 3), t}, new(testbed.Inbox)
	for _, n := range s.Nodes {
		n.NotifyURL = phone.Open(t, n.Engine)
	}
	toldOnce := func() error {
		told := strings.Join(phone.Messages(false), "\n")
		return unless(strings.Count(told, "failed: down") == 1, told)
	}
	s.must(s.StartTrimtab())
	s.settled(s.Nodes[0], s.Nodes...)
	// Its demand is above its ceiling, so the fast loop presses on the range throughout.
	s.create("busy", "--mode global --limit-cpu 0.05 -l trimtab.enable=true -l trimtab.cpu.min=0.03 -l trimtab.cpu.max=0.1", "spin --threads 1")
	s.create("held", "--mode global --limit-cpu 0.2 -l trimtab.enable=true", "idle")
	s.create("failed", "--restart-condition none", "no-such-command")
	s.tasks("held", count(3))
	defer s.watchRange("busy", 0.03, 0.1)()

	s.step("a redeploy on another node keeps outgrown memory", outgrownMemory)
	s.eventually("the failed service is announced", toldOnce)
	s.step("a standby takes over from a killed coordinator", killedCoordinator)
	s.step("a killed agent comes back with no coordinator", killedAgent)
	s.step("a partition heals", partition)
	s.step("dockerd restarts", restartedEngine)
	s.step("keys rotate, and a wrong one is refused", rotatedKeys)
	s.openIncident(s.Nodes[0], "failed") // after all those faults it is still the only one
	s.must(toldOnce())
	t.Logf("the notifications were %q and %q", phone.Messages(false), phone.Messages(true))

	for _, n := range s.Nodes {
		n.Agent.Stop(syscall.SIGTERM)
	}
	s.limits("held", 3, "is back at its declared limit", cpuIs(0.2))
}

// watchRange reads the kernel until its result is called.
func (s swarm) watchRange(service string, least, most model.Cores) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var watcher sync.WaitGroup
	readings := 0
	watcher.Go(func() {
		for load.Sleep(ctx, time.Second) == nil {
			tasks, _ := s.Tasks(ctx, service) // a node may be down
			for _, task := range tasks {
				if k, err := task.Kernel(); err == nil {
					if readings++; k.Limits.CPU.Or(0) < least || k.Limits.CPU.Or(0) > most {
						s.t.Errorf("%s on %s has a quota of %v", service, task.Node.Hostname, k.Limits.CPU)
					}
				}
			}
		}
	})
	return func() {
		cancel()
		if watcher.Wait(); readings == 0 {
			s.t.Errorf("the quota of %s was never read", service)
		}
	}
}

func outgrownMemory(s swarm) {
	s.create("cache", "--constraint node.hostname==n2 --limit-memory 48m -l trimtab.enable=true -l trimtab.memory.max=512m", "serve")
	old := s.tasks("cache", on("n2"))[0]
	s.limits("cache", 1, "is managed", func(model.Limits) bool {
		page := s.trimtab(old.Node, "explain", "cache")
		return strings.Contains(page, "managed") && !strings.Contains(page, "not managed")
	})
	_, err := old.Node.Docker(s.t.Context(), "exec", old.ID, "/workload", "probe", "--url", "http://127.0.0.1:8080/hold?mib=100&rate=12")
	s.must(err)
	s.eventually("Swarm has stored the peak", func() error {
		// A peak is stored again only once it is a tenth higher, so this is from 95 MB up.
		peak := regexp.MustCompile(`"cache":\{"declared":50331648,"held":(9[5-9]|1\d\d)\d{6},`)
		stored := s.docker("config", "inspect", "--format", "{{.Spec.Labels}}", "trimtab-state")
		return unless(peak.MatchString(stored), stored)
	})
	s.update("cache", "--constraint-rm", "node.hostname==n2", "--constraint-add", "node.hostname==n3")
	s.tasks("cache", on("n3"))
	s.limits("cache", 1, "has room for what it held", func(l model.Limits) bool { return l.Memory.Or(0) > 128*model.MiB })

	s.update("cache", "--limit-memory", "64m")
	s.eventually("a new declared limit starts afresh", func() error {
		stored := s.docker("config", "inspect", "--format", "{{.Spec.Labels}}", "trimtab-state")
		return unless(!strings.Contains(stored, `"held":`), stored)
	})
	s.docker("service", "rm", "cache")
}

func killedCoordinator(s swarm) {
	leader, before := s.led()
	standby := s.others(leader)[0]
	s.trimtab(standby, "pin", "held", "--cpus", "0.3")
	s.create("plain", "--limit-cpu 0.1 -l trimtab.cpu.min=0.12", "idle")
	task := s.tasks("plain", count(1))[0]
	s.must(mentions(s.trimtab(standby, "manage", "plain", "cpu.min=0.15"), "deploy:", "in place of 0.12"))
	s.limits("plain", 1, "is at the floor that manage has set", cpuIs(0.15))
	s.tasks("plain", func(tasks []testbed.Task) bool { return len(tasks) == 1 && tasks[0].ID == task.ID })
	down := s.openIncident(standby, "failed")
	leader.Coordinator.Stop(syscall.SIGKILL)

	s.eventually("another acts", func() error {
		after, err := standby.Settled(s.t.Context(), s.Nodes...)
		if err != nil {
			return err
		}
		return unless(after.Cluster.Epoch > before.Cluster.Epoch && len(after.Pins) == 1, after.Cluster)
	})
	takenOver := time.Now()
	s.limits("held", 3, "has its pin", cpuIs(0.3))
	s.limits("plain", 1, "is still managed", cpuIs(0.15))
	s.trimtab(standby, "unmanage", "plain")
	s.limits("plain", 1, "is back at its declared limit", cpuIs(0.1))
	s.docker("service", "rm", "plain")
	s.eventually("the history has the pin", func() error { return mentions(s.trimtab(standby, "history", "held"), "held.") })
	s.eventually("the successor carries on with the incident", func() error {
		now := s.openIncident(standby, "failed")
		return unless(now.ID == down.ID && now.Began.Equal(down.Began) && now.Seen.After(takenOver), now)
	})
	// The node with no coordinator still answers, through its agent.
	s.trimtab(leader, "pin", "held", "--cpus", "0.4")

	s.must(leader.StartCoordinator())
	if _, back := s.led(); len(back.Pins) != 1 || back.Pins[0].CPU != model.Some[model.Cores](0.4) {
		s.t.Errorf("the returning coordinator has the pins %v", back.Pins)
	}
	s.limits("held", 3, "has its new pin", cpuIs(0.4))
}

func killedAgent(s swarm) {
	for _, n := range s.Nodes {
		n.Coordinator.Stop(syscall.SIGKILL)
	}
	n := s.Nodes[1]
	n.Agent.Stop(syscall.SIGKILL)
	s.must(n.StartAgent())
	s.eventually("the agent runs alone", func() error { return mentions(n.Agent.Log(), "keeping its last policy") })

	// Only the policy on its disk knows the service's labels and its pin.
	old := s.tasks("held", count(3))[1]
	_, err := n.Docker(s.t.Context(), "kill", old.ID)
	s.must(err)
	s.tasks("held", func(tasks []testbed.Task) bool { return len(tasks) == 3 && tasks[1].ID != old.ID })
	s.limits("held", 3, "has its pin on a new task", cpuIs(0.4))

	for _, n := range s.Nodes {
		s.must(n.StartCoordinator())
	}
	s.led()
}

func partition(s swarm) {
	leader, before := s.led()
	rest := s.others(leader)
	s.must(leader.Cut(s.t.Context()))
	if out, err := leader.Trimtab(s.t.Context(), "pin", "held", "--cpus", "0.7"); err == nil {
		s.t.Errorf("a coordinator with no majority acknowledged a pin: %s", out)
	}
	s.eventually("the majority has a coordinator", func() error {
		after, err := rest[0].Settled(s.t.Context(), rest...)
		if err != nil {
			return err
		}
		return unless(after.Cluster.Epoch > before.Cluster.Epoch, after.Cluster)
	})
	s.trimtab(rest[1], "pin", "held", "--cpus", "0.5")
	s.eventually("the deposed one says that it stands by", func() error {
		status, err := testbed.Ask[api.Status](s.t.Context(), leader, "status")
		if err != nil {
			return err
		}
		return unless(status.Cluster.Acting == "", status.Cluster)
	})
	// Only then has gossip given up on the other side, so that rejoining is Trimtab's work.
	s.eventually("each side holds the other dead", func() error {
		alone, err := testbed.Ask[api.Status](s.t.Context(), leader, "status")
		if err != nil {
			return err
		}
		return unless(len(alone.Cluster.Members) == 2 && len(s.settled(rest[0], rest...).Cluster.Members) == 4, alone.Cluster.Members)
	})

	s.must(leader.Mend(s.t.Context()))
	s.led()
	s.limits("held", 3, "has the majority's pin everywhere", cpuIs(0.5))
}

func restartedEngine(s swarm) {
	leader, _ := s.led()
	s.must(leader.Restart(s.t.Context()))
	s.led()
	s.limits("held", 3, "has its pin on the new task", cpuIs(0.5))
}

func rotatedKeys(s swarm) {
	old, err := os.ReadFile(s.KeyFile)
	s.must(err)
	fresh := s.trimtab(s.Nodes[0], "keygen")
	_, before := s.led()
	for _, text := range []string{string(old) + fresh, fresh + string(old), fresh} {
		s.must(os.WriteFile(s.KeyFile, []byte(text), 0o600))
		keys, err := gossip.ReadKeys(s.KeyFile)
		s.must(err)
		s.eventually("all members have the keys", func() error {
			var ids []string
			for _, key := range keys {
				ids = append(ids, key.ID())
			}
			out, _ := s.Nodes[1].Trimtab(s.t.Context(), "status")
			return mentions(out, fmt.Sprintf("Keys: %s on 6 members.", strings.Join(ids, " then ")))
		})
	}
	s.trimtab(s.Nodes[2], "unpin", "held")
	if _, after := s.led(); len(after.Pins) != 0 || after.Cluster.Epoch < before.Cluster.Epoch {
		s.t.Errorf("after rotating, the cluster is %+v with the pins %v", after.Cluster, after.Pins)
	}

	n, stale := s.Nodes[2], filepath.Join(s.t.TempDir(), "stale.key")
	s.must(os.WriteFile(stale, old, 0o600))
	n.Agent.Stop(syscall.SIGUSR1)
	s.must(n.StartAgent("--key-file", stale))
	s.eventually("both ends name the key", func() error {
		return mentions(n.Agent.Log()+s.Nodes[0].Coordinator.Log(), "wrong key: the coordinator at", "refused a host that has the wrong key")
	})
	s.must(os.WriteFile(stale, []byte(fresh), 0o600))
	s.led()
}

func TestUpReadsTheLabelsOfASwarmOfOne(t *testing.T) {
	t.Parallel()
	s := swarm{testbed.NewLab(t, 1, 1), t}
	s.create("held", "--limit-cpu 0.2 -l trimtab.enable=true -l trimtab.cpu.max=0.15", "idle")
	s.must(s.Nodes[0].StartUp())
	s.limits("held", 1, "is inside its labels' range", func(l model.Limits) bool { return l.CPU.Or(1) <= 0.15 })
	s.update("held", "--label-rm", "trimtab.enable")
	s.limits("held", 1, "is released", cpuIs(0.2))
}
