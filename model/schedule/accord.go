package schedule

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

// Accord is what one of several gateways should move towards. Left alone, the one that
// thinks the service slowest would hold back least, and crowd the others out.
type Accord struct {
	// Limit is its share of all that they let in. Base is their mean.
	Limit model.Optional[float64] `json:"limit"`
	Base  time.Duration           `json:"base_ns"`
}

// AccordFor returns that of the peer with a given share, which is among peers.
func AccordFor(share float64, peers []Peer) (a Accord) {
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
		a.Limit = model.Some(limits * share / limited)
	}
	if based > 0 {
		a.Base = time.Duration(math.Exp(logs / based))
	}
	return a
}

// Agree goes half the way, since the others' figures are up to a second old.
func (e *Entry) Agree(a Accord) {
	w := &e.window
	if limit, limited := w.limit.Get(); limited && a.Limit.Or(0) > 0 {
		w.limit = model.Some(max(math.Sqrt(limit*a.Limit.Or(limit)), 1))
	}
	if w.base > 0 && a.Base > 0 {
		w.base = math.Sqrt(w.base * float64(a.Base))
	}
}
