package state

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

// updated returns a node's report in which `docker update` has pinned the CPU of shop_web, unless since is zero.
func updated(node string, since time.Time) model.Report {
	web := model.ContainerReport{ID: "web@" + node, Service: "shop_web"}
	if !since.IsZero() {
		web.Pinned, web.PinnedSince = []model.Knob{model.KnobCPU}, map[model.Knob]time.Time{model.KnobCPU: since}
	}
	return model.Report{Node: node, Time: time.Now(), Containers: []model.ContainerReport{web}}
}

// Nodes update, fall silent and lose policies at random, with clocks that are hours apart.
func TestUnpinLiftsEveryPinThatWasKnownAndNoLaterOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := &State{nodes: map[string]Node{}, liftedAt: map[serviceKnob]time.Time{}}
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
				time.Sleep(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, GoneAfter}).Draw(t, "wait"))
				a := agents[rapid.IntRange(0, 1).Draw(t, "node")]
				switch step := rapid.SampledFrom([]string{"update", "unpin", "report", "report with a lost answer"}).Draw(t, "step"); step {
				case "update":
					a.since, a.doomed = time.Now(), false
				case "unpin":
					lastUnpin = time.Now()
					c.LiftUpdates(lastUnpin, "shop_web", model.Knobs())
					for _, a := range agents {
						a.doomed = a.doomed || !a.since.IsZero() && a.reported.Equal(a.since)
					}
				default:
					report := updated(a.name, time.Time{})
					if !a.since.IsZero() {
						report = updated(a.name, a.since.Add(a.skew))
					}
					report.Time, a.reported = report.Time.Add(a.skew), a.since
					previous, next := c.nodes[a.name], Node{Report: report, Heard: time.Now()}
					next.Lifts = c.remainingLifts(&previous, &next)
					c.nodes[a.name] = next
					lifted := len(next.Lifts) > 0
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
