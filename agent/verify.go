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
	// A changed limit is undone only if it still differs after recheckAfter. That gives Docker time to report the change
	// as an operator's update.
	recheckAfter = 500 * time.Millisecond
	// suspectEvery bounds how often a suspected cut triggers an early check. It is longer than recheckAfter, so that it
	// never shortens that wait.
	suspectEvery = time.Second
)

// verify detects drift: every 5 s it compares the kernel's limits with those that should be in force. It repairs the
// knobs that Trimtab controls, and accepts the kernel's value for the others.
func (a *Agent) verify(ctx context.Context, now time.Time, t *tracked) {
	// A quota that something else has cut, such as `systemctl daemon-reload`, slows the service at once, so it is checked early.
	suspect := t.Active && now.Sub(t.verified) >= suspectEvery && t.CPU.Undercut(t.Current.CPU)
	if now.Before(t.verifyAt) && !suspect {
		return
	}
	t.verified, t.verifyAt = now, now.Add(verifyEvery)
	if t.group == nil {
		a.open(ctx, t)
		return
	}
	knobs := cgroupctl.FileKnobs
	if t.Current.Egress.Limited() || t.Current.Ingress.Limited() {
		knobs = model.Knobs()
	}
	found, err := t.group.ReadAll(knobs)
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
			t.drifted, t.verifyAt = append(t.drifted, k), now.Add(recheckAfter)
			a.engine.Refresh(t.Info.ID)
		}
	}
}
