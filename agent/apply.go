package agent

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

const (
	retryAfter = 5 * time.Second
	// A dry run would make the same decision on every tick, since none is carried
	// out. A shortage that lasts is worth a reminder.
	remindAfter = time.Minute
)

// attempt is the latest decision on a knob, and what came of it.
type attempt struct {
	at time.Time
	// asked and got hold that knob alone.
	asked, got model.Limits
	err        error
}

// authorize settles whether sizing may decide for a container on this tick. It
// may not before the journal has the way back on disk.
func (a *Agent) authorize(now time.Time, t *tracked) {
	wasPaused := t.pause.Known()
	t.pause = a.pauseOf(now, t.Info.Service, t.Info.ShortName, t.Info.Name)
	pause, paused := t.pause.Get()
	if paused && !wasPaused && !pause.Restore && a.manages(t) && t.record != nil && t.record.covers() {
		for _, d := range a.cpu.Freeze(now, t.ForCPU(now)) {
			a.apply(t, d)
		}
	}

	t.Active = a.manages(t) && !paused
	if a.mode == model.ModeEnforce && t.group != nil && (t.Active || t.record != nil || a.journal.growths[t.Info.ID] != nil) {
		if t.record == nil {
			a.distrustFound(t)
		}
		t.record = a.journal.keep(now, t.record, t.entry())
		t.Active = t.Active && t.record.covers()
	}
}

// pauseOf returns the pause on a container that goes by these names, whether the host's or the coordinator's.
func (a *Agent) pauseOf(now time.Time, names ...string) model.Optional[model.Pause] {
	pause, paused := a.brake.Covering(now, names...)
	if p, ok := a.policy.Pauses.Covering(now, names...); ok && !pause.Restore {
		pause, paused = p, true
	}
	if !paused {
		return model.Optional[model.Pause]{}
	}
	return model.Some(pause)
}

// entry is what the journal must hold before the container is written to.
func (t *tracked) entry() entry {
	shaped := t.Labels.Egress.Limited() || t.Labels.Ingress.Limited()
	return entry{
		ID: t.Info.ID, Name: t.Info.Name, Service: t.Info.Service, ShortName: t.Info.ShortName,
		PID: t.Info.PID, Started: t.Info.Started.UnixNano(),
		Original: t.Original, Declared: t.Info.Declared, OOMScoreAdj: t.Info.OOMScoreAdj,
		Shaped: shaped && !t.Info.SharedNetwork || t.record != nil && t.record.Shaped,
		Capped: t.Labels.Class == model.Batch || t.record != nil && t.record.Capped,
	}
}

// apply is the one way from a decision to the kernel: write, read back, record.
func (a *Agent) apply(t *tracked, d model.Decision) {
	now, last := time.Now(), t.attempts[d.Knob]
	try := attempt{at: now, asked: only(d.Knob, d.To)}
	if a.mode == model.ModeDryRun {
		if age := now.Sub(last.at); try.asked != last.asked && age >= retryAfter || d.Cause != model.CauseNone && age >= remindAfter || last.at.IsZero() {
			t.attempts[d.Knob] = try
			a.announce(newAction(now, t.entry(), d, model.OutcomeDryRun, nil))
		}
		return
	}
	switch {
	case t.Stopped: // it has no cgroup, so recordMemory carries the decision to Docker
		t.Current, t.decision = d.To, &d
		return
	case last.err != nil && now.Sub(last.at) < retryAfter && d.Cause != model.CauseMemory:
		return
	case last.err != nil && now.Sub(last.at) < secondLook:
		return
	case last.err == nil && !last.at.IsZero() && try.asked == last.asked && last.got == only(d.Knob, d.From):
		return // the kernel rounded it, and would again
	}

	try.got, try.err = write(t.group, d)
	if errors.Is(try.err, cgroupctl.ErrGone) {
		return
	}
	t.attempts[d.Knob] = try
	if try.err != nil {
		// Half of it may have landed.
		if found, err := t.group.Read(d.Knob); err == nil {
			t.Current = t.Current.With(d.Knob, found)
		}
		if last.err == nil || now.Sub(t.complainedAt) >= remindAfter {
			t.complainedAt = now
			a.announce(newAction(now, t.entry(), d, model.OutcomeFailed, try.err))
		}
		return
	}
	t.Applied(now, d, try.got)
	t.drifted = slices.DeleteFunc(t.drifted, func(k model.Knob) bool { return k == d.Knob })
	a.announce(newAction(now, t.entry(), d, model.OutcomeApplied, nil))
}

// write sets one knob and returns what the kernel made of it.
func write(g *cgroupctl.Group, d model.Decision) (model.Limits, error) {
	if err := g.Write(d.Knob, d.To); err != nil {
		return model.Limits{}, err
	}
	return g.Read(d.Knob)
}

func only(k model.Knob, l model.Limits) model.Limits { return model.Limits{}.With(k, l) }

func newAction(now time.Time, e entry, d model.Decision, outcome model.Outcome, err error) model.Action {
	action := model.Action{Decision: d, Time: now, Name: e.Name, Service: e.Service, Outcome: outcome}
	if err != nil {
		action.Error = err.Error()
	}
	return action
}

// announce logs an action, counts it and queues it for the coordinator.
func (a *Agent) announce(action model.Action) {
	logAction(a.log, action)
	a.metrics.decisions.WithLabelValues(action.Service, string(action.Knob), string(action.Rule), string(action.Outcome)).Inc()
	a.outbox.addAction(action)
}

func logAction(log *slog.Logger, action model.Action) {
	if action.Outcome == model.OutcomeFailed {
		log.Warn(action.String(), "container", action.Name, "rule", action.Rule, "outcome", action.Outcome, "error", action.Error)
	} else {
		log.Info(action.String(), "container", action.Name, "rule", action.Rule, "outcome", action.Outcome)
	}
}
