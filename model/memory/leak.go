package memory

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	trendStep   = 10 * time.Second
	trendPoints = 31 // five minutes
	// trendParts is how many parts of the five minutes must each show growth. That rules out a single jump, and a heap that a
	// collector empties again.
	trendParts = 5
)

// trend follows a container's memory and CPU over minutes.
type trend struct{ points []trendPoint }

type trendPoint struct {
	at      time.Time
	held    model.Bytes
	cpuTime time.Duration
}

func (t *trend) add(at time.Time, held model.Bytes, cpuTime time.Duration) {
	if n := len(t.points); n > 0 && at.Sub(t.points[n-1].at) < trendStep {
		return
	}
	if len(t.points) == trendPoints {
		t.points = slices.Delete(t.points, 0, 1)
	}
	t.points = append(t.points, trendPoint{at, held, cpuTime})
}

// leak returns the growth per minute, and true, if memory has grown steadily for five minutes while CPU use has not.
func (t *trend) leak() (model.Bytes, bool) {
	if len(t.points) < trendPoints {
		return 0, false
	}
	first, middle, last := t.points[0], t.points[trendPoints/2], t.points[trendPoints-1]
	grown := last.held - first.held
	if grown < max(4*model.MiB, first.held/50) {
		return 0, false
	}
	const part = trendPoints / trendParts
	for i := part; i < trendPoints; i += part {
		if t.points[i].held-t.points[i-part].held < grown/trendParts/2 {
			return 0, false
		}
	}
	load := func(from, to trendPoint) float64 {
		return float64(to.cpuTime-from.cpuTime) / float64(to.at.Sub(from.at))
	}
	if load(middle, last) > 1.2*load(first, middle)+float64(margin.BusyAbove) {
		return 0, false
	}
	return grown.Times(1 / last.at.Sub(first.at).Minutes()), true
}
