package admission

import (
	"math"
	"time"

	"trimtab/model"
)

// Peer is one gateway's state at an entry, with its share of the capacity.
type Peer struct {
	Load
	Share float64
}

// SharedLimit is the concurrency limit and base latency that one of several gateways should adopt for a service.
// Without it, the gateway that thinks the service slowest would hold back least, and crowd the others out.
type SharedLimit struct {
	// Limit is this gateway's share of the sum of all their limits. Base is the geometric mean of their base latencies.
	Limit model.Optional[float64] `json:"limit"`
	Base  time.Duration           `json:"base_ns"`
}

// SharedLimitFor returns the SharedLimit of the gateway that has the given share. Peers includes that gateway.
func SharedLimitFor(share float64, peers []Peer) (s SharedLimit) {
	var limits, limited, logs, based float64
	for _, p := range peers {
		if limit, known := p.Limit.Get(); known {
			limits, limited = limits+limit, limited+p.Share
		}
		if p.Base > 0 {
			logs, based = logs+p.Share*math.Log(float64(p.Base)), based+p.Share
		}
	}
	if limited > 0 {
		s.Limit = model.Some(limits * share / limited)
	}
	if based > 0 {
		s.Base = time.Duration(math.Exp(logs / based))
	}
	return s
}

// Converge moves the entry's limit and base latency towards s. It goes half way, since the other gateways' figures are up to a second old.
func (e *Entry) Converge(s SharedLimit) {
	l := &e.limiter
	if limit, limited := l.limit.Get(); limited && s.Limit.Or(0) > 0 {
		l.limit = model.Some(max(math.Sqrt(limit*s.Limit.Or(limit)), 1))
	}
	if l.base > 0 && s.Base > 0 {
		l.base = math.Sqrt(l.base * float64(s.Base))
	}
}
