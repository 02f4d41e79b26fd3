// Package cpu is the feedback controller that shares out one host's CPU.
//
// It approximates earliest-deadline-first scheduling with the controls that cgroups offer:
// weight, quota and cpuset. A service's weight is inverse to the time that its requests have left
// before their deadline, and one feedback term corrects it when that is not enough. Raising the service that is late is v-MLP's
// resource stretch, and having those with slack give way is its delay slot.
//
// The kernel goes on enforcing the last decision if the agent stops, so each weight is bounded
// as if there were no later chance to correct it.
package cpu

import (
	"math"
	"slices"
	"time"

	"trimtab/model"
)

const (
	// Tick is the pace of the controller, and also Docker's quota period.
	Tick = 100 * time.Millisecond
	// StaleAfter is how long a sample may be acted on. It spans a few of the stats API's one-second samples.
	StaleAfter = 3 * time.Second
	// hold is how long a raised quota or a changed weight outlasts its cause, so that it is in place for the next burst.
	hold = 2 * time.Minute
)

// Container is what the controller reads of one running container.
type Container struct {
	Info   *model.Container
	Labels *model.Labels
	Policy *model.ServicePolicy
	// Original is what was in force before Trimtab, and Current what is now.
	Original, Current *model.Limits
	// Ceiling is the tightest quota among the cgroup's ancestors.
	Ceiling model.Limit[model.Cores]
	// Active lets the controller change every knob that is not Pinned. An inactive container is only observed.
	Active bool
	Pinned []model.Knob
	// Starting is set while the container may still be starting up, when its use is not typical.
	Starting bool
	// DiskWait is the share of a recent second in which it waited for a disk.
	DiskWait float64
	*History
}

// Controller decides the CPU limits of one host.
type Controller struct {
	facts   model.Host
	load    hostLoad
	without Ablation
	// storage holds the claims of a pass. It is kept only to spare each tick the allocation.
	storage []claim
	// FastLoopOff is as in the policy: quotas are the scaler's baselines, and weights follow classes alone.
	FastLoopOff bool
}

// Ablation names mechanisms to switch off, so that a benchmark can tell what each is worth.
type Ablation struct{ Stretch, DelaySlot bool }

// NewController returns a controller that has seen no samples.
func NewController(facts model.Host, without Ablation) *Controller {
	return &Controller{facts: facts, load: newHostLoad(facts.CPUs), without: without}
}

// Decide returns the changes that the containers need now, the most urgent first. Its steps are demand.go,
// urgency.go and allocate.go, and then clamp. A container's weight is decided in allocateWeight.
// It is called once a tick, and advances the feedback that each container's History holds.
func (ctl *Controller) Decide(now time.Time, containers []Container) []model.Decision {
	p := ctl.newPass(now, containers)
	for _, c := range p.claims {
		p.measureDemand(c)
		c.syncHome()
	}
	for _, c := range p.claims {
		p.assessUrgency(c)
	}
	p.assignRanks()
	for _, c := range p.claims {
		p.apply(c, model.KnobCPU, model.ControlQuota, p.allocateQuota)
		p.apply(c, model.KnobWeight, model.ControlWeight, p.allocateWeight)
		p.apply(c, model.KnobCPUSet, model.ControlCPUSet, p.allocateCPUSet)
	}
	return p.decisions
}

// Freeze returns the changes to make when Trimtab is paused for a container. The controller will no longer notice
// when the container needs CPU, so a lowered quota or weight goes back to the declared one. Nor will it
// watch the neighbours, so a raised weight comes down to safeFactor.
func (ctl *Controller) Freeze(now time.Time, container Container) []model.Decision {
	container.Active = true
	p := ctl.newPass(now, []Container{container})
	because := func() string { return "paused, so it no longer gives way" }
	p.apply(p.claims[0], model.KnobCPU, model.ControlQuota, func(c *claim) allocation {
		if r, limited := ctl.quotaRange(c.Container); limited {
			return quotaAllocation(max(c.Current.CPU.Or(r.Start), r.Start), model.RuleRestore, model.CauseNone, because)
		}
		return allocation{}
	})
	p.apply(p.claims[0], model.KnobWeight, model.ControlWeight, func(c *claim) allocation {
		if c.factor() > safeFactor {
			return c.weightAllocation(safeFactor, model.RuleRestore, model.CauseNone, func() string { return "paused, so it keeps only what any neighbour can bear" })
		}
		if c.Labels.Class == model.Batch || c.factor() >= 1 {
			return allocation{}
		}
		return allocation{model.Limits{Weight: c.Original.Weight}, model.RuleRestore, model.CauseNone, because}
	})
	return p.decisions
}

// pass is one run of the controller.
type pass struct {
	*Controller
	now        time.Time
	containers []Container
	claims     []*claim
	// handedOut is the idle CPU that this pass has already given to more urgent containers.
	handedOut model.Cores
	// bounds is filled as weights are allocated.
	bounds    map[pool]weightBounds
	decisions []model.Decision
}

// A claim is a container's request for CPU: the container, with the demand and urgency that the pass has worked out.
type claim struct {
	*Container
	demand
	urgency
}

// A pool is the containers that have the same rivals. What depends only on the rivals is worked out once for each.
type pool struct {
	parent string
	cpus   model.CPUSet
}

func (c *claim) pool() pool { return pool{c.Info.CgroupParent, c.Current.CPUSet} }

func (ctl *Controller) newPass(now time.Time, containers []Container) *pass {
	p := &pass{Controller: ctl, now: now, containers: containers, claims: make([]*claim, len(containers)), bounds: map[pool]weightBounds{}}
	ctl.storage = slices.Grow(ctl.storage[:0], len(containers))[:len(containers)]
	for i := range containers {
		ctl.storage[i] = claim{Container: &containers[i]}
		p.claims[i] = &ctl.storage[i]
	}
	return p
}

// An allocation is the value that one knob should have. The zero allocation leaves the knob as it is.
type allocation struct {
	limits model.Limits
	rule   model.Rule
	cause  model.Cause
	// reason is worded late, since most allocations change nothing.
	reason func() string
}

// apply is the one way to a decision: it allocates a knob that is Trimtab's to set, and clamps the result.
func (p *pass) apply(c *claim, k model.Knob, needs model.Control, allocate func(*claim) allocation) {
	if !p.governs(c.Container, k, needs) {
		return
	}
	g := allocate(c)
	if g.rule == "" {
		return
	}
	g = p.clamp(c, k, g)
	if to := c.Current.With(k, g.limits); to != *c.Current {
		p.decisions = append(p.decisions, model.Decision{
			Container: c.Info.ID, Knob: k, From: *c.Current, To: to, Rule: g.rule, Cause: g.cause, Reason: g.reason(),
		})
	}
}

func (ctl *Controller) governs(c *Container, k model.Knob, needs model.Control) bool {
	return c.Active && !slices.Contains(c.Pinned, k) && ctl.facts.Has(needs)
}

// clamp brings an allocation inside the labels' range and the host's. A pin narrows the range to one value.
func (p *pass) clamp(c *claim, k model.Knob, g allocation) allocation {
	if w := &g.limits.Weight; k == model.KnobWeight && !w.Idle {
		w.Shares = min(max(w.Shares, p.facts.MinShares), p.facts.MaxShares)
	}
	quota, limited := g.limits.CPU.Get()
	if k != model.KnobCPU || !limited || !c.sized {
		return g
	}
	quota = c.quotas.Clamp(quota)
	had, limited := c.Current.CPU.Get()
	switch {
	case limited && sameQuota(quota, had):
		// The kernel refuses a quota under the burst, so a burst can make `docker update` fail.
		return quotaAllocation(had, model.RuleRestore, model.CauseNone, func() string { return "Trimtab sets no burst" })
	case c.Policy.Pin.CPU.Known():
		return quotaAllocation(quota, model.RulePin, model.CauseNone, func() string { return "pinned by trimtab pin" })
	case !limited || !sameQuota(had, c.quotas.Clamp(had)):
		return quotaAllocation(quota, model.RuleLabel, model.CauseNone, func() string {
			return "its declared limit, its labels and the host allow " + c.quotas.Min.String() + " to " + c.quotas.Max.String()
		})
	}
	return quotaAllocation(quota, g.rule, g.cause, g.reason)
}

// sameQuota allows for a period other than Docker's default, with which a quota reads back a hair off what was written.
func sameQuota(a, b model.Cores) bool { return math.Abs(float64(a-b)) <= 0.001 }

// quotaRange returns the bounds of a container's quota, or false if it is to have none. Start is its declared limit.
func (ctl *Controller) quotaRange(c *Container) (model.Range[model.Cores], bool) {
	r, limited := c.Labels.CPURange(c.Info.Declared)
	if c.Policy.Pin.CPU.Known() {
		r = c.Labels.CPUPinRange(r).Pinned(c.Policy.Pin.CPU)
	}
	ceiling := c.Ceiling.Or(r.Max)
	if ctl.facts.Cgroups == "v2" {
		// Here a quota may exceed its parent's, which may have been raised since it was read.
		ceiling = max(ceiling, r.Start)
	}
	most := min(r.Max, ctl.load.capacity(), ceiling)
	return model.Range[model.Cores]{Min: min(r.Min, most), Start: min(r.Start, most), Max: most}, limited
}
