package coordinator

import (
	"crypto/sha256"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/scaler"
)

// The first bytes of the scaler's keys, as they are on users' disks.
const windowKey, baselineKey, modelsKey = 'w', 'b', 'm'

// starve reports shop_web as throttled and late until it has a step.
func (f fixture) starve() model.ServicePolicy {
	f.t.Helper()
	for range 30 {
		time.Sleep(time.Second)
		report := starving()
		report.Spans = served("web", 5, time.Second)
		if p := f.exchange(report).Services["shop_web"]; p.Baseline.Known() {
			return p
		}
	}
	f.t.Fatal("no step came")
	return model.ServicePolicy{}
}

func starving() model.Report {
	report := shop()
	web := &report.Containers[0]
	web.Declared.CPU, web.Usage = web.Limits.CPU, model.Some(model.Usage{CPU: 0.5, Throttled: 0.6})
	report.Room = model.Some(model.Room{CPU: 2})
	return report
}

func TestAStepIsSavedAsItIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		p := f.starve()
		e, err := f.views.Explain("web")
		must(t, err)
		if p.Baseline != model.Some[model.Cores](0.8) || p.Scaling.CPU != p.Baseline || e.Cause != model.CauseCPU || e.Scaler.Step.Outcome != scaler.Pending {
			t.Fatalf("the policy is %+v, and the explanation %+v", p, e)
		}
		synctest.Wait()
		next := open(t, dirWith(t, readStore(t, f.dir))) // what a kill would leave
		windows, err := next.views.Windows("shop_web")
		must(t, err)
		if again := next.exchange(starving()).Services["shop_web"]; again.Baseline != p.Baseline || again.Scaling != p.Scaling || len(windows.Windows) != 2 {
			t.Errorf("after a crash the policy is %+v, with %d windows", again, len(windows.Windows))
		}
		if _, err := next.views.Windows("nobody"); err == nil {
			t.Error("an unknown service has windows")
		}
	})
}

func TestADamagedEntryOfTheScalersCostsOnlyItself(t *testing.T) {
	for _, key := range []store.Key{{windowKey}, {baselineKey}, {modelsKey}} {
		for _, damage := range []string{"{", `{"service": 1, "trusted": {"model": {}}}`} {
			synctest.Test(t, func(t *testing.T) {
				f := open(t, t.TempDir())
				f.starve()
				f.store.SaveEntries(store.Scaler, map[store.Key][]byte{key: []byte(damage)})
				f = f.restart()
				kept := f.exchange(starving()).Services["shop_web"].Baseline.Known() && len(f.scaler.Windows()) == 2
				if problems := f.views.Status().Problems; !kept || len(problems) != 1 || !strings.Contains(problems[0].Message, "learned again") {
					t.Errorf("with %s under %c: kept %v, and the problems are %v", damage, key[0], kept, problems)
				}
				if problems := f.restart().views.Status().Problems; len(problems) > 0 {
					t.Errorf("the damage stays: %v", problems)
				}
			})
		}
	}
}

func TestScalerEntriesOfFormat1Open(t *testing.T) {
	data, err := os.ReadFile("testdata/scaler-v1.json")
	must(t, err)
	var stored struct{ Window, Baseline, Models json.RawMessage }
	must(t, json.Unmarshal(data, &stored))
	f := open(t, t.TempDir())
	webBaseline := sha256.Sum256([]byte("shop_web"))
	webBaseline[0] = baselineKey
	f.store.SaveEntries(store.Scaler, map[store.Key][]byte{{windowKey}: stored.Window, webBaseline: stored.Baseline, {modelsKey}: stored.Models})
	f = f.restart()
	p, s, history := f.exchange(starving()).Services["shop_web"], f.scaler.Status(time.Now(), "shop_web"), f.scaler.Windows()
	if p.Baseline.Or(0) != 0.8 || p.Scaling.CPU.Or(0) != 0.8 || s.Step.String() != "cpu 0.50 → 0.80" || s.Model.F1.Or(0) != 1 || s.Model.EvidenceF1.Or(0) != 0.8 {
		t.Errorf("got %+v and %+v", p, s)
	}
	if len(history) != 1 || !history[0].Violation || history[0].Values[6] != 0.6 || history[0].Values.At(7).Known() {
		t.Errorf("the history is %+v", history)
	}
}
