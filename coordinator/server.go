package coordinator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"trimtab/internal/api"
)

const (
	maxBodyBytes   = 4 << 10
	maxHeaderBytes = 16 << 10
)

const index = `Trimtab

GET  /api/v1/status
GET  /api/v1/explain?service=NAME
GET  /api/v1/history?service=NAME&since=1h&limit=50
GET  /api/v1/recommend?service=NAME
GET  /api/v1/profile
GET  /api/v1/windows?service=NAME
POST /api/v1/pause     {"service": "NAME", "restore": false, "seconds": 7200}
POST /api/v1/resume    {"service": "NAME"}
POST /api/v1/pin       {"service": "NAME", "cpu": 0.5, "memory": 268435456}
POST /api/v1/unpin     {"service": "NAME", "knobs": ["cpu"]}
GET  /metrics
GET  /healthz

In a terminal, start with: trimtab status
`

// Server returns an HTTP server for the API, for /metrics from the gatherer and
// for /healthz, which fails while healthy does.
func (c *Coordinator) Server(metrics prometheus.Gatherer, healthy func() error) *http.Server {
	errorLog := slog.NewLogLogger(c.log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	route := func(method, path string, need access, handler http.Handler) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			// Names in answers are other people's text: no browser may take them for a page.
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-store")
			if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
				w.Header().Set("Allow", method)
				refuse(w, &api.Error{Status: http.StatusMethodNotAllowed, Message: "this route takes " + method})
			} else if err := c.tokens.check(r, need); err != nil {
				w.Header().Set("WWW-Authenticate", `Bearer realm="trimtab"`)
				refuse(w, err)
			} else {
				r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
				handler.ServeHTTP(w, r)
			}
		})
	}

	route(http.MethodGet, api.PathStatus, accessRead, answer(func(*http.Request) (api.Status, error) { return c.view().status(), nil }))
	route(http.MethodGet, api.PathExplain, accessRead, answer(c.serveExplain))
	route(http.MethodGet, api.PathHistory, accessRead, answer(c.serveHistory))
	route(http.MethodGet, api.PathRecommend, accessRead, answer(func(r *http.Request) (api.Recommendation, error) {
		return c.recommend(r.URL.Query().Get("service"))
	}))
	route(http.MethodGet, api.PathProfile, accessRead, answer(c.serveProfile))
	route(http.MethodGet, api.PathWindows, accessRead, answer(func(r *http.Request) (api.Windows, error) {
		return c.windows(r.URL.Query().Get("service"))
	}))
	route(http.MethodPost, api.PathPause, accessAdmin, change(c.pause))
	route(http.MethodPost, api.PathResume, accessAdmin, change(c.resume))
	route(http.MethodPost, api.PathPin, accessAdmin, change(c.pin))
	route(http.MethodPost, api.PathUnpin, accessAdmin, change(c.unpin))
	route(http.MethodGet, "/metrics", accessRead, promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4,
	}))
	route(http.MethodGet, "/healthz", accessNone, c.health(healthy))
	route(http.MethodGet, "/{$}", accessNone, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, index) }))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, &api.Error{Status: http.StatusNotFound, Message: "no such route; GET / lists them"})
	})

	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          errorLog,
	}
}

// health answers any probe, but tells the cause only to those who may read.
func (c *Coordinator) health(healthy func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := healthy(); {
		case err == nil:
			fmt.Fprintln(w, "ok")
		case c.tokens.check(r, accessRead) == nil:
			http.Error(w, "unhealthy: "+err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, "unhealthy", http.StatusServiceUnavailable)
		}
	}
}

func (c *Coordinator) serveExplain(r *http.Request) (api.Explanation, error) {
	service := r.URL.Query().Get("service")
	if service == "" {
		return api.Explanation{}, badRequest("name a service, as in ?service=web")
	}
	return c.explain(service)
}

func (c *Coordinator) serveProfile(*http.Request) (api.Profile, error) {
	l := c.learning.latest.Load()
	return api.Profile{
		Profile: l.profile, Traces: l.counts.Traces, Spans: l.counts.Spans,
		Rejected: l.counts.Rejected, Duplicates: l.counts.Duplicates, Late: l.counts.Late,
	}, nil
}

func (c *Coordinator) serveHistory(r *http.Request) (api.History, error) {
	query := r.URL.Query()
	since, err := time.ParseDuration(cmp.Or(query.Get("since"), "0"))
	if err != nil || since < 0 {
		return api.History{}, badRequest("since: want a time with its unit, such as 90s or 2h")
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "0"))
	if err != nil || limit < 0 {
		return api.History{}, badRequest("limit: want a number of actions, such as 100")
	}
	return c.history(api.HistoryQuery{Service: query.Get("service"), Since: since, Limit: cmp.Or(limit, api.DefaultHistoryLimit)})
}

func answer[Answer any](serve func(*http.Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := serve(r)
		if err != nil {
			refuse(w, err)
			return
		}
		reply(w, http.StatusOK, value)
	}
}

// change reads a request strictly: a misspelt "service" would mean every service.
func change[Request, Answer any](apply func(Request) (Answer, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (none Answer, _ error) {
		var request Request
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&request)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return none, &api.Error{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("the limit is %d bytes per request", maxBodyBytes)}
		}
		switch {
		case errors.Is(err, io.EOF):
			return none, badRequest("the body is empty; send a JSON object, which for a pause of every service is {}")
		case err != nil:
			return none, badRequest("read the request: " + err.Error())
		}
		return apply(request)
	})
}

func badRequest(message string) error {
	return &api.Error{Status: http.StatusBadRequest, Message: message}
}

func conflict(format string, args ...any) error {
	return &api.Error{Status: http.StatusConflict, Message: fmt.Sprintf(format, args...)}
}

func refuse(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		refusal = &api.Error{Status: http.StatusInternalServerError, Message: err.Error()}
	}
	reply(w, refusal.Status, refusal)
}

func reply[Value any](w http.ResponseWriter, status int, value Value) {
	body, err := json.Marshal(value)
	if err != nil {
		refuse(w, fmt.Errorf("encode the answer: %w", err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // it fails only if the client has left
}
