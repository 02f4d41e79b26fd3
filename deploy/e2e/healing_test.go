package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/testenv"
	"trimtab/model"
)

// Every quota here stays within what its container owns, so the test needs no
// idle CPU on the machine.
func TestCallerYieldsToItsLateCallee(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	const zipkin = "--zipkin=http://10.7.0.1:9411/api/v2/spans"
	d := h.up("--spans")
	if !d.status().Nodes[0].Host.Has(model.ControlBurst) {
		testenv.Skip(t, "needs CPU burst, without which a quiet container keeps its quota")
	}
	// A request takes well under half of a period's quota. More would wake back to
	// its full 0.8, which leaves a stretch nothing to add.
	back := h.serve("back", "--network=shop --cpus=0.8 enable=true cpu.min=0.4", "--name=back", "--work=14ms", zipkin)
	back.reaches("has given back what it does not use", func(l model.Limits) bool { return l.CPU.Or(1) < 0.48 })
	front := h.serve("front", "--network=shop --cpus=1 enable=true cpu.min=0.2 slo=p90=10ms",
		"--name=front", "--work=100us", "--call="+back.url("/"), zipkin)

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for ctx.Err() == nil {
			_ = front.try("/") // if requests fail, nothing below comes true
			time.Sleep(120 * time.Millisecond)
		}
	})

	h.eventually("the call graph is learned", func() error {
		return mentions(h.trimtab("profile"), "Critical path of front get / (2 of 2 stages)", "back get /")
	})
	d.reports(back, "misses its share of the SLO", func(s api.Container) bool {
		l, _ := s.Latency.Get()
		return l.ShareOf == "front" && l.Slack.Or(0) < 0
	})
	d.decided(front, model.KnobCPU, model.RuleYield)
	stretch := d.decided(back, model.KnobCPU, model.RuleStretch)
	back.reaches("has more quota", func(l model.Limits) bool { return stretch.From.CPU.Below(l.CPU) })
	front.reaches("has less quota", func(l model.Limits) bool { return l.CPU.Or(1) < 0.85 })

	const late = "back (get /) is late"
	h.must(mentions(h.trimtab("history", "front", "--limit=1000"), "yields", late))
	h.must(mentions(h.trimtab("history", "back", "--limit=1000"), "that waiting services yielded", late))
	h.eventually("explain and status say so", func() error {
		return mentions(h.trimtab("explain", "front")+h.trimtab("status"), "downstream", late, "(share of front)")
	})
	t.Log("\n" + h.trimtab("explain", "front") + h.trimtab("explain", "back"))

	stop()
	d.kill()
	h.up("--spans")
	h.must(mentions(h.trimtab("profile"), "front get /", "back get /"))
}
