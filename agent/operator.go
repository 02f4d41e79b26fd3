package agent

import (
	"slices"
	"time"

	"trimtab/model"
)

// honourUpdate makes an operator's `docker update` the new original, and pins
// the knobs that it changed.
func (a *Agent) honourUpdate(t *tracked, changed []model.Knob) {
	if len(changed) == 0 {
		return
	}
	if t.group == nil {
		t.Current = declaredLimits(a.host.Facts, t.Info.Declared)
		return
	}
	t.Original = rebase(a.host.Facts, t.group, t.Original, t.Info.Declared, changed)
	// An update can make the runtime or systemd rewrite other limits too, so
	// whatever differs now is drift, and needs no second look.
	t.verifyAt, t.drifted, t.releaseAt = time.Time{}, model.Knobs(), time.Time{}
	if t.record != nil || t.Labels.Enable {
		t.Pinned = a.pinByUpdate(time.Now(), t.Info, changed)
	}
}

// pinByUpdate returns all the container's pinned knobs.
func (a *Agent) pinByUpdate(now time.Time, c model.Container, changed []model.Knob) []model.Knob {
	pinned := a.learned.pin(now, c.ID, changed)
	a.learned.save(now, a.policy) // ahead of the journal entry that forgets the update
	a.log.Info("pinned by docker update", "container", c.Name, "knobs", changed)
	return pinned
}

// unpin takes back the knobs that the policy frees from an update, and reports
// whether there were any.
func (a *Agent) unpin(t *tracked) bool {
	freed := func(k model.Knob) bool {
		if len(t.Policy.Lift) == 0 {
			return slices.Contains(t.Policy.Unpin, k)
		}
		pin := model.UpdatePin{Container: t.Info.ID, Knob: k, Since: a.learned.pinnedSince(t.Info.ID)[k]}
		return slices.ContainsFunc(t.Policy.Lift, pin.Same)
	}
	if !slices.ContainsFunc(t.Pinned, freed) {
		return false
	}
	t.Pinned = a.learned.unpin(time.Now(), t.Info.ID, freed)
	a.log.Info("no longer pinned by docker update", "container", t.Info.Name, "knobs", t.Policy.Unpin)
	return true
}
