package coordinator

import (
	"os"
	"strings"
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
	stored := &shared{Baselines: map[string]scaler.Kept{"shop_cache": {
		Declared: scaler.Declared{CPU: elsewhere.Declared.CPU}, Levels: scaler.Levels{CPU: model.Some[model.Cores](2)},
	}}}
	f.publish(services, stored)
	p := f.exchange(report)
	if cache := p.For("shop_cache"); cache.Baseline.Or(0) != 2 || len(p.Services["shop_db"].Labels) != 1 {
		t.Fatalf("got %+v", p)
	}

	report.Epoch, report.Revision = p.Epoch, p.Revision
	f.publish(services, stored)
	if again := f.exchange(report); again.Catalog != nil || again.Revision != p.Revision {
		t.Errorf("with no news, got %+v", again)
	}
	services[0].Declared.CPU = model.LimitOf[model.Cores](3)
	f.publish(services, stored)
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

func TestWhatSwarmStoredOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/swarm-v1.json")
	must(t, err)
	s, err := decodeShared(string(stored))
	must(t, err)
	if again, err := s.encode(); err != nil || again != strings.TrimSpace(string(stored)) {
		t.Errorf("it came back as %s, %v", again, err)
	}
	for value, want := range map[string]string{`{"version":2,"epoch":"new"}`: "upgrade", `{"version":1,"ep`: "docker config rm", `{}`: "damaged"} {
		if _, err := decodeShared(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}
