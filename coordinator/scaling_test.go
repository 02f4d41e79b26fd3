package coordinator

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/model"
	"trimtab/model/scaler"
)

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

// crashed opens a copy of the store as it is on disk, with nothing closed or flushed.
func (f fixture) crashed() fixture {
	f.t.Helper()
	dir := f.t.TempDir()
	data, err := os.ReadFile(filepath.Join(f.dir, storeName))
	must(f.t, err)
	must(f.t, os.WriteFile(filepath.Join(dir, storeName), data, 0o600))
	return open(f.t, dir)
}

func TestAStepIsOnDiskBeforeAnAgentHearsOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		p := f.starve()
		e, err := f.explain("web")
		must(t, err)
		if p.Baseline != model.Some[model.Cores](0.8) || p.Scaling.CPU != p.Baseline || e.Cause != model.CauseCPU || e.Scaler.Step.Outcome != scaler.Pending {
			t.Fatalf("the policy is %+v, and the explanation %+v", p, e)
		}
		next := f.crashed()
		windows, err := next.windows("shop_web")
		must(t, err)
		if again := next.exchange(starving()).Services["shop_web"]; again.Baseline != p.Baseline || again.Scaling != p.Scaling || len(windows.Windows) != 2 {
			t.Errorf("after a crash the policy is %+v, with %d windows", again, len(windows.Windows))
		}
		if _, err := next.windows("nobody"); err == nil {
			t.Error("an unknown service has windows")
		}
	})
}

func TestADamagedEntryOfTheScalersCostsOnlyItself(t *testing.T) {
	for _, key := range []entryKey{{kindExample}, {kindBaseline}, {kindModels}} {
		for _, damage := range []string{"{", `{"service": 1, "trusted": {"model": {}}}`} {
			synctest.Test(t, func(t *testing.T) {
				f := open(t, t.TempDir())
				f.starve()
				f.store.saveEntries(scalerBucket, map[entryKey][]byte{key: []byte(damage)})
				f = f.restart()
				kept := f.exchange(starving()).Services["shop_web"].Baseline.Known() && len(f.scaling.history()) == 2
				if problems := f.view().problems; !kept || len(problems) != 1 || !strings.Contains(problems[0].Message, "learned again") {
					t.Errorf("with %s under %c: kept %v, and the problems are %v", damage, key[0], kept, problems)
				}
				if problems := f.restart().view().problems; len(problems) > 0 {
					t.Errorf("the damage stays: %v", problems)
				}
			})
		}
	}
}
