package coordinator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/dashboard"
	"trimtab/internal/api"
	"trimtab/model/route"
)

// Server returns an HTTP server for the dashboard, the API, for /metrics from the gatherer and
// for /healthz, which fails while healthy does.
func (c *Coordinator) Server(metrics prometheus.Gatherer, healthy func() error) *http.Server {
	return api.Site{Guard: &c.guard, API: c.routes(), Pages: dashboard.Handler(), Metrics: metrics, Healthy: healthy, Log: c.log}.Server()
}

// routes answers from this coordinator's own view, to requests that have been let in.
func (c *Coordinator) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(api.PathStatus, answer(func(*http.Request) (api.Status, error) { return c.status(), nil }))
	mux.Handle(api.PathExplain, answer(c.serveExplain))
	mux.Handle(api.PathHistory, answer(c.serveHistory))
	mux.Handle(api.PathTrend, answer(c.serveTrend))
	mux.Handle(api.PathRecommend, answer(func(r *http.Request) (api.Recommendation, error) { return c.recommend(r.URL.Query().Get("service")) }))
	mux.Handle(api.PathProfile, answer(c.serveProfile))
	mux.Handle(api.PathGraph, answer(func(r *http.Request) (api.Graph, error) { return c.graphOf(r.URL.Query().Get("service")) }))
	mux.Handle(api.PathWindows, answer(func(r *http.Request) (api.Windows, error) { return c.windows(r.URL.Query().Get("service")) }))
	mux.Handle(api.PathGateway, answer(c.serveGateway))
	mux.Handle(api.PathPause, order(c.pause, c.confirmPause))
	mux.Handle(api.PathPauseRisks, answer(c.servePauseRisks))
	mux.Handle(api.PathResume, order(c.resume, c.confirmResume))
	mux.Handle(api.PathPin, order(c.pin, c.confirmPin))
	mux.Handle(api.PathUnpin, order(c.unpin, c.confirmUnpin))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		api.Refuse(w, conflict("placement needs `trimtab coordinator` on a Swarm manager, and `trimtab agent` on each node"))
	})
	if c.seat != nil {
		c.seat.mover.route(mux)
	}
	return mux
}

func (c *Coordinator) serveExplain(r *http.Request) (api.Explanation, error) {
	service := r.URL.Query().Get("service")
	if service == "" {
		return api.Explanation{}, badRequest("name a service, as in ?service=web")
	}
	return c.explain(service)
}

// serveGateway passes over fields that it does not know, since a gateway may be of a later release.
func (c *Coordinator) serveGateway(r *http.Request) (route.Table, error) {
	var report route.Report
	if err := json.NewDecoder(r.Body).Decode(&report); err != nil {
		return route.Table{}, badRequest("read the report, of at most 1 MiB: " + err.Error())
	}
	return c.Routes(r.Context(), report)
}

func (c *Coordinator) serveProfile(*http.Request) (api.Profile, error) {
	l := c.learning.latest.Load()
	paths := make([][]int, len(l.profile.Requests))
	for i := range paths {
		paths[i] = l.profile.Requests[i].CriticalPath()
	}
	return api.Profile{
		Profile: l.profile, CriticalPaths: paths, Traces: l.counts.Traces, Spans: l.counts.Spans,
		Rejected: l.counts.Rejected, Duplicates: l.counts.Duplicates, Late: l.counts.Late,
	}, nil
}

func (c *Coordinator) serveHistory(r *http.Request) (api.History, error) {
	query := r.URL.Query()
	since, err := sinceIn(r)
	if err != nil {
		return api.History{}, err
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "0"))
	if err != nil || limit < 0 {
		return api.History{}, badRequest("limit: want a number of actions, such as 100")
	}
	return c.history(api.HistoryQuery{Service: query.Get("service"), Since: since, Limit: cmp.Or(limit, api.DefaultHistoryLimit)})
}

func (c *Coordinator) serveTrend(r *http.Request) (api.Trend, error) {
	since, err := sinceIn(r)
	if err != nil {
		return api.Trend{}, err
	}
	return c.trend(r.URL.Query().Get("service"), cmp.Or(since, 10*time.Minute))
}

func sinceIn(r *http.Request) (time.Duration, error) {
	since, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("since"), "0"))
	if err != nil || since < 0 {
		return 0, badRequest("since: want a time with its unit, such as 90s or 2h")
	}
	return since, nil
}

func answer[Answer any](serve func(*http.Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := serve(r)
		if err != nil {
			api.Refuse(w, err)
			return
		}
		api.Reply(w, http.StatusOK, value)
	}
}

// change serves a change that is complete once it is made.
func change[Request, Answer any](apply func(Request) (Answer, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (none Answer, _ error) {
		request, err := readChange[Request](r)
		if err != nil {
			return none, err
		}
		return apply(request)
	})
}

// readChange reads a request strictly: a misspelt "service" would mean every service.
func readChange[Request any](r *http.Request) (request Request, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case err == nil || tooLarge:
		return request, err
	case errors.Is(err, io.EOF):
		return request, badRequest("the body is empty; send a JSON object, which for a pause of every service is {}")
	}
	return request, badRequest("read the request: " + err.Error())
}

func badRequest(message string) error {
	return &api.Error{Status: http.StatusBadRequest, Message: message}
}

func conflict(format string, args ...any) error {
	return &api.Error{Status: http.StatusConflict, Message: fmt.Sprintf(format, args...)}
}
