package trees

import (
	"math"
	"slices"
)

// Explanation divides a margin among the features: Base and Contributions add up to it.
type Explanation struct {
	Margin float64
	// Base is the margin expected when nothing is known of a row.
	Base float64
	// Contributions are the SHAP values, in the order of the model's features.
	Contributions []float64
}

// Strongest returns which group of features, taken together, pushes hardest
// towards a true label. The first wins a tie.
func (e Explanation) Strongest(groups ...[]int) int {
	strongest, most := 0, math.Inf(-1)
	for i, group := range groups {
		push := 0.0
		for _, feature := range group {
			push += e.Contributions[feature]
		}
		if push > most {
			strongest, most = i, push
		}
	}
	return strongest
}

// Explain returns a row's exact SHAP values. As in XGBoost, a feature that is
// left out follows both branches, in proportion to their cover.
//
// A Shapley value is also the mean, over t from 0 to 1, of what a feature adds
// when each other one is known with probability t. For a tree that is a
// polynomial in t, of a degree below its depth, so a few points give the mean
// exactly and one walk of the tree serves every feature.
func (m *Model) Explain(row []float32) Explanation {
	points := len(m.rule)
	w := walk{
		row: row, rule: m.rule,
		lift:          slices.Repeat([]float64{1}, len(m.features)),
		contributions: make([]float64, len(m.features)),
	}
	levels := make([]term, (m.depth+1)*points)
	for i, a := range m.rule {
		levels[i].reach = a.weight
	}
	for _, t := range m.trees {
		w.tree = t
		if !t[0].leaf() {
			w.visit(&t[0], levels)
		}
	}
	return Explanation{Margin: m.Margin(row), Base: m.expected, Contributions: w.contributions}
}

type walk struct {
	tree tree
	row  []float32
	rule []abscissa
	// lift is, for each feature, how many times likelier the path so far is when
	// that feature is known: 0 once the path has gone against the row.
	lift          []float64
	contributions []float64
}

// term is one node's state at one point of the rule.
type term struct {
	// reach is the probability of coming to the node, times the point's weight.
	reach float64
	// sum is reach × value over the leaves below.
	sum float64
}

// visit takes a split's reach in the first terms of levels, and leaves its sum there.
func (w *walk) visit(n *node, levels []term) {
	rule := w.rule
	own, deeper := levels[:len(rule)], levels[len(rule):]
	below := deeper[:len(rule)]
	for i := range own {
		own[i].sum = 0
	}
	taken, other := n.branches(w.row)
	perCover := 1 / (float64(w.tree[taken].cover) + float64(w.tree[other].cover))
	before := w.lift[n.feature]
	for _, at := range [2]int32{taken, other} {
		child := &w.tree[at]
		share, after := float64(child.cover)*perCover, 0.0
		if at == taken {
			after = before / share
		}
		// A feature may split twice on a path: its new factor replaces the old.
		for i, a := range rule {
			below[i].reach = own[i].reach * share * a.factor(after) / a.factor(before)
			below[i].sum = below[i].reach * float64(child.value)
		}
		if !child.leaf() {
			w.lift[n.feature] = after
			w.visit(child, deeper)
		}
		added := 0.0
		for i, a := range rule {
			own[i].sum += below[i].sum
			added += below[i].sum / (a.factor(after) * a.factor(before))
		}
		w.contributions[n.feature] += added * (after - before)
	}
	w.lift[n.feature] = before
}

// abscissa is a point of a rule for integrating from 0 to 1.
type abscissa struct{ t, weight float64 }

// factor is the mean lift of a feature that is known with probability t.
func (a abscissa) factor(lift float64) float64 { return 1 + (lift-1)*a.t }

// gaussLegendre returns the n points that integrate any polynomial of a degree below 2n.
func gaussLegendre(n int) []abscissa {
	const newtonSteps = 8 // each doubles the correct digits
	rule := make([]abscissa, n)
	for i := range rule {
		x, slope := math.Cos(math.Pi*(float64(i)+0.75)/(float64(n)+0.5)), 0.0
		for range newtonSteps {
			p, previous := 1.0, 0.0
			for k := 1.0; k <= float64(n); k++ {
				p, previous = ((2*k-1)*x*p-(k-1)*previous)/k, p
			}
			slope = float64(n) * (x*p - previous) / (x*x - 1)
			x -= p / slope
		}
		rule[i] = abscissa{(1 + x) / 2, 1 / ((1 - x*x) * slope * slope)}
	}
	return rule
}
