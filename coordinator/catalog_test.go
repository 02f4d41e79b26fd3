package coordinator

import (
	"slices"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/scaler"
)

func TestTheCatalogIsSentUntilItIsAcknowledged(t *testing.T) {
	f, report := open(t, t.TempDir()), shop()
	elsewhere := placement.Service{Spec: placement.Spec{Name: "shop_cache", Reserved: placement.Resources{CPU: 0.1}}, Declared: model.Declared{CPU: model.LimitOf[model.Cores](1)}}
	services := []placement.Service{elsewhere, {Spec: placement.Spec{Name: "shop_db"}, Labels: model.RawLabels{"trimtab.enable": "true"}}}
	baselines := map[string]scaler.SharedBaseline{"shop_cache": {
		Declared: scaler.Declared{CPU: elsewhere.Declared.CPU}, Levels: scaler.Levels{CPU: model.Some[model.Cores](2)},
	}}
	f.state.SetStoredLimits(baselines, nil)
	f.state.SetSwarmServices(slices.Clone(services))
	p := f.exchange(report)
	if cache := p.For("shop_cache"); cache.Baseline.Or(0) != 2 || len(p.Services["shop_db"].Labels) != 1 {
		t.Fatalf("got %+v", p)
	}

	report.Epoch, report.Revision = p.Epoch, p.Revision
	f.state.SetSwarmServices(slices.Clone(services))
	if again := f.exchange(report); again.Catalog != nil || again.Revision != p.Revision {
		t.Errorf("with no news, got %+v", again)
	}
	services[0].Declared.CPU = model.LimitOf[model.Cores](3)
	f.state.SetSwarmServices(slices.Clone(services))
	if next := f.exchange(report); next.Catalog == nil || next.Revision <= p.Revision || next.For("shop_cache").Baseline.Known() {
		t.Errorf("with a new declared limit, got %+v", next)
	}
}

func TestActionsThatAreSentAgainAreKeptOnce(t *testing.T) {
	f, report, now := open(t, t.TempDir()), shop(), time.Now()
	for _, knob := range []model.Knob{model.KnobCPU, model.KnobMemory, model.KnobWeight} {
		report.Actions = append(report.Actions, model.Action{Decision: model.Decision{Knob: knob}, Time: now, Service: "shop_web"})
		f.exchange(report)
	}
	if got := f.actions(api.HistoryQuery{Limit: 10}); len(got) != 3 {
		t.Errorf("got %+v", got)
	}
}
