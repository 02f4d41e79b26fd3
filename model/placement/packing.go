package placement

import (
	"cmp"
	"iter"
	"slices"

	"trimtab/model"
)

// The work of a search is counted in hosts that it looks at, so that it ends without a clock, and always with the same result.
const (
	// stepWork is what else it costs to place one task.
	stepWork = 16
	// attemptWork is how long the search for one set of nodes may go on backtracking: some tens of milliseconds.
	attemptWork = 2_000_000
)

// packing is a layout on which the tasks of the leaving hosts are packed onto the others. That is vector bin packing, in CPU for
// each hour and each sample, memory and reservations. It is solved by a depth-first search whose first descent is a greedy heuristic,
// largest task first, so a small problem is solved exactly and a large one quickly. Tasks on the hosts that stay are never moved.
type packing struct {
	*layout
	// tolerate is how many more hosts may be lost, and limit the share of a host that demand may fill.
	tolerate int
	limit    float64
	// typical is the mean size of a host, which makes CPU and memory comparable.
	typical Resources
	// needs is by the workloads' indexes.
	needs []need
	// claimed is, by the hosts' indexes, the share of each that services with fewer hosts to choose from would take if they were
	// spread evenly. Other tasks avoid such a host, so that those services keep their room to fail over.
	claimed []float64
	// servingGlobals are the global services that take requests.
	servingGlobals []*workload

	work, backtrackUntil int
	// cutShort is set once a search has given up with choices left to try.
	cutShort bool
	// stuck is the last workload that found no host.
	stuck *workload
}

// need is what a workload asks of a host, whatever else runs there.
type need struct {
	// size is the largest share of a typical host that a task takes, of CPU or memory, in use or reserved.
	size float64
	// eligible says, by the hosts' indexes, which active hosts could run a task if they were empty. choices counts them.
	eligible []bool
	choices  int
	// wide is set if its replicas may have to share hosts. That takes room on all of its hosts, so it is placed early.
	wide bool
}

// newPacking counts the nodes of one standing as active, since what they could run is part of the question.
func newPacking(c Cluster, reopen Standing, tolerate int, limit float64) *packing {
	c.Nodes = slices.Clone(c.Nodes)
	for i := range c.Nodes {
		if n := &c.Nodes[i]; n.Standing == reopen {
			n.Active, n.Standing = true, Untouched
		}
	}
	p := &packing{layout: newLayout(c), tolerate: tolerate, limit: limit, typical: Resources{slop, 1}}
	for _, h := range p.hosts {
		p.typical.CPU += h.cores / model.Cores(len(p.hosts))
		p.typical.Memory += h.Size.Memory / model.Bytes(len(p.hosts))
	}
	var most int
	for _, t := range p.workloads {
		p.needs = append(p.needs, p.needOf(t))
		most = max(most, p.needs[t.index].choices)
		if t.Global && t.takesRequests() {
			p.servingGlobals = append(p.servingGlobals, t)
		}
	}
	p.claimed = make([]float64, len(p.hosts))
	for _, t := range p.workloads {
		if n := &p.needs[t.index]; n.choices < most && t.Fixed == "" {
			p.claim(n, len(t.hosts))
		}
	}
	return p
}

func (p *packing) needOf(t *workload) need {
	peak := t.maxima.need()
	n := need{
		size:     max(float64(max(peak, t.Reserved.CPU)/p.typical.CPU), float64(max(t.load.Memory, t.Reserved.Memory))/float64(p.typical.Memory)),
		eligible: make([]bool, len(p.hosts)),
	}
	for _, h := range p.hosts {
		bigEnough := float64(peak) <= p.limit*float64(h.cores)+slop && float64(t.load.Memory) <= p.limit*float64(h.Size.Memory) &&
			t.Reserved.CPU <= h.Size.CPU && t.Reserved.Memory <= h.Size.Memory
		if h.Active && bigEnough && p.suits(t, h) {
			n.eligible[h.index] = true
			n.choices++
		}
	}
	n.wide = len(t.hosts) > max(n.choices/4, 1)
	return n
}

func (p *packing) claim(n *need, tasks int) {
	for i, eligible := range n.eligible {
		if eligible {
			p.claimed[i] = min(p.claimed[i]+n.size*float64(tasks)/float64(n.choices), 1)
		}
	}
}

// hardestFirst orders workloads by how few hosts they can choose from, then the wide ones first, and then by size.
func (p *packing) hardestFirst(x, y *workload) int {
	a, b := &p.needs[x.index], &p.needs[y.index]
	if a.choices == b.choices && a.wide != b.wide {
		if a.wide {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(a.choices, b.choices), cmp.Compare(b.size, a.size), cmp.Compare(x.index, y.index))
}

// displaced lists the tasks on the leaving hosts, the hardest first. Those of global services just stop, and are left out.
func (p *packing) displaced() (tasks []transfer) {
	for _, h := range p.hosts {
		if !h.leaving {
			continue
		}
		for _, t := range h.workloads {
			if t.Fixed == "" {
				tasks = append(tasks, slices.Repeat([]transfer{{workload: t, from: h}}, h.count[t])...)
			}
		}
	}
	slices.SortFunc(tasks, func(x, y transfer) int {
		return cmp.Or(p.hardestFirst(x.workload, y.workload), cmp.Compare(x.from.index, y.from.index))
	})
	p.work += len(p.hosts) + stepWork*len(tasks)
	return tasks
}

// allMeasured reports whether the room on each staying host is known. Until it is, no room is said to be lacking.
func (p *packing) allMeasured() bool {
	return !slices.ContainsFunc(p.hosts, func(h *host) bool { return h.Active && !h.leaving && !h.open })
}

// hasRoom reports whether a host's measured demand stays within a share of its size with one more task.
func (h *host) hasRoom(t *workload, limit float64) bool {
	// This is the search's inner loop, so it stops at the first hour or sample that is over, and skips the parts that cannot be.
	most := model.Cores(limit)*h.cores + slop
	for hour := range hours {
		if h.load.CPU[hour]+t.load.CPU[hour] > most {
			return false
		}
	}
	burst := toMillicores(most / full)
	for part := range parts {
		if h.maxima.sampled[part]+t.maxima.sampled[part] <= burst {
			continue
		}
		for i := range partSamples {
			if h.load.Samples[part][i]+t.load.Samples[part][i] > burst {
				return false
			}
		}
	}
	return h.open && h.memoryWith(t.load.Memory) <= limit
}

// canEvacuate reports whether a move can take a task off a cordoned host. Unlike other moves, it may add to the replicas on a host.
// Swarm then picks any of the service's hosts that have the fewest, so each of those must be as good a destination.
func (b *layout) canEvacuate(m transfer) bool {
	return m.to.hasRoom(m.workload, full) && b.admits(m.workload, m.to) && m.steerable() && b.rivalsWillDo(m)
}

// steerable reports whether a move keeps its task in its zone, and could be undone.
func (m transfer) steerable() bool {
	return m.Rules.sameZone(m.from.Node, m.to.Node) && (!m.LimitedRestarts || m.to.count[m.workload] == 0)
}

func (b *layout) rivalsWillDo(m transfer) bool {
	there := m.to.count[m.workload]
	for h := range b.rivals(m) {
		if h.count[m.workload] < there || !h.hasRoom(m.workload, full) || !m.Rules.sameZone(m.from.Node, h.Node) {
			return false
		}
	}
	return true
}

// rivals yields the other hosts on which Swarm might start a move's new task. A host may come more than once.
func (b *layout) rivals(m transfer) iter.Seq[*host] {
	return func(yield func(*host) bool) {
		there := m.to.count[m.workload]
		if there == 0 {
			return
		}
		for _, h := range m.hosts {
			if h != m.to && !h.leaving && h.count[m.workload] <= there && b.admits(m.workload, h) && !yield(h) {
				return
			}
		}
	}
}

// fit is the order in which hosts are tried. Its value is the sign that a host's fullness gets.
type fit float64

const (
	// worstFit tries the emptiest host first, which evens the load out.
	worstFit fit = 1
	// bestFit tries the fullest first, which leaves room for large tasks.
	bestFit fit = -1
)

// search is one packing problem.
type search struct {
	fit fit
	// moving is set if moves take the tasks to their hosts. Otherwise Swarm starts them again after a loss.
	moving bool
	// accept judges the layout once every task has a host.
	accept func() bool
}

// place looks for a host for each task, and sets the tasks' destinations if it succeeds. It leaves the layout as it was.
func (p *packing) place(tasks []transfer, s *search) bool {
	if len(tasks) == 0 {
		return s.accept()
	}
	task := &tasks[0]
	for tried := []*host(nil); ; tried = append(tried, task.to) {
		if task.to = p.choose(*task, s, tried); task.to == nil {
			if tried == nil {
				p.stuck = task.workload
			}
			return false
		}
		task.apply()
		placed := p.place(tasks[1:], s)
		task.revert()
		if placed {
			return true
		}
		if p.work > p.backtrackUntil {
			p.cutShort = true
			return false
		}
	}
}

// choose returns the best host for a task that has not been tried, or nil. Hosts with fewer of its replicas come first.
func (p *packing) choose(task transfer, s *search, tried []*host) (best *host) {
	p.work += len(p.hosts) + stepWork
	var bestCost float64
	for _, h := range p.hosts {
		if h.leaving {
			continue
		}
		cost := float64(s.fit)*h.fullness + p.claimed[h.index]
		if best != nil && cost >= bestCost || !h.hasRoom(task.workload, p.limit) {
			continue
		}
		cost += 3 * float64(h.count[task.workload])
		if task.to = h; (best == nil || cost < bestCost) && !slices.Contains(tried, h) &&
			p.admits(task.workload, h) && (!s.moving || task.steerable()) {
			best, bestCost = h, cost
		}
	}
	// No other host has fewer of its replicas, so a rival that rules this one out rules them all out.
	if task.to = best; best != nil && s.moving && !p.rivalsWillDo(task) {
		return nil
	}
	return best
}

// evacuate finds moves that empty the leaving hosts, and leave room to lose more. It prefers those that spread the load.
// It backtracks until it has done so much work.
func (p *packing) evacuate(work int) (moves []transfer, found bool) {
	if !p.enoughStay() {
		return nil, false
	}
	crowding, undo := p.shiftGlobalLoad()
	defer undo()
	if crowding != nil {
		p.stuck = crowding
		return nil, false
	}
	moves, cutShort := p.displaced(), p.cutShort
	p.backtrackUntil = 0
	if p.place(moves, &search{fit: worstFit, moving: true, accept: p.survives}) {
		return moves, true
	}
	p.cutShort, p.backtrackUntil = cutShort, p.work+work
	return moves, p.place(moves, &search{fit: bestFit, moving: true, accept: p.survives})
}
