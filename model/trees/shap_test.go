package trees

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// sprout adds a random subtree. Its thresholds are few, so that rows often lie on them.
func (t *tree) sprout(r *rand.Rand, features, depth int) int32 {
	at := int32(len(*t))
	n := node{value: float32(r.NormFloat64()), cover: float32(math.Exp(3 * r.NormFloat64()))}
	*t = append(*t, n)
	if depth > 0 && r.IntN(4) > 0 {
		n.feature, n.value, n.missingLeft = r.Int32N(int32(features)), float32(r.IntN(4)), r.IntN(2) == 0
		n.left, n.right = t.sprout(r, features, depth-1), t.sprout(r, features, depth-1)
		n.cover = (*t)[n.left].cover + (*t)[n.right].cover
	}
	(*t)[at] = n
	return at
}

// given is the value expected when only the features in the set are known.
func (t tree) given(row []float32, known uint, at int32) float64 {
	n := t[at]
	if n.leaf() {
		return float64(n.value)
	}
	l, r := float64(t[n.left].cover), float64(t[n.right].cover)
	if known>>n.feature&1 == 0 {
		return (l*t.given(row, known, n.left) + r*t.given(row, known, n.right)) / (l + r)
	}
	taken, _ := n.branches(row)
	return t.given(row, known, taken)
}

func TestSHAPIsTheShapleyValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		features := 1 + r.IntN(8)
		forest := make([]tree, 1+r.IntN(3))
		for i := range forest {
			forest[i].sprout(r, features, r.IntN(10))
		}
		row := make([]float32, features)
		for f := range row {
			row[f] = []float32{0, 1, 2, 3, nan}[r.IntN(5)]
		}

		worth := make([]float64, 1<<features)
		for known := range worth {
			worth[known] = math.Log(0.25 / 0.75)
			for _, tree := range forest {
				worth[known] += tree.given(row, uint(known), 0)
			}
		}
		factorial := func(n int) float64 { return math.Gamma(float64(n + 1)) }
		want := make([]float64, features)
		for f := range features {
			for known := range worth {
				if size := bits.OnesCount(uint(known)); known>>f&1 == 0 {
					want[f] += factorial(size) * factorial(features-size-1) / factorial(features) * (worth[known|1<<f] - worth[known])
				}
			}
		}
		want = append(want, worth[0], worth[len(worth)-1])

		e := newModel(make([]string, features), 0.25, forest).Explain(row)
		if got := slices.Concat(e.Contributions, []float64{e.Base, e.Margin}); !near(got, want, 1e-9) {
			t.Fatalf("SHAP, base and margin are %v, want %v", got, want)
		}
	})
}

// chain is a tree in which each feature is a level deeper than the last.
func chain(depth int) *Model {
	var t tree
	var names []string
	for f := range int32(depth) {
		t = append(t, node{left: 2*f + 1, right: 2*f + 2, feature: f, value: 1, cover: float32(depth+1) - float32(f)}, node{value: float32(f % 3), cover: 1})
		names = append(names, string('一'+f))
	}
	return newModel(names, 0.5, []tree{append(t, node{value: 7, cover: 1})})
}

func TestSHAPAddsUpInTheDeepestTree(t *testing.T) {
	row := make([]float32, maxDepth)
	for f := range row {
		row[f] = 2
	}
	e := chain(maxDepth).Explain(row)
	sum := e.Base
	for _, v := range e.Contributions {
		sum += v
	}
	if e.Margin != 7 || !(math.Abs(sum-7) < 1e-9) {
		t.Errorf("the margin is %v and the sum %v, want 7", e.Margin, sum)
	}
}

// The example is from Mekki et al., "XAI-Enabled Fine Granular Vertical Resources Autoscaler".
func TestThePapersExamplePicksCPU(t *testing.T) {
	names := []string{"ram_limit", "ram_usage", "ram_share", "cpu_limit", "cpu_usage", "cpu_share"}
	var stumps []tree
	for f, value := range []float32{-1.81, 0.99, -0.38, -0.13, 0.71, -2.56} {
		// There a violation is the label 0, and here it is 1.
		stumps = append(stumps, tree{{left: 1, right: 2, feature: int32(f), value: 1, cover: 2}, {value: -value, cover: 1}, {value: value, cover: 1}})
	}
	m, memory, cpu := newModel(names, 0.5, stumps), []int{0, 1, 2}, []int{3, 4, 5}
	e := m.Explain(make([]float32, 6))
	c := e.Contributions
	if sums := []float64{c[0] + c[1] + c[2], c[3] + c[4] + c[5]}; !near(sums, []float64{1.2, 1.98}, 1e-6) || e.Strongest(memory, cpu) != 1 {
		t.Errorf("memory and CPU push by %v, and group %d is picked", sums, e.Strongest(memory, cpu))
	}
	if m.Explain([]float32{0, 0, 0, 1, 1, 1}).Strongest(memory, cpu) != 0 {
		t.Error("CPU is picked although it pushes away from a violation")
	}
}
