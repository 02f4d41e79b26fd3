// Package httpapi maps the API's routes to the packages that answer them. It parses
// requests and encodes answers, and decides nothing. Methods, tokens and body sizes have
// been checked by api.Site before a request gets here.
package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"trimtab/coordinator/control"
	"trimtab/coordinator/swarm"
	"trimtab/coordinator/view"
	"trimtab/internal/api"
	"trimtab/model/placement"
	"trimtab/model/route"
)

// Gateways answers a gateway's report with its routing table.
type Gateways interface {
	Routes(context.Context, route.Report) (route.Table, error)
}

// Handler serves the API. The routes of placement go to the last argument, which is Placement or NoPlacement.
func Handler(views *view.Views, commands *control.Commands, gateways Gateways, placing http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(api.PathStatus, get(views.Status))
	mux.Handle(api.PathProfile, get(views.Profile))
	mux.Handle(api.PathExplain, byService(func(name string) (api.Explanation, error) {
		if name == "" {
			return api.Explanation{}, api.BadRequest("name a service, as in ?service=web")
		}
		return views.Explain(name)
	}))
	mux.Handle(api.PathRecommend, byService(views.Recommend))
	mux.Handle(api.PathGraph, byService(views.Graph))
	mux.Handle(api.PathWindows, byService(views.Windows))
	mux.Handle(api.PathHistory, history(views))
	mux.Handle(api.PathTrend, trendOf(views))
	mux.Handle(api.PathAttainment, attainments(views))
	mux.Handle(api.PathIncidents, incidents(views))

	mux.Handle(api.PathPause, command(commands.Pause, commands.ConfirmPause))
	mux.Handle(api.PathResume, command(commands.Resume, commands.ConfirmResume))
	mux.Handle(api.PathPin, command(commands.Pin, commands.ConfirmPin))
	mux.Handle(api.PathUnpin, command(commands.Unpin, commands.ConfirmUnpin))
	mux.Handle(api.PathManage, command(commands.Manage, commands.ConfirmLabels))
	mux.Handle(api.PathUnmanage, command(commands.Unmanage, commands.ConfirmLabels))
	mux.Handle(api.PathPauseRisks, pauseRisks(commands))

	mux.Handle(api.PathGateway, gateway(gateways))
	mux.Handle("/", placing)
	return mux
}

// Placement serves the routes that need a Swarm.
func Placement(planner *swarm.Planner) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(api.PathPlan, answer(func(r *http.Request) (api.Plan, error) {
		return planner.Plan(r.Context(), count(r, "limit", 0))
	}))
	mux.Handle(api.PathConsolidation, answer(func(r *http.Request) (api.ConsolidationPlan, error) {
		return planner.PlanConsolidation(r.Context(), count(r, "tolerate", placement.DefaultTolerate))
	}))
	mux.Handle(api.PathConsolidate, post(planner.Consolidate))
	mux.Handle(api.PathMoves, get(planner.Moves))
	mux.Handle(api.PathApply, post(planner.Apply))
	mux.Handle(api.PathFirst, post(planner.First))
	mux.Handle(api.PathRollback, post(planner.RollBack))
	return mux
}

// NoPlacement refuses the routes that need a Swarm.
func NoPlacement() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		api.Refuse(w, api.Conflict("placement needs `trimtab coordinator` on a Swarm manager, and `trimtab agent` on each node"))
	})
}

func history(views *view.Views) http.Handler {
	return answer(func(r *http.Request) (api.History, error) {
		query := r.URL.Query()
		since, err := duration(r, "since", "90s or 2h")
		if err != nil {
			return api.History{}, err
		}
		limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "0"))
		if err != nil || limit < 0 {
			return api.History{}, api.BadRequest("limit: want a number of actions, such as 100")
		}
		return views.History(api.HistoryQuery{Service: query.Get("service"), Since: since, Limit: cmp.Or(limit, api.DefaultHistoryLimit)})
	})
}

func incidents(views *view.Views) http.Handler {
	return answer(func(r *http.Request) (api.Incidents, error) {
		since, err := duration(r, "since", "90m or 24h")
		if err != nil {
			return api.Incidents{}, err
		}
		return views.Incidents(r.URL.Query().Get("service"), since)
	})
}

func pauseRisks(commands *control.Commands) http.Handler {
	return answer(func(r *http.Request) (api.PauseRisks, error) {
		query := r.URL.Query()
		restore, err := strconv.ParseBool(cmp.Or(query.Get("restore"), "false"))
		if err != nil {
			return api.PauseRisks{}, api.BadRequest("restore: want true or false")
		}
		return commands.PauseRisks(query.Get("service"), query.Get("node"), restore)
	})
}

// gateway ignores fields that it does not know, since a gateway may be of a later release.
func gateway(gateways Gateways) http.Handler {
	return answer(func(r *http.Request) (route.Table, error) {
		var report route.Report
		if err := json.NewDecoder(r.Body).Decode(&report); err != nil {
			return route.Table{}, api.BadRequest("read the report, of at most 1 MiB: %v", err)
		}
		return gateways.Routes(r.Context(), report)
	})
}
