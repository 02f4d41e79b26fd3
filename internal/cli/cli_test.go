package cli

import (
	"encoding/csv"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"trimtab/agent/journal"
	"trimtab/internal/api"
	"trimtab/internal/command/restore"
	"trimtab/internal/sheet"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/scaler"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestBarsGoBothWaysFromOneAxis(t *testing.T) {
	var p term.Page
	writeBars(&p, &diagnose.Prediction{Probability: 0.97, Contributions: []diagnose.Contribution{
		{Feature: "idle"}, {Feature: "slo_ms", SHAP: -0.5}, {Feature: "throttled", Value: model.Some[float32](0.8), SHAP: 2},
	}})
	const want = `The model gave a miss a chance of 97%. Bars to the right push towards one.
  FEATURE    VALUE  SHAP
  throttled  0.80   +2.00       │████████████████████
  slo_ms     -      -0.50  █████│
`
	if p.String() != want {
		t.Errorf("got\n%s", &p)
	}
	writeBars(&p, &diagnose.Prediction{}) // a model with no splits has nothing to draw
}

func TestExportedWindowsKeepNamesAsTextAndValuesExact(t *testing.T) {
	names := map[string]string{"web": "web", "=1+1": "'=1+1", "\t@x": "'@x", "-2": "'-2", "a,\"b\"\nc": `a,"b" c`}
	row := scaler.Row{0.1, float32(math.NaN()), 1e-7, 123456.79}
	for name, want := range names {
		var out strings.Builder
		must(t, PrintWindows(Output{Writer: &out}, api.Windows{Features: scaler.Features(), Windows: []scaler.Example{{Time: time.Now(), Service: name, Values: row, Violation: true}}}))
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

func TestRestoreFailsOnlyForWhatCouldHaveGoneBack(t *testing.T) {
	for code, fails := range map[model.ProblemCode]bool{model.ProblemOutgrown: false, model.ProblemWriteFailed: true, model.ProblemState: true} {
		containers := restore.Describe([]journal.Restoration{{Name: "web", Problems: []model.Problem{{Code: code, Message: "why"}}}})
		var p term.Page
		Restored(&p, restore.Result{Containers: containers})
		if err := restore.Incomplete(containers); (err != nil) != fails || p.String() != "Remains\n  web: why\n" {
			t.Errorf("%s gives %v and %q", code, err, p.String())
		}
	}
}

func TestNamesStayPlainText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func(name string) string {
			p := term.Page{Wide: true} // so that only a name could add a line
			Status(&p, api.Status{
				Nodes:      []api.Node{{Name: name}},
				Pauses:     []api.Pause{{Pause: model.Pause{Service: name}}},
				Containers: []api.Container{{Name: name, Problems: []model.Problem{{Message: name}}}},
			})
			return p.String()
		}
		got := text(strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"a", "%s", "\n", "\r", "\t", "\x1b[2J", "\u009b", "\x9b", "\xff", "\u202e"})).Draw(t, "name"), ""))
		if strings.Count(got, "\n") != strings.Count(text("web"), "\n") ||
			strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("%q", got)
		}
	})
}
