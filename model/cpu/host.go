package cpu

import (
	"slices"
	"time"

	"trimtab/model"
)

const (
	// reserve is the share of the CPUs that a raised quota never draws on. They count as full once half of it is in use.
	reserve   = 0.1
	fullAbove = 1 - reserve/2
	// smoothing is the weight of the latest tick in a CPU's recent load.
	smoothing = 0.15
)

// hostLoad holds how busy each CPU is, by CPU number. Work in the idle class does not count, since it yields to all else.
type hostLoad struct {
	cpus     []int
	at       time.Time
	idle     []time.Duration
	measured bool
	// latest is over the last tick, and recent over about a second.
	latest, recent []float64
	// unaccounted is the recent load that is no container's, and hostBusyAt is when that last competed with them.
	unaccounted float64
	hostBusyAt  time.Time
	// parsed spares reading the same cpusets on every tick.
	parsed map[model.CPUSet][]int
}

func newHostLoad(set model.CPUSet) hostLoad {
	cpus := set.CPUs()
	slots := slices.Max(append(slices.Clone(cpus), -1)) + 1
	return hostLoad{cpus: cpus, latest: make([]float64, slots), recent: make([]float64, slots), parsed: map[model.CPUSet][]int{}}
}

// Observe takes in a sample of the machine, after its containers have taken in theirs for the same tick.
func (ctl *Controller) Observe(s model.HostSample, containers []Container) {
	l := &ctl.load
	interval := s.Time.Sub(l.at)
	if interval >= 0 && interval < Tick/2 {
		return
	}
	weight := smoothing
	if !l.measured {
		weight = 1
	}
	if l.measured = interval > 0 && interval <= StaleAfter && min(len(s.Idle), len(l.idle)) >= len(l.latest); l.measured {
		for _, cpu := range l.cpus {
			l.latest[cpu] = min(max(1-float64(s.Idle[cpu]-l.idle[cpu])/float64(interval), 0), 1)
		}
		unaccounted := total(l.latest, l.cpus)
		for _, c := range containers {
			if !c.Fresh(s.Time) {
				continue
			}
			if unaccounted -= float64(c.ago(0).use); c.Current.Weight.Idle {
				l.discount(l.of(c.Current.CPUSet), float64(c.ago(0).use))
			}
		}
		for _, cpu := range l.cpus {
			l.recent[cpu] += (l.latest[cpu] - l.recent[cpu]) * weight
		}
		l.unaccounted += (unaccounted - l.unaccounted) * weight
		// Under systemd, as is usual on cgroup v2, the host's own services are the containers' siblings.
		if ctl.facts.Cgroups == "v2" && l.unaccounted >= busyAbove && l.full("") {
			l.hostBusyAt = s.Time
		}
	}
	l.at, l.idle = s.Time, append(l.idle[:0], s.Idle...)
}

// discount takes a container's use off its CPUs. Which of them it ran on is unknown, so each loses the same share.
func (l *hostLoad) discount(cpus []int, use float64) {
	busy := total(l.latest, cpus)
	for _, cpu := range cpus {
		if busy > 0 {
			l.latest[cpu] *= max(1-use/busy, 0)
		}
	}
}

// Room is the CPU that nothing uses but batch work, less the reserve. It is unknown without fresh samples.
func (ctl *Controller) Room(now time.Time) model.Optional[model.Cores] {
	l := &ctl.load
	if !l.fresh(now) {
		return model.Optional[model.Cores]{}
	}
	return model.Some(l.capacity()*(1-reserve) - model.Cores(total(l.recent, l.cpus)))
}

func (l *hostLoad) capacity() model.Cores { return model.Cores(len(l.cpus)) }

func (l *hostLoad) fresh(now time.Time) bool { return l.measured && now.Sub(l.at) <= StaleAfter }

// of lists the CPUs of a set that are online. The caller must not change the result.
func (l *hostLoad) of(set model.CPUSet) []int {
	if set == "" {
		return l.cpus
	}
	cpus, known := l.parsed[set]
	if !known {
		if len(l.parsed) >= 1024 {
			clear(l.parsed)
		}
		cpus = slices.DeleteFunc(set.CPUs(), func(cpu int) bool { return !slices.Contains(l.cpus, cpu) })
		l.parsed[set] = cpus
	}
	return cpus
}

// utilization is the recent load of a set of CPUs, from 0 to 1.
func (l *hostLoad) utilization(set model.CPUSet) float64 {
	cpus := l.of(set)
	return total(l.recent, cpus) / float64(max(len(cpus), 1))
}

func (l *hostLoad) full(set model.CPUSet) bool { return l.utilization(set) > fullAbove }

// spare is the idle time of a set of CPUs beyond the reserve. A rise in their load counts at once.
func (l *hostLoad) spare(set model.CPUSet) model.Cores {
	cpus := l.of(set)
	return model.Cores(float64(len(cpus))*(1-reserve) - max(total(l.latest, cpus), total(l.recent, cpus)))
}

// elsewhere is the load that does not come from containers under the same parent cgroup as c.
func (l *hostLoad) elsewhere(c *Container, all []Container) float64 {
	load := l.unaccounted
	for i := range all {
		if other := &all[i]; other.Info.CgroupParent != c.Info.CgroupParent && other.Fresh(l.at) {
			load += float64(other.lastSecond().use)
		}
	}
	return load
}

// compete reports whether the kernel weighs two containers against each other: weights count only among sibling cgroups, on a CPU that both may use.
func (l *hostLoad) compete(a, b *Container) bool {
	if a.Info.CgroupParent != b.Info.CgroupParent {
		return false
	}
	x, y := a.Current.CPUSet, b.Current.CPUSet
	return x == y || x == "" || y == "" || slices.ContainsFunc(l.of(x), func(cpu int) bool { return slices.Contains(l.of(y), cpu) })
}

func total(byCPU []float64, cpus []int) (sum float64) {
	for _, cpu := range cpus {
		sum += byCPU[cpu]
	}
	return sum
}
