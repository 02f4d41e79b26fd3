package admission

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// A replica that fails ejectAt times in a row is ejected for ejectFor.
	ejectAt, ejectFor = 3, 3 * time.Second
	// preferredLead is how many more requests a replica on the preferred machine may have in flight, and still be chosen.
	preferredLead = 2
)

// Replica is one container of a service.
type Replica struct {
	// ID is the container's. Another container at the same address is another replica.
	ID      string
	Addr    netip.AddrPort
	Machine string

	// inFlight is the sum of the weights of its requests.
	inFlight     int
	failures     int
	ejectedUntil time.Duration
}

// Pool is a weighted least-requests load balancer for one service's replicas, with outlier ejection.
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

// Take returns the replica with the least weight in flight, or nil if all have been tried. Weight is that of the new
// request. It prefers the replicas on machine, which may be empty. An ejected replica is the last resort.
func (p *Pool) Take(now time.Duration, weight int, machine string, tried []*Replica) (best *Replica) {
	const lastResort = 1 << 30
	least := 0
	p.next++
	for i := range p.replicas {
		r := p.replicas[(p.next+i)%len(p.replicas)]
		load := r.inFlight
		if r.Machine == machine {
			load -= preferredLead
		}
		if now < r.ejectedUntil {
			load += lastResort
		}
		if !slices.Contains(tried, r) && (best == nil || load < least) {
			best, least = r, load
		}
	}
	if best != nil {
		best.inFlight += weight
	}
	return best
}

// Health is what one request has shown of a replica.
type Health uint8

// The results of a request.
const (
	// Untested is the result of a request whose client left before the answer.
	Untested Health = iota
	Healthy
	Failing
	Unreachable
)

// Done must follow each Take, with the same weight. One bad request does not eject a replica, but several in a row must:
// a replica that fails fast has the fewest in flight, and would attract every request.
func (r *Replica) Done(now time.Duration, weight int, h Health) {
	r.inFlight -= weight
	switch h {
	case Untested:
	case Healthy:
		r.failures = 0
	case Failing, Unreachable:
		if r.failures++; h == Unreachable || r.failures >= ejectAt {
			r.failures, r.ejectedUntil = ejectAt, now+ejectFor
		}
	}
}

// HealthOf judges an answer by its HTTP status and its grpc-status, which may be empty.
// An error that the client caused, such as 404 or INVALID_ARGUMENT, shows a healthy replica.
func HealthOf(status int, grpcStatus string) Health {
	const tooManyRequests, serverError = 429, 500
	// UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS
	// are the codes that gRPC maps to those HTTP statuses.
	if status >= serverError || status == tooManyRequests || slices.Contains([]string{"2", "4", "8", "12", "13", "14", "15"}, grpcStatus) {
		return Failing
	}
	return Healthy
}
