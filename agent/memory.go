package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// syncMemory keeps Docker's record of each memory limit in step with the kernel's.
func (a *Agent) syncMemory(ctx context.Context, now time.Time) {
	if !a.canSync() {
		return
	}
	for _, t := range a.all() {
		r := a.journal.Growth(t.Info.ID)
		controlled := t.Active && !slices.Contains(t.Pinned, model.KnobMemory)
		reachable := (t.group != nil || t.Stopped) && !t.LosesDevices
		if !reachable || r == nil && !controlled {
			continue
		}
		if r != nil && !t.Stopped {
			r.Supersede(t.Current.Memory.Or(0))
		}
		limit, known := t.ToRecord(now).Get()
		if t.Stopped && t.wantsOriginals() {
			limit = t.Info.Declared.Memory.Or(0)
		}
		switch {
		case !known, r == nil && limit == t.Info.Declared.Memory.Or(0):
			continue
		case r == nil:
			r = a.journal.StartGrowth(t.entry())
		// A run that began during an update has the older, lower limit for a moment. That is not a cut to pass on to Docker.
		case limit < r.Latest() && !t.wantsOriginals() && r.JustAsked(now):
			continue
		}
		if t.decision != nil {
			r.Decision, t.decision = t.decision, nil
		}
		a.syncer.Update(ctx, now, r, t.group, limit)
	}
}

// syncStopped looks after the growth of containers that the operator has stopped. The grown limit stays for their next
// start, unless a pause restores it or the container is removed.
func (a *Agent) syncStopped(ctx context.Context, now time.Time) {
	if !a.canSync() {
		return
	}
	for r := range a.journal.Growths() {
		if a.find(r.ID) != nil || slices.Contains(a.snapshot.Undescribed, r.ID) {
			continue
		}
		switch pause, _ := a.pauseOf(now, r.Service, r.ShortName, r.Name).Get(); {
		case pause.Restore || r.Latest() == r.Declared:
			a.syncer.Update(ctx, now, r, nil, r.Declared)
		case a.history(r.ID) == nil:
			a.syncer.CheckExists(ctx, now, r)
		}
	}
}

// isInspected reports whether Docker's snapshots include a container.
func (a *Agent) isInspected(id string) bool {
	return a.find(id) != nil || a.history(id) != nil || slices.Contains(a.snapshot.Undescribed, id)
}

// syncError returns why Docker's record of a container's memory limit is out of date, or nil.
func (a *Agent) syncError(t *tracked) error {
	r, onRecord := a.journal.Growth(t.Info.ID), t.Info.Declared.Memory
	if r != nil {
		onRecord = model.LimitOf(r.Recorded[0])
	}
	switch {
	case a.snapshot.Err != nil && a.mode == model.ModeEnforce && t.record != nil && onRecord.Below(t.Current.Memory):
		return errors.New("it does not answer")
	case r != nil:
		return r.Err()
	}
	return nil
}

// canSync reports whether the agent may write, and Docker answers.
func (a *Agent) canSync() bool { return a.mode == model.ModeEnforce && a.snapshot.Err == nil }

// restorePending reports whether a declared limit is still being written back to Docker's record.
func (a *Agent) restorePending() bool { return a.canSync() && a.journal.Restoring() }

// rescoreEvery is how often a raised OOM score is set again, since processes that `docker exec` adds do not inherit it.
const rescoreEvery = 500 * time.Millisecond

// setOOMScore makes a container the OOM killer's first choice for as long as it needs more than its declared memory. A
// pause does not stop that, since it changes no limit and only protects the neighbours.
func (a *Agent) setOOMScore(now time.Time, t *tracked) {
	if a.mode != model.ModeEnforce || t.group == nil || t.record == nil || !t.record.Covers() {
		return
	}
	due := t.FirstChoice(now)
	changed, repeat := due != t.firstChoice && t.scoreErr == nil, due || t.scoreErr != nil
	if !changed && (!repeat || now.Sub(t.scoredAt) < rescoreEvery) {
		return
	}
	var reason string
	t.scoredAt = now
	if due {
		t.scoreErr = t.group.MakeFirstChoice()
		reason = fmt.Sprintf("it needs more than its declared %v, so the OOM killer takes it before any neighbour", t.Info.Declared.Memory)
	} else {
		t.scoreErr = t.group.EndFirstChoice(t.Info.OOMScoreAdj)
		reason = fmt.Sprintf("it is back inside its declared %v, and has its declared score again", t.Info.Declared.Memory)
	}
	if errors.Is(t.scoreErr, cgroupctl.ErrGone) {
		t.scoreErr = nil
	} else if t.scoreErr == nil && due != t.firstChoice {
		t.firstChoice = due
		a.log.Info(reason, "container", t.Info.Name, "rule", model.RuleOOMScore, "outcome", model.OutcomeApplied)
	}
}
