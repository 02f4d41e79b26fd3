package simulate

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/schedule"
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
	config := schedule.Config{
		Weights: []float64{1}, Discipline: schedule.CarryOn, MaxWaiting: math.MaxInt, Hold: s != NoHold, Grace: 0.02,
		Off: []schedule.Mechanism{schedule.Window, schedule.Shedding},
	}
	off := map[Scheduler]schedule.Mechanism{NoReorder: schedule.Reorder, NoDelaySlot: schedule.DelaySlot, NoStretch: schedule.Stretch}
	config.Off = append(config.Off, off[s])

	v := &vmlp{run: r, scheduler: schedule.New(config), kinds: map[*requestType]*schedule.Kind{}, named: map[string]*machine{}, live: map[uint64]*request{}}
	cluster := r.cluster()
	v.scheduler.SetCluster(0, cluster)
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
	v.entry = v.scheduler.NewEntry()
	v.entry.SLO = model.Some(model.SLO{Quantile: 0.99})
	return v
}

// vmlp drives the scheduler that the gateway has.
type vmlp struct {
	*run
	scheduler *schedule.Scheduler
	entry     *schedule.Entry
	kinds     map[*requestType]*schedule.Kind
	named     map[string]*machine
	live      map[uint64]*request
}

func (v *vmlp) arrive(q *request) {
	q.Request = schedule.Request{ID: uint64(v.result.Requests), Entry: v.entry, Kind: v.kinds[q.of], SLO: q.of.slo}
	v.live[q.ID] = q
	v.obey(v.scheduler.Arrive(v.now, &q.Request))
}

func (v *vmlp) ready(t *task) { v.obey(v.scheduler.Ready(v.now, &t.request.Request, t.stage)) }
func (v *vmlp) ended(t *task) { v.obey(v.scheduler.End(v.now, &t.request.Request, t.stage)) }

func (v *vmlp) finished(q *request) {
	delete(v.live, q.ID)
	v.obey(v.scheduler.Finish(v.now, &q.Request))
}

func (v *vmlp) wake() time.Duration { return v.scheduler.Wake() }
func (v *vmlp) advance()            { v.obey(v.scheduler.Advance(v.now)) }

func (v *vmlp) obey(orders []schedule.Order) {
	for i := range orders {
		o := &orders[i]
		switch t := &v.live[o.Request.ID].tasks[o.Stage]; o.Verb {
		case schedule.Start:
			v.start(t, v.named[o.Machine])
		case schedule.FilledByRequest:
			v.result.FilledByRequest++
		case schedule.FilledByStage:
			v.result.FilledByStage++
		case schedule.Lend:
			v.result.Stretches++
			v.settle(t.machine)
			t.stretched = true
			v.reshare(t.machine)
		}
	}
}
