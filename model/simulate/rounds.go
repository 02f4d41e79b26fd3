package simulate

import (
	"math/rand/v2"
	"slices"

	"trimtab/model/admission"
)

const (
	// workloads is the number in the paper's PlanetLab trace. Its 800 hosts always
	// have room for one, so only the queues decide its figures, and hosts are left out.
	workloads = 1078
	// roundTurns is the sum of the weights.
	roundTurns = 10
	// repeats is how many seeded runs a figure is the mean of.
	repeats = 200
)

// Enqueueing is how workloads reach the three queues.
type Enqueueing string

// The paper's schemes. Before each ten turns come ten workloads to random queues,
// or ten in the proportions of the weights, or five to random queues.
const (
	Random Enqueueing = "random"
	Equal  Enqueueing = "equal"
	Double Enqueueing = "double"
)

// Slotted is a WRR that lets an empty queue's turns go idle.
const Slotted admission.Discipline = "wrr-slotted"

// Queues is one discipline under one scheme. Times are in turns, and arrays are for gold, silver and bronze.
type Queues struct {
	Discipline admission.Discipline `json:"discipline"`
	Enqueueing Enqueueing           `json:"enqueueing"`
	// Delay runs from a workload's arrival to the end of its turn.
	Delay     [3]float64 `json:"delay"`
	MeanDelay float64    `json:"mean_delay"`
	// Makespan runs from a queue's first departure to its last. Spread is the longest less the shortest.
	Makespan [3]float64 `json:"makespan"`
	Spread   float64    `json:"makespan_spread"`
	// Latency is the paper's: the mean over the queues of makespan for each workload.
	Latency float64 `json:"latency"`
}

// Rounds runs the experiment of the carry-on WRR paper.
func Rounds(seed uint64) (all []Queues) {
	for _, scheme := range []Enqueueing{Random, Equal, Double} {
		for _, d := range []admission.Discipline{Slotted, admission.Weighted, admission.PaperCarryOn, admission.CarryOn} {
			q := Queues{Discipline: d, Enqueueing: scheme}
			for n := range uint64(repeats) {
				q.add(rand.New(rand.NewPCG(seed, n)))
			}
			all = append(all, q)
		}
	}
	return all
}

// add makes one run, and adds its part of the means.
func (q *Queues) add(random *rand.Rand) {
	slots := [roundTurns]int{0, 0, 0, 0, 0, 1, 1, 1, 2, 2}
	turns := admission.NewRoundRobin(q.Discipline, []float64{5, 3, 2})
	var (
		waiting                  [3][]int
		sent, delay, first, last [3]float64
	)
	waits := func(class int) bool { return len(waiting[class]) > 0 }
	for turn, arrived := 0, 0; arrived < workloads || waits(0) || waits(1) || waits(2); turn++ {
		for i := 0; turn%roundTurns == 0 && arrived < workloads && i < roundTurns && (q.Enqueueing != Double || i < roundTurns/2); i++ {
			class := slots[i]
			if q.Enqueueing != Equal {
				class = random.IntN(len(waiting))
			}
			waiting[class], arrived = append(waiting[class], turn), arrived+1
		}
		class := slots[turn%roundTurns]
		if q.Discipline != Slotted {
			class, _ = turns.Next(waits)
		}
		if !waits(class) {
			continue
		}
		turns.Charge(class, 1)
		last[class] = float64(turn)
		if sent[class] == 0 {
			first[class] = float64(turn)
		}
		sent[class], delay[class], waiting[class] = sent[class]+1, delay[class]+float64(turn+1-waiting[class][0]), waiting[class][1:]
	}
	var makespans [3]float64
	for class := range waiting {
		makespans[class] = last[class] - first[class]
		q.Delay[class] += delay[class] / sent[class] / repeats
		q.MeanDelay += delay[class] / workloads / repeats
		q.Makespan[class] += makespans[class] / repeats
		q.Latency += makespans[class] / sent[class] / 3 / repeats
	}
	q.Spread += (slices.Max(makespans[:]) - slices.Min(makespans[:])) / repeats
}
