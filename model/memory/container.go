package memory

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/bandwidth"
	"trimtab/model/cpu"
	"trimtab/model/internal/margin"
)

const (
	staleAfter = cpu.StaleAfter
	// startingFor covers a runtime that loads and compiles in bursts.
	startingFor = 30 * time.Second
	// A Detail is read at least this often for a busy container, and for an idle one.
	detailEvery     = time.Second
	idleDetailEvery = 10 * time.Second
	// A rise by a tenth and by leastSpike is read at once, since advice must know of peaks that last under a second.
	leastSpike = 4 * model.MiB
)

// Container is one run of a container, with the history of its samples. The agent keeps the exported fields current, and the rest is
// learned from Observe and Applied.
type Container struct {
	Info   model.Container
	Labels model.Labels
	Policy model.ServicePolicy
	// Original is what was in force before Trimtab, and Current what is now.
	Original, Current model.Limits
	// Ceiling is the tightest quota among the cgroup's ancestors.
	Ceiling model.Limit[model.Cores]
	// Ancestors are the paths of the memory cgroups above it.
	Ancestors []string
	// Stopped is set for a container that does not run now but may start. It has no samples,
	// and Current is what Docker would start it with. Only its memory is sized.
	Stopped bool
	// LosesDevices is set if a change of its memory limit would take its GPU away.
	LosesDevices bool
	// Active allows decisions on every knob that is not Pinned.
	Active bool
	Pinned []model.Knob
	// Peaks is shared by the service's containers, and outlives them. It is nil
	// for a container that is only watched.
	Peaks *Peaks
	// Killed is the highest limit at which the service was OOM-killed on this host in the last week, or zero.
	Killed model.Bytes

	// CPU is the CPU controller's history of the container.
	CPU cpu.History

	last   model.Sample
	detail detailHistory
	// changedAt and changedBy describe the latest change of its memory limit.
	changedAt time.Time
	changedBy model.Rule
	// pastDeclaredAt is the latest sample in which it held more than its declared memory, or was about to.
	pastDeclaredAt time.Time
	rise           rise
}

// WantsDetail reports whether to read a Detail as well as this FastSample. It does so every 1 to 10 s, and at once while memory is
// rising or near the limit.
func (c *Container) WantsDetail(now time.Time, fast model.FastSample) bool {
	age, ran := now.Sub(c.detail.last.Time), fast.CPUTime-c.detail.last.CPUTime
	limit, limited := c.Current.Memory.Get()
	switch {
	case age >= idleDetailEvery, fast.Memory-c.detail.last.Memory > max(c.detail.last.Memory/10, leastSpike):
		return true
	case limited && (c.Active || c.grown()) && (fast.Memory-c.detail.last.Memory > limit/50 || c.detail.growth > limit/50):
		return true
	case limited && c.Active && fast.Memory > limit.Times(margin.GrowAbove):
		// With the limit full of cache, the total stands still while the heap grows.
		return ran >= time.Millisecond
	case c.Active && c.Labels.SLO.Known() && age >= detailEvery && ran > age/1000:
		return true // a light service can wait for CPU too
	}
	return age >= detailEvery && (ran > age/100 || max(fast.Memory-c.detail.last.Memory, c.detail.last.Memory-fast.Memory) > model.MiB)
}

// Observe takes in a sample.
func (c *Container) Observe(s model.Sample) {
	if interval := s.Time.Sub(c.last.Time); interval >= 0 && interval < Tick/2 {
		return // too short for a rate that means anything
	}
	c.CPU.Observe(s)
	if d, ok := s.Detail.Get(); ok {
		c.detail.add(c.last, s)
		c.detail.excursions.add(s.Time, d.Unreclaimable, c.Original.Memory)
		c.observeGrowth(s.Time)
		if c.Peaks != nil {
			c.Peaks.observe(s.Time, d)
		}
	}
	c.last = s
}

// ForCPU returns the container as the CPU controller reads it.
func (c *Container) ForCPU(now time.Time) cpu.Container {
	return cpu.Container{
		Info: &c.Info, Labels: &c.Labels, Policy: &c.Policy, Original: &c.Original, Current: &c.Current,
		Ceiling: c.Ceiling, Active: c.Active, Pinned: c.Pinned, Starting: c.Starting(now), DiskWait: c.detail.ioPressure.Or(0), History: &c.CPU,
	}
}

// ForBandwidth returns the container as package bandwidth reads it.
func (c *Container) ForBandwidth() bandwidth.Container {
	return bandwidth.Container{Info: &c.Info, Labels: &c.Labels, Original: &c.Original, Current: &c.Current, Active: c.Active, Pinned: c.Pinned}
}

// Applied records that a decision took effect. readBack holds the limits that the kernel showed afterwards.
func (c *Container) Applied(now time.Time, d model.Decision, readBack model.Limits) {
	c.Current = c.Current.With(d.Knob, readBack)
	if d.Rule == model.RuleRepair {
		return
	}
	c.CPU.Applied(now, d)
	if d.Knob == model.KnobMemory {
		c.changedAt, c.changedBy = now, d.Rule
		c.noteMemoryLimit(now, d)
	}
}

// Usage sums up the latest samples, if they are fresh.
func (c *Container) Usage(now time.Time) model.Optional[model.Usage] {
	d, detailed := c.detail.last.Detail.Get()
	if !c.fresh(now) || !detailed {
		return model.Optional[model.Usage]{}
	}
	u := model.Usage{
		Memory: d.WorkingSet, Unreclaimable: d.Unreclaimable, Charged: c.last.Memory,
		MemoryPeak: c.detail.workingSet.above(now, d.WorkingSet), UnreclaimablePeak: c.detail.unreclaimable.above(now, d.Unreclaimable),
		JustKilled:  now.Sub(c.detail.lastOOMKill) < 2*time.Second,
		RefaultRate: c.detail.refaultRate, TrafficRate: c.detail.trafficRate,
		MemoryPressure: c.detail.memoryPressure, IOPressure: c.detail.ioPressure,
		CPUTime: c.last.CPUTime, Periods: c.last.Periods, ThrottledPeriods: c.last.ThrottledPeriods,
		OOMKills: d.OOMKills, Traffic: d.Traffic,
	}
	c.CPU.Describe(&u)
	if c.Info.SharedNetwork {
		u.Traffic, u.TrafficRate = model.Optional[model.Traffic]{}, model.Optional[model.Traffic]{}
	}
	return model.Some(u)
}

// OOMKills returns the cgroup's count of kills, and when it was read.
func (c *Container) OOMKills() (model.Optional[int64], time.Time) {
	return c.detail.last.Detail.Or(model.Detail{}).OOMKills, c.detail.last.Time
}

func (c *Container) fresh(now time.Time) bool { return c.CPU.Fresh(now) }

// Starting reports whether the container's use may still be that of its start.
func (c *Container) Starting(now time.Time) bool {
	return c.Info.Starting || now.Sub(c.Info.Started) < startingFor
}

// governs reports whether Trimtab may set the container's memory limit on this host.
func (c *Container) governs(host *Host) bool {
	return c.Active && !c.LosesDevices && !slices.Contains(c.Pinned, model.KnobMemory) && host.Facts.Has(model.ControlMemory)
}

// since returns the time since the memory limit last changed. Given rules, it is endless unless one of them made that change.
func (c *Container) since(now time.Time, rules ...model.Rule) time.Duration {
	if c.changedAt.IsZero() || len(rules) > 0 && !slices.Contains(rules, c.changedBy) {
		return math.MaxInt64
	}
	return now.Sub(c.changedAt)
}
