package replicas

import (
	"fmt"
	"math"
	"time"

	"trimtab/model"
)

const (
	// Replicas are added once they are fullAt of their size, and their count is chosen to leave them at sizedTo.
	// The gap between the two keeps a noisy load from adding and removing the same replica.
	fullAt, sizedTo = 0.85, 0.7
	// mostGrowth bounds one step, as a multiple of the count. An estimate beyond it rests on too few answered requests.
	mostGrowth = 5
)

// Load is the work of all of a service's replicas together, as means over some seconds.
// Only packets give the figures of requests, so a forged span cannot add a replica.
type Load struct {
	// CPU is what they used, and Demand what they would have used had they kept up with the requests that came.
	CPU    model.Cores `json:"cpu"`
	Demand model.Cores `json:"demand"`
	// Offered counts the requests that came in a second, and Served those that were answered well.
	Offered float64 `json:"offered"`
	Served  float64 `json:"served"`
	// InFlight is the number of requests that were waiting or being served, and Growth is by how many their backlog grew in a second.
	InFlight float64 `json:"in_flight"`
	Growth   float64 `json:"growth"`
}

// latency returns the mean latency in seconds, by Little's law.
func (l Load) latency() float64 { return l.InFlight / l.Served }

// failing reports whether enough requests fail to hide some of the load.
func (l Load) failing() bool { return l.Offered-l.Growth-l.Served > max(0.05*l.Offered, 0.5) }

// cost returns the CPU seconds that a request takes. It is unknown with less than a request a second.
func (l Load) cost() model.Optional[float64] {
	if l.Served < 1 {
		return model.Optional[float64]{}
	}
	return model.Some(float64(l.CPU) / l.Served)
}

// raise returns the higher of each figure that a count is sized by.
func (l Load) raise(other Load) Load {
	return Load{Demand: max(l.Demand, other.Demand), Offered: max(l.Offered, other.Offered), InFlight: max(l.InFlight, other.InFlight)}
}

// String reads like "120 requests a second and 0.60 cores".
func (l Load) String() string {
	if l.Offered < 1 {
		return fmt.Sprintf("%v cores", l.Demand)
	}
	return fmt.Sprintf("%.0f requests a second and %v cores", l.Offered, l.Demand)
}

// Capacity is the rate of requests at which one replica missed the SLO for lack of workers, or after a removal.
type Capacity struct {
	Rate  float64   `json:"rate"`
	Until time.Time `json:"until"`
}

// size is what one replica can take.
type size struct {
	cpu model.Cores
	// rate is zero unless a Capacity is in force.
	rate float64
}

// fills returns how many replicas a load would keep wholly busy.
func (s size) fills(l Load) float64 {
	replicas := float64(l.Demand / s.cpu)
	if s.rate > 0 {
		return max(replicas, l.Offered/s.rate)
	}
	return replicas
}

// needs returns the count for a load.
func (s size) needs(l Load) int { return countFor(s.fills(l)) }

func countFor(filled float64) int { return int(math.Ceil(min(filled, math.MaxInt32)/sizedTo - 1e-9)) }

// String reads like "a replica can use 0.50 cores".
func (s size) String() string {
	if s.rate > 0 {
		return fmt.Sprintf("a replica can use %v cores, and has missed the SLO at %.0f requests a second", s.cpu, s.rate)
	}
	return fmt.Sprintf("a replica can use %v cores", s.cpu)
}
