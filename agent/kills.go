package agent

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/sizing"
)

// hostKills follows the kernel's count of all OOM kills.
type hostKills struct {
	count model.Optional[int64]
	rose  time.Time
}

// countKills takes OOM kills from the cgroups and from Docker's events.
func (a *Agent) countKills(now time.Time) {
	ledger := &a.learned.Kills
	for _, t := range a.tracked {
		ledger.NoteLimit(now, t.Info.ID, t.Current.Memory)
		if r, known := t.killCounter().Get(); known && r.At.After(t.killsRead) {
			var ooms []failure.OOM
			if h := a.history(t.Info.ID); h != nil {
				ooms = h.OOMs
			}
			a.noteKills(now, ledger.FromCounter(t.Info, r, t.killsRead, ooms))
			t.killsRead = r.At
		}
	}
	for i := range a.histories {
		h := &a.histories[i]
		var reading model.Optional[failure.Reading]
		t := find(a.tracked, h.Container.ID)
		if t != nil && t.stream == nil {
			// A run that has yet to be read is about to be.
			reading = model.Some(t.killCounter().Or(failure.Reading{Run: t.Info.Started}))
		}
		a.noteKills(now, ledger.FromHistory(now, h, reading, a.hostKills.rose))
		if t != nil {
			t.needsDetail = ledger.AwaitsReading(h)
		}
	}
}

func (t *tracked) killCounter() model.Optional[failure.Reading] {
	kills, at := t.OOMKills()
	if !kills.Known() {
		return model.Optional[failure.Reading]{}
	}
	return model.Some(failure.Reading{Run: t.Info.Started, At: at, Kills: kills.Or(0)})
}

func (a *Agent) noteKills(now time.Time, kills []failure.Kill) {
	for _, k := range kills {
		stopped := a.describeStopped(k.Container)
		stopped.Ancestors = a.ancestors[k.Container.CgroupParent]
		run := cmp.Or(find(a.tracked, k.Container.ID), a.ended[k.Container.ID], stopped)
		limit, limited := k.Limit.Get()
		own := limited && a.host.KilledByOwnLimit(k.At, &run.Container, limit)

		a.learned.Kills.Add(k, own)
		if peaks := a.peaksOf(now, stopped, false); own && peaks != nil {
			peaks.NoteKill(k.At, limit)
		}
		a.learned.changed = true
		a.log.Warn("a process was killed for lack of memory", "container", k.Container.Name, "problem", model.ProblemOOMKill,
			"at", k.At.Format(time.RFC3339), "kills", k.Count, "limit", k.Limit, "by_own_limit", own)
	}
}

// peaksOf returns the peaks of a stopped container's service, or nil if it is not managed. Such a container may be
// left from an earlier spec, so unless it is new it does not make a service that runs start afresh.
func (a *Agent) peaksOf(now time.Time, t *tracked, created bool) *sizing.Peaks {
	outdated := slices.ContainsFunc(a.tracked, func(other *tracked) bool {
		return other.Info.Service == t.Info.Service && other.Info.Declared.Memory != t.Info.Declared.Memory
	})
	if !t.Labels.Enable || outdated && !created || slices.Contains(t.Pinned, model.KnobMemory) {
		return nil
	}
	return a.learned.peaks(now, t.Info.Service, t.Info.Declared.Memory)
}

// tidyKills reads the kernel's count, and forgets containers that are gone.
func (a *Agent) tidyKills(now time.Time) {
	if a.cgroups != nil {
		if count, err := a.cgroups.OOMKills(); err == nil {
			if count > a.hostKills.count.Or(count) {
				a.hostKills.rose = now
			}
			a.hostKills.count = model.Some(count)
		}
	}
	present := make(map[string]bool, len(a.tracked)+len(a.histories))
	for _, t := range a.tracked {
		present[t.Info.ID] = true
	}
	for i := range a.histories {
		present[a.histories[i].Container.ID] = true
	}
	a.learned.Kills.Forget(now, func(id string) bool { return present[id] }, a.cfg.MaxServices)
	maps.DeleteFunc(a.ended, func(id string, _ *tracked) bool { return !present[id] })
}
