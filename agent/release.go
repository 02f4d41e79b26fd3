package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"trimtab/model"
)

// release gives back the knobs of a running container that Trimtab has written
// to and no longer governs.
func (a *Agent) release(now time.Time, t *tracked) {
	if t.record == nil || a.mode != model.ModeEnforce {
		return
	}
	knobs, reason := t.Pinned, "pinned by docker update"
	switch pause, _ := t.pause.Get(); {
	case !t.Labels.Enable:
		knobs, reason = model.Knobs(), "no longer labelled trimtab.enable=true"
	case pause.Restore:
		knobs, reason = model.Knobs(), "paused with --restore"
	}
	// Once is enough, unless something remained or there is more to give back.
	if len(knobs) != t.released {
		t.released, t.releaseAt, t.remains = len(knobs), time.Time{}, nil
	}
	if len(knobs) > 0 && (t.releaseAt.IsZero() || len(t.remains) > 0 && !now.Before(t.releaseAt)) {
		r := restoring{entry: t.entry(), reason: reason, needs: t.needs(now)}.putBack(t.group, knobs)
		for _, action := range r.Actions {
			t.Applied(now, action.Decision, action.To)
			delete(t.attempts, action.Knob)
			a.announce(action)
		}
		t.remains, t.releaseAt = r.Problems, now.Add(retryAfter)
	}
	if !t.Labels.Enable && len(t.remains) == 0 && !t.firstChoice && a.journal.growths[t.Info.ID] == nil {
		a.journal.drop(t.Info.ID)
		t.record = nil
	}
}

// needs is the memory that a restore must leave, unless the operator has set it.
func (t *tracked) needs(now time.Time) model.Optional[model.Bytes] {
	if slices.Contains(t.Pinned, model.KnobMemory) {
		return model.Optional[model.Bytes]{}
	}
	return t.KeepsOutgrowing(now)
}

// sweepJournal settles the entries of containers that Docker no longer lists.
func (a *Agent) sweepJournal(now time.Time) {
	if a.mode != model.ModeEnforce || a.snapshot.Err != nil {
		return
	}
	held := make(map[string]bool, len(a.tracked))
	for _, t := range a.tracked {
		held[t.Info.ID] = t.record != nil || t.group == nil
	}
	for _, id := range a.journal.ids() {
		if held[id] || slices.Contains(a.snapshot.Undescribed, id) {
			continue
		}
		// The first pass lets a container that is stopping finish.
		if r := a.journal.records[id]; r == nil {
			a.journal.drop(id) // corrupt, and its container is gone
		} else if r.orphaned.IsZero() {
			r.orphaned = now
		} else if now.After(r.orphaned) {
			r.orphaned = now.Add(retryAfter)
			job := restoring{entry: r.entry, knobs: model.Knobs(), reason: "Docker no longer lists it"}
			a.settle(job, job.run(a.cgroups))
		}
	}
}

// restoreAll puts back everything in the journal, as the agent stops.
func (a *Agent) restoreAll(ctx context.Context, now time.Time) error {
	if a.mode != model.ModeEnforce {
		return nil
	}
	// A grown limit still on its way to systemd must not land after the original.
	for _, t := range a.tracked {
		a.letGo(t)
	}
	a.background.Wait()

	for a.recording > 0 {
		a.takeRecorded(now, <-a.recorded)
	}

	ctx = context.WithoutCancel(ctx)
	running := sync.OnceValues(func() ([]model.Container, error) { return runningContainers(ctx) })
	var jobs []restoring
	for _, id := range a.journal.allIDs() {
		job, found := restoring{}, true
		if t := find(a.tracked, id); t != nil && t.record != nil {
			job = restoring{entry: t.entry(), knobs: model.Knobs(), needs: t.needs(now), losesDevices: t.LosesDevices}
		} else {
			job, found = a.journal.wayBack(a.host.Facts, id, running)
		}
		if job.reason = "Trimtab is stopping" + job.reason; found {
			jobs = append(jobs, job)
		}
	}

	var failures []error
	for i, r := range a.journal.restore(ctx, a.cgroups, jobs) {
		a.settle(jobs[i], r)
		failures = append(failures, r.logProblems(a.log))
	}
	return errors.Join(failures...)
}

// settle records a restoration, and drops its entry if nothing remains.
func (a *Agent) settle(job restoring, r Restoration) {
	for _, action := range r.Actions {
		a.announce(action)
	}
	if job.finished(r) {
		a.journal.drop(job.ID)
	}
}
