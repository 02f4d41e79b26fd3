package admission

import (
	"slices"
	"time"
)

// Planner extends a Controller: it may order the requests of a class, and hold back a
// request for which the concurrency limit has room. Its methods must not call the Controller.
type Planner interface {
	// NewQueue returns an empty queue for one class of one entry.
	NewQueue() Queue
	// Reserve reports whether a request may be admitted now, in which case it will be. With force it must agree.
	Reserve(now time.Duration, r *Request, force bool) bool
	// Admitted is called as a request is admitted. One with no SLO is admitted without Reserve.
	Admitted(now time.Duration, r *Request)
	// Ended is called once for each request, as it is refused or leaves.
	Ended(now time.Duration, r *Request)
}

// noPlanner keeps arrival order and holds nothing back.
type noPlanner struct{}

func (noPlanner) NewQueue() Queue                            { return new(ArrivalOrder) }
func (noPlanner) Reserve(time.Duration, *Request, bool) bool { return true }
func (noPlanner) Admitted(time.Duration, *Request)           {}
func (noPlanner) Ended(time.Duration, *Request)              {}

// Queue holds the waiting requests of one class. The slices that it returns are valid until its next call.
type Queue interface {
	Push(*Request)
	Remove(*Request)
	// Heads returns the requests that have no other directly ahead of them. Only these are shed.
	Heads() []*Request
	// Candidates returns the requests to try to admit, the best first. Standing says that the class is being shed.
	Candidates(now time.Duration, standing bool) []*Request
}

// ArrivalOrder is a first-in, first-out Queue.
type ArrivalOrder []*Request

// Push adds a request at the back.
func (q *ArrivalOrder) Push(r *Request) { *q = append(*q, r) }

// Remove takes out a request that is in the queue. For the oldest it takes constant time.
func (q *ArrivalOrder) Remove(r *Request) {
	if at := slices.Index(*q, r); at == 0 {
		(*q)[0], *q = nil, (*q)[1:]
	} else {
		*q = slices.Delete(*q, at, at+1)
	}
}

// Heads returns the oldest request, if there is one.
func (q *ArrivalOrder) Heads() []*Request { return (*q)[:min(len(*q), 1)] }

// Candidates is the same as Heads.
func (q *ArrivalOrder) Candidates(time.Duration, bool) []*Request { return q.Heads() }
