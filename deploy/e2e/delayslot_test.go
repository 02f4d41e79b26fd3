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

func TestBatchWorkFillsTheDelaySlotBeforeAnyStretch(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up("--spans")
	if !d.status().Nodes[0].Host.Has(model.ControlBurst) {
		testenv.Skip(t, "needs CPU burst, without which a quiet container keeps its quota")
	}
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	const zipkin = "--zipkin=http://10.7.0.1:9411/api/v2/spans"
	job := h.serve("job", "enable=true class=batch")
	db := h.serve("db", "--network=shop --cpus=0.5 enable=true", "--name=db", "--work=20ms", zipkin)
	web := h.serve("web", "--network=shop --cpus=1 enable=true cpu.min=0.2 slo=p90=10ms",
		"--name=web", "--work=100us", "--call="+db.url("/"), zipkin)

	var requests sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer func() { stop(); requests.Wait() }()
	requests.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(120 * time.Millisecond) {
			_ = web.try("/") // failures show as nothing learned
		}
	})

	// healing waits for web's quota to go to one rule, and none to the other.
	healing := func(what string, to, notTo model.Rule) {
		t.Helper()
		h.eventually(what, func() error {
			seen := [...]float64{
				d.metric("healing_yielded_cores"), d.metric("healing_services", string(to)), d.metric("healing_services", string(notTo)),
			}
			return unless(seen[0] > 0 && seen[1] == 1 && seen[2] == 0, seen)
		})
	}
	healing("db is offered what web yields, while job sleeps", model.RuleStretch, model.RuleDelaySlot)
	job.get("/spin?threads=1")
	healing("job takes it up instead", model.RuleDelaySlot, model.RuleStretch)
	if l := web.limits(); l.CPU.Or(1) >= 1 {
		t.Errorf("web has not yielded: %+v", l)
	}
	job.get("/spin?threads=0")
	healing("db has the offer again", model.RuleStretch, model.RuleDelaySlot)

	joined := func() error {
		for _, r := range ask[api.Profile](d, api.PathProfile).Requests {
			if used, _ := r.Stages[len(r.Stages)-1].Resources.Get(); r.Name() == "web get /" {
				return unless(used.CPU > 0 && used.Memory > 0 && used.Network.Or(0) > 0 && used.HostLoad.Or(0) > 0, used)
			}
		}
		return unless(false, "no request to web")
	}
	h.eventually("the stage of db has its container's resources", joined)
	stop()
	d.kill()
	d = h.up("--spans")
	h.must(joined())
}
