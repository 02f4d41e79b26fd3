package coordinator

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/route"
)

func TestAGatewaysTokenChangesNothingElse(t *testing.T) {
	f := open(t, t.TempDir())
	own, read := f.token(api.GatewayTokenFile), f.token(api.ReadTokenFile)
	post := func(path, token, body string, want int) {
		t.Helper()
		if code, answer := f.serve(request{method: http.MethodPost, path: path, token: token, body: body}); code != want {
			t.Errorf("POST %s %s gives %d, want %d: %s", path, body, code, want, answer)
		}
	}
	post(api.PathGateway, own, "{}", 503)
	f.exchange(shop())
	post(api.PathGateway, own, `{"from_a_later_release": 1}`, 200)
	post(api.PathGateway, own, `{"version": 2}`, 400)
	post(api.PathGateway, read, "{}", 403)
	post(api.PathGateway, "", "{}", 401)
	for _, path := range []string{api.PathPause, api.PathResume, api.PathPin, api.PathUnpin, api.PathApply, api.PathRollback} {
		post(path, own, "{}", 403)
	}
}

func TestAStretchReachesItsAgentAndRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.exchange(shop())
		stretch := model.Healing{Rule: model.RuleStretch, Cores: 0.5, Reason: "a slot is empty"}
		for range 3 {
			_, err := f.Routes(t.Context(), route.Report{Healings: []route.Healing{
				{Healing: stretch, Service: "shop_web", Node: "one"}, {Healing: stretch, Service: "shop_db", Node: "elsewhere"},
				{Healing: model.Healing{Rule: model.RuleShrink}, Service: "shop_db", Node: "one"},
			}})
			must(t, err)
		}
		if p := f.exchange(shop()); p.For("shop_web").Healing != stretch || p.For("shop_db").Healing != (model.Healing{}) {
			t.Errorf("got %+v", p.Services)
		}
		if actions := f.actions(api.HistoryQuery{Limit: 9}); len(actions) != 1 || actions[0].Summary != "stretch: a slot is empty" {
			t.Errorf("the history has %+v", actions)
		}
		time.Sleep(state.GatewayGoneAfter)
		if p := f.exchange(shop()); p.For("shop_web").Healing != (model.Healing{}) || len(f.views.Status().Gateways) != 0 {
			t.Errorf("got %+v and %+v", p.Services, f.views.Status().Gateways)
		}
	})
}
