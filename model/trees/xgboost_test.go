package trees

import (
	"bytes"
	"encoding/json"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"trimtab/test/testenv"
)

// python is Debian's, for which python3-xgboost is installed.
const python = "/usr/bin/python3"

// job has XGBoost load Model, or else train one with Settings, and apply it to the data.
type job struct {
	Model, Settings string
	Features, Types []string
	// Bits carry NaN, which JSON's numbers cannot.
	Bits   [][]uint32
	Labels []bool
}

type result struct {
	Model         string
	Margins, SHAP []float64
}

func jobOn(d Data, model, settings string) job {
	j := job{Model: model, Settings: settings, Features: d.Features, Labels: d.Labels}
	for _, row := range d.Rows {
		var bits []uint32
		for _, v := range row {
			bits = append(bits, math.Float32bits(v))
		}
		j.Bits = append(j.Bits, bits)
	}
	return j
}

func askXGBoost(t *testing.T, jobs []job) []result {
	t.Helper()
	if exec.Command(python, "-c", "import xgboost").Run() != nil {
		testenv.Skip(t, "needs python3-xgboost")
	}
	input, err := json.Marshal(jobs)
	must(t, err)
	command := exec.Command(python, "testdata/peer.py")
	command.Stdin, command.Stderr = bytes.NewReader(input), t.Output()
	output, err := command.Output()
	must(t, err)
	var results []result
	must(t, json.Unmarshal(output, &results))
	if len(results) != len(jobs) {
		t.Fatalf("got %d results for %d jobs", len(results), len(jobs))
	}
	return results
}

func agree(t *testing.T, name string, m *Model, d Data, theirs result) {
	t.Helper()
	width := len(d.Features) + 1
	for i, row := range d.Rows {
		e := m.Explain(row)
		got := slices.Concat(e.Contributions, []float64{e.Base, e.Margin})
		want := slices.Concat(theirs.SHAP[i*width:][:width], theirs.Margins[i:i+1])
		if !near(got, want, 1e-4) {
			t.Fatalf("%s, row %v: SHAP, base and margin are %v here and %v in XGBoost", name, row, got, want)
		}
	}
}

func TestXGBoostsModelsLoadHere(t *testing.T) {
	d := sample(1, 500)
	var jobs []job
	for _, settings := range []string{
		`{"tree_method": "hist"}`,
		`{"tree_method": "exact", "gamma": 2}`, // pruning leaves dead nodes
		`{"tree_method": "approx", "base_score": 0.13, "scale_pos_weight": 3, "alpha": 1}`,
		`{"tree_method": "hist", "grow_policy": "lossguide", "max_depth": 0, "max_leaves": 60, "min_child_weight": 0.1}`,
		`{"tree_method": "hist", "num_parallel_tree": 3, "subsample": 0.7, "monotone_constraints": "(1,-1,0,0,0)"}`,
		`{"gamma": 1000}`, // only leaves
	} {
		jobs = append(jobs, jobOn(d, "", settings))
	}
	jobs[0].Features = nil

	var again []job
	for i, theirs := range askXGBoost(t, jobs) {
		m, err := Load([]byte(theirs.Model))
		must(t, err)
		agree(t, jobs[i].Settings, m, d, theirs)
		if i == 0 && m.Features()[4] != "f4" || i > 0 && !slices.Equal(m.Features(), d.Features) {
			t.Errorf("%s: the features are %q", jobs[i].Settings, m.Features())
		}
		if i > 0 {
			again = append(again, jobOn(d, saved(t, m), ""))
		}
	}
	savedModelsAgree(t, d, again)
}

func TestOurModelsLoadInXGBoost(t *testing.T) {
	// The unseen rows have missing values where the training rows had none.
	seen, unseen := sample(2, 500), sample(3, 200)
	for i, row := range unseen.Rows {
		row[i%len(row)] = nan
	}
	d := Data{seen.Features, slices.Concat(seen.Rows, unseen.Rows), slices.Concat(seen.Labels, unseen.Labels)}
	var jobs []job
	for _, o := range []Options{
		DefaultOptions(),
		{Trees: 10, Depth: MaxTrainedDepth, Rate: 0.5, L2: 0.1},
		{Trees: 30, Depth: 4, Rate: 1, L2: 1, Trends: []Trend{Increasing, Decreasing, Increasing, Free, Decreasing}},
		{Trees: 2, Depth: 1, Rate: 1, MinGain: 1e6},
	} {
		m, err := Train(seen, o)
		must(t, err)
		jobs = append(jobs, jobOn(d, saved(t, m), ""))
	}
	savedModelsAgree(t, d, jobs)
}

func savedModelsAgree(t *testing.T, d Data, jobs []job) {
	t.Helper()
	for i, theirs := range askXGBoost(t, jobs) {
		m, err := Load([]byte(jobs[i].Model))
		must(t, err)
		agree(t, "a saved model", m, d, theirs)
	}
}

func TestOtherKindsOfXGBoostModelAreRefused(t *testing.T) {
	d := Data{Features: []string{"kind"}}
	for i := range 60 {
		d.Rows, d.Labels = append(d.Rows, []float32{float32(i % 6)}), append(d.Labels, i%2 == 0)
	}
	var jobs []job
	var reasons []string
	for reason, settings := range map[string]string{
		"reg:squarederror": `{"objective": "reg:squarederror"}`,
		"binary:hinge":     `{"objective": "binary:hinge"}`,
		"multi-class":      `{"objective": "multi:softprob", "num_class": 3}`,
		"dart":             `{"booster": "dart"}`,
		"gblinear":         `{"booster": "gblinear"}`,
		"categorical":      `{"tree_method": "hist"}`,
	} {
		j := jobOn(d, "", settings)
		if reason == "categorical" {
			j.Types = []string{"c"}
		}
		jobs, reasons = append(jobs, j), append(reasons, reason)
	}
	for i, theirs := range askXGBoost(t, jobs) {
		if _, err := Load([]byte(theirs.Model)); err == nil || !strings.Contains(err.Error(), reasons[i]) {
			t.Errorf("%s: got %v", reasons[i], err)
		}
	}
}
