package coordinator

import (
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/profile"
)

func TestPacketsAloneShowWhoWaitsOnWhom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, vip := open(t, t.TempDir()), netip.MustParseAddr("10.0.1.2")
		f.state.SetSwarmServices([]placement.Service{{Spec: placement.Spec{Name: "shop_db"}, Endpoint: model.Endpoint{VirtualIPs: []netip.Addr{vip}}}})
		took := func(d time.Duration) model.Timings {
			return model.Timings{Succeeded: model.Histogram{{Duration: d, Count: 20}}}
		}
		// run has shop_web on one node call shop_db on another, and returns the policy of shop_db.
		run := func(served, called model.Timings) (db model.ServicePolicy) {
			for range 20 {
				time.Sleep(time.Second)
				one, two := shop(), shop()
				one.Time, one.Containers, two.Node, two.Containers = time.Now(), one.Containers[:1], "two", two.Containers[1:]
				one.Containers[0].Timed = true
				one.Packets = []model.PacketReading{{Container: "id-shop_web", Service: "shop_web", Time: one.Time, Packets: model.Packets{
					Ports: []model.PortTimings{{Port: 80, Timings: served}}, Calls: []model.CallTimings{{Peer: netip.AddrPortFrom(vip, 5432), Timings: called}},
				}}}
				f.exchange(one)
				db = f.exchange(two).Services["shop_db"]
			}
			return db
		}
		explained := func(cause model.Cause, callee, reason string) {
			t.Helper()
			if e, err := f.views.Explain("web"); err != nil || e.Cause != cause || e.Callee != callee || !strings.Contains(e.Reason, reason) {
				t.Errorf("got %s on %q: %s, %v; want %s on %q: %s", e.Cause, e.Callee, e.Reason, err, cause, callee, reason)
			}
		}

		db := run(took(40*time.Millisecond), took(30*time.Millisecond))
		if w := db.Waiters; len(w) != 1 || w[0].Service != "shop_web" || w[0].Class != model.Silver || w[0].Share < 0.7 || w[0].Share > 0.8 || w[0].Latency.Slack() < 0.7 {
			t.Errorf("while web meets its SLO, db has the waiters %+v", w)
		}
		explained(model.CauseNone, "", "inside its SLO")
		if g, err := f.views.Graph("db"); err != nil || len(g.Edges) != 1 || g.Edges[0].Caller != "shop_web" || g.Edges[0].External {
			t.Errorf("got the graph %+v, %v", g, err)
		}
		if peers := placement.NewGraph(profile.Profile{}, f.state.Names().Service, f.state.CallPairs()).Peers("shop_db"); len(peers) != 1 || peers[0] != (placement.Peer{Service: "shop_web", Share: 1}) {
			t.Errorf("placement has the peers %+v", peers)
		}

		if w := run(took(400*time.Millisecond), took(390*time.Millisecond)).Waiters; len(w) != 1 || w[0].Latency.Slack() >= 0 {
			t.Errorf("while web misses its SLO, db has the waiters %+v", w)
		}
		explained(model.CauseDownstream, "shop_db", "waits on shop_db")

		run(took(400*time.Millisecond), took(30*time.Millisecond))
		explained(model.CauseNone, "", "slow with no shortage")

		run(model.Timings{Failed: took(time.Millisecond).Succeeded}, model.Timings{Refused: 20})
		explained(model.CauseDownstream, "shop_db", "which refuses connections")
	})
}
