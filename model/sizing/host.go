package sizing

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// reserve is the share of the host's CPU and memory that is never handed out.
	reserve = 0.1
	// release is how much of a fall in neighbours' use is believed per tick. A
	// rise is believed at once.
	release = 0.1
)

// Host is the machine as the fast loop knows it.
type Host struct {
	Facts model.Host
	// ShrinkAfter is how long a service is watched before its memory limit may
	// go below where it started.
	ShrinkAfter time.Duration
	// FastLoopOff is as in the policy.
	FastLoopOff bool

	cpus     []int
	last     model.HostSample
	measured bool
	// busy is each CPU's load in the last tick, less idle-class work, by CPU
	// number; settled is the same over the last seconds.
	busy, settled []float64
	// owned is all CPU use but loans and the idle class: what a loan must never
	// displace.
	owned model.Cores
	// borrowed is the use that was on loan in the last tick.
	borrowed model.Cores
	// surge is set when owned use rose into a full host. It is then held down
	// by borrowers, so how much it wants cannot be measured.
	surge bool
	// fullAt holds when the host, or a parent cgroup, last had next to no memory left.
	fullAt map[string]time.Time
}

// NewHost returns a Host that has seen no samples.
func NewHost(facts model.Host, shrinkAfter time.Duration) *Host {
	cpus := facts.CPUs.CPUs()
	slots := 0
	if len(cpus) > 0 {
		slots = slices.Max(cpus) + 1
	}
	return &Host{
		Facts: facts, ShrinkAfter: shrinkAfter, fullAt: map[string]time.Time{},
		cpus: cpus, busy: make([]float64, slots), settled: make([]float64, slots),
	}
}

// Observe takes in a sample of the machine, after its containers have taken in
// theirs for the same tick.
func (h *Host) Observe(s model.HostSample, containers []*Container) {
	interval := s.Time.Sub(h.last.Time)
	if interval >= 0 && interval < Tick/2 {
		return
	}
	h.measured = interval > 0 && interval <= staleAfter && min(len(s.Idle), len(h.last.Idle)) >= len(h.busy)
	if h.measured {
		h.measure(s, interval, containers)
	}
	h.noteFull(s)
	h.last.Time, h.last.Available, h.last.Pools = s.Time, s.Available, s.Pools
	h.last.Idle = append(h.last.Idle[:0], s.Idle...)
}

func (h *Host) measure(s model.HostSample, interval time.Duration, containers []*Container) {
	var busy, idleClass, borrowed model.Cores
	for _, cpu := range h.cpus {
		h.busy[cpu] = min(max(1-float64(s.Idle[cpu]-h.last.Idle[cpu])/float64(interval), 0), 1)
		busy += model.Cores(h.busy[cpu])
	}
	for _, c := range containers {
		switch {
		case !c.fresh(s.Time):
		case c.Current.Weight.Idle:
			idleClass += c.cpu.ago(0).use
		default:
			borrowed += c.borrowed(s.Time, h)
		}
	}
	contending := max(busy-idleClass, 0)
	for _, cpu := range h.cpus {
		h.busy[cpu] *= float64(contending / max(busy, margin.BusyAbove))
		h.settled[cpu] += (h.busy[cpu] - h.settled[cpu]) * release / 2
	}

	owned, margin := max(contending-borrowed, 0), h.capacity()*reserve/2
	h.surge = contending > h.capacity()-margin && owned > h.owned+margin
	h.owned, h.borrowed = max(owned, h.owned+(owned-h.owned)*release), borrowed
}

func (h *Host) capacity() model.Cores { return model.Cores(len(h.cpus)) }

func (h *Host) fresh(now time.Time) bool { return h.measured && now.Sub(h.last.Time) <= staleAfter }

// lendable is the CPU that neighbours leave idle, less the reserve.
func (h *Host) lendable() model.Cores {
	if h.surge {
		return 0
	}
	return max(h.capacity()*(1-reserve)-h.owned, 0)
}
