// Package vmlp is the request planner of v-MLP (Wang et al., "Exploring Efficient Microservice
// Level Parallelism"). It plugs into package admission. The simulator runs it, and the
// gateway does so only with --gateway-with.
//
// Waiting requests are ordered in reorder.go. Before one is admitted, reserve.go reserves each
// of its stages on a machine's timeline. stages.go then follows the stages as they
// run, assign.go gives each a machine as it is called, and heal.go gives away the
// reservation of one that is late.
package vmlp

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
)

// Config is fixed for the life of a Planner.
type Config struct {
	Admission admission.Config
	Form      Form
	// Slack is the share of its SLO for which a request's stages may be planned to wait. It defaults to a quarter.
	Slack float64
	// Grace is the share of its request's SLO by which a stage must be overdue to be late.
	Grace float64
	Off   []Mechanism
}

// Form says which of the paper's rules to follow to the letter. Each makes the tail longer
// at high load, so the zero Form follows none, and its reservations only keep new requests out.
type Form struct {
	// Hold makes a called stage wait for its reservation. Otherwise it starts at once.
	Hold bool
	// ByTimeline sends a called stage to the machine whose timeline has room first. Otherwise it goes by what
	// runs there now, since a timeline lacks the stages that overrun and has many that will be early, late or skipped.
	ByTimeline bool
	// ByBand reserves the time of the request's volatility band. Otherwise it reserves at least the p99. Shorter
	// reservations expire before their stages run, so the timelines look emptiest when the cluster is furthest behind.
	ByBand bool
}

// Literal is the paper's Form.
var Literal = Form{Hold: true, ByTimeline: true, ByBand: true}

// Verb is what an Order says.
type Verb uint8

// The verbs.
const (
	// Start runs a stage.
	Start Verb = iota
	// FilledByRequest and FilledByStage report what took the delay slot of a late stage. They follow its Start.
	FilledByRequest
	FilledByStage
	// Stretched gives a running stage the CPU of a delay slot that stayed empty.
	Stretched
)

// Order is one decision about one stage of one request.
type Order struct {
	Verb    Verb
	Request *admission.Request
	Stage   int
	// Machine is empty for a stage with no reservation.
	Machine string
	// Late is the stage whose slot is given away, and Overdue how long ago it was first due.
	Late    *Stage
	Overdue time.Duration
	// A stretched stage is one of Service. It has run for Running, and is given Cores.
	Service string
	Running time.Duration
	Cores   model.Cores
}

// Planner plans the requests of an admission.Controller. After any call to either, Orders
// returns what is to be done. It is not safe for concurrent use.
type Planner struct {
	// Admission takes the requests. The Planner's Wake and Advance are called in place of its own.
	Admission *admission.Controller

	config    Config
	machines  map[string]*machine
	services  map[string]*service
	clusterAt time.Duration
	// plans holds the open requests whose type is known.
	plans  map[*admission.Request]*plan
	alarms alarms
	// healFrom is the time before which requests are admitted without their stages being watched.
	healFrom time.Duration

	orders []Order
	// idealEnds is scratch space for reserve.
	idealEnds []time.Duration
}

// New returns a planner with no machines.
func New(config Config) *Planner {
	config.Slack = cmp.Or(config.Slack, 0.25)
	p := &Planner{config: config, plans: map[*admission.Request]*plan{}}
	p.Admission = admission.NewPlanned(config.Admission, hooks{p})
	return p
}

// Steered is the set of services whose calls have been seen, for the requests of one entry.
// Only their stages can be late, since a call to another may have gone to it directly. Ready adds to it.
type Steered map[string]bool

// Track gives the type of a request that is about to arrive at Admission. Other requests are admitted by latency alone.
func (p *Planner) Track(r *admission.Request, kind *Kind, steered Steered) {
	p.plans[r] = &plan{Request: r, kind: kind, steered: steered}
}

// PauseHealing says that some inner calls will go unseen until a time. No stage of a request admitted before then counts as late.
func (p *Planner) PauseHealing(until time.Duration) { p.healFrom = until }

// Orders returns the orders since it was last called. They are valid until the next call to the Planner or to Admission.
func (p *Planner) Orders() []Order {
	orders := p.orders
	p.orders = p.orders[:0]
	return orders
}

// Wake returns when Advance is next due, which may be admission.Never.
func (p *Planner) Wake() time.Duration {
	if len(p.alarms) == 0 {
		return p.Admission.Wake()
	}
	return min(p.alarms[0].alarm, p.Admission.Wake())
}

// Advance starts the held stages that are due, heals the late ones, and then advances Admission.
func (p *Planner) Advance(now time.Duration) []admission.Decision {
	for len(p.alarms) > 0 && p.alarms[0].alarm <= now {
		p.check(now, p.alarms[0])
	}
	return p.Admission.Advance(now)
}

func (p *Planner) on(m Mechanism) bool { return !slices.Contains(p.config.Off, m) }

func (p *Planner) order(o Order) { p.orders = append(p.orders, o) }

// hooks is the admission.Planner through which Admission calls its Planner.
type hooks struct{ *Planner }

func (p hooks) NewQueue() admission.Queue {
	if p.on(Reorder) && p.config.Admission.Discipline != admission.FIFO {
		return &reorderQueue{plans: p.plans}
	}
	return new(admission.ArrivalOrder)
}

func (p hooks) Reserve(now time.Duration, request *admission.Request, force bool) bool {
	slack := admission.Never
	if !force {
		slack = time.Duration(p.config.Slack * float64(request.SLO))
	}
	r := p.plans[request]
	return r == nil || !p.on(Timelines) || p.reserve(now, r, slack)
}

func (p hooks) Admitted(now time.Duration, request *admission.Request) {
	r := p.plans[request]
	if r == nil || len(r.visits) == 0 {
		p.order(Order{Verb: Start, Request: request})
		return
	}
	r.active = true
	heals := (p.on(DelaySlot) || p.on(Stretch)) && now >= p.healFrom
	for i := range r.visits {
		if v := &r.visits[i]; v.service != nil {
			v.watched = heals && r.steered[v.Service]
			v.service.admitted += v.cost()
		}
	}
	if !p.config.Form.ByTimeline {
		p.assign(now, &r.visits[0])
	}
	p.startOrHold(now, &r.visits[0])
	p.setAlarm(r)
}

func (p hooks) Ended(now time.Duration, request *admission.Request) {
	if r := p.active(request); r != nil {
		r.active = false
		for i := range r.visits {
			p.end(now, &r.visits[i])
		}
		p.setAlarm(r)
	}
	delete(p.plans, request)
}
