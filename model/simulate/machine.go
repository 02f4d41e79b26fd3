package simulate

import (
	"math"
	"slices"
	"time"
)

// stretchedWeight is a stretched stage's claim on contended CPU, against 1 for any other.
const stretchedWeight = 4

// machine is the model of contention. A stage is one thread. While no resource is
// overcommitted it runs at full speed; otherwise all slow down until the scarcest is just
// full. Sharing itself costs nothing, so no scheduler gains from an assumed penalty.
type machine struct {
	running []*task
	settled time.Duration
	version uint32

	// Only the baseline schedulers use the rest. sent sums the needs of the stages that have left the queue
	// and not ended. assigned adds those in the queue, and backlog is the time expected of both.
	queue          []*task
	sent, assigned [3]float64
	backlog        time.Duration
}

// settle brings the running stages up to now, and returns the use meanwhile, in machine-nanoseconds.
func (m *machine) settle(now time.Duration) (use float64) {
	for _, t := range m.running {
		done := t.speed * float64(now-m.settled)
		t.left -= done
		use += done * (t.service.need[0] + t.service.need[1] + t.service.need[2]) / 3
	}
	m.settled = now
	return use
}

// share sets the speeds, and returns the time until a stage ends.
func (m *machine) share(cores float64) time.Duration {
	var stretched float64
	var demand [3]float64
	for _, t := range m.running {
		for i, need := range t.service.need {
			demand[i] += need
		}
		if t.stretched {
			stretched++
		}
	}
	plain := float64(len(m.running)) - stretched
	fast := min(1, stretchedWeight*cores/(stretchedWeight*stretched+plain))
	slow := min(1, (cores-stretched*fast)/max(plain, 1))
	ceiling, next := 1/max(1, demand[1], demand[2]), math.Inf(1)
	for _, t := range m.running {
		t.speed = min(slow, ceiling)
		if t.stretched {
			t.speed = min(fast, ceiling)
		}
		next = min(next, t.left/t.speed)
	}
	return time.Duration(math.Ceil(max(next, 0)))
}

// takeEnded removes a stage that has done its work, if there is one.
func (m *machine) takeEnded() *task {
	at := slices.IndexFunc(m.running, func(t *task) bool { return t.left < 1 })
	if at < 0 {
		return nil
	}
	t := m.running[at]
	m.running = slices.Delete(m.running, at, at+1)
	return t
}
