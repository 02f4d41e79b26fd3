package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"trimtab/agent/journal"
	"trimtab/model"
)

// release restores the knobs of a running container that Trimtab no longer controls, because they are pinned, the label
// has gone, or a pause asks for it.
func (a *Agent) release(now time.Time, t *tracked) {
	if t.record == nil || a.mode != model.ModeEnforce {
		return
	}
	knobs, reason := t.Pinned, "pinned by docker update"
	switch pause, _ := t.pause.Get(); {
	case !t.Labels.Enable:
		knobs, reason = model.Knobs(), "no longer managed"
	case pause.Restore:
		knobs, reason = model.Knobs(), "paused with --restore"
	}
	// The knobs are restored once. That is repeated if their number changes, and every 5 s while any could not be restored.
	if len(knobs) != t.released {
		t.released, t.releaseAt, t.unrestored = len(knobs), time.Time{}, nil
	}
	if len(knobs) > 0 && (t.releaseAt.IsZero() || len(t.unrestored) > 0 && !now.Before(t.releaseAt)) {
		r := journal.Job{Entry: t.entry(), Knobs: knobs, Reason: reason, Needs: t.needs(now)}.RestoreKnobs(t.group)
		for _, action := range r.Actions {
			t.Applied(now, action.Decision, action.To)
			delete(t.attempts, action.Knob)
			a.publish(action)
		}
		t.unrestored, t.releaseAt = r.Problems, now.Add(retryAfter)
	}
	if !t.Labels.Enable && len(t.unrestored) == 0 && !t.firstChoice && a.journal.Growth(t.Info.ID) == nil {
		a.journal.Drop(t.Info.ID)
		t.record = nil
	}
}

// needs returns the memory that a restore must leave the container. It is unknown if the operator has pinned the limit.
func (t *tracked) needs(now time.Time) model.Optional[model.Bytes] {
	if slices.Contains(t.Pinned, model.KnobMemory) {
		return model.Optional[model.Bytes]{}
	}
	return t.KeepsOutgrowing(now)
}

// restoreOrphans restores and drops the journal entries of containers that Docker no longer lists.
func (a *Agent) restoreOrphans(now time.Time) {
	if a.mode != model.ModeEnforce || a.snapshot.Err != nil {
		return
	}
	held := make(map[string]bool, len(a.running))
	for _, t := range a.running {
		held[t.Info.ID] = t.record != nil || t.group == nil
	}
	inUse := func(id string) bool { return held[id] || slices.Contains(a.snapshot.Undescribed, id) }
	for _, job := range a.journal.Orphans(now, inUse) {
		a.finishRestore(job, job.Run(a.cgroups))
	}
}

// restoreAll puts back everything in the journal, as the agent stops.
func (a *Agent) restoreAll(ctx context.Context, now time.Time) error {
	if a.mode != model.ModeEnforce {
		return nil
	}
	// Closing waits for systemd, so that a grown limit cannot reach it after the original one.
	for _, t := range a.running {
		a.closeGroup(t)
	}
	a.background.Wait()
	a.syncer.Drain(now)

	ctx = context.WithoutCancel(ctx)
	running := sync.OnceValues(func() ([]model.Container, error) { return journal.RunningContainers(ctx) })
	var jobs []journal.Job
	for _, id := range a.journal.AllIDs() {
		job, found := journal.Job{}, true
		if t := find(a.running, id); t != nil && t.record != nil {
			job = journal.Job{Entry: t.entry(), Knobs: model.Knobs(), Needs: t.needs(now), LosesDevices: t.LosesDevices}
		} else {
			job, found = a.journal.Plan(a.host.Facts, id, running)
		}
		if found {
			job.Reason = "Trimtab is stopping" + job.Reason
			jobs = append(jobs, job)
		}
	}

	var failures []error
	for i, r := range a.journal.RunAll(ctx, a.cgroups, jobs) {
		a.finishRestore(jobs[i], r)
		failures = append(failures, r.LogProblems(a.log))
	}
	return errors.Join(failures...)
}

// finishRestore publishes a restore's actions, and drops its journal entry if nothing is left to restore.
func (a *Agent) finishRestore(job journal.Job, r journal.Restoration) {
	for _, action := range r.Actions {
		a.publish(action)
	}
	if job.Finished(r) {
		a.journal.Drop(job.ID)
	}
}
