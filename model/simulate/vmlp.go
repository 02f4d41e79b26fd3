package simulate

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/vmlp"
)

// Scheduler names one way to run the requests.
type Scheduler string

// The paper's baselines, its own scheduler, and that with one mechanism off.
const (
	FairSched   Scheduler = "FairSched"
	CurSched    Scheduler = "CurSched"
	PartProfile Scheduler = "PartProfile"
	FullProfile Scheduler = "FullProfile"
	VMLP        Scheduler = "v-MLP"

	NoReorder   Scheduler = "v-MLP-no-reorder"
	NoBands     Scheduler = "v-MLP-no-bands"
	NoDelaySlot Scheduler = "v-MLP-no-delay-slot"
	NoStretch   Scheduler = "v-MLP-no-stretch"
	// NoHold starts a ready stage at once, as the gateway does.
	NoHold Scheduler = "v-MLP-no-hold"
)

// Schedulers lists those of the paper.
func Schedulers() []Scheduler {
	return []Scheduler{FairSched, CurSched, PartProfile, FullProfile, VMLP}
}

// Ablations lists v-MLP with each mechanism off in turn.
func Ablations() []Scheduler { return []Scheduler{NoReorder, NoBands, NoDelaySlot, NoStretch, NoHold} }

func (s Scheduler) policy(r *run) policy {
	if slices.Contains([]Scheduler{FairSched, CurSched, PartProfile, FullProfile}, s) {
		return newBaseline(r, s)
	}
	// The paper sheds nothing and has no classes, and a simulated profile is exact.
	config := vmlp.Config{
		Admission: admission.Config{Weights: []float64{1}, Discipline: admission.CarryOn, MaxWaiting: math.MaxInt, QueueOnly: true},
		Hold:      s != NoHold, Grace: 0.02,
		Off: map[Scheduler][]vmlp.Mechanism{NoReorder: {vmlp.Reorder}, NoDelaySlot: {vmlp.DelaySlot}, NoStretch: {vmlp.Stretch}}[s],
	}
	v := &vmlpPolicy{
		run: r, planner: vmlp.New(config), steered: vmlp.Steered{},
		kinds: map[*requestType]*vmlp.Kind{}, named: map[string]*machine{}, live: map[uint64]*request{},
	}
	cluster := r.cluster()
	v.planner.SetCluster(0, cluster)
	for i, m := range cluster.Machines {
		v.named[m.Name] = &r.machines[i]
	}
	for _, t := range r.types {
		kind := t.Kind
		kind.Stages = slices.Clone(kind.Stages)
		for i := range kind.Stages {
			if s == NoBands {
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
			v.start(t, v.named[o.Machine])
		case vmlp.FilledByRequest:
			v.result.FilledByRequest++
		case vmlp.FilledByStage:
			v.result.FilledByStage++
		case vmlp.Stretched:
			v.result.Stretches++
			v.settle(t.machine)
			t.stretched = true
			v.reshare(t.machine)
		}
	}
}
