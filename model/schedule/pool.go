package schedule

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// shunFor is how long a replica that fails is passed over.
	shunFor = 3 * time.Second
	// plannedLead is how many more requests a replica on the planned machine may have in hand, and still be chosen.
	plannedLead = 2
)

// Replica is one container of a service.
type Replica struct {
	Addr    netip.AddrPort
	Machine string

	inHand       int
	failures     Health
	shunnedUntil time.Duration
}

// Pool chooses among a service's replicas.
type Pool struct {
	replicas []*Replica
	next     int
}

// Set replaces the replicas, and keeps what is known of those that stay.
func (p *Pool) Set(replicas []Replica) {
	known := make(map[netip.AddrPort]*Replica, len(p.replicas))
	for _, r := range p.replicas {
		known[r.Addr] = r
	}
	p.replicas = make([]*Replica, len(replicas))
	for i, r := range replicas {
		if p.replicas[i] = known[r.Addr]; p.replicas[i] == nil || p.replicas[i].Machine != r.Machine {
			p.replicas[i] = &r
		}
	}
}

// Len counts the replicas.
func (p *Pool) Len() int { return len(p.replicas) }

// Take returns the replica with least in hand, or nil if all have been tried. A shunned one is the last resort.
func (p *Pool) Take(now time.Duration, machine string, tried []*Replica) (best *Replica) {
	const lastResort = 1 << 30
	least := 0
	p.next++
	for i := range p.replicas {
		r := p.replicas[(p.next+i)%len(p.replicas)]
		burden := r.inHand
		if r.Machine == machine {
			burden -= plannedLead
		}
		if now < r.shunnedUntil {
			burden += lastResort
		}
		if !slices.Contains(tried, r) && (best == nil || burden < least) {
			best, least = r, burden
		}
	}
	if best != nil {
		best.inHand++
	}
	return best
}

// Health is what one request has shown of a replica, as a count towards shunning it.
type Health int

// One bad request must not shun a replica. One that fails fast must be shunned, since it always has least in hand.
const (
	Sound       Health = 0
	Failing     Health = 1
	Unreachable Health = 3
)

// Done follows each Take.
func (r *Replica) Done(now time.Duration, h Health) {
	r.inHand--
	if r.failures = min(r.failures+h, Unreachable); h == Sound {
		r.failures = 0
	} else if r.failures == Unreachable {
		r.shunnedUntil = now + shunFor
	}
}
