// Package profile learns call graphs from traces. For each type of request it finds the stages that the request visits,
// in what order, for how long, and with what volatility. A Learner takes in each Trace, and gives a Profile.
package profile

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
)

// Trace is one request, reduced from spans to visits.
type Trace struct {
	Entry *Visit
	// Route names the request within its entry service.
	Route string
	// Spans is the number of distinct spans. Where one poll led to several
	// requests, the first has them all.
	Spans int
	// Partial is set if the parent of some span never came.
	Partial bool
	// Sampling is the share of such requests that are traced, if known.
	Sampling model.Optional[float64]
	// Sender is where the entry's span came from.
	Sender model.Sender
}

// Visit is a service's handling of one call.
type Visit struct {
	Service, Operation string
	// Untraced is set for a callee that is known only from its caller's span.
	Untraced bool
	Failed   bool
	// Start is by the service's own clock, and zero if unknown.
	Start    time.Time
	Duration model.Optional[time.Duration]
	// Calls are in order of Offset.
	Calls []Call
}

// Call is a visit as its caller timed it, so skew between the two clocks does not affect it.
type Call struct {
	Callee *Visit
	// Offset is from the start of the caller's visit.
	Offset, Duration time.Duration
	// Gap is the client's duration minus the server's, which is the time in the network and in queues.
	Gap model.Optional[time.Duration]
	// Async is set if the caller does not wait for the answer.
	Async bool
}

// Own returns the visit's own time, or self time: the part that was not spent waiting for any call.
func (v *Visit) Own() model.Optional[time.Duration] {
	whole, known := v.Duration.Get()
	if !known {
		return v.Duration
	}
	own, covered := whole, time.Duration(0)
	for _, c := range v.Calls {
		if from, to := max(c.Offset, covered), min(c.Offset+c.Duration, whole); !c.Async && to > from {
			own, covered = own-(to-from), to
		}
	}
	return model.Some(own)
}

// SortCalls puts Calls in order of Offset, with ties broken by name.
func (v *Visit) SortCalls() {
	slices.SortStableFunc(v.Calls, func(a, b Call) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset),
			cmp.Compare(a.Callee.Service, b.Callee.Service), cmp.Compare(a.Callee.Operation, b.Callee.Operation))
	})
}
