package admission

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// send plays a script, in which g, s and b arrive and a dot sends one. It returns those sent.
func send(d Discipline, script string) string {
	const names = "gsb"
	turns, waiting, sent := NewRoundRobin(d, []float64{5, 3, 2}), [3]int{}, ""
	for _, step := range script {
		if step != '.' {
			waiting[strings.IndexRune(names, step)]++
		} else if class, ok := turns.Next(func(c int) bool { return waiting[c] > 0 }); ok {
			turns.Charge(class, 1)
			waiting[class]--
			sent += names[class : class+1]
		}
	}
	return sent
}

func TestRounds(t *testing.T) {
	n := strings.Repeat
	worked := n("g", 2) + n("s", 9) + n("b", 9)
	for name, c := range map[string]struct {
		discipline   Discipline
		script, want string
	}{
		"2, 9 and 9 send 2, 6 and 2":             {PaperCarryOn, worked + n(".", 10), "ggssssssbb"},
		"so they do by default":                  {CarryOn, worked + n(".", 10), "ggssssssbb"},
		"WRR carries nothing on":                 {Weighted, worked + n(".", 10), "ggsssbbsss"},
		"turns carry past an empty class":        {PaperCarryOn, "g" + n("b", 12) + "....." + "g" + n(".", 7), "g" + n("b", 9) + "gb"},
		"nothing carries into the next round":    {CarryOn, "s." + n("g", 12) + n(".", 6) + "s" + n(".", 6), "s" + n("g", 10) + "sg"},
		"late gold waits out the paper's round":  {PaperCarryOn, n("s", 9) + n("b", 3) + ".g" + n(".", 10), n("s", 8) + "bbg"},
		"by default it goes next":                {CarryOn, n("s", 9) + n("b", 3) + ".g" + n(".", 10), "sg" + n("s", 6) + "bbs"},
		"and silver gives back what it overdrew": {CarryOn, n("s", 20) + n("b", 9) + n(".", 8) + n("g", 7) + n(".", 15), n("s", 8) + "gggggbb" + "ggsbb" + "sss"},
		"priority starves":                       {Priority, n("g", 12) + "b" + n(".", 12), n("g", 12)},
	} {
		if got := send(c.discipline, c.script); got != c.want {
			t.Errorf("%s: sent %s, want %s", name, got, c.want)
		}
	}
}

func TestEveryClassThatWaitsGetsItsShareOfTheCost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		weights := rapid.SliceOfN(rapid.Float64Range(1, 9), 1, 6).Draw(t, "weights")
		costs := rapid.SliceOfN(rapid.Float64Range(0.1, 5), len(weights), len(weights)).Draw(t, "costs")
		watched := rapid.IntRange(0, len(weights)-1).Draw(t, "watched")
		masks := rapid.SliceOfN(rapid.IntRange(0, 63), 1, 40).Draw(t, "others that wait")
		turns := NewRoundRobin(rapid.SampledFrom([]Discipline{CarryOn, PaperCarryOn, Weighted}).Draw(t, "discipline"), weights)
		var own, all, sum float64
		for i := range 5000 {
			class, _ := turns.Next(func(c int) bool { return c == watched || masks[i%len(masks)]>>c&1 == 1 })
			turns.Charge(class, costs[class])
			if all += costs[class]; class == watched {
				own += costs[class]
			}
		}
		for _, w := range weights {
			sum += w
		}
		if slack := 2 * (sum + slices.Max(costs)); own < all*weights[watched]/sum-slack {
			t.Fatalf("it had %v of %v", own, all)
		}
	})
}
