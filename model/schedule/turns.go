package schedule

// Discipline is the rule by which classes take turns.
type Discipline string

// The disciplines. All but the first are for comparison.
const (
	// CarryOn is ACWRR, but a class that arrives late in a round may still use its own
	// weight. The class that had been left those turns gives them back in the next round.
	CarryOn Discipline = "acwrr"
	// PaperCarryOn visits each class once in a round.
	PaperCarryOn Discipline = "acwrr-paper"
	// Weighted carries nothing on, and lets no turn go idle.
	Weighted Discipline = "wrr"
	Priority Discipline = "priority"
	// FIFO puts every request in one class.
	FIFO Discipline = "fifo"
)

// Turns is the state of a round among classes, which are numbered in their order.
type Turns struct {
	discipline    Discipline
	weights, sent []float64
	// at is the class that the round has come to.
	at int
}

// NewTurns takes weights above zero.
func NewTurns(d Discipline, weights []float64) *Turns {
	return &Turns{discipline: d, weights: weights, sent: make([]float64, len(weights))}
}

// Next returns the class whose turn it is, or false if none waits.
func (t *Turns) Next(waits func(class int) bool) (int, bool) {
	for {
		carried, anyWaits := 0.0, false
		for class := range t.weights {
			left := t.left(class, carried)
			if waits(class) {
				if anyWaits = true; t.discipline == Priority || left > 0 && (class >= t.at || t.discipline == CarryOn) {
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

// Charge counts what a class has sent: 1, or its cost against that of a usual request.
func (t *Turns) Charge(class int, turns float64) { t.sent[class] += turns }

func (t *Turns) left(class int, carried float64) float64 {
	if t.discipline == Weighted {
		carried = 0
	}
	return t.weights[class] + carried - t.sent[class]
}

// newRound forgets what went unused, and remembers what was overdrawn.
func (t *Turns) newRound() {
	carried := 0.0
	for class := range t.weights {
		left := t.left(class, carried)
		carried, t.sent[class] = max(left, 0), max(-left, 0)
	}
	t.at = 0
}
