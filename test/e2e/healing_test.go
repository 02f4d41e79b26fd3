package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"trimtab/internal/api"
)

func TestTracesFindTheLateCallee(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	const zipkin = "--zipkin=http://10.7.0.1:9411/api/v2/spans"
	d := h.up("--spans")
	back := h.serve("back", "--network=shop --cpus=0.8 enable=true", "--name=back", "--work=14ms", zipkin)
	front := h.serve("front", "--network=shop --cpus=1 enable=true slo=p90=10ms",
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
	h.eventually("back is late", func() error { return unless(d.metric("healing_services", "stretch") == 1, "no service is") })
	if l := front.limits(); l.CPU.Or(0) < 1 {
		t.Errorf("its caller went under its declared limit: %+v", l)
	}

	const late = "back (get /) is late"
	h.eventually("explain and status say so", func() error {
		return mentions(h.trimtab("explain", "front")+h.trimtab("status"), "downstream", late, "(share of front)")
	})
	joined := func() error {
		for _, r := range ask[api.Profile](d, api.PathProfile).Requests {
			if used, _ := r.Stages[len(r.Stages)-1].Resources.Get(); r.Name() == "front get /" {
				return unless(used.CPU > 0 && used.Memory > 0 && used.Network.Or(0) > 0 && used.HostLoad.Or(0) > 0, used)
			}
		}
		return unless(false, "no request to front")
	}
	h.eventually("the stage of back has its container's resources", joined)

	stop()
	d.kill()
	d = h.up()
	h.must(mentions(h.trimtab("profile"), "front get /", "back get /"))
	h.must(joined())
}
