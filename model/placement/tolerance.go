package placement

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"trimtab/model"
)

// mostLosses bounds the sets of lost hosts that are tried one by one, times the hosts. It allows for the loss of two hosts in 58, or
// of three in 28. The loss of one host is tried in a cluster of any size.
const mostLosses = 100_000

// enoughStay reports whether a host would be left after the tolerated losses, and a task of each global service that has one now.
func (p *packing) enoughStay() bool {
	staying := func(hosts []*host) (n int) {
		for _, h := range hosts {
			if h.Active && !h.leaving {
				n++
			}
		}
		return n
	}
	for _, t := range p.workloads {
		if n := staying(t.hosts); t.Global && n <= p.tolerate && slices.ContainsFunc(t.hosts, func(h *host) bool { return h.leaving }) {
			p.stuck = t
			return false
		}
	}
	p.stuck = nil
	return staying(p.hosts) > p.tolerate
}

// survives reports whether every task would have room, whichever of the staying hosts were lost, up to the tolerated number.
// Tasks that are still on leaving hosts need room too.
func (p *packing) survives() bool {
	staying := slices.DeleteFunc(slices.Clone(p.hosts), func(h *host) bool { return h.leaving || !h.Active && h.tasks == 0 })
	if !p.triesEachLoss(len(staying)) {
		p.cutShort = true
		return p.surelySurvives(staying)
	}
	// The fullest hosts come first, since their loss is the likeliest to end the test.
	slices.SortStableFunc(staying, func(x, y *host) int { return cmp.Compare(y.fullness, x.fullness) })
	for lost := range combinations(staying, min(p.tolerate, len(staying))) {
		if !p.survivesLoss(lost) {
			return false
		}
	}
	return true
}

func (p *packing) triesEachLoss(hosts int) bool {
	sets := 1.0
	for i := range min(p.tolerate, hosts) {
		sets *= float64(hosts-i) / float64(i+1)
	}
	return p.tolerate <= 1 || sets*float64(hosts) <= mostLosses
}

func (p *packing) survivesLoss(lost []*host) bool {
	setLeaving(lost, true)
	defer setLeaving(lost, false)
	// A task that the whole cluster could not run after this loss, such as one that is pinned to a lost host, is no reason to keep a node.
	var tasks []transfer
	var excused int
	all := p.displaced()
	for i, task := range all {
		if i == 0 || task.workload != all[i-1].workload {
			excused = len(task.hosts) - p.slots(task.workload, lost)
		}
		if excused--; excused < 0 {
			tasks = append(tasks, task)
		}
	}
	return p.addsUp(tasks) && p.place(tasks, &search{fit: worstFit, accept: func() bool { return true }})
}

func setLeaving(hosts []*host, leaving bool) {
	for _, h := range hosts {
		h.leaving = leaving
	}
}

// slots returns how many of a workload's tasks its rules allow on all the active hosts but the lost ones.
func (p *packing) slots(t *workload, lost []*host) int {
	n := &p.needs[t.index]
	hosts := n.choices
	for _, h := range lost {
		if n.eligible[h.index] {
			hosts--
		}
	}
	return hosts * cmp.Or(t.Rules.perNode(), len(t.hosts))
}

// perNode is the most tasks that one node may have, or zero for any number.
func (r *Rules) perNode() int {
	if len(r.HostPorts) > 0 {
		return 1
	}
	return r.MaxPerNode
}

// addsUp reports whether the staying hosts together have as much room as the tasks need. It spares the search its hopeless cases.
func (p *packing) addsUp(tasks []transfer) bool {
	var short Load
	var unreserved Resources
	for _, task := range tasks {
		short.Add(&task.load, 1)
		unreserved.CPU, unreserved.Memory = unreserved.CPU+task.Reserved.CPU, unreserved.Memory+task.Reserved.Memory
	}
	covered := func() bool {
		return slices.Max(short.CPU[:]) <= slop && short.Memory <= 0 && unreserved.CPU <= slop && unreserved.Memory <= 0
	}
	for _, h := range p.hosts {
		if covered() {
			break
		}
		if h.leaving || !h.open {
			continue
		}
		for hour := range hours {
			short.CPU[hour] -= max(model.Cores(p.limit)*h.cores-h.load.CPU[hour], 0)
		}
		short.Memory -= max(model.Bytes(p.limit*float64(h.Size.Memory))-h.load.Memory, 0)
		unreserved.CPU -= max(h.Size.CPU-h.reserved.CPU, 0)
		unreserved.Memory -= max(h.Size.Memory-h.reserved.Memory, 0)
	}
	if !covered() {
		p.stuck = tasks[len(tasks)-1].workload
	}
	return covered()
}

// surelySurvives is a sufficient test for survives, where there are too many sets of hosts to try. It assumes that the leaving hosts
// are empty.
//
// Suppose that the lost tasks are placed the hardest first, each on any host with room. A task of size s finds none only if each of
// its hosts has been given more than its room less s. That cannot be if those amounts add up to all that was lost before the task,
// even when the hosts that lose the most, and those with the most room, are the ones that are gone.
func (p *packing) surelySurvives(staying []*host) bool {
	room, lostSize, published := make([]float64, len(p.hosts)), make([]float64, len(p.hosts)), make([]int, len(p.hosts))
	for _, h := range staying {
		room[h.index] = p.room(h)
	}
	slices.SortStableFunc(staying, func(x, y *host) int { return cmp.Compare(room[y.index], room[x.index]) })
	var heaviest []*host
	for _, t := range slices.SortedFunc(slices.Values(p.workloads), p.hardestFirst) {
		n := &p.needs[t.index]
		if t.Fixed != "" || len(t.hosts) == 0 || p.tied(t) {
			continue
		}
		p.work += len(p.hosts) + stepWork
		for _, h := range t.hosts {
			lostSize[h.index] += n.size
			published[h.index] += min(len(t.Rules.HostPorts), 1)
		}
		heaviest = append(heaviest, t.hosts...)
		slices.SortFunc(heaviest, func(x, y *host) int {
			return cmp.Or(cmp.Compare(lostSize[y.index], lostSize[x.index]), cmp.Compare(x.index, y.index))
		})
		heaviest = slices.Compact(heaviest)
		heaviest = heaviest[:min(p.tolerate, len(heaviest))]
		before := -n.size
		for _, h := range heaviest {
			before += lostSize[h.index]
		}
		// Under a maximum for one node, each task that was placed before this one may have closed a host.
		gone := min(p.tolerate, n.choices-1)
		if len(t.Rules.HostPorts) > 0 {
			gone += p.tolerate*slices.Max(published) - 1
		} else if t.Rules.MaxPerNode > 0 {
			gone += min(p.tolerate*t.Rules.MaxPerNode, len(t.hosts)) - 1
		}
		if !p.absorbs(t, staying, room, gone, before) {
			p.stuck = t
			return false
		}
	}
	return true
}

// absorbs reports whether a workload's hosts, without the first few that are gone, could take so much and then one of its tasks.
func (p *packing) absorbs(t *workload, hosts []*host, room []float64, gone int, before float64) bool {
	n := &p.needs[t.index]
	for _, h := range hosts {
		if room[h.index] < n.size || !n.eligible[h.index] || !h.allowsAnother(t) {
			continue
		}
		if gone--; gone >= 0 {
			continue
		}
		if before -= room[h.index] - n.size; before <= 0 {
			return true
		}
	}
	return false
}

// room is the least share of a typical host that a host has left, of CPU or memory, in use or reserved.
func (p *packing) room(h *host) float64 {
	if !h.open {
		return math.Inf(-1)
	}
	cpu := min(model.Cores(p.limit-h.need)*h.cores, h.Size.CPU-h.reserved.CPU)
	memory := min(p.limit*float64(h.Size.Memory)-float64(h.load.Memory), float64(h.Size.Memory-h.reserved.Memory))
	return min(float64(cpu/p.typical.CPU), memory/float64(p.typical.Memory))
}

// tied reports whether no task of a workload could run anywhere but where it does.
func (p *packing) tied(t *workload) bool {
	n := &p.needs[t.index]
	return n.choices == 0 || p.slots(t, nil) <= len(t.hosts) && !slices.ContainsFunc(t.hosts, func(h *host) bool { return !n.eligible[h.index] })
}

// combinations yields each way to choose k of the items, the earliest items first. It reuses the slice that it yields.
func combinations[T any](items []T, k int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		var extend func(chosen, rest []T) bool
		extend = func(chosen, rest []T) bool {
			if len(chosen) == k {
				return yield(chosen)
			}
			for i := 0; len(rest)-i >= k-len(chosen); i++ {
				if !extend(append(chosen, rest[i]), rest[i+1:]) {
					return false
				}
			}
			return true
		}
		extend(make([]T, 0, k), items)
	}
}
