package admission

// Discipline is the rule by which classes take turns.
type Discipline string

// The disciplines. All but the first are for comparison.
const (
	// CarryOn is carry-on weighted round robin (ACWRR): the turns that a class leaves unused pass to the next class.
	// Unlike in the paper, a class that arrives late in a round may still use its own weight,
	// and the class that was passed those turns gives them back in the next round.
	CarryOn Discipline = "acwrr"
	// PaperCarryOn is ACWRR as published, which visits each class once in a round.
	PaperCarryOn Discipline = "acwrr-paper"
	// Weighted is plain weighted round robin. It passes no turns on, and skips an empty class.
	Weighted Discipline = "wrr"
	// Priority always serves the first class that waits.
	Priority Discipline = "priority"
	// FIFO puts every request in one class.
	FIFO Discipline = "fifo"
)

// RoundRobin is a weighted round robin among classes, which are numbered in the order of a round.
// With weights of 5:3:2 and 2, 9 and 9 requests waiting, a round of CarryOn sends 2, 6 and 2.
type RoundRobin struct {
	discipline    Discipline
	weights, sent []float64
	// at is the class that the round has come to.
	at int
}

// NewRoundRobin takes a weight above zero for each class.
func NewRoundRobin(d Discipline, weights []float64) *RoundRobin {
	return &RoundRobin{discipline: d, weights: weights, sent: make([]float64, len(weights))}
}

// Next returns the class whose turn it is, or false if none waits.
func (t *RoundRobin) Next(waits func(class int) bool) (int, bool) {
	for {
		carried, anyWaits := 0.0, false
		for class := range t.weights {
			left := t.left(class, carried)
			if waits(class) {
				anyWaits = true
				if t.discipline == Priority || left > 0 && (class >= t.at || t.discipline == CarryOn) {
					t.at = class
					return class, true
				}
			}
			carried = max(left, 0)
		}
		if !anyWaits {
			return 0, false
		}
		t.newRound()
	}
}

// Charge counts the turns that a class has used: 1 for a request, or its cost relative to a usual request's.
func (t *RoundRobin) Charge(class int, turns float64) { t.sent[class] += turns }

func (t *RoundRobin) left(class int, carried float64) float64 {
	if t.discipline == Weighted {
		carried = 0
	}
	return t.weights[class] + carried - t.sent[class]
}

// newRound drops the turns that went unused, and carries over those that a class used beyond its weight.
func (t *RoundRobin) newRound() {
	carried := 0.0
	for class := range t.weights {
		left := t.left(class, carried)
		carried, t.sent[class] = max(left, 0), max(-left, 0)
	}
	t.at = 0
}
