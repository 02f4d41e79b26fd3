package main

import (
	"encoding/csv"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/sheet"
	"trimtab/model"
	"trimtab/model/scaler"
)

func TestBarsGoBothWaysFromOneAxis(t *testing.T) {
	var p page
	writeBars(&p, &scaler.Prediction{Probability: 0.97, Contributions: []scaler.Contribution{
		{Feature: "idle"}, {Feature: "slo_ms", SHAP: -0.5}, {Feature: "throttled", Value: model.Some[float32](0.8), SHAP: 2},
	}})
	const want = `The model gave a miss a chance of 97%. Bars to the right push towards one.
  FEATURE    VALUE  SHAP
  throttled  0.80   +2.00       │████████████████████
  slo_ms     -      -0.50  █████│
`
	if p.text.String() != want {
		t.Errorf("got\n%s", &p.text)
	}
	writeBars(&p, &scaler.Prediction{}) // a model with no splits has nothing to draw
}

func TestExportedWindowsKeepNamesAsTextAndValuesExact(t *testing.T) {
	names := map[string]string{"web": "web", "=1+1": "'=1+1", "\t@x": "'@x", "-2": "'-2", "a,\"b\"\nc": `a,"b" c`}
	row := scaler.Row{0.1, float32(math.NaN()), 1e-7, 123456.79}
	for name, want := range names {
		var out strings.Builder
		must(t, writeWindows(&out, api.Windows{Features: scaler.Features(), Windows: []scaler.Example{{Time: time.Now(), Service: name, Values: row, Violation: true}}}))
		cells, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		must(t, err)
		table, err := sheet.Parse([]byte(out.String()), sheet.Request{Columns: append(scaler.Features(), "violation")})
		must(t, err)
		same := func(a, b float32) bool { return a == b || math.IsNaN(float64(a)) && math.IsNaN(float64(b)) }
		if cells[1][1] != want || !slices.EqualFunc(table.Rows[0], append(row[:], 1), same) {
			t.Errorf("%q came back as %q, %v", name, cells[1][1], table.Rows)
		}
	}
}
