package memory

import (
	"time"

	"trimtab/model"
)

// reserve is the share of the host's memory that is never handed out.
const reserve = 0.1

// Host is the machine, with its latest sample.
type Host struct {
	Facts model.Host
	// ShrinkAfter is how long a service is watched before its memory limit may
	// go below where it started.
	ShrinkAfter time.Duration
	// FastLoopOff keeps limits at their baselines, as in model.Policy.
	FastLoopOff bool

	last model.HostSample
	// fullAt holds when the host, or a parent cgroup, last had next to no memory left.
	fullAt map[string]time.Time
}

// NewHost returns a Host that has seen no samples.
func NewHost(facts model.Host, shrinkAfter time.Duration) *Host {
	return &Host{Facts: facts, ShrinkAfter: shrinkAfter, fullAt: map[string]time.Time{}}
}

// Observe takes in a sample of the machine.
func (h *Host) Observe(s model.HostSample) {
	h.noteFull(s)
	h.last = s
}

func (h *Host) fresh(now time.Time) bool { return now.Sub(h.last.Time) <= staleAfter }
