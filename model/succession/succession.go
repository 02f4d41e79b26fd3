// Package succession decides when a coordinator claims the next epoch. The one on
// Swarm's Raft leader has the right. While that host runs none, another stands in.
package succession

import "time"

const (
	// Lease is how long a coordinator acts after Swarm last confirmed its epoch.
	Lease = 5 * time.Second
	// patience is how long the holder may be silent before the first stand-in claims.
	patience = 3 * time.Second
	// Two coordinators that only Swarm connects would depose each other for ever. So
	// the one with fewer agents waits four times as long each time.
	maxDoubts = 4
)

// Sight is what a coordinator has just learned from Swarm and from gossip.
type Sight struct {
	// Leads is set if its host is the Raft leader.
	Leads bool
	// Epoch is the one in Swarm's store. Holds is set if this coordinator claimed it.
	Epoch uint64
	Holds bool
	// Heard is set if another coordinator has answered that it holds Epoch.
	Heard bool
	// MoreAgents is how many more report to it than to the holder.
	MoreAgents int
	// Rank is its place among the live coordinators, so that they claim one after another.
	Rank int
}

// Heir is one coordinator's memory of earlier sights.
type Heir struct {
	epoch  uint64
	held   bool
	silent time.Time
	doubts int
}

// Claims reports whether to claim now.
func (h *Heir) Claims(now time.Time, s Sight) bool {
	if s.Heard || s.Holds || s.Epoch != h.epoch || h.silent.IsZero() {
		h.silent = now
	}
	switch {
	case s.Heard:
		h.doubts = 0
	case h.held && !s.Holds && (s.MoreAgents < 0 || s.MoreAgents == 0 && !s.Leads):
		h.doubts = min(h.doubts+1, maxDoubts)
	}
	h.epoch, h.held = s.Epoch, s.Holds
	return !s.Holds && (s.Leads && h.doubts == 0 || now.Sub(h.silent) >= patience<<(2*h.doubts)+time.Duration(s.Rank)*time.Second)
}
