package trees

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// coverSlack is how far rounding may take two children's cover from their
// parent's, as a share of the root's, from which XGBoost subtracts to find them.
const coverSlack = 1e-4

var errCategorical = errors.New("categorical splits are not supported; give the categories as numbers or as columns of 0 and 1")

// Load reads XGBoost JSON. It refuses, with the reason, a model that it could
// not evaluate exactly. Features with no names are called f0, f1 and so on.
func Load(data []byte) (*Model, error) {
	// A tree is two objects. Counting them first keeps a wrong file from filling the memory.
	if bytes.Count(data, []byte("{")) > 3*MaxTrees {
		return nil, fmt.Errorf("it is not a model, or is past the limit of %d trees", MaxTrees)
	}
	var d document
	if err := json.Unmarshal(data, &d); err != nil {
		// XGBoost writes a bare NaN, which is not JSON, as a categorical split's threshold.
		if bad, ok := errors.AsType[*json.SyntaxError](err); ok && bad.Offset > 0 && bytes.HasPrefix(data[bad.Offset-1:], []byte("NaN")) {
			return nil, fmt.Errorf("it holds NaN, so it is damaged or categorical: %w", errCategorical)
		}
		return nil, fmt.Errorf("not XGBoost JSON, which save_model writes to a name that ends in .json: %w", err)
	}
	if err := d.checkKind(); err != nil {
		return nil, err
	}
	features, err := d.features()
	if err != nil {
		return nil, err
	}
	// From version 3.1 this is a list, with a number for each output.
	prior, err := strconv.ParseFloat(strings.Trim(d.Learner.Param.BaseScore, "[]"), 32)
	if err != nil || !(prior > 0 && prior < 1) {
		return nil, fmt.Errorf("base_score is %.40q; want one probability between 0 and 1", d.Learner.Param.BaseScore)
	}
	stored := d.Learner.Booster.Model.Trees
	trees := make([]tree, len(stored))
	for i := range stored {
		if trees[i], err = stored[i].load(len(features)); err != nil {
			return nil, fmt.Errorf("tree %d: %w", i, err)
		}
	}
	return newModel(features, float32(prior), trees), nil
}

func several(count string) bool { return count != "" && count != "0" && count != "1" }

func (d *document) checkKind() error {
	l, forest := &d.Learner, &d.Learner.Booster.Model
	switch {
	case l.Booster.Name == "":
		return errors.New("not an XGBoost model: it has no learner.gradient_booster.name")
	case l.Booster.Name != booster:
		return fmt.Errorf("the booster is %.40q; only %s is supported", l.Booster.Name, booster)
	case several(l.Param.Classes):
		return fmt.Errorf("multi-class models (%.40q) are not supported; only %s is", l.Objective.Name, objective)
	case l.Objective.Name != objective:
		return fmt.Errorf("the objective is %.40q; only %s is supported", l.Objective.Name, objective)
	case several(l.Param.Targets) || slices.ContainsFunc(forest.Outputs, func(output int32) bool { return output != 0 }):
		return errors.New("models with several outputs are not supported")
	case len(forest.Trees) > MaxTrees:
		return fmt.Errorf("it has %d trees, and the limit is %d", len(forest.Trees), MaxTrees)
	case forest.Param.Trees != strconv.Itoa(len(forest.Trees)):
		return fmt.Errorf("num_trees is %.20q, but there are %d", forest.Param.Trees, len(forest.Trees))
	}
	return nil
}

func (d *document) features() ([]string, error) {
	count, err := strconv.Atoi(d.Learner.Param.Features)
	if err != nil {
		return nil, fmt.Errorf("num_feature is %.20q; want a count", d.Learner.Param.Features)
	}
	if err := checkFeatureCount(count); err != nil {
		return nil, err
	}
	names := d.Learner.FeatureNames
	if len(names) == 0 {
		for i := range count {
			names = append(names, "f"+strconv.Itoa(i))
		}
	}
	if len(names) != count {
		return nil, fmt.Errorf("there are %d names for %d features", len(names), count)
	}
	return names, checkFeatures(names)
}

func (s *storedTree) load(features int) (tree, error) {
	nodes := len(s.Left)
	lengths := []int{len(s.Right), len(s.Features), len(s.Values), len(s.MissingLeft), len(s.Covers), len(s.Weights), len(s.Gains)}
	switch {
	case slices.Contains(s.Categorical, true):
		return nil, errCategorical
	case several(s.Param.LeafVector):
		return nil, errors.New("leaves with several outputs are not supported")
	case nodes == 0:
		return nil, errors.New("it has no nodes")
	case slices.Min(lengths) != nodes || slices.Max(lengths) != nodes || s.Param.Nodes != strconv.Itoa(nodes):
		return nil, fmt.Errorf("num_nodes is %.20q, but not all of its arrays have that length", s.Param.Nodes)
	}

	// Only what the root leads to is taken, since pruning leaves dead nodes behind.
	type origin struct{ at, depth int32 }
	var t tree
	seen := make([]bool, nodes)
	seen[0] = true
	for queue := []origin{{}}; len(t) < len(queue); {
		at, depth := queue[len(t)].at, queue[len(t)].depth
		n := node{value: float32(s.Values[at]), cover: float32(s.Covers[at]), weight: float32(s.Weights[at]), gain: float32(s.Gains[at])}
		if s.Left[at] != noChild || s.Right[at] != noChild {
			if depth == maxDepth {
				return nil, fmt.Errorf("it is deeper than the limit of %d", maxDepth)
			}
			if err := s.checkSplit(at, features, seen); err != nil {
				return nil, fmt.Errorf("node %d: %w", at, err)
			}
			n.left, n.right = int32(len(queue)), int32(len(queue)+1)
			n.feature, n.missingLeft = int32(s.Features[at]), bool(s.MissingLeft[at])
			queue = append(queue, origin{s.Left[at], depth + 1}, origin{s.Right[at], depth + 1})
		}
		t = append(t, n)
	}
	return t, nil
}

// checkSplit marks the children as seen.
func (s *storedTree) checkSplit(at int32, features int, seen []bool) error {
	if f := s.Features[at]; f < 0 || f >= int64(features) {
		return fmt.Errorf("it splits on feature %d, and there are %d", f, features)
	}
	cover := 0.0
	for _, child := range []int32{s.Left[at], s.Right[at]} {
		switch {
		case child < 0 || int(child) >= len(seen):
			return fmt.Errorf("its child %d does not exist", child)
		case seen[child]:
			return fmt.Errorf("its child %d is reached twice, by a cycle or from two parents", child)
		case s.Covers[child] <= 0:
			return fmt.Errorf("its child %d has no sum_hessian, which SHAP values need", child)
		}
		seen[child], cover = true, cover+float64(s.Covers[child])
	}
	if own := float64(s.Covers[at]); math.Abs(cover-own) > coverSlack*float64(s.Covers[0]) || cover > 2*own {
		return fmt.Errorf("its sum_hessian is %g, but its children's add up to %g", own, cover)
	}
	return nil
}
