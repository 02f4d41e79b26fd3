package latency

import (
	"math"
	"time"

	"trimtab/model"
)

// Balance weighs one container's paired requests against its unpaired turns, for an agent,
// which has no Tracker. Each fades over about a Window. The zero Balance has seen neither.
type Balance struct {
	at time.Time
	// unpaired is the turns less the requests.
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
