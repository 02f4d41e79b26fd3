package agent

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"trimtab/agent/journal"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/memory"
)

// reconcile starts and stops tracking containers, to match a snapshot of Docker's state.
func (a *Agent) reconcile(ctx context.Context, now time.Time, s docker.Snapshot) {
	a.snapshot = s
	if a.local {
		a.spans.Follow(s.Bridges)
	}

	before := make(map[string]*tracked, len(a.running))
	for _, t := range a.running {
		before[t.Info.ID] = t
	}
	a.running = nil
	for _, c := range s.Containers {
		c, overruled := a.syncer.Inspect(c)
		t, known := before[c.ID]
		if known && t.Info.PID == c.PID && t.Info.Started.Equal(c.Started) {
			delete(before, c.ID)
			a.update(now, t, c)
		} else {
			t = a.track(ctx, now, c)
		}
		// When the operator sets the limit back to the declared one, the only sign is that Docker no longer has the grown limit.
		if overruled {
			a.acceptUpdate(t, []model.Knob{model.KnobMemory})
			a.relabel(now, t)
		}
		a.running = append(a.running, t)
	}
	for id, gone := range before {
		a.closeGroup(gone) // its journal entry is left to restoreOrphans
		a.ended[id], gone.endedAt = gone, now
	}
	a.followPackets()
	a.trackStopped(now, s.Histories)
	a.listMemoryInput(now)
}

// jitterSeed spreads the containers' drift checks over the ticks.
var jitterSeed = maphash.MakeSeed()

func (a *Agent) track(ctx context.Context, now time.Time, c model.Container) *tracked {
	t := a.newTracked(c)
	t.verifyAt = now.Add(time.Duration(maphash.String(jitterSeed, c.ID) % uint64(verifyEvery)))
	a.open(ctx, t)
	a.relabel(now, t)
	return t
}

// update takes in what Docker now says of a container that is already tracked.
func (a *Agent) update(now time.Time, t *tracked, c model.Container) {
	before := t.Info.Declared
	c.Heap = t.Info.Heap // a runtime sizes its heap once, from the limit that it started with
	t.Info = c
	a.acceptUpdate(t, journal.ChangedKnobs(before, c.Declared))
	a.relabel(now, t)
}

// trackStopped takes in the histories in Docker's snapshot. Containers that are about to start are sized too, so that
// one which is killed as it starts has more memory the next time.
func (a *Agent) trackStopped(now time.Time, histories []failure.History) {
	before := a.stopped
	a.stopped, a.histories = nil, slices.Clone(histories)
	for i := range a.histories {
		h := &a.histories[i]
		if t := find(a.running, h.Container.ID); t != nil {
			h.Container = t.Info
			continue
		}
		inDocker := h.Container.Declared.Memory
		a.state.Kills.NoteLimit(now, h.Container.ID, inDocker)
		declared, overruled := a.syncer.Inspect(h.Container)
		h.Container = declared

		t := find(before, declared.ID)
		var updated []model.Knob
		if t != nil && t.Labels.Enable {
			updated = journal.ChangedKnobs(t.Info.Declared, declared.Declared)
		}
		if overruled {
			updated = append(updated, model.KnobMemory)
		}
		if len(updated) > 0 {
			a.pinByUpdate(now, declared, updated)
		}
		if !h.MayStart() {
			continue
		}
		if t == nil || len(updated) > 0 || t.Info.Declared != declared.Declared {
			t = a.newStopped(declared)
		}
		t.Info, t.Ancestors, t.Current.Memory = h.Container, a.ancestors[h.Container.CgroupParent], inDocker
		if r := a.journal.Growth(t.Info.ID); r != nil && !r.Overruled() {
			t.Current.Memory = model.LimitOf(r.Latest())
		}
		a.stopped = append(a.stopped, t)
	}
}

// newStopped returns the tracked form of a container that does not run.
func (a *Agent) newStopped(c model.Container) *tracked {
	t := a.newTracked(c)
	t.Stopped, t.Original = true, t.Current
	// The container may be left from an earlier spec, so its declared limit must not reset the service's peaks, as
	// state.peaks would.
	if s := a.state.Services[c.Service]; s != nil && s.Memory == c.Declared.Memory {
		t.Peaks = s.Peaks
	}
	a.readLabels(t)
	return t
}

func (a *Agent) history(id string) *failure.History {
	at, found := slices.BinarySearchFunc(a.histories, id, func(h failure.History, id string) int { return cmp.Compare(h.Container.ID, id) })
	if !found {
		return nil
	}
	return &a.histories[at]
}

// reserveAfterExit is how long the declared memory of a container with a restart policy stays reserved after it has
// gone. It is gone for a moment whenever it or the engine restarts.
const reserveAfterExit = 2 * time.Minute

// listMemoryInput lists the containers for the memory controller: the running ones first, then those that may start, and
// last those whose memory is still reserved.
func (a *Agent) listMemoryInput(now time.Time) {
	a.memoryInput = nil
	for _, t := range a.all() {
		a.memoryInput = append(a.memoryInput, &t.Container)
	}
	for id, t := range a.ended {
		replaced := func(other *tracked) bool {
			return other.Info.Service == t.Info.Service && other.Info.Started.After(t.endedAt)
		}
		if t.Info.Restarts && now.Sub(t.endedAt) < reserveAfterExit && a.find(id) == nil && !slices.ContainsFunc(a.running, replaced) {
			a.memoryInput = append(a.memoryInput, &memory.Container{Info: t.Info, Ancestors: t.Ancestors, Stopped: true})
		}
	}
}
