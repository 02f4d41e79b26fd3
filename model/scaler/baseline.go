package scaler

import (
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/internal/margin"
	"trimtab/model/internal/stats"
	"trimtab/model/slo"
)

const (
	// headroom is what a CPU baseline keeps over a typical window's busiest second.
	headroom = 1.3
	// A baseline moves only if its target is outside this dead band, in multiples of the baseline.
	fallsBelow, risesAbove = 0.85, 1.1
	// fallsBy is the most that a baseline falls in one stabilization period.
	fallsBy = 0.75
	// busyShare is the share of a period's windows that must have work, for its use to set the baseline.
	busyShare = 0.75
	// failingFrom is the share of failed requests from which use understates need.
	failingFrom = 0.1
	// A miss within relapseWithin periods of a step's end is a relapse. Each relapse doubles how long the next step is held, up to
	// 16 periods.
	relapseWithin, maxRelapses = 4, 4
)

// Baseline is what the scaler has decided for one service. It is stored as JSON.
type Baseline struct {
	Service string `json:"service"`
	// Declared is what the service declared when this was decided.
	Declared Declared `json:"declared"`
	Levels
	// Step is the latest step, or nil. A Step is replaced and never modified, so it may be shared.
	Step *Step `json:"step"`
	// Attempt is zero unless a step awaits its outcome, or has yet to help.
	Attempt Attempt `json:"attempt,omitzero"`
	// Calm counts the stabilization periods that have passed since Step.
	Calm     int `json:"calm"`
	Relapses int `json:"relapses"`
}

// Declared holds the declared limits that a baseline replaces.
type Declared struct {
	CPU    model.Limit[model.Cores] `json:"cpu"`
	Memory model.Limit[model.Bytes] `json:"memory"`
}

func declaredOf(c *model.ContainerReport) Declared {
	return Declared{c.Declared.CPU, c.Declared.Memory}
}

// Levels are the Baseline and Scaling of a model.ServicePolicy. Where one is unknown, the declared limit applies.
type Levels struct {
	CPU     model.Optional[model.Cores] `json:"cpu"`
	Scaling model.Scaling               `json:"scaling"`
}

// service is a Baseline, and the state of the service that is not stored.
type service struct {
	Baseline
	seen time.Time
	// published is set once its baseline has been in Changes, and so must be listed there when it is dropped.
	published bool
	// latest is its latest window, and trouble the diagnosis of it, if there was any.
	latest  diagnose.Window
	trouble *diagnose.Diagnosis
	// streak counts the windows in a row that had trouble.
	streak int
	// recent is the Recent of the latest window's subject.
	recent []slo.Requests
	period period
	load   loadHistory
	// proposed is the step that a dry run would have taken.
	proposed *Step
}

// period sums up the windows of one stabilization period, which is 5 minutes by default.
type period struct {
	start         time.Time
	windows, busy float64
	cpu, busiest  stats.Mean
	memory        model.Bytes
}

func (p *period) add(start time.Time, k *diagnose.Resources) {
	if p.windows++; p.start.IsZero() {
		p.start = start
	}
	if k.CPU > margin.BusyAbove {
		p.busy++
	}
	p.cpu.Add(float64(k.CPU))
	p.busiest.Add(float64(k.PeakCPU))
	p.memory = max(p.memory, k.Memory, k.KilledAt)
}

// holdPeriods returns for how many calm periods a step stays in force.
func (b *Baseline) holdPeriods() int { return 1 << b.Relapses }

// settle moves the baselines towards what a calm period used, once no step holds them.
func (r *round) settle(v *service, s *diagnose.Subject) {
	if v.Step != nil && v.Calm < v.holdPeriods()+relapseWithin {
		v.Calm++
	}
	if v.Step != nil && v.Calm < v.holdPeriods() {
		return
	}
	if cpu, sized := cpuRange(s); sized {
		r.settleCPU(v, s, cpu)
	}
	if memory, sized := memoryRange(s); sized {
		r.settleMemory(v, memory)
	}
}

func (r *round) settleCPU(v *service, s *diagnose.Subject, allowed model.Range[model.Cores]) {
	used := model.Cores(v.period.busiest.Value().Or(0))
	target, reason := margin.RoundUp(used*headroom), fmt.Sprintf("its busy seconds used %v", used)
	if v.period.busy < busyShare*v.period.windows {
		target, reason = allowed.Start, "it had too little work to size by"
	}
	// With the fast loop on, a baseline is never under the declared limit. Only a service with an objective gets one above it.
	if !r.config.FastLoopOff {
		allowed.Min = allowed.Start
	}
	now := allowed.Clamp(v.CPU.Or(allowed.Start))
	most := allowed.Start
	if s.Objective.Known() {
		most = r.mostCPU(v, s)
	}
	switch target = allowed.Clamp(min(target, most)); {
	case target < now && (target < now*fallsBelow || target == allowed.Start):
		target = max(target, margin.RoundDown(now*fallsBy))
	case target > now && (target > now*risesAbove || target == allowed.Start):
	case v.Scaling.CPU.Known(), v.CPU.Or(now) != now: // a step ends, or the range has moved
		target = now
	default:
		return
	}
	v.CPU, v.Scaling.CPU = model.Some(target), model.Optional[model.Cores]{}
	v.Scaling.CPUReason = fmt.Sprintf("%s in %s with no lasting shortage", reason, describeDuration(r.config.Stabilization))
	r.logEvent(v, "", fmt.Sprintf("cpu baseline %v → %v: %s", now, target, v.Scaling.CPUReason))
}

// settleMemory takes back a memory step. It goes no lower than the declared limit, under which the agent sizes memory by a week's
// peak.
func (r *round) settleMemory(v *service, allowed model.Range[model.Bytes]) {
	now, raised := v.Scaling.Memory.Get()
	target := allowed.Clamp(max(allowed.Start, margin.SafeLimit(v.period.memory)))
	if !raised || target > allowed.Start && float64(target) >= float64(now)*fallsBelow {
		return
	}
	target = max(target, now.Times(fallsBy).CeilMiB())
	reason := fmt.Sprintf("it used at most %v in %s with no lasting shortage", v.period.memory, describeDuration(r.config.Stabilization))
	v.Scaling.Memory, v.Scaling.MemoryReason = model.Some(target), reason
	if target == allowed.Start {
		v.Scaling.Memory, v.Scaling.MemoryReason = model.Optional[model.Bytes]{}, ""
	}
	r.logEvent(v, "", fmt.Sprintf("memory baseline %v → %v: %s", now, target, reason))
}

func describeDuration(d time.Duration) string {
	if d%time.Minute == 0 {
		return fmt.Sprintf("%d min", d/time.Minute)
	}
	return fmt.Sprintf("%g s", d.Seconds())
}
