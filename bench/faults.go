package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"trimtab/model"
)

// faultKind is one way to make a service slow.
type faultKind string

const (
	cpuLimit       faultKind = "CPU limit"
	noisyNeighbour faultKind = "Noisy neighbour"
	smallMemory    faultKind = "Memory"
	busyDisk       faultKind = "Disk"
	fullLink       faultKind = "Bandwidth"
	slowCallee     faultKind = "Slow callee"
)

var faultKinds = []faultKind{cpuLimit, noisyNeighbour, smallMemory, busyDisk, fullLink, slowCallee}

// faultTraits says, for each kind, what a right answer calls it and what it makes each request take.
var faultTraits = map[faultKind]struct {
	cause model.Cause
	// demand is a parameter of the workload's /tune, and mild a first guess at the amount of it that just misses the SLO.
	demand string
	mild   float64
}{
	cpuLimit:       {model.CauseCPU, "work=%dus", 2200},
	noisyNeighbour: {model.CauseCPU, "work=%dus", 1200},
	smallMemory:    {model.CauseMemory, "cached=%d", 100},
	busyDisk:       {model.CauseDisk, "direct=%d", 7},
	fullLink:       {model.CauseNetwork, "send=%d", 27_000},
	slowCallee:     {model.CauseDownstream, "sleep=%dms", 115},
}

// harmlessDemand is what a trial with no fault asks of a service: several times its usual CPU, and a quarter of its link.
const harmlessDemand = "work=2ms&send=12500"

// trialClass says how hard a trial is.
type trialClass string

const (
	plain  trialClass = "Plain"
	mild   trialClass = "Mild"
	paired trialClass = "Paired"
)

const entryRole = "front"

// chainRoles are the services of a chain, in the order in which they call each other.
var chainRoles = []string{entryRole, "mid", "back"}

// fault is the ground truth: what was done to which service.
type fault struct {
	Kind   faultKind `json:"kind"`
	Victim string    `json:"victim"`
	// Culprit is the job that takes the victim's CPU or disk, if one does.
	Culprit string `json:"culprit,omitempty"`
	// Strength is the fault's demand as a multiple of the one that just misses the SLO, and Amount is what that came to.
	Strength float64 `json:"-"`
	Amount   int     `json:"amount"`
}

// scenario is what one trial does to one chain.
type scenario struct {
	Class  trialClass `json:"class"`
	Faults []fault    `json:"faults"`
	// Busy is the service that is given harmlessDemand, in a trial with no fault.
	Busy string `json:"busy,omitempty"`
}

func (s scenario) has(kind faultKind) bool {
	return slices.ContainsFunc(s.Faults, func(f fault) bool { return f.Kind == kind })
}

// drawScenarios returns n scenarios of each class, shuffled. The kinds take turns, and so do the pairs of kinds. Every fourth plain
// scenario has no fault.
func drawScenarios(n int, random *rand.Rand) (all []scenario) {
	var pairs [][2]faultKind
	for i, first := range faultKinds {
		for _, second := range faultKinds[i+1:] {
			pairs = append(pairs, [2]faultKind{first, second})
		}
	}
	random.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	for i := range n {
		all = append(all, mildScenario(faultKinds[i%len(faultKinds)], random), pairScenario(pairs[i%len(pairs)], random))
		if i%4 == 3 {
			all = append(all, scenario{Class: plain, Busy: chainRoles[random.IntN(len(chainRoles))]})
		} else {
			all = append(all, scenario{Class: plain, Faults: []fault{drawFault(faultKinds[(i-i/4)%len(faultKinds)], 1.3+0.3*random.Float64(), random)}})
		}
	}
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func mildScenario(kind faultKind, random *rand.Rand) scenario {
	return scenario{Class: mild, Faults: []fault{drawFault(kind, 1, random)}}
}

// pairScenario makes two faults that would each miss the SLO alone, and that are both still there when they meet.
func pairScenario(kinds [2]faultKind, random *rand.Rand) scenario {
	for {
		s := scenario{Class: paired}
		for _, kind := range kinds {
			s.Faults = append(s.Faults, drawFault(kind, 1.1+0.15*random.Float64(), random))
		}
		together := s.Faults[0].Victim == s.Faults[1].Victim
		switch {
		case s.has(smallMemory) && s.has(busyDisk) && !together: // the busy disk would slow both victims
		case s.has(cpuLimit) && s.has(noisyNeighbour) && together: // the victim would never reach its limit
		case s.has(slowCallee) && together: // naming the callee for its other fault would pass for naming both
		default:
			return s
		}
	}
}

func drawFault(kind faultKind, strength float64, random *rand.Rand) fault {
	roles := chainRoles
	if kind == slowCallee {
		roles = roles[1:]
	}
	return fault{Kind: kind, Victim: roles[random.IntN(len(roles))], Strength: strength}
}

// mostAtLimit is how many faults of a round may use a whole quota, so that together they leave the services' core half idle.
const mostAtLimit = 3

// intoRounds packs scenarios, in order, into rounds that run side by side on at most this many chains.
func intoRounds(scenarios []scenario, chains int) (rounds [][]scenario) {
	for _, s := range scenarios {
		at := slices.IndexFunc(rounds, func(round []scenario) bool {
			return len(round) < chains && independent(append(slices.Clone(round), s))
		})
		if at < 0 {
			at, rounds = len(rounds), append(rounds, nil)
		}
		rounds[at] = append(rounds[at], s)
	}
	return rounds
}

// independent reports whether no scenario of a round would slow another's chain. The victims of a job can share it, but a service
// that lacks memory needs the disk too.
func independent(round []scenario) bool {
	var diskBusy, needsIdleDisk bool
	atLimit := 0
	for _, s := range round {
		diskBusy = diskBusy || s.has(busyDisk)
		needsIdleDisk = needsIdleDisk || s.has(smallMemory) && !s.has(busyDisk)
		for _, kind := range []faultKind{cpuLimit, smallMemory} {
			if s.has(kind) {
				atLimit++
			}
		}
	}
	return atLimit <= mostAtLimit && (!diskBusy || !needsIdleDisk)
}

// demandOn returns the query of /tune that gives one service its part of a scenario.
func (s scenario) demandOn(role string) (query string) {
	if role == s.Busy {
		return harmlessDemand
	}
	for _, f := range s.Faults {
		if f.Victim == role {
			query += fmt.Sprintf(faultTraits[f.Kind].demand+"&", f.Amount)
		}
	}
	return query
}
