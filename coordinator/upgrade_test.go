package coordinator

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testenv"
)

// formatOne returns a copy of a state directory that a real daemon wrote, and moves a bubble's clock to just after.
func formatOne(t *testing.T) string {
	time.Sleep(time.Until(time.Date(2026, 12, 29, 16, 47, 0, 0, time.UTC)))
	return testenv.StateDir(t, "../testdata/state-v1")
}

// The agent's half of this directory is checked in agent/upgrade_test.go.
func TestAStateDirectoryOfFormat1OpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, formatOne(t))
		f.expectFormatOne("as it was written")
		f.restart().expectFormatOne("once it has been rewritten")
	})
}

func (f fixture) expectFormatOne(when string) {
	f.t.Helper()
	expect := func(part string, ok bool, got any) {
		f.t.Helper()
		if !ok {
			f.t.Errorf("%s, %s: got %+v", when, part, got)
		}
	}
	running := func(name string, cpu model.Cores) model.ContainerReport {
		declared := model.Declared{CPU: model.LimitOf(cpu), Memory: model.LimitOf(64 * model.MiB)}
		return model.ContainerReport{
			ID: name, Name: name, Service: name, ShortName: name, Managed: true, Declared: declared,
			Labels: model.Labels{Enable: true, SLO: model.Some(testSLO)}, Limits: model.Limits{CPU: declared.CPU, Memory: declared.Memory},
		}
	}
	expect("the store's problems", len(f.store.Problems()) == 0, f.store.Problems())

	p := f.exchange(model.Report{Node: "one", Containers: []model.ContainerReport{running("web", 0.05), running("db", 0.3)}})
	expect("the epoch", p.Epoch > 1798562749, p.Epoch)
	expect("the pauses", len(p.Pauses) == 1 && p.Pauses[0].Service == "starved" && !p.Pauses[0].Restore, p.Pauses)
	expect("the pin", p.For("db").Pin == model.Pin{CPU: model.Some[model.Cores](0.5)}, p.For("db"))
	expect("the baseline", p.For("web").Baseline.Or(0) == 0.17 && p.For("web").Scaling.CPU.Or(0) == 0.17, p.For("web"))

	history := f.actions(api.HistoryQuery{Limit: 100})
	var rules []model.Rule
	for _, a := range history {
		rules = append(rules, a.Rule)
	}
	expect("the history", slices.Equal(rules, []model.Rule{"label", "label", "label", "label", "step", "pin", "step"}) &&
		history[0].Summary == "memory 64 MiB → 96 MiB: trimtab.memory.min" && history[0].Node == "one", history)

	requests := f.profile().Requests
	expect("the profiles", len(requests) == 3 && requests[0].Name() == "web get /" && requests[0].Count == 472 &&
		slices.Equal(requests[0].Services(), []string{"db", "web"}) && requests[0].Latency.P50 == 14.626, requests)
	expect("the use", f.storedUses() == 5 && f.usage.Held("db") == 68751360 && f.advice("db").WatchedSeconds == 57, f.advice("db"))

	windows, standing := f.scaler.Windows(), f.scaler.Status(time.Now(), "web")
	missed := 0
	for _, w := range windows {
		if w.Violation {
			missed++
		}
	}
	expect("the windows", len(windows) == 108 && missed == 34, []int{len(windows), missed})
	expect("the latest step", standing.Step != nil && standing.Step.String() == "cpu 0.11 → 0.17", standing.Step)
	expect("the model", standing.Model.Trusted && standing.Model.F1.Or(0) == 1, standing.Model)
}
