package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"trimtab/internal/load"
	"trimtab/model"
)

// keepBusy has some clients ask the container for its front page, with a pause after each answer, until the test ends. It sends no spans.
func (c *container) keepBusy(clients int, pause time.Duration) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.h.t.Cleanup(func() { stop(); running.Wait() })
	for range clients {
		running.Go(func() {
			for load.Sleep(ctx, pause) == nil {
				_, _ = c.fetch("/")(ctx) // if requests fail, nothing that a test waits for comes true
			}
		})
	}
}

func TestWeightsFollowSLOsAndLeaveANeighbourHalf(t *testing.T) {
	h := newHost(t)
	const core = "--cpuset-cpus=0 "
	// Its clients ask for more CPU than its limit allows, and more than it would win with equal weights.
	search := h.serve("search", core+"--cpus=0.25 enable=true slo=100ms", "--work=10ms")
	reports := h.serve("reports", core+"enable=true slo=30s", "--work=10ms")
	hog := h.serve("hog", core)
	declared, writes := hog.limits().Weight.Shares, watchWrites(hog)
	hog.get("/spin?threads=1")
	d := h.up()
	search.keepBusy(4, time.Millisecond)
	reports.keepBusy(2, time.Millisecond)

	d.decided(search, model.KnobCPU, model.RuleStretch)
	h.must(mentions(d.decided(search, model.KnobWeight, model.RuleStretch).Reason, "against 100 ms"))
	reports.reaches("gives way", func(l model.Limits) bool { return l.Weight.Shares < declared })

	h.trimtab("pause", "reports", "--state-dir", h.stateDir)
	reports.reaches("has its weight back once paused", func(l model.Limits) bool { return l.Weight.Shares == declared })
	h.trimtab("resume", "--state-dir", h.stateDir)
	reports.reaches("gives way again", func(l model.Limits) bool { return l.Weight.Shares < declared })

	d.kill()
	h.eventually("with the agent dead, the hog has half of its third", func() error {
		got := cpuReceived(hog, search, reports)
		return unless(got[0] > (got[0]+got[1]+got[2])/6, got)
	})
	if n := writes(); n > 0 {
		t.Errorf("the unlabelled hog was written to %d times", n)
	}
	h.docker("update", "--cpus=0.01", "search") // which a burst would make fail
}
