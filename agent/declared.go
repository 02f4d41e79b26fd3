package agent

import (
	"slices"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// declaredLimits returns the limits that a runtime sets for what was declared.
func declaredLimits(host model.Host, d model.Declared) model.Limits {
	l := model.Limits{CPU: d.CPU, CPUSet: d.CPUSet, Memory: d.Memory, Weight: model.Weight{Shares: host.DefaultShares}}
	if host.Has(model.ControlSwap) {
		l.Swap = d.Swap
	}
	if shares, ok := d.Shares.Get(); ok {
		// Docker's scale, 2 to 262144, laid over the host's as runc long has.
		const least, most = 2, 262144
		l.Weight.Shares = host.MinShares + (min(max(shares, least), most)-least)*(host.MaxShares-host.MinShares)/(most-least)
	}
	return l
}

// changedKnobs lists the knobs whose declared value differs.
func changedKnobs(before, after model.Declared) (knobs []model.Knob) {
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

// rebase returns original with the changed knobs as they are now declared.
func rebase(host model.Host, g *cgroupctl.Group, original model.Limits, d model.Declared, changed []model.Knob) model.Limits {
	declared := declaredLimits(host, d)
	// Runtimes differ in what shares come to on v2, so there the kernel is asked.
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

// leftovers lists the knobs that look like the work of an agent whose journal is
// lost, since Docker did not set them so. The slack is for systemd's rounding and
// the kernel's.
func leftovers(host model.Host, found model.Limits, d model.Declared, class model.Class) (knobs []model.Knob) {
	if apart(found.Memory, d.Memory, 64*model.KiB) {
		knobs = append(knobs, model.KnobMemory)
	}
	if apart(found.CPU, d.CPU, 0.011) {
		knobs = append(knobs, model.KnobCPU)
	}
	// What declared shares come to depends on the runtime, so only the default can be told from a leftover.
	if w := found.Weight; w.Idle && class == model.Batch || !w.Idle && !d.Shares.Known() && w.Shares != host.DefaultShares && host.Has(model.ControlWeight) {
		knobs = append(knobs, model.KnobWeight)
	}
	return knobs
}

func apart[T interface {
	model.Quantity
	model.Cores | model.Bytes
}](a, b model.Limit[T], slack T) bool {
	x, y := a.Or(0), b.Or(0)
	return a.Limited() != b.Limited() || max(x-y, y-x) > slack
}
