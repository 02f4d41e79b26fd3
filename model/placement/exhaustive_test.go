package placement

import (
	"math/bits"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

// puzzle is a small cluster in whole numbers, with an exhaustive search that shares no code with the planner.
// Amounts are in twentieths of a unit node, and a set of nodes is a bit mask.
type puzzle struct {
	// Sizes are in unit nodes. The first node is the manager.
	Sizes    []int
	Services []piece
	Tolerate int
}

type piece struct {
	Day, Night, Memory, Reserved int
	// Allowed is the set of nodes that meet its constraints.
	Allowed          int
	OnePerNode, Held bool
	On               []int
}

// assignment counts the tasks of each service on each node.
type assignment [][]int

func drawPuzzle(t *rapid.T) (z puzzle) {
	z.Sizes = rapid.SliceOfN(rapid.SampledFrom([]int{1, 1, 1, 2}), 3, 6).Draw(t, "sizes")
	z.Tolerate = rapid.SampledFrom([]int{0, 0, 1, 1, 1, 2}).Draw(t, "tolerate")
	amount, rarely := rapid.SampledFrom([]int{0, 1, 2, 3, 4, 5, 7, 9}), rapid.SampledFrom([]bool{false, false, false, false, true})
	for tasks := rapid.IntRange(2, 8).Draw(t, "tasks"); tasks > 0; {
		s := piece{Day: amount.Draw(t, "day"), Night: amount.Draw(t, "night"), Memory: amount.Draw(t, "memory"), Allowed: 1<<len(z.Sizes) - 1}
		s.OnePerNode, s.Held = rarely.Draw(t, "one per node"), rarely.Draw(t, "held")
		if rarely.Draw(t, "reserves") {
			s.Reserved = amount.Draw(t, "reserved")
		}
		if rarely.Draw(t, "constrained") {
			s.Allowed = rapid.IntRange(1, s.Allowed).Draw(t, "allowed")
		}
		for range min(rapid.IntRange(1, 3).Draw(t, "replicas"), tasks) {
			tasks--
			if n := rapid.IntRange(0, len(z.Sizes)-1).Draw(t, "node"); !s.OnePerNode || !slices.Contains(s.On, n) {
				s.On, s.Allowed = append(s.On, n), s.Allowed|1<<n
			}
		}
		z.Services = append(z.Services, s)
	}
	return z
}

func (z puzzle) cluster() Cluster {
	c := Cluster{Nodes: nodes(len(z.Sizes))}
	c.Nodes[0].Role = "manager"
	for n, size := range z.Sizes {
		c.Nodes[n].Size = Resources{model.Cores(size), model.Bytes(20*size) * model.MiB}
	}
	for i, p := range z.Services {
		var on string
		for _, n := range p.On {
			on += c.Nodes[n].ID
		}
		s := service(strconv.Itoa(i), 0, on)
		load, _ := byDay(model.Cores(p.Day)/20, model.Cores(p.Night)/20).Get()
		load.Memory = model.Bytes(p.Memory) * model.MiB
		s.Load, s.Reserved.CPU = model.Some(load), model.Cores(p.Reserved)/20
		for n := range z.Sizes {
			if p.Allowed&(1<<n) == 0 {
				s.Rules.Constraints = append(s.Rules.Constraints, "node.id!="+c.Nodes[n].ID)
			}
		}
		if p.OnePerNode {
			s.Rules.MaxPerNode = 1
		}
		if p.Held {
			s.Labels = nil
		}
		c.Services = append(c.Services, s)
	}
	return c
}

func (z puzzle) start() assignment {
	a := make(assignment, len(z.Services))
	for s, p := range z.Services {
		a[s] = make([]int, len(z.Sizes))
		for _, n := range p.On {
			a[s][n]++
		}
	}
	return a
}

// fits reports whether a node can take one more task of a service: up to four fifths by demand, and all of it by reservation.
func (z puzzle) fits(a assignment, s, n int) bool {
	sum := z.Services[s]
	for other, p := range z.Services {
		k := a[other][n]
		sum.Day, sum.Night, sum.Memory, sum.Reserved = sum.Day+k*p.Day, sum.Night+k*p.Night, sum.Memory+k*p.Memory, sum.Reserved+k*p.Reserved
	}
	return sum.Allowed&(1<<n) != 0 && (!sum.OnePerNode || a[s][n] == 0) &&
		max(sum.Day, sum.Night, sum.Memory) <= 16*z.Sizes[n] && sum.Reserved <= 20*z.Sizes[n]
}

// spread tries each way to put tasks, given by their services, on the nodes outside a set, until one is accepted.
func (z puzzle) spread(a assignment, tasks []int, closed int, accept func() bool) bool {
	if len(tasks) == 0 {
		return accept()
	}
	for n := range z.Sizes {
		if closed&(1<<n) == 0 && z.fits(a, tasks[0], n) {
			a[tasks[0]][n]++
			found := z.spread(a, tasks[1:], closed, accept)
			if a[tasks[0]][n]--; found {
				return true
			}
		}
	}
	return false
}

// tasksOn lists the tasks on a set of nodes. It leaves out those for which no node but the lost ones would do.
func (z puzzle) tasksOn(a assignment, set, lost int) (tasks []int) {
	for s, p := range z.Services {
		var count int
		for n := range z.Sizes {
			count += a[s][n] * (set >> n & 1)
		}
		if others := bits.OnesCount(uint(p.Allowed &^ lost)); others == 0 || p.OnePerNode {
			count -= max(len(p.On)-others, 0)
		}
		tasks = append(tasks, slices.Repeat([]int{s}, max(count, 0))...)
	}
	return tasks
}

func (z puzzle) survives(a assignment, drained int) bool {
	for lost := range 1 << len(z.Sizes) {
		if lost&drained == 0 && bits.OnesCount(uint(lost)) <= z.Tolerate && !z.spread(a, z.tasksOn(a, lost, lost), lost|drained, func() bool { return true }) {
			return false
		}
	}
	return len(z.Sizes)-bits.OnesCount(uint(drained)) > z.Tolerate
}

// mostDrained returns the size of the largest set of nodes that can be emptied. With cautious, an assignment counts only if Swarm
// could not have spoiled it: where a service's replicas share a node, they are even, and each of its nodes has room for one more.
func (z puzzle) mostDrained(cautious bool) (most int) {
	a, before := z.start(), z.start()
	if !z.survives(a, 0) {
		return 0
	}
	for drained := 2; drained < 1<<len(z.Sizes); drained += 2 {
		tasks := z.tasksOn(a, drained, 0)
		safe := func(s int) bool {
			for to := range z.Sizes {
				for n := range z.Sizes {
					if a[s][to] > max(before[s][to], 1) && a[s][n] > 0 && drained&(1<<n) == 0 && (a[s][n] < a[s][to]-1 || !z.fits(a, s, n)) {
						return false
					}
				}
			}
			return true
		}
		if count := bits.OnesCount(uint(drained)); count > most && !slices.ContainsFunc(tasks, func(s int) bool { return z.Services[s].Held }) &&
			z.spread(a, tasks, drained, func() bool {
				return z.survives(a, drained) && (!cautious || !slices.ContainsFunc(tasks, func(s int) bool { return !safe(s) }))
			}) {
			most = count
		}
	}
	return most
}

func TestConsolidationMatchesAnExhaustiveSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		z := drawPuzzle(t)
		plan := Consolidate(z.cluster(), z.Tolerate)
		if least, most := z.mostDrained(true), z.mostDrained(false); len(plan.Drain) < least || len(plan.Drain) > most || !plan.Exhaustive {
			t.Fatalf("the search drains %d to %d nodes, and the plan is %+v", least, most, plan)
		}
		a, drained := z.start(), 0
		for _, name := range plan.Drain {
			drained |= 1 << (name[0] - 'a')
		}
		for _, m := range plan.Moves {
			s, _ := strconv.Atoi(m.Service)
			from, to := int(m.From[0]-'a'), int(m.To[0]-'a')
			if z.Services[s].Held || drained&(1<<from) == 0 || drained&(1<<to) != 0 || !z.fits(a, s, to) {
				t.Fatalf("%+v is not lawful in %+v", m, plan)
			}
			a[s][from]--
			a[s][to]++
		}
		if drained&1 != 0 || z.tasksOn(a, drained, 0) != nil || z.survives(a, drained) == plan.Fragile || len(plan.Keep)+len(plan.Drain) != len(z.Sizes) {
			t.Fatalf("the plan %+v ends as %v", plan, a)
		}
	})
}

func TestTheQuickTestOfToleranceIsNeverTooHopeful(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		z := drawPuzzle(t)
		z.Tolerate = rapid.IntRange(1, len(z.Sizes)-1).Draw(t, "losses")
		p := newPacking(z.cluster(), Cordoned, z.Tolerate, full)
		if p.surelySurvives(slices.Clone(p.hosts)) && !z.survives(z.start(), 0) {
			t.Fatal("it passed a cluster that some loss would break")
		}
	})
}
