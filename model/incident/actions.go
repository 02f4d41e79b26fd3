package incident

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/placement"
)

// Change is a kind of change by which Trimtab helps a service.
type Change string

// The changes. The last two are made to the culprit.
const (
	RaisedWeight  Change = "raised-weight"
	RaisedCPU     Change = "raised-cpu"
	RaisedMemory  Change = "raised-memory"
	AddedReplicas Change = "added-replicas"
	LoweredWeight Change = "lowered-weight"
	CappedDisk    Change = "capped-disk"
)

// Action is a change that Trimtab made, or in a dry run would have made.
type Action struct {
	Change  Change    `json:"change"`
	Service string    `json:"service"`
	Time    time.Time `json:"time"`
	DryRun  bool      `json:"dry_run,omitempty"`
}

// A change has helped if the trouble was last seen within helpsWithin of it.
const helpsWithin = 30 * time.Second

// ObserveAction takes in an entry of the history.
func (d *Detector) ObserveAction(now time.Time, a model.Action) {
	if change := changeOf(a.Decision); change != "" && a.Outcome != model.OutcomeFailed && d.services[a.Service] != nil {
		d.services[a.Service].changes[change] = Action{change, a.Service, stamp(now), a.Outcome == model.OutcomeDryRun}
	}
}

func changeOf(d model.Decision) Change {
	from, to := d.From, d.To
	switch {
	case slices.Contains([]model.Rule{model.RuleRestore, model.RuleRepair, model.RuleRecall, model.RuleRecord, model.RulePin}, d.Rule):
	case d.Rule == model.RuleCap:
		return CappedDisk
	case to.Weight.Shares > from.Weight.Shares:
		return RaisedWeight
	case to.Weight != from.Weight:
		return LoweredWeight
	case from.CPU.Below(to.CPU), from.CPUSet != "" && len(to.CPUSet.CPUs()) > len(from.CPUSet.CPUs()):
		return RaisedCPU
	case from.Memory.Below(to.Memory):
		return RaisedMemory
	}
	return ""
}

// learnReplicas notes a rise in a service's count of replicas, if Trimtab's mark shows that it was Trimtab that set the count.
func (d *Detector) learnReplicas(now time.Time, s *placement.Service) {
	known := d.service(now, s.Name)
	if mark, marked := s.Mark.Get(); marked && mark.Count == s.Replicas && s.Replicas > known.replicas.Or(s.Replicas) {
		known.changes[AddedReplicas] = Action{Change: AddedReplicas, Service: s.Name, Time: stamp(now)}
	}
	known.replicas = model.Some(s.Replicas)
}

// noteActions adds to an incident the changes that were made for it.
func (d *Detector) noteActions(w *watch) {
	note := func(name string, changes ...Change) {
		for _, change := range changes {
			a := cmp.Or(d.services[name], &service{}).changes[change]
			during := a.Time.After(w.Began.Add(-datedWithin)) && a.Time.Before(w.Seen.Add(2*datedWithin))
			listed := slices.ContainsFunc(w.Actions, func(b Action) bool { return b.Change == change && b.DryRun == a.DryRun })
			if during && !listed {
				w.Actions = append(slices.Clip(w.Actions), a)
			}
		}
	}
	switch {
	case w.Cause == model.CauseMemory:
		note(w.Service, RaisedMemory)
	case w.Cause == model.CauseDownstream:
		note(w.Culprit, RaisedWeight, RaisedCPU, RaisedMemory, AddedReplicas)
	case w.Kind == SLOMiss || w.Kind == Errors || w.Kind == Shedding:
		note(w.Service, RaisedWeight, RaisedCPU, AddedReplicas)
		note(w.Culprit, LoweredWeight, CappedDisk)
	}
}

// judgeActions says whether the trouble ended soon after the latest change. No change stops a leak.
func (w *watch) judgeActions() {
	var latest time.Time
	for _, a := range w.Actions {
		if !a.DryRun && a.Time.After(latest) {
			latest = a.Time
		}
	}
	switch {
	case latest.IsZero() || w.Kind == Leak:
	case w.Seen.Sub(latest) > helpsWithin:
		w.Helped = model.Some(false)
	case w.relief == Recovered:
		w.Helped = model.Some(true)
	default:
		w.Helped = model.Optional[bool]{}
	}
}
