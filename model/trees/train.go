package trees

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Data is what a model learns from.
type Data struct {
	Features []string
	Rows     [][]float32
	Labels   []bool
}

// Trend is a monotonic constraint: the only direction in which the margin may move as a feature grows.
type Trend int8

// The trends.
const (
	Decreasing Trend = iota - 1
	Free
	Increasing
)

// MaxTrainedDepth bounds the histograms held at once, one for each level.
const MaxTrainedDepth = 16

// Options are the settings of training. XGBoost's names are in brackets.
type Options struct {
	Trees int
	Depth int
	// Rate scales each tree (eta).
	Rate float64
	// L2 draws the leaves towards zero (lambda).
	L2 float64
	// MinGain is what a split must gain (gamma).
	MinGain float64
	// MinCover is the least weight of rows in a leaf (min_child_weight).
	MinCover float64
	// Trends is empty, or has one for each feature (monotone_constraints).
	Trends []Trend
}

// DefaultOptions are those of XGBoost's classifier.
func DefaultOptions() Options { return Options{Trees: 100, Depth: 6, Rate: 0.3, L2: 1, MinCover: 1} }

func (o Options) check(features int) error {
	switch {
	case o.Trees < 1 || o.Trees > MaxTrees:
		return fmt.Errorf("%d trees were asked for; want 1 to %d", o.Trees, MaxTrees)
	case o.Depth < 1 || o.Depth > MaxTrainedDepth:
		return fmt.Errorf("the depth is %d; want 1 to %d", o.Depth, MaxTrainedDepth)
	case !(o.Rate > 0 && o.Rate <= 1):
		return fmt.Errorf("the rate is %v; want above 0, and at most 1", o.Rate)
	case !(min(o.L2, o.MinGain, o.MinCover) >= 0):
		return errors.New("L2, the least gain and the least cover must be 0 or more")
	case len(o.Trends) != 0 && len(o.Trends) != features:
		return fmt.Errorf("there are %d trends for %d features", len(o.Trends), features)
	}
	return nil
}

func (d Data) check() error {
	switch {
	case len(d.Rows) != len(d.Labels):
		return fmt.Errorf("there are %d labels for %d rows", len(d.Labels), len(d.Rows))
	case len(d.Rows) == 0:
		return errors.New("there are no rows to learn from")
	case !slices.Contains(d.Labels, !d.Labels[0]):
		return fmt.Errorf("every label is %t; a model needs rows of both kinds", d.Labels[0])
	}
	for i, row := range d.Rows {
		if len(row) != len(d.Features) {
			return fmt.Errorf("row %d has %d values for %d features", i+1, len(row), len(d.Features))
		}
		if f := slices.IndexFunc(row, func(v float32) bool { return math.IsInf(float64(v), 0) }); f >= 0 {
			return fmt.Errorf("row %d: %.80q is infinite", i+1, d.Features[f])
		}
	}
	return checkFeatures(d.Features)
}

// Train fits trees to the logistic loss. The order of the rows and of the features does not matter.
func Train(d Data, o Options) (*Model, error) {
	if err := errors.Join(d.check(), o.check(len(d.Features))); err != nil {
		return nil, err
	}
	if len(o.Trends) == 0 {
		o.Trends = make([]Trend, len(d.Features))
	}
	g := newGrower(d, o)
	trees := make([]tree, o.Trees)
	for i := range trees {
		trees[i] = g.next(d.Labels)
	}
	return newModel(d.Features, 0.5, trees), nil
}
