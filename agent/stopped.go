package agent

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/failure"
)

// trackStopped takes in the histories of Docker's snapshot. Containers that are about to
// start are sized too, so that one which dies as it starts has more memory the next time.
func (a *Agent) trackStopped(now time.Time, histories []failure.History) {
	before := a.stopped
	a.stopped, a.histories = nil, slices.Clone(histories)
	for i := range a.histories {
		h := &a.histories[i]
		if t := find(a.tracked, h.Container.ID); t != nil {
			h.Container = t.Info
			continue
		}
		inDocker := h.Container.Declared.Memory
		a.learned.Kills.NoteLimit(now, h.Container.ID, inDocker)
		declared, overruled := a.takeInspection(h.Container)
		h.Container = declared

		t := find(before, declared.ID)
		var updated []model.Knob
		if t != nil && t.Labels.Enable {
			updated = changedKnobs(t.Info.Declared, declared.Declared)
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
			t = a.describeStopped(declared)
		}
		t.Info, t.Ancestors, t.Current.Memory = h.Container, a.ancestors[h.Container.CgroupParent], inDocker
		if r := a.journal.growths[t.Info.ID]; r != nil && !r.overruled {
			t.Current.Memory = model.LimitOf(r.latest())
		}
		a.stopped = append(a.stopped, t)
	}
}

func (a *Agent) describeStopped(c model.Container) *tracked {
	t := a.newTracked(c)
	t.Stopped, t.Original = true, t.Current
	// It may be left from an earlier spec, so it must not make its service start afresh.
	if s := a.learned.Services[c.Service]; s != nil && s.Memory == c.Declared.Memory {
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
