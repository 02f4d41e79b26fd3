package coordinator

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"trimtab/internal/api"
	"trimtab/model"
)

// updated returns a node's report in which `docker update` has pinned the CPU of shop_web, unless since is zero.
func updated(node string, since time.Time) model.Report {
	r := on(node)
	if !since.IsZero() {
		r.Containers[0].Pinned, r.Containers[0].PinnedSince = []model.Knob{model.KnobCPU}, map[model.Knob]time.Time{model.KnobCPU: since}
	}
	return r
}

// Nodes update, fall silent and lose policies at random, with clocks that are hours apart.
func TestUnpinLiftsEveryPinThatWasKnownAndNoLaterOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := &Coordinator{nodes: map[string]node{}, liftedAt: map[serviceKnob]time.Time{}}
			type agent struct {
				name string
				skew time.Duration
				// since and reported are by the coordinator's clock. doomed is set once an unpin has covered the pin.
				since, reported time.Time
				doomed          bool
			}
			agents := []*agent{{name: "one", skew: -time.Hour}, {name: "two", skew: time.Hour}}
			var lastUnpin time.Time
			for range 40 {
				time.Sleep(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, goneAfter}).Draw(t, "wait"))
				a := agents[rapid.IntRange(0, 1).Draw(t, "node")]
				switch step := rapid.SampledFrom([]string{"update", "unpin", "report", "report with a lost answer"}).Draw(t, "step"); step {
				case "update":
					a.since, a.doomed = time.Now(), false
				case "unpin":
					lastUnpin = time.Now()
					c.liftUpdates(lastUnpin, "shop_web", model.Knobs())
					for _, a := range agents {
						a.doomed = a.doomed || !a.since.IsZero() && a.reported.Equal(a.since)
					}
				default:
					report := updated(a.name, time.Time{})
					if !a.since.IsZero() {
						report = updated(a.name, a.since.Add(a.skew))
					}
					report.Time, a.reported = report.Time.Add(a.skew), a.since
					previous, next := c.nodes[a.name], node{Report: report, heard: time.Now()}
					next.lifts = c.remainingLifts(&previous, &next)
					c.nodes[a.name] = next
					lifted := len(next.lifts) > 0
					if lifted && a.since.After(lastUnpin) || !lifted && a.doomed {
						t.Fatalf("the pin of %v, with an unpin at %v: lifted is %v", a.since, lastUnpin, lifted)
					}
					if lifted && step == "report" {
						a.since, a.doomed = time.Time{}, false
					}
				}
			}
		})
	})
}

func TestAGoneNodeCannotKeepAnUnpinInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, first := open(t, t.TempDir()), time.Now()
		lifts := func(node string, since time.Time) bool {
			p := f.exchange(updated(node, since)).Services["shop_web"]
			pin := model.UpdatePin{Container: "id-shop_web@" + node, Knob: model.KnobCPU, Since: since}
			return slices.ContainsFunc(p.Lift, pin.Same) || len(p.Unpin) > 0
		}
		lifts("one", first)
		lifts("two", first)
		time.Sleep(goneAfter)
		lifts("one", first)
		time.Sleep(time.Second)
		f.order(api.PathUnpin, `{"service": "web"}`, 200, `"lifted":["cpu"],"applied":false,"unconfirmed":["one","two"]`)
		if !lifts("one", first) {
			t.Error("the live node keeps its pin")
		}
		time.Sleep(time.Millisecond)
		if lifts("one", time.Now()) {
			t.Error("a later update of the same container is lifted")
		}
		time.Sleep(time.Minute)
		if !lifts("two", first) {
			t.Error("the node that returns keeps its old pin")
		}

		justBefore := time.Now()
		time.Sleep(time.Millisecond)
		f.order(api.PathPin, `{"service": "web", "cpu": 1}`, 200, "")
		time.Sleep(time.Second)
		if !lifts("one", justBefore) {
			t.Error("an update that was not yet reported outlasts a later pin")
		}
	})
}

func TestAGoneNodeNeitherRefusesNorAllowsAPin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, small := open(t, t.TempDir()), on("two")
		small.Host.CPUs = "0"
		small.Containers[0].Labels.MemoryMax, small.Containers[0].Pinned = model.Some(100*model.MiB), []model.Knob{model.KnobMemory}
		f.exchange(small)
		time.Sleep(goneAfter)
		f.order(api.PathPin, `{"service": "web", "cpu": 1}`, 409, "stopped reporting")
		f.exchange(on("one"))
		f.order(api.PathPin, `{"service": "web", "cpu": 2}`, 200, `"cpu":2`)
		f.order(api.PathUnpin, `{"service": "web"}`, 200, `"lifted":["cpu"]`)
	})
}

func TestAGoneNodesServicesMatchNoSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, report := open(t, t.TempDir()), shop()
		blog := model.Report{Node: "two", Containers: []model.ContainerReport{container("blog", "web")}}
		report.Spans = served("web", 20, time.Millisecond)
		measuredAfter := func(seconds int, reports ...model.Report) (measured bool) {
			for range seconds {
				time.Sleep(time.Second)
				for _, r := range reports {
					measured = f.exchange(r).Services["shop_web"].Latency.Known()
				}
			}
			return measured
		}
		if measuredAfter(2, blog, report) || !measuredAfter(12, report) || measuredAfter(40, blog, report) {
			t.Error("the name in spans should be ambiguous only while both services' nodes report")
		}
	})
}
