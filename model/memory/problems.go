package memory

import (
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const ioPressured = 0.2

// Problems returns the problems that an agent sees and cannot fix, with one list for each container.
func Problems(now time.Time, host *Host, containers []*Container) [][]model.Problem {
	room := host.memoryRoom(containers)
	all := make([][]model.Problem, len(containers))
	for i, c := range containers {
		var found problems
		if c.Active && !c.Stopped {
			found.unsupported(host, c)
			found.pin(host, c)
		}
		if c.fresh(now) {
			found.disk(c)
			found.memory(host, c, room.of(c))
		}
		all[i] = found
	}
	return all
}

type problems []model.Problem

func (ps *problems) add(code model.ProblemCode, message string) {
	*ps = append(*ps, model.Problem{Code: code, Message: message})
}

func (ps *problems) disk(c *Container) {
	if p := c.detail.ioPressure.Or(0); p > ioPressured {
		ps.add(model.ProblemIOPressure, fmt.Sprintf("waits for disk %.0f%% of the time", 100*p))
	}
}

func (ps *problems) memory(host *Host, c *Container, room model.Bytes) {
	d := &c.detail
	limit, limited := c.Current.Memory.Get()
	ceiling := c.Current.Memory.Or(d.held + host.last.Available)
	if r, ranged := c.memoryRange(); ranged && c.governs(host) {
		ceiling = r.Max
		nearlyFull := limited && d.held > limit.Times(margin.GrowAbove)
		switch {
		case (!limited || limit > r.Max) && !c.fitsIn(r.Max):
			ps.add(model.ProblemOutgrown, fmt.Sprintf("needs %v, too much for its ceiling of %v, which is therefore not enforced; %s",
				max(d.held, c.Info.Heap), r.Max, c.raiseCeiling()))
		case nearlyFull && limit >= pageDown(r.Max):
			ps.add(model.ProblemMemoryCeiling, fmt.Sprintf("holds %v at its ceiling of %v; %s", d.held, r.Max, c.raiseCeiling()))
		case limited && limit < pageDown(r.Min) && room < limit/50:
			ps.add(model.ProblemHostMemory, fmt.Sprintf("the host or its parent cgroup cannot back %v (%s)", r.Min, c.asked("trimtab.memory.min").reason))
		case nearlyFull && room < limit/50:
			ps.add(model.ProblemHostMemory, fmt.Sprintf("holds %v of %v, and the host or its parent cgroup has no memory to back more, beyond what its neighbours hold or declare", d.held, limit))
		}
	}
	if perMinute, ok := d.trend.leak(); ok {
		left := time.Duration(float64(max(ceiling-d.held, 0)) / float64(perMinute) * float64(time.Minute))
		ps.add(model.ProblemLeak, fmt.Sprintf("memory has grown by %v a minute for 5 minutes under flat load; it reaches %v in about %.0f min",
			perMinute, ceiling, left.Minutes()))
	}
}

// pin reports a pin that a redeploy has left outside its range.
func (ps *problems) pin(host *Host, c *Container) {
	pin := c.Policy.Pin
	if pin == (model.Pin{}) {
		return
	}
	if err := pin.CheckRange(c.Labels, c.Info.Declared, host.Facts); err != nil {
		ps.add(model.ProblemPinOutOfRange, "not held at its pin: "+err.Error())
	}
}

func (c *Container) raiseCeiling() string {
	if c.Policy.Pin.Memory.Known() {
		return "raise or lift its pin"
	}
	return "raise trimtab.memory.max"
}

// unsupported names each label that cannot be honoured here.
func (ps *problems) unsupported(host *Host, c *Container) {
	l := c.Labels
	_, sizesCPU := l.CPURange(c.Info.Declared)
	_, sizesMemory := l.MemoryRange(c.Info.Declared)
	for _, gap := range host.Facts.Gaps {
		var needed bool
		switch gap.Control {
		case model.ControlQuota:
			needed = sizesCPU
		case model.ControlMemory, model.ControlSystemd:
			needed = sizesMemory
		case model.ControlWeight:
			needed = l.Class != model.Silver || l.SLO.Known()
		case model.ControlIdle, model.ControlDisk:
			needed = l.Class == model.Batch
		case model.ControlCPUSet:
			needed = l.AutoCPUSet || l.CPUSet != ""
		case model.ControlEgress:
			needed = l.Egress.Limited()
		case model.ControlIngress:
			needed = l.Ingress.Limited()
		}
		if needed {
			ps.add(model.ProblemUnsupported, gap.Effect+"; "+gap.Remedy)
		}
	}
	if c.LosesDevices && sizesMemory {
		ps.add(model.ProblemUnsupported, "its memory is left alone, since a change would make systemd take its GPU away; give it the GPU through CDI, as in --device nvidia.com/gpu=all")
	}
	if c.Info.SharedNetwork && (l.Egress.Limited() || l.Ingress.Limited()) {
		ps.add(model.ProblemUnsupported, "bandwidth is not shaped, since its network namespace is shared with the host or another container")
	}
	if !host.Facts.CPUs.Contains(l.CPUSet) {
		ps.add(model.ProblemUnsupported, fmt.Sprintf("trimtab.cpuset is %s, but this host has CPUs %s", l.CPUSet, host.Facts.CPUs))
	}
}
