package main

import (
	"math"
	"slices"
	"testing"

	"trimtab/model/trees"
	"trimtab/test/testenv"
)

func TestTreesReproduceThePapersTable(t *testing.T) {
	// Accuracy, precision and recall of XGBoost 1.7.4. On the web server's later rows it predicts no violation.
	want := map[string][3]float64{
		"python-web-server, every fifth": {0.934, 0.761, 0.733},
		"python-web-server, last 20%":    {0.744, math.NaN(), 0},
		"amf, every fifth":               {0.987, 0.955, 0.947},
		"amf, last 20%":                  {0.986, 0.954, 0.950},
	}
	// Precision and recall rest on a few hundred rows, and move by 0.02 with how equal splits are chosen.
	within := [3]float64{0.01, 0.04, 0.04}
	splits, err := readLatencySplits(testenv.Data(t, "latency"))
	if err != nil || len(splits) != len(want) {
		t.Fatalf("got %d splits, %v", len(splits), err)
	}
	for _, split := range splits {
		m, err := trees.Train(split.Train, trees.DefaultOptions())
		if err != nil {
			t.Fatal(err)
		}
		c := confusionOf(split.Test, explainAll(m, split.Test))
		for i, got := range []float64{c.accuracy(), c.precision(), c.recall()} {
			if want := want[split.name][i]; math.Abs(got-want) > within[i] || math.IsNaN(got) != math.IsNaN(want) {
				t.Errorf("%s: got %.3f, want %.3f, from %+v", split.name, got, want, c)
			}
		}
		if c.Predicted > 0 && c.Misblamed == 0 {
			t.Errorf("%s: the paper's rule never blames spare memory, as it does with XGBoost", split.name)
		}
	}
}

func TestTreesAreJudgedOnTheirWorstSplit(t *testing.T) {
	run := func(training, explaining float64, caught int) treesRun {
		return treesRun{training, explaining, confusion{Rows: 1000, Violations: 100, Predicted: 100, Caught: caught}}
	}
	theirs := run(1, 1, 90)
	for pair, met := range map[treesPair]bool{
		{Ours: run(1.5, 1, 89), XGBoost: theirs, Difference: 1e-4}:   true,
		{Ours: run(1.6, 1.1, 87), XGBoost: theirs, Difference: 2e-4}: false,
	} {
		r := boosting{}.report([]latencySplit{{name: "judged"}, {name: "easy"}},
			map[string][]treesPair{"judged": {pair}, "easy": {{Ours: run(0.1, 0.1, 99), XGBoost: theirs}}})
		if slices.ContainsFunc(r.targets, func(t target) bool { return t.met != met }) {
			t.Errorf("want every verdict %t:%s", met, r.markdown("trees"))
		}
	}
}
