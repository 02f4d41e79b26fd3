package simulate

import (
	"math"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/vmlp"
)

// Scheduler names one way to run the requests.
type Scheduler string

// The paper's baselines, the planner as the gateway runs it, and the planner to the paper's letter.
const (
	FairSched   Scheduler = "FairSched"
	CurSched    Scheduler = "CurSched"
	PartProfile Scheduler = "PartProfile"
	FullProfile Scheduler = "FullProfile"
	VMLP        Scheduler = "v-MLP"
	Literal     Scheduler = "paper"
)

// Change is one difference from VMLP or Literal.
type Change string

// The changes.
const (
	NoReorder   Change = "no-reorder"
	NoDelaySlot Change = "no-delay-slot"
	NoStretch   Change = "no-stretch"
	// NoRefusal admits a request however long its stages are planned to wait.
	NoRefusal Change = "no-refusal"
	// NoBands reserves each stage's mean.
	NoBands Change = "no-bands"
	// NoHold starts a called stage at once. VMLP does so anyway.
	NoHold Change = "no-hold"
)

// Changes lists them all.
func Changes() []Change {
	return []Change{NoReorder, NoRefusal, NoBands, NoDelaySlot, NoStretch, NoHold}
}

// With names VMLP or Literal with a change.
func (s Scheduler) With(c Change) Scheduler { return s + "-" + Scheduler(c) }

// Baselines lists the schedulers with which the paper compares its own.
func Baselines() []Scheduler { return []Scheduler{FairSched, CurSched, PartProfile, FullProfile} }

// Schedulers adds VMLP to them.
func Schedulers() []Scheduler { return append(Baselines(), VMLP) }

// Ablations lists VMLP with each change, then Literal, and then that with each change.
func Ablations() []Scheduler {
	ours, papers := []Scheduler{}, []Scheduler{Literal}
	for _, c := range Changes() {
		if papers = append(papers, Literal.With(c)); c != NoHold {
			ours = append(ours, VMLP.With(c))
		}
	}
	return append(ours, papers...)
}

func (s Scheduler) has(c Change) bool { return s == VMLP.With(c) || s == Literal.With(c) }

// plannerConfig sheds nothing and has no classes, like the paper.
func (s Scheduler) plannerConfig() vmlp.Config {
	c := vmlp.Config{
		Admission: admission.Config{Weights: []float64{1}, Discipline: admission.CarryOn, MaxWaiting: math.MaxInt, QueueOnly: true},
		Grace:     0.5,
	}
	if strings.HasPrefix(string(s), string(Literal)) {
		// A slot that others wait for must be given away soon.
		c.Form, c.Grace = vmlp.Literal, 0.02
	}
	switch {
	case s.has(NoReorder):
		c.Off = []vmlp.Mechanism{vmlp.Reorder}
	case s.has(NoDelaySlot):
		c.Off = []vmlp.Mechanism{vmlp.DelaySlot}
	case s.has(NoStretch):
		c.Off = []vmlp.Mechanism{vmlp.Stretch}
	case s.has(NoRefusal):
		c.Slack = 1000
	case s.has(NoBands):
		c.Form.ByBand = true
	case s.has(NoHold):
		c.Form.Hold = false
	}
	return c
}

func (s Scheduler) policy(r *run) policy {
	if slices.Contains(Baselines(), s) {
		return newBaseline(r, s)
	}
	config := s.plannerConfig()
	v := &vmlpPolicy{
		run: r, planner: vmlp.New(config), steered: vmlp.Steered{}, holds: config.Form.Hold,
		kinds: map[*requestType]*vmlp.Kind{}, named: map[string]*machine{}, live: map[uint64]*request{},
	}
	cluster := r.cluster()
	v.planner.SetCluster(0, cluster)
	for i, m := range cluster.Machines {
		v.named[m.Name], r.machines[i].name = &r.machines[i], m.Name
	}
	for _, t := range r.types {
		kind := t.Kind
		kind.Stages = slices.Clone(kind.Stages)
		for i := range kind.Stages {
			if s.has(NoBands) {
				kind.Stages[i].Time = max(kind.Stages[i].Mean, 1)
			}
		}
		v.kinds[t] = &kind
	}
	v.entry = v.planner.Admission.NewEntry()
	v.entry.SLO = model.Some(model.SLO{Quantile: 0.99})
	return v
}

// vmlpPolicy runs the planner that the gateway has with --gateway-with.
type vmlpPolicy struct {
	*run
	planner *vmlp.Planner
	// holds is set if the planner allocates. Otherwise it is work-conserving on any machine.
	holds   bool
	entry   *admission.Entry
	steered vmlp.Steered
	kinds   map[*requestType]*vmlp.Kind
	named   map[string]*machine
	live    map[uint64]*request
}

func (v *vmlpPolicy) arrive(q *request) {
	q.Request = admission.Request{ID: uint64(v.result.Requests), Entry: v.entry, Route: q.of.Route, SLO: q.of.slo}
	v.live[q.ID] = q
	v.planner.Track(&q.Request, v.kinds[q.of], v.steered)
	v.planner.Admission.Arrive(v.now, &q.Request)
	v.applyOrders()
}

func (v *vmlpPolicy) ready(t *task) {
	v.planner.Ready(v.now, &t.request.Request, t.stage)
	v.applyOrders()
}

func (*vmlpPolicy) due(*task) {}

func (v *vmlpPolicy) reached(t *task) { v.begin(t) }

// vacancy counts the planner's reservations as allocations. It is read whenever a stage starts, ends or is healed on the machine.
func (v *vmlpPolicy) vacancy(m *machine) usage {
	idle := v.planner.Vacant(v.now, m.name)
	return usage{float64(idle.CPU) / float64(v.Cores), float64(idle.Memory) / float64(machineMemory), float64(idle.Bandwidth) / float64(machineBandwidth)}
}

func (v *vmlpPolicy) ended(t *task) {
	v.planner.End(v.now, &t.request.Request, t.stage)
	v.applyOrders()
}

func (v *vmlpPolicy) finished(q *request) {
	delete(v.live, q.ID)
	v.planner.Admission.Finish(v.now, &q.Request)
	v.applyOrders()
}

func (v *vmlpPolicy) wake() time.Duration { return v.planner.Wake() }

func (v *vmlpPolicy) advance() {
	v.planner.Advance(v.now)
	v.applyOrders()
}

// applyOrders needs none of admission's decisions: no request is refused, and an admitted one gets an order to start.
func (v *vmlpPolicy) applyOrders() {
	for _, o := range v.planner.Orders() {
		switch t := &v.live[o.Request.ID].tasks[o.Stage]; o.Verb {
		case vmlp.Start:
			if t.machine = v.named[o.Machine]; v.Allocating && v.holds && t.machine != nil && t.machine != t.caller().machine {
				v.allocate(t)
			}
			v.send(t, t.machine)
		case vmlp.FilledByRequest:
			v.result.FilledByRequest++
		case vmlp.FilledByStage:
			v.result.FilledByStage++
		case vmlp.Stretched:
			v.result.Stretches++
			t.stretched = true
		}
		if o.Verb == vmlp.Stretched || o.Verb != vmlp.Start && v.Allocating {
			v.reshare(v.named[o.Machine])
		}
	}
}
