package profile

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
)

const (
	// One call is after another if it began once the other had ended, in orderShare of the latest orderSamples traces
	// that have both. Parallel calls often fail to overlap by chance, but calls in sequence never overlap.
	orderShare   = 0.9
	orderSamples = 200
)

// appendStages appends n's stage and those beneath it.
func appendStages(stages []Stage, n *node, callerVisits int) []Stage {
	self := len(stages)
	stages = append(stages, n.stage(callerVisits))
	callees, after := order(n)
	calls := make([]int, len(callees))
	for i, callee := range callees {
		calls[i] = len(stages)
		stages = appendStages(stages, callee, len(n.samples.kept))
		for _, before := range after[i] {
			stages[calls[i]].After = append(stages[calls[i]].After, calls[before])
		}
	}
	if len(calls) > 0 {
		stages[self].Calls = calls
	}
	return stages
}

func appendKnown(times []Millis, t float32) []Millis {
	if math.IsNaN(float64(t)) {
		return times
	}
	return append(times, Millis(t))
}

func (n *node) stage(callerVisits int) Stage {
	var duration, own, gap []Millis
	for _, s := range n.samples.kept {
		duration, own, gap = appendKnown(duration, s.Duration), appendKnown(own, s.Own), appendKnown(gap, s.Gap)
	}
	history := slices.Clone(own)
	s := Stage{
		Service: n.key.service, Operation: n.key.operation, Untraced: n.key.untraced,
		Share: float64(len(n.samples.kept)) / float64(callerVisits), Async: n.async(),
		Duration: summarize(duration), Own: summarize(own), Gap: summarize(gap),
		Resources: meanResources(n.readings.kept), history: history,
	}
	if s.Untraced {
		s.durations = duration
	} else {
		s.Terms = grade(&s, n.shortage)
	}
	return s
}

func (n *node) async() bool {
	count := 0
	for _, s := range n.samples.kept {
		if s.Async {
			count++
		}
	}
	return 2*count > len(n.samples.kept)
}

// order returns n's callees in an order in which they can be called, and for
// each the positions of those that it directly waits for.
func order(n *node) (ordered []*node, after [][]int) {
	callees := byStart(n)
	waits := make([][]int, len(callees))
	unblocks := make([][]int, len(callees))
	blockers := make([]int, len(callees))
	for i, a := range callees {
		if a.async() {
			continue
		}
		for j, b := range callees {
			if i != j && precedes(a, b) {
				waits[j], unblocks[i] = append(waits[j], i), append(unblocks[i], j)
				blockers[j]++
			}
		}
	}

	const placed = math.MaxInt
	position := slices.Repeat([]int{-1}, len(callees))
	behind := make([]big.Int, len(callees)) // for each position, the set of positions that it waits for, however indirectly
	for at := range callees {
		// The callee that waits for the fewest others goes next. That number is zero unless traces disagree about the
		// order and form a cycle, which this choice breaks.
		next := slices.Index(blockers, slices.Min(blockers))
		blockers[next], position[next] = placed, at
		for _, j := range unblocks[next] {
			if blockers[j] != placed {
				blockers[j]--
			}
		}
		var earlier, direct []int
		for _, i := range waits[next] {
			if position[i] >= 0 {
				earlier = append(earlier, position[i])
			}
		}
		slices.Sort(earlier)
		for _, before := range slices.Backward(earlier) {
			if all := &behind[at]; all.Bit(before) == 0 {
				all.Or(all, &behind[before]).SetBit(all, before, 1)
				direct = append(direct, before)
			}
		}
		slices.Reverse(direct)
		ordered, after = append(ordered, callees[next]), append(after, direct)
	}
	return ordered, after
}

// byStart returns n's callees, sorted by their median start.
func byStart(n *node) []*node {
	start := make(map[*node]Millis, len(n.callees))
	for _, callee := range n.callees {
		var starts []Millis
		for _, s := range callee.samples.kept {
			starts = append(starts, Millis(s.From))
		}
		start[callee] = summarize(starts).P50
	}
	rank := map[bool]int{true: 1}
	return slices.SortedFunc(maps.Values(n.callees), func(a, b *node) int {
		return cmp.Or(cmp.Compare(start[a], start[b]),
			cmp.Compare(a.key.service, b.key.service), cmp.Compare(a.key.operation, b.key.operation),
			cmp.Compare(a.key.repeat, b.key.repeat), cmp.Compare(rank[a.key.untraced], rank[b.key.untraced]))
	})
}

// precedes reports whether b, a call of the same caller, waits for a.
func precedes(a, b *node) bool {
	both, inOrder := 0, 0
	for i, j := len(a.samples.kept)-1, len(b.samples.kept)-1; i >= 0 && j >= 0 && both < orderSamples; {
		switch x, y := &a.samples.kept[i], &b.samples.kept[j]; {
		case x.Trace > y.Trace:
			i--
		case x.Trace < y.Trace:
			j--
		default:
			if both++; x.To <= y.From && x.From < y.From {
				inOrder++
			}
			i, j = i-1, j-1
		}
	}
	return both > 0 && float64(inOrder) >= orderShare*float64(both)
}
