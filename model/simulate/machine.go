package simulate

import (
	"math"
	"slices"
	"time"
)

// stretchedWeight is a stretched stage's claim on contended CPU, against 1 for any other.
const stretchedWeight = 4

// full is all of a resource, with a margin for rounding.
const full = 1 + 1e-6

// usage is shares of a machine's CPU, memory and bandwidth.
type usage [3]float64

func (u *usage) add(v usage, sign float64) {
	u[0], u[1], u[2] = u[0]+sign*v[0], u[1]+sign*v[1], u[2]+sign*v[2]
}

func (u *usage) fullest() float64 { return max(u[0], u[1], u[2]) }

// machine is the model of contention. A stage is one thread. While no resource is overcommitted it runs at full
// speed. Otherwise all get less, until the scarcest is just full, and each pays its penalty for what it lacks.
type machine struct {
	// hosts says, by a service's index, whether it has a replica here.
	hosts   []bool
	running []*task
	// vacant is what is allocated to stages that have not reached it, and use is its present utilization.
	vacant  usage
	use     float64
	settled time.Duration
	version uint32

	// Only v-MLP uses name, and only the baselines use the rest. granted sums the needs of the stages that have left
	// the queue and not ended. assigned adds all others that were placed here, and backlog is the time expected of those.
	name              string
	queue             []*task
	granted, assigned usage
	backlog           time.Duration
}

// settle brings the running stages up to now.
func (m *machine) settle(now time.Duration) {
	if now == m.settled {
		return
	}
	for _, t := range m.running {
		t.left -= t.speed * float64(now-m.settled)
	}
	m.settled = now
}

// share sets the speeds, and returns the time until a stage ends. An idle allocation takes the same share as a running stage.
func (m *machine) share(cores float64, idle usage) time.Duration {
	var stretched float64
	demand := idle
	for _, t := range m.running {
		demand.add(t.service.need, 1)
		if t.stretched {
			stretched++
		}
	}
	fast, slow := 1.0, 1.0
	if demand.fullest() > full {
		plain, ceiling := demand[0]*cores-stretched, 1/max(1, demand[1], demand[2])
		fast = min(1, stretchedWeight*cores/(stretchedWeight*stretched+plain))
		fast, slow = min(fast, ceiling), min((cores-stretched*fast)/max(plain, 1), ceiling)
	}
	next := math.Inf(1)
	m.use = 0
	for _, t := range m.running {
		got, need := slow, &t.service.need
		if t.stretched {
			got = fast
		}
		t.speed = got / (1 + t.penalty*(1-got))
		next = min(next, t.left/t.speed)
		m.use += t.speed * (need[0] + need[1] + need[2]) * (1.0 / 3)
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
