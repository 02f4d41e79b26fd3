package agent

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"trimtab/agent/journal"
	"trimtab/cgroupctl"
	"trimtab/model"
)

const (
	// retryAfter is how long the agent waits after a failed write.
	retryAfter = 5 * time.Second
	// remindAfter is how often a repeated failure or dry-run decision is logged again. A dry run makes the same decision
	// on every tick, since none is carried out.
	remindAfter = time.Minute
)

// attempt is the latest decision on a knob, and its result.
type attempt struct {
	at time.Time
	// asked and got are the value written and the value read back, with every other knob zero.
	asked, got model.Limits
	err        error
}

// authorize sets t.Active, which allows the controllers to decide for a container on this tick. The container must be
// managed and not paused, and the journal must have its original limits on disk.
func (a *Agent) authorize(now time.Time, t *tracked) {
	wasPaused := t.pause.Known()
	t.pause = a.pauseOf(now, t.Info.Service, t.Info.ShortName, t.Info.Name)
	pause, paused := t.pause.Get()
	if paused && !wasPaused && !pause.Restore && a.manages(t) && t.record != nil && t.record.Covers() {
		for _, d := range a.cpu.Freeze(now, t.ForCPU(now)) {
			a.apply(t, d)
		}
	}

	t.Active = a.manages(t) && !paused
	if a.mode == model.ModeEnforce && t.group != nil && (t.Active || t.record != nil || a.journal.Growth(t.Info.ID) != nil) {
		if t.record == nil {
			a.discardLeftovers(t)
		}
		t.record = a.journal.Keep(now, t.record, t.entry())
		t.Active = t.Active && t.record.Covers()
	}
}

// entry returns what the journal must hold before the container is written to.
func (t *tracked) entry() journal.Entry {
	e := journal.NewEntry(t.Info, t.Original)
	shaped := t.Labels.Egress.Limited() || t.Labels.Ingress.Limited()
	e.Shaped = shaped && !t.Info.SharedNetwork || t.record != nil && t.record.Shaped
	e.Capped = t.Labels.Class == model.Batch || t.record != nil && t.record.Capped
	return e
}

// apply carries out a decision: it writes the knob, reads it back, and publishes the action.
func (a *Agent) apply(t *tracked, d model.Decision) {
	now, last := time.Now(), t.attempts[d.Knob]
	try := attempt{at: now, asked: only(d.Knob, d.To)}
	age := now.Sub(last.at)
	switch {
	case a.mode == model.ModeDryRun:
		if last.at.IsZero() || try.asked != last.asked && age >= retryAfter || d.Cause != model.CauseNone && age >= remindAfter {
			t.attempts[d.Knob] = try
			a.publish(t.entry().Action(now, d, model.OutcomeDryRun))
		}
		return
	case t.Stopped: // it has no cgroup, so syncMemory carries the decision to Docker
		t.Current, t.decision = d.To, &d
		return
	case last.err != nil && (age < recheckAfter || age < retryAfter && d.Cause != model.CauseMemory):
		return // a failed write is retried after 5 s, or after 0.5 s if memory is short
	case last.err == nil && !last.at.IsZero() && try.asked == last.asked && last.got == only(d.Knob, d.From):
		return // the kernel rounded it, and would again
	}

	try.got, try.err = t.group.WriteAndRead(d.Knob, d.To)
	if errors.Is(try.err, cgroupctl.ErrGone) {
		return
	}
	t.attempts[d.Knob] = try
	if try.err != nil {
		// Part of the write may have taken effect.
		if found, err := t.group.Read(d.Knob); err == nil {
			t.Current = t.Current.With(d.Knob, found)
		}
		if last.err == nil || now.Sub(t.failureLoggedAt) >= remindAfter {
			t.failureLoggedAt = now
			action := t.entry().Action(now, d, model.OutcomeFailed)
			action.Error = try.err.Error()
			a.publish(action)
		}
		return
	}
	t.Applied(now, d, try.got)
	t.drifted = slices.DeleteFunc(t.drifted, func(k model.Knob) bool { return k == d.Knob })
	a.publish(t.entry().Action(now, d, model.OutcomeApplied))
}

// only returns l with every knob but k set to zero.
func only(k model.Knob, l model.Limits) model.Limits { return model.Limits{}.With(k, l) }

// publish logs an action, counts it and queues it for the coordinator.
func (a *Agent) publish(action model.Action) {
	logAction(a.log, action)
	a.metrics.decisions.WithLabelValues(action.Service, string(action.Knob), string(action.Rule), string(action.Outcome)).Inc()
	a.outbox.AddAction(action)
}

func logAction(log *slog.Logger, action model.Action) {
	if action.Outcome == model.OutcomeFailed {
		log.Warn(action.String(), "container", action.Name, "rule", action.Rule, "outcome", action.Outcome, "error", action.Error)
	} else {
		log.Info(action.String(), "container", action.Name, "rule", action.Rule, "outcome", action.Outcome)
	}
}
