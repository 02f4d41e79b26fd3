package agent

import (
	"maps"
	"slices"
	"time"

	"trimtab/agent/journal"
	"trimtab/model"
)

// applyPolicy puts a coordinator's policy in force, unless it has an older epoch or a version that this agent cannot read.
func (a *Agent) applyPolicy(now time.Time, p model.Policy) {
	p, a.hostErrs.policy = p.Supersede(a.policy)
	if a.hostErrs.policy != nil {
		return
	}
	if !sameDirectives(a.policy, p) {
		a.state.changed = true
	}
	a.policy, a.policyAt = p, now
	a.host.FastLoopOff, a.cpu.FastLoopOff = p.FastLoopOff, p.FastLoopOff
	for _, t := range a.all() {
		before := t.Policy
		t.Policy = p.For(t.Info.Service)
		if a.unpin(t) || !maps.Equal(before.Labels, t.Policy.Labels) {
			a.relabel(now, t)
		}
	}
}

// sameDirectives reports whether two policies have the same epoch, revision, pauses and pins. A change to those is
// saved at once, so that it survives a restart. The rest of a policy is saved once a minute.
func sameDirectives(a, b model.Policy) bool {
	samePause := func(p, q model.Pause) bool { return p.Service == q.Service && p.Since.Equal(q.Since) }
	return a.Epoch == b.Epoch && a.Revision == b.Revision && slices.EqualFunc(a.Pauses, b.Pauses, samePause) && hasPinsOf(a, b) && hasPinsOf(b, a)
}

func hasPinsOf(a, b model.Policy) bool {
	for service, p := range b.Services {
		if a.Services[service].Pin != p.Pin {
			return false
		}
	}
	return true
}

// acceptUpdate makes the values of an operator's `docker update` the new originals, and pins the knobs that it changed.
func (a *Agent) acceptUpdate(t *tracked, changed []model.Knob) {
	if len(changed) == 0 {
		return
	}
	if t.group == nil {
		t.Current = journal.DeclaredLimits(a.host.Facts, t.Info.Declared)
		return
	}
	t.Original = journal.Rebase(a.host.Facts, t.group, t.Original, t.Info.Declared, changed)
	// An update can make the runtime or systemd rewrite other limits too. Marking every knob as drifted makes the next
	// verify repair them at once.
	t.verifyAt, t.drifted, t.releaseAt = time.Time{}, model.Knobs(), time.Time{}
	if t.record != nil || t.Labels.Enable {
		a.pinByUpdate(time.Now(), t.Info, changed)
		t.Pinned = a.state.pins(t.Info.ID)
	}
}

// pinByUpdate pins the knobs that a `docker update` has changed.
func (a *Agent) pinByUpdate(now time.Time, c model.Container, changed []model.Knob) {
	a.state.pin(now, c.ID, changed)
	a.state.save(now, a.policy) // before the journal entry is rewritten, and so stops showing the update
	a.log.Info("pinned by docker update", "container", c.Name, "knobs", changed)
}

// unpin removes the pins by `docker update` that the policy lifts, and reports whether there were any.
func (a *Agent) unpin(t *tracked) bool {
	freed := func(k model.Knob) bool {
		if len(t.Policy.Lift) == 0 {
			return slices.Contains(t.Policy.Unpin, k)
		}
		pin := model.UpdatePin{Container: t.Info.ID, Knob: k, Since: a.state.pinnedSince(t.Info.ID)[k]}
		return slices.ContainsFunc(t.Policy.Lift, pin.Same)
	}
	if !slices.ContainsFunc(t.Pinned, freed) {
		return false
	}
	t.Pinned = a.state.unpin(time.Now(), t.Info.ID, freed)
	a.log.Info("no longer pinned by docker update", "container", t.Info.Name, "knobs", t.Policy.Unpin)
	return true
}
