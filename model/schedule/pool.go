package schedule

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// A replica that fails shunAt times in a row is passed over for shunFor.
	shunAt, shunFor = 3, 3 * time.Second
	// plannedLead is how many more requests a replica on the planned machine may have in hand, and still be chosen.
	plannedLead = 2
)

// Replica is one container of a service.
type Replica struct {
	// ID is the container's. Another container at the same address is another replica.
	ID      string
	Addr    netip.AddrPort
	Machine string

	inHand       int
	failures     int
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
		if p.replicas[i] = known[r.Addr]; p.replicas[i] == nil || p.replicas[i].Machine != r.Machine || p.replicas[i].ID != r.ID {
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

// Health is what one request has shown of a replica.
type Health uint8

// The results of a request.
const (
	// Untested is the result of a request whose client left before the answer.
	Untested Health = iota
	Sound
	Failing
	Unreachable
)

// Done follows each Take. One bad request must not shun a replica. One that fails fast
// must be shunned, since it always has least in hand.
func (r *Replica) Done(now time.Duration, h Health) {
	r.inHand--
	switch h {
	case Untested:
	case Sound:
		r.failures = 0
	case Failing, Unreachable:
		if r.failures++; h == Unreachable || r.failures >= shunAt {
			r.failures, r.shunnedUntil = shunAt, now+shunFor
		}
	}
}

// HealthOf judges an answer by its HTTP status and its grpc-status, which may be empty.
// An error that the client caused, such as 404 or INVALID_ARGUMENT, shows a sound replica.
func HealthOf(status int, grpcStatus string) Health {
	const tooManyRequests, serverError = 429, 500
	// UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS
	// are the codes that gRPC maps to those HTTP statuses.
	if status >= serverError || status == tooManyRequests || slices.Contains([]string{"2", "4", "8", "12", "13", "14", "15"}, grpcStatus) {
		return Failing
	}
	return Sound
}
