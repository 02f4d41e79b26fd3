package journal

import (
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// Entry holds all that is needed to undo Trimtab's changes to one run of a container. Each has a file of its own, so
// that damage to one file loses no other entry.
type Entry struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Service   string `json:"service"`
	ShortName string `json:"short_name"`
	PID       int    `json:"pid"`
	// Started is in Unix nanoseconds.
	Started  int64        `json:"started"`
	Original model.Limits `json:"original"`
	// Declared holds the declared limits when the entry was written. If Docker now has others, the operator has updated the container.
	Declared model.Declared `json:"declared"`
	// Shaped is set if the container's network namespace may hold Trimtab's qdiscs.
	Shaped bool `json:"shaped"`
	// Capped is set if Trimtab may have capped the container's disk I/O. Otherwise a restore leaves its I/O limits alone.
	Capped bool `json:"capped,omitzero"`
	// OOMScoreAdj is the declared OOM score.
	OOMScoreAdj int `json:"oom_score_adj,omitzero"`
}

// NewEntry returns the entry for a container's present run.
func NewEntry(c model.Container, original model.Limits) Entry {
	return Entry{
		ID: c.ID, Name: c.Name, Service: c.Service, ShortName: c.ShortName, PID: c.PID, Started: c.Started.UnixNano(),
		Original: original, Declared: c.Declared, OOMScoreAdj: c.OOMScoreAdj,
	}
}

// declaredEntry returns the entry for a run whose original limits are unknown, with the declared limits in their place.
func declaredEntry(host model.Host, c model.Container) Entry {
	e := NewEntry(c, DeclaredLimits(host, c.Declared))
	e.Original.Disk, e.Capped = c.DiskLimits.Get()
	return e
}

// allows reports whether a knob may have been written to.
func (e Entry) allows(k model.Knob) bool {
	if k == model.KnobDisk {
		return e.Capped
	}
	return e.Shaped || slices.Contains(cgroupctl.FileKnobs, k)
}

// Action returns a decision on the entry's container, with its outcome, as the history records it.
func (e Entry) Action(now time.Time, d model.Decision, outcome model.Outcome) model.Action {
	return model.Action{Decision: d, Time: now, Name: e.Name, Service: e.Service, Outcome: outcome}
}

// DeclaredLimits returns the cgroup limits that a container runtime sets for the declared ones.
func DeclaredLimits(host model.Host, d model.Declared) model.Limits {
	l := model.Limits{CPU: d.CPU, CPUSet: d.CPUSet, Memory: d.Memory, Weight: model.Weight{Shares: host.DefaultShares}}
	if host.Has(model.ControlSwap) {
		l.Swap = d.Swap
	}
	if shares, ok := d.Shares.Get(); ok {
		// Docker's scale, 2 to 262144, is mapped linearly onto the host's, as runc has long done.
		const least, most = 2, 262144
		l.Weight.Shares = host.MinShares + (min(max(shares, least), most)-least)*(host.MaxShares-host.MinShares)/(most-least)
	}
	return l
}

// ChangedKnobs lists the knobs whose declared value differs.
func ChangedKnobs(before, after model.Declared) (knobs []model.Knob) {
	if before.Memory != after.Memory || before.Swap != after.Swap {
		knobs = append(knobs, model.KnobMemory)
	}
	if before.CPU != after.CPU {
		knobs = append(knobs, model.KnobCPU)
	}
	if before.Shares != after.Shares {
		knobs = append(knobs, model.KnobWeight)
	}
	if before.CPUSet != after.CPUSet {
		knobs = append(knobs, model.KnobCPUSet)
	}
	return knobs
}

// Rebase returns the original limits after a `docker update`: the changed knobs take their newly declared values.
func Rebase(host model.Host, g *cgroupctl.Group, original model.Limits, d model.Declared, changed []model.Knob) model.Limits {
	declared := DeclaredLimits(host, d)
	// Runtimes convert shares to a cgroup v2 weight in different ways, so there the weight is read from the kernel.
	if host.Cgroups == "v2" && slices.Contains(changed, model.KnobWeight) {
		if found, err := g.Read(model.KnobWeight); err == nil && !found.Weight.Idle {
			declared.Weight = found.Weight
		}
	}
	for _, k := range changed {
		original = original.With(k, declared)
	}
	return original
}

// Leftovers lists the knobs that differ from what Docker would have set, and so were probably written by an agent whose
// journal is lost. Differences up to 64 KiB or 0.011 cores are rounding by systemd or the kernel.
func Leftovers(host model.Host, found model.Limits, d model.Declared, class model.Class) (knobs []model.Knob) {
	if differ(found.Memory, d.Memory, 64*model.KiB) {
		knobs = append(knobs, model.KnobMemory)
	}
	if differ(found.CPU, d.CPU, 0.011) {
		knobs = append(knobs, model.KnobCPU)
	}
	// What declared shares come to depends on the runtime, so only the default can be told from a leftover.
	if w := found.Weight; w.Idle && class == model.Batch || !w.Idle && !d.Shares.Known() && w.Shares != host.DefaultShares && host.Has(model.ControlWeight) {
		knobs = append(knobs, model.KnobWeight)
	}
	return knobs
}

func differ[T interface {
	model.Quantity
	model.Cores | model.Bytes
}](a, b model.Limit[T], slack T) bool {
	x, y := a.Or(0), b.Or(0)
	return a.Limited() != b.Limited() || max(x-y, y-x) > slack
}
