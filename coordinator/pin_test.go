package coordinator

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

// limitedShop is shop with limits declared, on a host that is described.
func limitedShop() model.Report {
	r := shop()
	r.Host = model.Host{CPUs: "0-3", Memory: 8 * model.GiB}
	for i := range r.Containers {
		r.Containers[i].Declared = model.Declared{CPU: model.LimitOf[model.Cores](0.5), Memory: model.LimitOf(128 * model.MiB)}
	}
	return r
}

func (f fixture) order(path, body string, status int, says string) {
	f.t.Helper()
	code, answer := f.serve(request{method: http.MethodPost, path: path, body: body, token: f.token(api.AdminTokenFile)})
	if code != status || !strings.Contains(answer, says) {
		f.t.Errorf("POST %s %s gives %d %s, want %d and %q", path, body, code, answer, status, says)
	}
}

func TestPinsAddUpAndOutliveTheirServiceAndARestart(t *testing.T) {
	f := open(t, t.TempDir())
	f.exchange(limitedShop())
	f.order(api.PathPin, `{"service": "web", "cpu": 0.333}`, 200, `"service":"shop_web","cpu":0.33,"memory":null`)
	f.order(api.PathPin, `{"service": "shop_web_1", "memory": 209715200}`, 200, `"cpu":0.33,"memory":209715200`)

	f = f.restart()
	held := func() model.Pin { return f.exchange(model.Report{Node: "empty"}).Services["shop_web"].Pin }
	if got := held().String(); got != "cpu 0.33 and memory 200 MiB" {
		t.Errorf("after a restart the pin is %q", got)
	}
	f.shows("/metrics", "trimtab_coordinator_pins 1")
	f.order(api.PathUnpin, `{"service": "shop_web", "knobs": ["cpu"]}`, 200, `"lifted":["cpu"]`)
	if got := held().String(); got != "memory 200 MiB" {
		t.Errorf("with CPU unpinned the pin is %q", got)
	}
	f.order(api.PathUnpin, `{"service": "shop_web"}`, 200, `"lifted":["memory"]`)
	if f = f.restart(); held() != (model.Pin{}) {
		t.Errorf("unpinned, it still has %v", held())
	}
}

func TestBadPinsChangeNothing(t *testing.T) {
	f := open(t, t.TempDir())
	f.exchange(limitedShop())
	f.order(api.PathPin, `{"service": "web"}`, 400, "a service and a limit")
	f.order(api.PathPin, `{"cpu": 1}`, 400, "a service and a limit")
	f.order(api.PathPin, `{"service": "web", "cpus": 1}`, 400, "unknown field")
	f.order(api.PathPin, `{"service": "wb", "cpu": 1}`, 404, "shop_web")
	f.order(api.PathPin, `{"service": "db", "cpu": 1}`, 409, "not managed")
	f.order(api.PathPin, `{"service": "web", "cpu": -1}`, 409, "below its floor")
	f.order(api.PathPin, `{"service": "web", "cpu": 1e308}`, 409, "more than its host has")
	f.order(api.PathPin, `{"service": "web", "cpu": 1, "memory": 256}`, 409, "below its floor")
	f.order(api.PathUnpin, `{}`, 400, "name a service")
	f.order(api.PathUnpin, `{"service": "web", "knobs": ["gpu"]}`, 400, "knobs")
	f.order(api.PathUnpin, `{"service": "web"}`, 200, `"lifted":[]`)
	for _, path := range []string{api.PathPin, api.PathUnpin} {
		if code, _ := f.serve(request{method: http.MethodPost, path: path, body: `{"service": "web"}`, token: f.token(api.ReadTokenFile)}); code != 403 {
			t.Errorf("POST %s with the read token gives %d", path, code)
		}
	}
	if pins := f.views.Status().Pins; len(pins) > 0 {
		t.Errorf("the pins are %v", pins)
	}
}

func TestPinsRefuseWhatWouldKillOrUnmanage(t *testing.T) {
	f, r := open(t, t.TempDir()), limitedShop()
	web := &r.Containers[0]
	web.Labels.MemoryMin = model.Some(8 * model.MiB)
	f.exchange(r)
	f.order(api.PathPin, `{"service": "web", "memory": 70000000}`, 409, "at least 87 MiB")

	r = limitedShop()
	web = &r.Containers[0]
	web.Labels.MemoryMax, web.Pinned = model.Some(100*model.MiB), []model.Knob{model.KnobCPU, model.KnobMemory}
	f.exchange(r)
	f.order(api.PathUnpin, `{"service": "web"}`, 409, "above its trimtab.memory.max")
	f.order(api.PathPin, `{"service": "web", "memory": 104857600}`, 409, "above its trimtab.memory.max")
	f.order(api.PathUnpin, `{"service": "web", "knobs": ["cpu"]}`, 200, `"lifted":["cpu"]`)
}

func TestUnpinLiftsAnUpdateButNotALaterOne(t *testing.T) {
	f := open(t, t.TempDir())
	toLift := func(pinned ...model.Knob) []model.Knob {
		r := limitedShop()
		r.Containers[0].Pinned = pinned
		return f.exchange(r).Services["shop_web"].Unpin
	}
	toLift(model.KnobCPU, model.KnobMemory)
	f.order(api.PathUnpin, `{"service": "web", "knobs": ["cpu"]}`, 200, `"lifted":["cpu"]`)
	if got := toLift(model.KnobCPU, model.KnobMemory); !slices.Equal(got, []model.Knob{model.KnobCPU}) {
		t.Errorf("the agent is told to lift %v", got)
	}
	toLift(model.KnobMemory)
	if got := toLift(model.KnobCPU, model.KnobMemory); len(got) > 0 {
		t.Errorf("after a later update the agent is told to lift %v", got)
	}
}
