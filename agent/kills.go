package agent

import (
	"cmp"
	"maps"
	"time"

	"trimtab/model"
	"trimtab/model/failure"
)

// countKills finds new OOM kills, in the cgroups' counters and in Docker's events.
func (a *Agent) countKills(now time.Time) {
	kills := &a.state.Kills
	for _, t := range a.running {
		kills.NoteLimit(now, t.Info.ID, t.Current.Memory)
		if r, known := t.killCounter().Get(); known && r.At.After(t.killsRead) {
			var ooms []failure.OOM
			if h := a.history(t.Info.ID); h != nil {
				ooms = h.OOMs
			}
			a.recordKills(kills.FromCounter(t.Info, r, t.killsRead, ooms, &a.hostKills))
			t.killsRead = r.At
		}
	}
	for i := range a.histories {
		h := &a.histories[i]
		var reading model.Optional[failure.Reading]
		t := find(a.running, h.Container.ID)
		if t != nil && t.sampler.readsCgroup() {
			// A run with no reading yet gets an empty one, since its counter is about to be read.
			reading = model.Some(t.killCounter().Or(failure.Reading{Run: t.Info.Started}))
		}
		a.recordKills(kills.FromHistory(now, h, reading, &a.hostKills))
		if t != nil {
			t.needsDetail = kills.AwaitsReading(h)
		}
	}
	for _, c := range a.memoryInput {
		c.Killed = kills.Highest(now, c.Info)
	}
}

func (t *tracked) killCounter() model.Optional[failure.Reading] {
	kills, at := t.OOMKills()
	if !kills.Known() {
		return model.Optional[failure.Reading]{}
	}
	return model.Some(failure.Reading{Run: t.Info.Started, At: at, Kills: kills.Or(0)})
}

// recordKills saves and logs each kill, with whether the container's own limit caused it.
func (a *Agent) recordKills(kills []failure.Kill) {
	for _, k := range kills {
		stopped := a.newTracked(k.Container)
		stopped.Ancestors = a.ancestors[k.Container.CgroupParent]
		run := cmp.Or(find(a.running, k.Container.ID), a.ended[k.Container.ID], stopped)
		limit, limited := k.Limit.Get()
		own := limited && a.host.KilledByOwnLimit(k.At, &run.Container, limit)

		a.state.Kills.Add(k, own)
		a.state.changed = true
		a.log.Warn("a process was killed for lack of memory", "container", k.Container.Name, "problem", model.ProblemOOMKill,
			"at", k.At.Format(time.RFC3339), "kills", k.Count, "limit", k.Limit, "by_own_limit", own)
	}
}

// readHostKills reads the kernel's count of all OOM kills.
func (a *Agent) readHostKills() {
	if a.mode == model.ModeWatch {
		return
	}
	begun := time.Now()
	if count, err := a.cgroups.OOMKills(); err == nil {
		a.hostKills.Observe(begun, count)
	}
}

// forgetKills drops old kills, and containers that are gone.
func (a *Agent) forgetKills(now time.Time) {
	present := make(map[string]bool, len(a.running)+len(a.histories))
	for _, t := range a.running {
		present[t.Info.ID] = true
	}
	for i := range a.histories {
		present[a.histories[i].Container.ID] = true
	}
	a.state.Kills.Forget(now, func(id string) bool { return present[id] }, a.cfg.MaxServices)
	maps.DeleteFunc(a.ended, func(id string, t *tracked) bool {
		return !present[id] && (!t.Info.Restarts || now.Sub(t.endedAt) >= reserveAfterExit)
	})
}
