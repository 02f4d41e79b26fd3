package agent

import (
	"context"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

const (
	verifyEvery = 5 * time.Second
	// secondLook gives Docker time to own up to a change as an operator's update
	// before it is undone as drift.
	secondLook = 500 * time.Millisecond
	// suspectEvery bounds the cost of false alarms. It is longer than secondLook,
	// so that it never cuts that short.
	suspectEvery = time.Second
)

// cgroupKnobs are those that can be read without entering a network namespace.
var cgroupKnobs = []model.Knob{model.KnobMemory, model.KnobCPU, model.KnobWeight, model.KnobCPUSet, model.KnobClassID}

// verify compares the kernel's limits with those that should be in force, and
// repairs the ones that Trimtab governs. Of the others it only takes note.
func (a *Agent) verify(ctx context.Context, now time.Time, t *tracked) {
	// A quota that was cut behind our back, as by `systemctl daemon-reload`, hurts at once.
	suspect := t.Active && now.Sub(t.verified) >= suspectEvery && t.CPU.Undercut(t.Current.CPU)
	if now.Before(t.verifyAt) && !suspect {
		return
	}
	t.verified, t.verifyAt = now, now.Add(verifyEvery)
	if t.group == nil {
		a.open(ctx, t)
		return
	}
	knobs := cgroupKnobs
	if t.Current.Egress.Limited() || t.Current.Ingress.Limited() {
		knobs = model.Knobs()
	}
	found, err := readKnobs(t.group, knobs)
	if err != nil {
		return // sampling fails too, and says why
	}

	found.Disk = t.Current.Disk // sampleDisk follows that
	seenBefore := t.drifted
	t.drifted = nil
	for _, k := range t.Current.Diff(found) {
		switch {
		case !t.Active || a.mode != model.ModeEnforce || slices.Contains(t.Pinned, k):
			t.Current = t.Current.With(k, found)
			if t.record == nil {
				t.Original = t.Current
			}
		case slices.Contains(seenBefore, k):
			a.metrics.drift.WithLabelValues(string(k)).Inc()
			d := model.Decision{
				Container: t.Info.ID, Knob: k, From: t.Current.With(k, found), To: t.Current,
				Rule: model.RuleRepair, Cause: model.CauseNone, Reason: "something else changed it",
			}
			t.Current = d.From
			delete(t.attempts, k)
			a.apply(t, d)
		default:
			t.drifted, t.verifyAt = append(t.drifted, k), now.Add(secondLook)
			a.engine.Refresh(t.Info.ID)
		}
	}
}

func readKnobs(g *cgroupctl.Group, knobs []model.Knob) (all model.Limits, err error) {
	for _, k := range knobs {
		found, err := g.Read(k)
		if err != nil {
			return all, err
		}
		all = all.With(k, found)
	}
	return all, nil
}
