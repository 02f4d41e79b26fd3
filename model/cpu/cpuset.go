package cpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

const (
	// An auto cpuset is sized for its CPUs to be at most this busy. It widens when they are crowded, by whomever.
	comfortableLoad = 0.7
	narrowAfter     = 10 * time.Second
)

// allocateCPUSet follows trimtab.cpuset. With auto, a container keeps to a few home CPUs, apart from other such containers,
// so that its caches stay warm. It gets more CPUs under load, but never the home of a container that is running.
func (p *pass) allocateCPUSet(c *claim) allocation {
	switch set := c.Labels.CPUSet; {
	case c.Labels.AutoCPUSet && !c.fresh:
	case c.Labels.AutoCPUSet && c.home == nil:
		return p.chooseHome(c)
	case c.Labels.AutoCPUSet:
		return p.resizeCPUSet(c)
	case set == "":
		return allocation{*c.Original, model.RuleRestore, model.CauseNone, func() string { return "no label asks for a limit" }}
	case p.facts.CPUs.Contains(set):
		return cpusetAllocation(set.CPUs(), model.RuleLabel, model.CauseNone, "trimtab.cpuset")
	}
	return allocation{}
}

func cpusetAllocation(cpus []int, rule model.Rule, cause model.Cause, reason string) allocation {
	return allocation{model.Limits{CPUSet: model.NewCPUSet(cpus...)}, rule, cause, func() string { return reason }}
}

// chooseHome narrows a container for the first time, once its use is known and the CPUs that it would get have room for it.
func (p *pass) chooseHome(c *claim) allocation {
	peak, whole := c.cpusetPeak.get()
	allowed, size := p.emptiestCPUs(c), c.cpusNeeded()
	if !whole || c.Starting || size >= len(allowed) || total(p.load.recent, allowed[:size])+float64(c.use) > comfortableLoad*float64(size) {
		return allocation{}
	}
	c.home = allowed[:size] // so that the next container of this pass goes elsewhere
	return cpusetAllocation(c.home, model.RuleLabel, model.CauseNone, fmt.Sprintf("trimtab.cpuset=auto, and it peaks at %v cores", peak))
}

func (p *pass) resizeCPUSet(c *claim) allocation {
	taken := func(cpu int) bool {
		return !slices.Contains(c.home, cpu) && slices.ContainsFunc(p.claims, func(owner *claim) bool {
			return slices.Contains(owner.home, cpu) && (!owner.fresh || owner.ago(0).use > 0.1)
		})
	}
	have, size := slices.Clone(p.load.of(c.Current.CPUSet)), c.cpusNeeded()
	peak, _ := c.cpusetPeak.get()
	if c.ago(0).use > margin.BusyAbove && total(p.load.latest, have) > (1-reserve)*float64(len(have)) {
		size = max(size, 2*len(have))
	}
	switch {
	case slices.ContainsFunc(have, taken):
		return cpusetAllocation(slices.DeleteFunc(have, taken), model.RuleRecall, model.CauseNone, "another container needs its own CPU back")
	case size > len(have) && c.since(p.now, model.KnobCPUSet, model.RuleRecall) >= time.Second:
		free := slices.DeleteFunc(p.emptiestCPUs(c), func(cpu int) bool { return taken(cpu) || slices.Contains(have, cpu) })
		return cpusetAllocation(append(have, free[:min(size-len(have), len(free))]...), model.RuleLend, model.CauseCPU,
			fmt.Sprintf("its CPUs are too few or too busy for a peak of %v cores", peak)+c.againstSLO())
	case size < len(have) && c.since(p.now, model.KnobCPUSet) >= narrowAfter && total(p.load.recent, have) <= comfortableLoad*float64(len(have)-1):
		drop := slices.IndexFunc(have, func(cpu int) bool { return !slices.Contains(c.home, cpu) })
		if drop < 0 {
			drop = len(have) - 1
		}
		return cpusetAllocation(slices.Delete(have, drop, drop+1), model.RuleShrink, model.CauseNone, fmt.Sprintf("peaked at %v cores in the last 10 s", peak))
	}
	return allocation{}
}

// cpusNeeded is the size of cpuset that fits the container's recent peak, and never less than its quota.
func (c *claim) cpusNeeded() int {
	peak, _ := c.cpusetPeak.get()
	return max(1, int(math.Ceil(float64(max(peak/comfortableLoad, c.Current.CPU.Or(0))))))
}

// emptiestCPUs lists the CPUs that c may use: fewest homes first, then least load.
func (p *pass) emptiestCPUs(c *claim) []int {
	homes := map[int]int{}
	for _, other := range p.claims {
		for _, cpu := range other.home {
			homes[cpu]++
		}
	}
	return slices.SortedStableFunc(slices.Values(p.load.of(c.Original.CPUSet)), func(a, b int) int {
		return cmp.Or(cmp.Compare(homes[a], homes[b]), cmp.Compare(p.load.recent[a], p.load.recent[b]))
	})
}

// syncHome keeps home in step with the cpuset in force. A narrow set that has no home yet, as one left by an earlier agent, becomes it.
func (c *claim) syncHome() {
	restored := c.since(c.last.Time, model.KnobCPUSet, model.RuleLend, model.RuleRecall, model.RuleShrink) == math.MaxInt64
	if !c.Active || !c.Labels.AutoCPUSet || restored && c.Current.CPUSet == c.Original.CPUSet {
		c.home = nil
		return
	}
	cpus := c.Current.CPUSet.CPUs()
	if c.home = slices.DeleteFunc(c.home, func(cpu int) bool { return !slices.Contains(cpus, cpu) }); len(c.home) == 0 {
		c.home = cpus
	}
}
