// Package schedule decides which request runs next, and where. The gateway and
// the simulator both drive it: they tell a Scheduler what has happened, and carry
// out the Orders that come back.
//
// A request waits in queue.go until turns.go picks its class and admit.go finds it
// room, in window.go by latency and in plan.go on the machines' timelines. stages.go
// follows it from there, and heal.go deals with a stage that is late.
//
// Times are counted from any instant before the first call, and never go back.
package schedule

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

// Never is later than any time.
const Never time.Duration = math.MaxInt64

// Mechanism is a part of the scheduler that can be switched off.
type Mechanism string

// The mechanisms.
const (
	// Reorder off leaves a class in arrival order.
	Reorder Mechanism = "reorder"
	// Timelines off treats every request as one with no profile.
	Timelines Mechanism = "timelines"
	DelaySlot Mechanism = "delay-slot"
	Stretch   Mechanism = "stretch"
	// Window off leaves the timelines alone to say when the cluster is full.
	Window   Mechanism = "window"
	Shedding Mechanism = "shedding"
)

// Extras are the mechanisms of v-MLP, which a gateway has only if it is asked to.
func Extras() []Mechanism { return []Mechanism{Reorder, Timelines, DelaySlot, Stretch} }

// ExtrasOff returns the Extras that are off when some are asked for, and some then taken away. The
// delay slot and the stretch give away a booking, so they bring the timelines, and go with them.
func ExtrasOff(with, without []Mechanism) (off []Mechanism) {
	heals := func(m Mechanism) bool { return (m == DelaySlot || m == Stretch) && !slices.Contains(without, m) }
	for _, m := range Extras() {
		asked := slices.Contains(with, m) || m == Timelines && slices.ContainsFunc(with, heals)
		if !asked || slices.Contains(without, m) || heals(m) && slices.Contains(without, Timelines) {
			off = append(off, m)
		}
	}
	return off
}

// Config is fixed for the life of a Scheduler.
type Config struct {
	// Weights has one above zero for each class.
	Weights    []float64
	Discipline Discipline
	// ByCost counts turns in expected CPU time, and not in requests.
	ByCost bool
	// MaxWaiting bounds the queue of each class at each entry.
	MaxWaiting int
	// Hold makes a ready stage wait for its booking. Otherwise it starts at once, and
	// its booking only keeps new requests out.
	Hold bool
	// Grace is the share of its SLO by which a stage must be overdue to be late.
	Grace float64
	Off   []Mechanism
}

// Verb is what an Order says.
type Verb uint8

// The verbs.
const (
	// Start runs a stage. That of stage 0 lets the request in.
	Start Verb = iota
	// Shed refuses a request that can no longer meet its SLO, and Overflow one whose queue is full.
	Shed
	Overflow
	// FilledByRequest and FilledByStage tell what took the slot of a late stage. A Start comes first.
	FilledByRequest
	FilledByStage
	// Lend gives a running stage the CPU of a slot that stayed empty.
	Lend
)

// Order is one decision, about one stage of one request.
type Order struct {
	Verb    Verb
	Request *Request
	Stage   int
	// Machine is empty where there is no plan.
	Machine string
	// Late is the stage whose slot is filled or lent, and Overdue how long ago it was first due.
	Late    *Stage
	Overdue time.Duration
	// Cores is what is lent, and Running how long the borrower has run.
	Cores   model.Cores
	Running time.Duration
}

// Scheduler is not safe for concurrent use. The Orders that a method returns last until the next call.
type Scheduler struct {
	config    Config
	machines  map[string]*machine
	sites     map[string]*site
	clusterAt time.Duration
	// crowded are the entries at which something waits, the one served longest ago first.
	crowded []*Entry
	alarms  alarms
	// blindUntil is as in Blind.
	blindUntil time.Duration

	orders     []Order
	unhindered []time.Duration
}

// New returns a scheduler with no machines.
func New(config Config) *Scheduler { return &Scheduler{config: config} }

// NewEntry returns the queues for one more service.
func (s *Scheduler) NewEntry() *Entry {
	return &Entry{
		turns: NewTurns(s.config.Discipline, s.config.Weights), classes: make([]class, len(s.config.Weights)),
		took: map[string]*estimate{}, steered: map[string]bool{},
	}
}

// Blind tells that until some time not every inner call will be seen, so that none can be called late.
func (s *Scheduler) Blind(until time.Duration) { s.blindUntil = until }

func (s *Scheduler) on(m Mechanism) bool { return !slices.Contains(s.config.Off, m) }

func (s *Scheduler) order(o Order) { s.orders = append(s.orders, o) }

// flush hands out the orders so far.
func (s *Scheduler) flush() []Order {
	orders := s.orders
	s.orders = s.orders[:0]
	return orders
}

// Wake returns when Advance is next due, which may be Never.
func (s *Scheduler) Wake() time.Duration {
	wake := Never
	if len(s.alarms) > 0 {
		wake = s.alarms[0].alarm
	}
	for _, e := range s.crowded {
		if wake = min(wake, e.retry, e.probeEnds()); !s.on(Shedding) {
			continue
		}
		for i := range e.classes {
			for _, l := range e.classes[i].lines {
				wake = min(wake, e.lastChance(l.requests[0]))
			}
		}
	}
	return wake
}

// Advance does what the passing of time calls for.
func (s *Scheduler) Advance(now time.Duration) []Order {
	for len(s.alarms) > 0 && s.alarms[0].alarm <= now {
		s.look(now, s.alarms[0])
	}
	s.dispatch(now)
	return s.flush()
}
