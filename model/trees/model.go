// Package trees learns gradient-boosted trees for a yes-or-no label, explains
// their predictions with exact SHAP values, and stores them as XGBoost JSON.
//
// Values are float32, as in XGBoost, so that a row on a threshold takes the
// same branch in both. NaN is a missing value.
package trees

import (
	"fmt"
	"math"
	"slices"
)

// The limits on any model, trained or loaded.
const (
	maxFeatures = 1000
	MaxTrees    = 10_000
	maxDepth    = 256
)

// Model is a sum of trees. It never changes, so it may be shared.
type Model struct {
	features []string
	// prior is the probability that the trees start from.
	prior float32
	trees []tree
	// expected is the mean margin over the rows that the model learned from.
	expected float64
	rule     []abscissa
	depth    int
}

// tree has its root first, and each node before its children.
type tree []node

type node struct {
	// left is 0 in a leaf, since the root is nobody's child.
	left, right int32
	feature     int32
	// value is a leaf's term of the margin. In a split, what is below it goes left.
	value       float32
	missingLeft bool
	// cover is the weight of the training rows that came here.
	cover float32
	// weight and gain are only kept for XGBoost, which ranks features by them.
	weight, gain float32
}

func (n *node) leaf() bool { return n.left == 0 }

// branches returns the child that a row goes to, and the other one.
func (n *node) branches(row []float32) (taken, other int32) {
	if v := row[n.feature]; v < n.value || n.missingLeft && missing(v) {
		return n.left, n.right
	}
	return n.right, n.left
}

func missing(v float32) bool { return math.IsNaN(float64(v)) }

func newModel(features []string, prior float32, trees []tree) *Model {
	m := &Model{features: slices.Clone(features), prior: prior, trees: trees, expected: logit(prior)}
	for _, t := range trees {
		mean, depth := t.survey(0)
		m.expected, m.depth = m.expected+mean, max(m.depth, depth)
	}
	m.rule = gaussLegendre((min(m.depth, len(features)) + 1) / 2)
	return m
}

// survey returns the mean of the leaves under a node, by cover, and their greatest depth.
func (t tree) survey(at int32) (mean float64, depth int) {
	n := &t[at]
	if n.leaf() {
		return float64(n.value), 0
	}
	left, leftDepth := t.survey(n.left)
	right, rightDepth := t.survey(n.right)
	l, r := float64(t[n.left].cover), float64(t[n.right].cover)
	return (l*left + r*right) / (l + r), 1 + max(leftDepth, rightDepth)
}

// Features names the values of a row, in order.
func (m *Model) Features() []string { return slices.Clone(m.features) }

// Margin returns the log-odds that a row's label is true. The row must have a
// value for each feature.
func (m *Model) Margin(row []float32) float64 {
	margin := logit(m.prior)
	for _, t := range m.trees {
		n := &t[0]
		for !n.leaf() {
			taken, _ := n.branches(row)
			n = &t[taken]
		}
		margin += float64(n.value)
	}
	return margin
}

// Probability converts a margin.
func Probability(margin float64) float64 { return 1 / (1 + math.Exp(-margin)) }

func logit(p float32) float64 { return math.Log(float64(p) / (1 - float64(p))) }

func checkFeatureCount(n int) error {
	if n < 1 || n > maxFeatures {
		return fmt.Errorf("there are %d features; want 1 to %d", n, maxFeatures)
	}
	return nil
}

func checkFeatures(names []string) error {
	if err := checkFeatureCount(len(names)); err != nil {
		return err
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("two features are called %.80q", name)
		}
	}
	return nil
}
