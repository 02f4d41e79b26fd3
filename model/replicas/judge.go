package replicas

import (
	"cmp"
	"fmt"
	"time"

	"trimtab/model"
)

const (
	// startWithin allows new tasks to pull an image and pass a first health check.
	startWithin = 5 * time.Minute
	// A rise is judged from settleFor after its last task began to run, and undone if it has not helped after judgeWithin.
	// That leaves clients time to look up the service's addresses again.
	settleFor, judgeWithin = 10 * time.Second, time.Minute
	// probation is how long a removal is watched, and so also the least time between two.
	probation = 20 * time.Second
	// A Capacity counts for provenLasts if a change of the count has confirmed it. Otherwise the miss behind it may have had a passing cause.
	provenLasts, unprovenLasts = 7 * 24 * time.Hour, time.Hour
	// noticeable is the factor by which a figure must change for that to be put down to a step.
	noticeable = 1.15
)

// judge gives the pending step its outcome, once that shows. It undoes a step that did not help.
func (d *decider) judge() {
	switch s, step := &d.service, d.Record.Step; {
	case s.Count != step.To && d.now.Sub(step.Time) > reactWithin:
		d.conclude(Interrupted, "Swarm did not take the update")
	case s.Count != step.To || s.Hold != "":
	case step.To < step.From:
		d.judgeRemoval(step)
	default:
		d.judgeRise(step)
	}
}

// overtaken reports whether the load has surged past the pending step, so that the next cannot wait for its verdict.
func (d *decider) overtaken() bool {
	step, count := d.Record.Step, d.service.Count
	return count == step.To && d.Running >= count && d.unused == 0 && d.now.Sub(d.newest) > latestSpan && d.latest.Growth > 0 &&
		d.latest.Offered > noticeable*step.Load.Offered && d.replicaSize().fills(d.latest) > surgeFrom*float64(count)
}

func (d *decider) judgeRise(step Step) {
	added, ready := step.To-step.From, d.now.Sub(d.newest)
	late := d.now.Sub(step.Time) > startWithin
	notReady := fmt.Sprintf("only %d of its %d tasks are known to be ready after %.0f minutes", d.Running, step.To, startWithin.Minutes())
	switch {
	// Swarm removes the tasks that have no node first. After those it goes by their nodes, and may stop one that carries load
	// while it keeps one that is stuck.
	case late && d.service.Unscheduled > 0 && d.Running >= step.From:
		d.undoRise(max(step.To-d.service.Unscheduled, step.From), notReady)
		return
	case late && (d.Running < step.To || d.fault != ""):
		d.conclude(Unchecked, cmp.Or(d.fault, notReady))
		return
	case d.Running < step.To || d.fault != "" || ready < settleFor:
		return
	}
	result, helped := d.effect(step)
	if d.unused >= added {
		result, helped = noTraffic(d.unused, "of its replicas, as many as were added"), false
	}
	switch {
	case helped:
		if step.Capacity > 0 {
			lasts := unprovenLasts
			if d.latest.Served > noticeable*step.Load.Served {
				lasts = provenLasts
			}
			d.Record.Capacity = Capacity{step.Capacity, d.now.Add(lasts)}
		}
		d.conclude(Helped, result)
	case ready > judgeWithin:
		d.undoRise(step.From, result)
	}
}

// effect compares the service with how it was before a rise.
func (d *decider) effect(step Step) (result string, helped bool) {
	before, after, t := step.Load, d.latest, &d.trouble
	timed := before.Served >= 1 && after.Served >= 1
	filled := d.replicaSize().fills(after) / float64(step.To)
	switch {
	case !t.Trouble && t.Slack.Known() && (step.Kind == ForMiss || filled < fullAt):
		return fmt.Sprintf("%s, and the replicas are %s full", t.Reason, model.Percent(filled)), true
	case !t.Trouble && filled < fullAt:
		return fmt.Sprintf("the replicas are %s full", model.Percent(filled)), true
	// Both spans must agree, since a few seconds of random arrivals can differ by this much.
	case min(after.Served, d.recent.Served) > noticeable*max(before.Served, 1) && before.Offered > before.Served*1.05,
		timed && min(after.Served, d.recent.Served) > before.Served*(1+float64(step.To)/float64(step.From))/2:
		return fmt.Sprintf("it serves %.0f requests a second, up from %.0f", after.Served, before.Served), true
	case timed && t.Trouble && max(after.latency(), d.recent.latency())*noticeable*noticeable < before.latency():
		return "its mean latency has fallen to " + model.Milliseconds(time.Duration(after.latency()*float64(time.Second))), true
	case !timed && before.Offered < 1 && after.CPU > noticeable*before.CPU:
		return fmt.Sprintf("it gets %v cores, up from %v", after.CPU, before.CPU), true
	case t.Trouble:
		return fmt.Sprintf("it serves no more requests, and no sooner: %s", t.Reason), false
	}
	return fmt.Sprintf("it serves no more requests, and the replicas are still %s full", model.Percent(filled)), false
}

func (d *decider) undoRise(back int, result string) {
	d.undo(back, result)
	d.Record.Futile = d.Record.Step
}

func (d *decider) judgeRemoval(step Step) {
	switch t := &d.trouble; {
	case t.Trouble && t.Time.After(step.Time) && t.Cause != model.CauseDownstream || d.recent.failing():
		r := &d.Record
		r.Caution = min(r.Caution+1, mostCaution)
		// A miss with no queue behind it says nothing of what a replica can take.
		if own := t.Cause == model.CauseCPU || t.Cause == model.CauseNone; own && t.Trouble && d.latest.Served >= 1 && d.latest.InFlight >= queueFrom*float64(step.To) {
			lasts := provenLasts
			if t.Cause == model.CauseCPU && d.now.Sub(r.Capacity.Until) > cautionLasts { // a neighbour may have been busy just then, but hardly twice in a day
				lasts = unprovenLasts
			}
			r.Capacity = Capacity{d.latest.Served / float64(step.To), d.now.Add(lasts)}
		}
		d.undo(step.From, t.Reason)
	case d.now.Sub(step.Time) >= probation && d.Running == step.To:
		d.conclude(Helped, fmt.Sprintf("the other replicas are %s full", model.Percent(d.replicaSize().fills(d.recent)/float64(step.To))))
	case d.now.Sub(step.Time) > startWithin:
		d.conclude(Unchecked, fmt.Sprintf("agents report %d tasks", d.Running))
	}
}

func (d *decider) undo(back int, result string) {
	step := &d.Record.Step
	step.Outcome, step.Judged, step.Result, step.Back = Undone, d.now, result, back
	d.Want, d.Reason = d.allowed.Clamp(back), result
	d.set(d.Want)
	d.note("%d → %d: undoes a step that did not help: %s", step.To, d.Want, result)
}

func (d *decider) conclude(outcome Outcome, result string) {
	step := &d.Record.Step
	step.Outcome, step.Judged, step.Result = outcome, d.now, result
	d.note("the step %v %s: %s", step, verdicts[outcome], result)
}

var verdicts = map[Outcome]string{Helped: "holds", Interrupted: "was not judged", Unchecked: "was not judged"}
