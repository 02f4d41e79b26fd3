package coordinator

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/placement"
)

func TestManagedLabelsWinEverywhereAndOutliveARestart(t *testing.T) {
	f := open(t, t.TempDir())
	swarm := []placement.Service{{Spec: placement.Spec{Name: "idle"}, Labels: model.RawLabels{"trimtab.SLO": "1s", "trimtab.class": "gold"}}}
	f.state.SetSwarmServices(swarm)
	f.exchange(shop())
	f.order(api.PathManage, `{"service": "db", "labels": {"slo": "150ms"}}`, 200, `"service":"shop_db"`)
	f.order(api.PathManage, `{"service": "idle", "labels": {"slo": "2s", "placement": "auto"}}`, 200, `"source":"manage","overrides":"1s"`)

	f = f.restart()
	f.state.SetSwarmServices(swarm)
	policy := f.exchange(model.Report{Node: "empty"})
	if got := policy.For("shop_db").Labels; !maps.Equal(got, model.RawLabels{"trimtab.enable": "true", "trimtab.slo": "150ms"}) {
		t.Errorf("a node that may yet run shop_db is told of %v", got)
	}
	want := model.RawLabels{"trimtab.enable": "true", "trimtab.slo": "2s", "trimtab.placement": "auto", "trimtab.class": "gold"}
	if listed := f.state.SwarmServices()[0]; !maps.Equal(policy.For("idle").Labels, want) || !maps.Equal(listed.Labels, want) || !listed.Automatic() {
		t.Errorf("agents get %v, and the coordinator's loops %v", policy.For("idle").Labels, listed.Labels)
	}
	f.shows(api.PathStatus, `{"key":"trimtab.class","value":"gold","source":"service"}`)

	f.order(api.PathManage, `{"service": "shop_db", "unset": ["slo"]}`, 200, `"enabled":true`)
	f.order(api.PathUnmanage, `{"service": "shop_db"}`, 200, "does not run")
	f.order(api.PathUnmanage, `{"service": "idle"}`, 200, `"enabled":false`)
	if policy = f.exchange(model.Report{Node: "empty"}); len(policy.Catalog) != 1 || !maps.Equal(policy.For("idle").Labels, swarm[0].Labels) {
		t.Errorf("after unmanage the catalog is %v", policy.Catalog)
	}
	var history []string
	for _, a := range f.actions(api.HistoryQuery{Service: "shop_db", Limit: 10}) {
		history = append(history, a.Summary)
	}
	if got := strings.Join(history, "|"); got != "manage: set trimtab.enable=true, trimtab.slo=150ms|manage: unset trimtab.slo|unmanage: unset trimtab.enable" {
		t.Errorf("the history is %s", got)
	}
}

func TestBadLabelsChangeNothing(t *testing.T) {
	f, r := open(t, t.TempDir()), shop()
	r.Containers[0].OwnLabels = model.RawLabels{"trimtab.cpu.max": "1"}
	r.Containers[1].OwnLabels = model.RawLabels{"trimtab.memory.max": "70m"}
	f.exchange(r)
	f.order(api.PathManage, `{"service": "db"}`, 409, "could get it killed")
	f.order(api.PathManage, `{}`, 400, "name a service")
	f.order(api.PathManage, `{"service": "wb"}`, 404, "shop_web")
	f.order(api.PathUnmanage, `{"service": "wb"}`, 404, "shop_web")
	f.order(api.PathManage, `{"service": "web", "labels": {"class": "gold", "cpu.min": "2"}}`, 400, "above trimtab.cpu.max")
	f.order(api.PathManage, `{"service": "web", "labels": {"slo": ""}}`, 400, "empty")
	f.order(api.PathManage, `{"service": "web", "labels": {"memory.max": "70m"}}`, 409, "could get it killed")
	for _, path := range []string{api.PathManage, api.PathUnmanage} {
		if code, _ := f.serve(request{method: http.MethodPost, path: path, body: `{"service": "web"}`, token: f.token(api.ReadTokenFile)}); code != 403 {
			t.Errorf("POST %s with the read token gives %d", path, code)
		}
	}
	if labels, history := f.views.Status().Labels, f.actions(api.HistoryQuery{Limit: 10}); len(labels)+len(history) > 0 {
		t.Errorf("the labels are %v, and the history is %v", labels, history)
	}
}

func TestManagedLabelsAreBounded(t *testing.T) {
	f, err := tryOpen(t, t.TempDir(), 1)
	must(t, err)
	f.exchange(shop())
	f.order(api.PathManage, `{"service": "web"}`, 200, "shop_web")
	f.order(api.PathManage, `{"service": "db"}`, 409, "--max-services")

	// Each < takes six bytes in JSON.
	f, r := open(t, t.TempDir()), model.Report{Node: "one"}
	for i := range 12 {
		r.Containers = append(r.Containers, container("shop", fmt.Sprint(i)))
	}
	f.exchange(r)
	long := func(i int) string {
		return fmt.Sprintf(`{"service": "shop_%d", "labels": {"trace-name": %q}}`, i, strings.Repeat("<", 3900))
	}
	for i := range 11 {
		f.order(api.PathManage, long(i), 200, "trace-name")
	}
	f.order(api.PathManage, long(11), 409, "256 KiB")
	f.order(api.PathUnmanage, `{"service": "shop_0"}`, 200, `"labels":[]`)
	f.order(api.PathManage, long(11), 200, "trace-name")
}

func TestManageIsAppliedOnlyOnceAnAgentFollowsIt(t *testing.T) {
	f, r := open(t, t.TempDir()), shop()
	f.state.SetSwarmServices(nil)
	acknowledge := func() {
		policy := f.exchange(r)
		r.Epoch, r.Revision = policy.Epoch, policy.Revision
		f.exchange(r)
	}
	acknowledge()
	const order = `{"service": "db"}`
	f.order(api.PathManage, order, 200, `"applied":false,"unconfirmed":["one"]`)
	acknowledge()
	f.order(api.PathManage, order, 200, `"applied":false,"unconfirmed":[],"warnings":["shop_db_1 cannot be managed`)
	r.Containers[1].Managed, r.Mode = true, model.ModeDryRun
	acknowledge()
	f.order(api.PathManage, order, 200, "dry run")
	r.Mode = model.ModeEnforce
	acknowledge()
	f.order(api.PathManage, order, 200, `"applied":true`)
}
