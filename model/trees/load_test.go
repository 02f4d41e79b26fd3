package trees

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

// edits are changes to the sample file, and why each is refused, if it is.
var edits = []struct{ from, to, reason string }{
	{"", "", ""},
	{`"5E-1"`, `"[5E-1]"`, ""},
	{`[1, 0, 0, 0, 0]`, `[true, false, false, false, false]`, ""},
	{`"split_type": [0, 0, 0, 0, 0],`, "", ""},

	{`{"learner"`, `{L`, "not XGBoost JSON"},
	{`[1, 7, 4]}`, `[1, 7`, "not XGBoost JSON"},
	{`"learner"`, `"other"`, "not an XGBoost model"},
	{`binary:logistic`, `rank:pairwise`, `objective is "rank:pairwise"`},
	{`"num_target": "1"`, `"num_target": "2"`, "several outputs"},
	{`"tree_info": [0]`, `"tree_info": [1]`, "several outputs"},
	{`"5", "size_leaf_vector": "0"`, `"5", "size_leaf_vector": "2"`, "several outputs"},
	{`"split_type": [0`, `"split_type": [1`, "categorical"},
	{`[0.8`, `[NaN`, "categorical"},
	{`[0.8`, `[null`, "not a number"},
	{`[0.8`, `[1e39`, "not a number"},
	{`"default_left": [1`, `"default_left": [2`, "neither 0 nor 1"},
	{`"5E-1"`, `"1"`, "base_score"},
	{`"5E-1"`, `"NaN"`, "base_score"},
	{`"num_trees": "1"`, `"num_trees": "2"`, "num_trees"},
	{`"2", "num_target"`, `"2000000000", "num_target"`, "want 1 to 1000"},
	{`"2", "num_target"`, `"", "num_target"`, "num_feature"},
	{`"cpu", `, ``, "1 names for 2"},
	{`"cpu"`, `"memory"`, "two features"},
	{`[1, -1, 3, -1, -1]`, `[]`, "no nodes"},
	{`[8.0, `, `[`, "length"},
	{`[1, -1, 3,`, `[1, -1, 0,`, "node 2: its child 0 is reached twice, by a cycle"},
	{`[1, -1, 3,`, `[1, -1, 2,`, "cycle"},
	{`[1, -1, 3,`, `[1, -1, 1,`, "two parents"},
	{`[1, -1, 3,`, `[1, -1, 5,`, "does not exist"},
	{`[1, -1, 3,`, `[1, -1, -1,`, "does not exist"},
	{`[0, 0, 1, 0, 0]`, `[0, 0, 2, 0, 0]`, "feature 2"},
	{`[0, 0, 1, 0, 0]`, `[0, 0, -1, 0, 0]`, "feature -1"},
	{`2.0, 2.0]`, `4.0, 0.0]`, "no sum_hessian"},
	{`2.0, 2.0]`, `2.0, 3.0]`, "add up to 5"},
}

func edited(t testing.TB, from, to string) []byte {
	data, err := os.ReadFile("testdata/model-1.7.json")
	if err != nil || !strings.Contains(string(data), from) {
		t.Fatalf("the sample lacks %s (%v)", from, err)
	}
	return []byte(strings.Replace(string(data), from, to, 1))
}

func TestLoad(t *testing.T) {
	for _, edit := range edits {
		m, err := Load(edited(t, edit.from, edit.to))
		if (err == nil) != (edit.reason == "") || err != nil && !strings.Contains(err.Error(), edit.reason) {
			t.Errorf("with %s: got %v, want %q", edit.to, err, edit.reason)
		} else if err == nil {
			e := m.Explain([]float32{0.8, nan})
			if got := slices.Concat(e.Contributions, []float64{e.Base, e.Margin, m.Margin([]float32{nan, 0})}); !near(got, []float64{2.25, 0.75, 0, 3, -2}, 1e-12) {
				t.Errorf("with %s: got %v", edit.to, got)
			}
		}
	}
}

func TestLoadKeepsToItsLimits(t *testing.T) {
	forest := func(trees int) *Model {
		m := chain(1)
		for len(m.trees) < trees {
			m.trees = append(m.trees, tree{{}})
		}
		return m
	}
	for m, allowed := range map[*Model]bool{chain(maxDepth): true, chain(maxDepth + 1): false, forest(MaxTrees): true, forest(MaxTrees + 1): false, forest(2 * MaxTrees): false} {
		if _, err := Load([]byte(saved(t, m))); (err == nil) != allowed || err != nil && !strings.Contains(err.Error(), "limit") {
			t.Errorf("%d trees of depth %d: got %v", len(m.trees), m.depth, err)
		}
	}
}

// FuzzLoad holds that whatever loads has finite explanations, and loads again once saved.
func FuzzLoad(f *testing.F) {
	for _, edit := range edits {
		f.Add(edited(f, edit.from, edit.to))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Load(data)
		if err != nil {
			return
		}
		again, err := Load([]byte(saved(t, m)))
		must(t, err)
		row := make([]float32, len(m.features))
		e := m.Explain(row)
		for _, v := range append(e.Contributions, e.Base, e.Margin) {
			if math.IsNaN(v) || math.IsInf(v, 0) || again.Margin(row) != e.Margin {
				t.Fatalf("got %v, and the margin %v once saved", e, again.Margin(row))
			}
		}
	})
}
