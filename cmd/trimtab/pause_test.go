package main

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"trimtab/agent"
	"trimtab/model"
)

const admin = " --token-file DIR/admin.token"

// fakeAgent reports as an agent that carries out the pauses and pins of its policy, until the function that it returns is called.
func (s *shell) fakeAgent(report model.Report) (stop func()) {
	policy := s.report(report)
	report.Actions, report.Spans = nil, nil
	stopping := make(chan struct{})
	var agent sync.WaitGroup
	agent.Go(func() {
		for {
			select {
			case <-stopping:
				return
			case <-time.After(10 * time.Millisecond):
			}
			next := report
			next.AppliedPauses, next.Containers = policy.Pauses, nil
			for _, c := range report.Containers {
				if c.Pin = policy.For(c.Service).Pin; c.Pin.CPU.Known() && !c.Paused {
					c.Limits.CPU = model.LimitOf(c.Pin.CPU.Or(0))
				}
				next.Containers = append(next.Containers, c)
			}
			policy, _ = s.coordinator.Exchange(s.t.Context(), next)
		}
	})
	stop = sync.OnceFunc(func() { close(stopping); agent.Wait() })
	s.t.Cleanup(stop)
	return stop
}

func TestPauseThroughTheAPI(t *testing.T) {
	s, report := newShell(t), shop()
	report.Containers[1].Usage = model.Some(model.Usage{Unreclaimable: 200 * model.MiB})
	stop := s.fakeAgent(report)
	s.expect("pause web", 1, "admin token", "--token-file")
	s.expect("pause web --token-file DIR/read.token", 1, "read-only")
	s.expect("pause nope"+admin, 1, "nope")
	s.expect("resume", 0, "no pause to lift")
	s.expect("resume nope", 1, "nope")

	s.expect("pause web --restore --for 2h --state-dir DIR --addr "+s.server.URL, 0, "Paused shop_web at the original limits, until")
	s.expect("pause"+admin, 0, "Paused every service with limits frozen", "Warning: shop_web_1 is near its memory limit")
	s.expect("status", 0, "Lift it with `trimtab resume shop_web`")
	s.expect("resume web", 1, "admin token")
	s.expect("resume web"+admin, 1, "Lifted the pause on shop_web", "Still paused: every service")
	s.expect("resume --state-dir DIR", 0, "Lifted the pause on every service")
	stop()
	if pauses := s.report(shop()).Pauses; len(pauses) > 0 {
		t.Errorf("these remain: %+v", pauses)
	}

	report.Pauses = model.Pauses{{Service: "web"}}
	s.report(report)
	s.expect("resume shop_web"+admin, 1, "Lift that with `sudo trimtab resume web` on one")
}

func TestAPauseThatAnAgentIgnoresIsNotCalledApplied(t *testing.T) {
	s, silent := newShell(t), shop()
	s.fakeAgent(shop())
	silent.Node = "two"
	s.report(silent)
	s.expect("pause --restore"+admin, 0, "Ordered a pause of every service", "Not confirmed by the agent on two.")
}

func TestPinAndUnpin(t *testing.T) {
	s, report := newShell(t), shop()
	report.Host.CPUs = "0-3"
	for i := range report.Containers {
		report.Containers[i].Declared.CPU = model.LimitOf[model.Cores](1)
	}
	s.fakeAgent(report)
	s.expect("pin web --cpus 2"+admin, 0, "Pinned shop_web at cpu 2.00")
	s.expect("pin cart --cpus 2"+admin, 0, "Ordered a pin of shop_cart at cpu 2.00", "since it is paused")
	s.expect("unpin cart --only Memory"+admin, 0, "had no such pin")
	s.expect("unpin cart"+admin, 0, "Unpinned cpu of shop_cart")
}

func TestLocalPauseNeedsNoDaemon(t *testing.T) {
	s := newShell(t)
	s.report(shop())
	s.expect("pause nope --state-dir DIR", 1, "no running service")
	s.server.Close()
	s.expect("pause web --state-dir DIR", 0, "Paused web", `"web" was not checked`, "unknown which containers are near")
	s.expect("pause cart --for 1h --state-dir DIR", 0)
	s.expect("resume web --state-dir DIR", 0, "Lifted the pause on web", "only local pauses")
	if left, err := agent.Resume(s.dir, ""); err != nil || len(left) != 1 || left[0].Service != "cart" || !left[0].Until.Known() {
		t.Errorf("the local pauses are %+v, %v; want only cart", left, err)
	}

	// An agent that holds the directory and does not answer may be hung.
	lock, err := os.Create(filepath.Join(s.dir, "agent.lock"))
	must(t, err)
	defer lock.Close()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	s.expect("pause --state-dir DIR", 0, "Ordered a pause of every service", "Not confirmed by the agent on")
	s.expect("resume --state-dir DIR", 0, "Ordered the pause on every service lifted", "Not confirmed by the agent on")
}

func TestTheDaemonKeepsAPauseThatCannotBeWrittenLocally(t *testing.T) {
	s := newShell(t)
	s.fakeAgent(shop())
	must(t, os.Mkdir(filepath.Join(s.dir, "pauses.json"), 0o700))
	s.expect("pause web --state-dir DIR", 0, "Paused shop_web", "the local pause failed")
	s.expect("resume web --state-dir DIR", 0, "Lifted the pause on shop_web")
	s.server.Close()
	s.expect("pause --state-dir DIR", 1, "pauses.json")
	s.expect("resume --state-dir DIR", 1, "pauses.json")
}
