package coordinator

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/slo"
)

// serveBy reports for some seconds in which each container of the report has the same timings.
func (f fixture) serveBy(seconds int, report model.Report, timings model.Timings) (policy model.Policy) {
	for range seconds {
		time.Sleep(time.Second)
		report.Time, report.Packets = time.Now().Add(time.Hour), nil
		for _, c := range report.Containers {
			report.Packets = append(report.Packets, model.PacketReading{Container: c.ID, Service: c.Service, Time: report.Time, Packets: model.Packets{Ports: []model.PortTimings{{Port: 80, Timings: timings}}}})
		}
		policy = f.exchange(report)
	}
	return policy
}

func taking(n int, d time.Duration) model.Timings {
	return model.Timings{Succeeded: model.Histogram{{Duration: d, Count: n}}}
}

func TestPacketsAloneFeedEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.serveBy(70, shop(), taking(10, 20*ms))
		for _, c := range f.views.Status().Containers {
			traffic, _ := c.Traffic.Get()
			if l, _ := c.Latency.Get(); traffic.Source != slo.Wire || traffic.Rate != 10 || math.Abs(traffic.P99MS.Or(0)-20) > 1 || l.Source != model.Some(slo.Wire) {
				t.Errorf("%s has %+v and %+v", c.Name, traffic, l)
			}
		}
		f.shows(api.PathStatus, `"traffic":{"source":"wire","rate":10,"p50_ms":`, `"error_rate":0}`)
		f.shows("/metrics", `trimtab_service_requests_per_second{service="shop_db",source="wire"} 10`, `trimtab_service_request_duration_seconds{percentile="p50",service="shop_db"}`)
		f.shows(api.PathTrend+"?service=shop_db&since=1m", `"rate":10,"error_rate":0`)
		f = f.restart()
		f.exchange(shop())
		f.shows(api.PathRecommend+"?service=db", `"label":"50ms","target_ms":50`)
		f.shows(api.PathRecommend+"?service=web", `"label":null`, "it has an SLO already")

		starved := shop()
		starved.Containers[0].Usage = model.Some(model.Usage{CPU: 0.5, Throttled: 0.9, Memory: 64 * model.MiB})
		starved.Spans = served("web", 100, ms)
		if l, _ := f.serveBy(15, starved, taking(10, time.Second)).Services["shop_web"].Latency.Get(); l.Slack() > -3 {
			t.Errorf("the policy has %+v", l)
		}
		f.shows(api.PathExplain+"?service=web", `"cause":"cpu"`, `"trouble":true`)
		if trust := f.scaler.Status(time.Now(), "shop_web").Model; trust.Violations < 2 || trust.Windows < 12 {
			t.Errorf("the scaler has learned from %+v", trust)
		}
	})
}

func TestAFrozenContainerIsAProblemWithOrWithoutAnSLO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.serveBy(30, shop(), taking(500, ms))
		policy := f.serveBy(1, shop(), model.Timings{Unanswered: model.Histogram{{Duration: 1200 * ms, Count: 1}}})
		if l, _ := policy.Services["shop_web"].Latency.Get(); l.Slack() > -4 {
			t.Errorf("the policy has %+v", l)
		}
		for _, c := range f.views.Status().Containers {
			if !c.Has(model.ProblemErrors) || !strings.Contains(c.Problems[0].Message, "stopped answering") {
				t.Errorf("frozen, %s has %v", c.Name, c.Problems)
			}
		}
		f.serveBy(1, shop(), taking(500, ms))
		for _, c := range f.views.Status().Containers {
			if len(c.Problems) > 0 {
				t.Errorf("thawed, %s has %v", c.Name, c.Problems)
			}
		}
	})
}

func TestUnpairedTrafficIsNotMeasuredAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, timings := open(t, t.TempDir()), taking(1, ms)
		timings.Unpaired = []model.Unpaired{{Reason: model.UnpairedHTTP2TLS, Turns: 20}}
		policy := f.serveBy(20, shop(), timings)
		for _, c := range f.views.Status().Containers {
			if c.Traffic.Known() || !strings.Contains(c.NotMeasured, "HTTP/2 under TLS") || c.Has(model.ProblemSLOUnmeasured) != c.Managed {
				t.Errorf("got %+v", c)
			}
		}
		if policy.Services["shop_web"].Latency.Known() || len(f.scaler.Windows()) > 0 {
			t.Error("the few paired requests passed for the service")
		}
	})
}

func TestAnExcludedRouteSharesOutNoSLO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTraffic(open(t, t.TempDir()))
		r.route, r.db, r.report.Containers[0].Labels.SLOExclude = "/poll", 600*ms, []string{"/poll"}
		r.report.Spans = served("web", 10, ms)
		policy := r.run(60)
		if web, _ := policy.Services["shop_web"].Latency.Get(); web.Slack() < 0.9 || policy.Services["shop_db"].Latency.Known() || len(r.profile().Requests) == 0 {
			t.Errorf("the policy is %+v", policy.Services)
		}
	})
}

func TestAnUntimedReplicaIsMeasuredOnlyBySpans(t *testing.T) {
	for _, spans := range [][]model.Span{nil, served("web", 10, time.Minute/3)} {
		synctest.Test(t, func(t *testing.T) {
			f, r := open(t, t.TempDir()), shop()
			r.Containers[1] = r.Containers[0]
			r.Containers[1].ID, r.Containers[1].Name, r.Spans = "untimed", "untimed", spans
			quick := model.PortTimings{Port: 80, Timings: model.Timings{Succeeded: model.Histogram{{Duration: time.Millisecond, Count: 10}}}}
			var policy model.Policy
			for range 10 {
				time.Sleep(time.Second)
				r.Time = time.Now()
				r.Packets = []model.PacketReading{{Container: r.Containers[0].ID, Time: r.Time, Packets: model.Packets{Ports: []model.PortTimings{quick}}}}
				policy = f.exchange(r)
			}
			e, err := f.views.Explain("shop_web")
			must(t, err)
			if p := policy.For("shop_web"); p.BySpans != (spans != nil) || len(e.Containers) != 2 {
				t.Fatalf("the policy is %+v, and the rows %+v", p, e.Containers)
			}
			for _, c := range e.Containers {
				l, _ := c.Latency.Get()
				if unmeasured := spans == nil && c.ID == "untimed"; l.Slack.Known() == unmeasured || (c.NotMeasured != "") != unmeasured || (l.Slack.Or(0) < 0) != (spans != nil) {
					t.Errorf("with %d spans, a row is %+v", len(spans), c)
				}
			}
		})
	}
}
