package coordinator

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/state"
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
		time.Sleep(state.GoneAfter)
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
		time.Sleep(state.GoneAfter)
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
