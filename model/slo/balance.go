package slo

import (
	"math"
	"time"

	"trimtab/model"
)

// Balance tracks whether most of one container's traffic could not be paired into requests and answers. An agent uses it in place of
// a Tracker. Both counts decay over about a Window. The zero Balance is ready to use.
type Balance struct {
	at time.Time
	// unpaired is the count of unpaired turns minus that of paired requests.
	unpaired float64
}

// Observe takes in a reading. Streams count for neither side.
func (b *Balance) Observe(now time.Time, ports []model.PortTimings) {
	b.unpaired *= math.Exp(-now.Sub(b.at).Abs().Seconds() / Window.Seconds())
	b.at = now
	for _, p := range ports {
		b.unpaired -= float64(p.Succeeded.Count() + p.Failed.Count())
		for _, u := range p.Unpaired {
			if u.Reason != model.UnpairedStream {
				b.unpaired += float64(u.Turns)
			}
		}
	}
}

// MostlyUnpaired reports whether the turns outnumber the requests by a whole one.
func (b *Balance) MostlyUnpaired() bool { return b.unpaired >= 1 }
