// Package admission is the gateway's admission control: it decides whether a request
// is sent on now, waits or is refused, and which replica gets it. The caller tells a
// Controller what has happened, and carries out the Decisions that it returns.
//
// Until the concurrency limiter (limiter.go) has found a service to be full, only long requests
// wait, and only if they would delay short ones (shortfirst.go). At a full service all requests
// queue by class (entry.go), the classes take turns by weighted round robin (roundrobin.go),
// and a request that can no longer meet its SLO is shed (dispatch.go).
//
// Times are counted from any instant before the first call, and never go back.
package admission

import (
	"math"
	"time"
)

// Never is later than any time.
const Never time.Duration = math.MaxInt64

// Config is fixed for the life of a Controller.
type Config struct {
	// Weights has a weight above zero for each class.
	Weights    []float64
	Discipline Discipline
	// MaxWaiting bounds the queue of each class at each entry.
	MaxWaiting int
	// ShortFirst defers long requests that would delay short ones.
	ShortFirst bool
	// QueueOnly sets no concurrency limit and sheds nothing, so that only a Planner makes requests wait.
	QueueOnly bool
}

// Verdict is what becomes of a new request.
type Verdict uint8

// The verdicts.
const (
	// Admit sends a request on to its service.
	Admit Verdict = iota
	// Shed refuses a request that can no longer meet its SLO.
	Shed
	// Overflow refuses a request whose queue is full.
	Overflow
)

// Decision is the verdict on one request.
type Decision struct {
	Verdict Verdict
	Request *Request
}

// Controller admits the requests of any number of entry services. It is not safe for
// concurrent use, and the Decisions that a method returns are valid until the next call.
type Controller struct {
	config  Config
	planner Planner
	// backlogged lists the entries at which requests wait, the one served longest ago first.
	backlogged []*Entry
	// deferring lists the entries that have deferred requests.
	deferring []*Entry
	decisions []Decision
}

// New returns a controller that admits requests by latency alone.
func New(config Config) *Controller { return NewPlanned(config, noPlanner{}) }

// NewPlanned returns a controller that also consults a planner.
func NewPlanned(config Config, planner Planner) *Controller {
	return &Controller{config: config, planner: planner}
}

// NewEntry returns the queues for one more service.
func (c *Controller) NewEntry() *Entry {
	e := &Entry{turns: NewRoundRobin(c.config.Discipline, c.config.Weights), routes: routeTable{}}
	for range c.config.Weights {
		e.classes = append(e.classes, class{queue: c.planner.NewQueue()})
	}
	return e
}

// Wake returns when Advance is next due, which may be Never.
func (c *Controller) Wake() time.Duration {
	wake := Never
	for _, e := range c.deferring {
		wake = min(wake, e.dueAt(e.shortFirst.deferred[0]))
	}
	for _, e := range c.backlogged {
		wake = min(wake, e.retry, e.probeEnds())
		if c.config.QueueOnly {
			continue
		}
		for i := range e.classes {
			for _, r := range e.classes[i].queue.Heads() {
				wake = min(wake, e.shedAt(r))
			}
		}
	}
	return wake
}

// Advance admits and sheds the requests whose time has come.
func (c *Controller) Advance(now time.Duration) []Decision {
	c.dispatch(now)
	c.resume(now)
	return c.flush()
}

// flush returns the decisions made since the last flush.
func (c *Controller) flush() []Decision {
	decisions := c.decisions
	c.decisions = c.decisions[:0]
	return decisions
}
