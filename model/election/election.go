// Package election decides when a coordinator claims the next epoch, and so becomes the
// one that acts. The coordinator on Swarm's Raft leader claims at once. While that host
// runs none, another claims after the acting one has been silent for a few seconds.
package election

import "time"

const (
	// Lease is how long a coordinator acts after Swarm last confirmed its epoch.
	Lease = 5 * time.Second
	// timeout is how long the acting coordinator may be silent before the first standby claims.
	timeout = 3 * time.Second
	// Two coordinators that reach Swarm but not each other would depose each other for
	// ever. So the one with fewer agents backs off: each time that it is deposed it waits
	// four times as long, up to maxBackoffs times (768 s).
	maxBackoffs = 4
)

// Observation is what a coordinator has just learned from Swarm and from gossip.
type Observation struct {
	// Leads is set if the coordinator's host is the Raft leader.
	Leads bool
	// Epoch is the one that Swarm has stored. Holds is set if this coordinator claimed it.
	Epoch uint64
	Holds bool
	// Heard is set if another coordinator has answered that it holds Epoch.
	Heard bool
	// MoreAgents is how many more agents report to this coordinator than to the holder.
	MoreAgents int
	// Rank is this coordinator's position among the live ones. Each waits a second
	// longer than the one before it, so that they do not claim together.
	Rank int
}

// Candidate is what one coordinator remembers of its earlier observations.
type Candidate struct {
	epoch       uint64
	held        bool
	silentSince time.Time
	backoffs    int
}

// ShouldClaim takes in an observation, and reports whether to claim the next epoch now.
func (c *Candidate) ShouldClaim(now time.Time, o Observation) bool {
	if o.Heard || o.Holds || o.Epoch != c.epoch || c.silentSince.IsZero() {
		c.silentSince = now
	}
	switch deposed := c.held && !o.Holds; {
	case o.Heard:
		c.backoffs = 0
	case deposed && (o.MoreAgents < 0 || o.MoreAgents == 0 && !o.Leads):
		c.backoffs = min(c.backoffs+1, maxBackoffs)
	}
	c.epoch, c.held = o.Epoch, o.Holds
	wait := timeout<<(2*c.backoffs) + time.Duration(o.Rank)*time.Second
	return !o.Holds && (o.Leads && c.backoffs == 0 || now.Sub(c.silentSince) >= wait)
}
