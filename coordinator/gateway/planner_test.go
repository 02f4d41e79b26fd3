package gateway

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

func TestAStageIsStretchedOnceTheCallThatItUsuallyMakesIsLate(t *testing.T) {
	g, tickets := newGate(t), make(chan string, 2)
	web := service(t, "web", true, func(w http.ResponseWriter, r *http.Request) {
		tickets <- "Baggage: " + r.Header.Get("Baggage")
		g.serve(w, r)
	})
	web.SLO = model.Some(model.SLO{Quantile: 0.99, Target: 100 * time.Millisecond})
	core := vmlp.Resources{CPU: 1}
	web.Kinds = []vmlp.Kind{{Route: "GET /hold", Stages: []vmlp.Stage{
		{Service: "shop_web", Time: time.Millisecond, Need: core}, {Service: "shop_db", Time: time.Millisecond, Need: core, After: []int{0}},
	}}}
	table := route.Table{Backends: []route.Backend{web, service(t, "db", false, echo)}, Cluster: vmlp.Cluster{
		Machines: []vmlp.Machine{{Name: "m", Size: vmlp.Resources{CPU: 4}}},
		Services: []vmlp.Service{{Name: "shop_web", Machines: []string{"m"}}, {Name: "shop_db", Machines: []string{"m"}}},
	}}
	var healing atomic.Pointer[route.Healing]
	r := newRigWith(t, func(c *Config) { c.With, c.Tickets = vmlp.Mechanisms(), TicketsAlways }, func(_ context.Context, report route.Report) (route.Table, error) {
		if len(report.Healings) > 0 {
			healing.Store(&report.Healings[0])
		}
		return table, nil
	})

	// The first request shows that calls to db pass through the gateway. The second never makes its call.
	r.later("web.example/hold")
	r.want(r.get("db/", <-tickets), 200, "")
	r.later("web.example/hold")
	r.until("a healing is reported", func() bool { return healing.Load() != nil })
	if h := healing.Load(); h.Rule != model.RuleStretch || h.Service != "shop_web" || h.Node != "m" || h.Cores != 1 {
		t.Errorf("got %+v", h)
	}
}
