package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	// MaxBodyBytes bounds a request, but for a stack's first placement and a gateway's report.
	MaxBodyBytes   = 4 << 10
	maxStackBytes  = 1 << 20
	maxHeaderBytes = 16 << 10
)

type endpoint struct {
	method, path string
	need         access
	example      string
}

var routes = []endpoint{
	{http.MethodGet, PathStatus, accessRead, ""},
	{http.MethodGet, PathExplain, accessRead, "?service=NAME"},
	{http.MethodGet, PathHistory, accessRead, "?service=NAME&since=1h&limit=50"},
	{http.MethodGet, PathIncidents, accessRead, "?service=NAME&since=24h"},
	{http.MethodGet, PathTrend, accessRead, "?service=NAME&since=10m"},
	{http.MethodGet, PathAttainment, accessRead, "?since=30d"},
	{http.MethodGet, PathRecommend, accessRead, "?service=NAME"},
	{http.MethodGet, PathGraph, accessRead, "?service=NAME"},
	{http.MethodGet, PathProfile, accessRead, ""},
	{http.MethodGet, PathWindows, accessRead, "?service=NAME"},
	{http.MethodGet, PathPauseRisks, accessRead, "?service=NAME&restore=false&node=NAME"},
	{http.MethodGet, PathPlan, accessRead, "?limit=10"},
	{http.MethodGet, PathConsolidation, accessRead, "?tolerate=1"},
	{http.MethodGet, PathMoves, accessRead, ""},
	{http.MethodPost, PathFirst, accessRead, `  {"services": [{"name": "shop_web", "replicas": 2}]}`},
	{http.MethodPost, PathGateway, accessGateway, `  {"version": 1, "id": "NAME"}`},
	{http.MethodPost, PathPause, accessAdmin, `  {"service": "NAME", "restore": false, "seconds": 7200}`},
	{http.MethodPost, PathResume, accessAdmin, `  {"service": "NAME"}`},
	{http.MethodPost, PathPin, accessAdmin, `  {"service": "NAME", "cpu": 0.5, "memory": 268435456}`},
	{http.MethodPost, PathUnpin, accessAdmin, `  {"service": "NAME", "knobs": ["cpu"]}`},
	{http.MethodPost, PathManage, accessAdmin, `  {"service": "NAME", "labels": {"slo": "150ms"}, "unset": ["class"]}`},
	{http.MethodPost, PathUnmanage, accessAdmin, `  {"service": "NAME"}`},
	{http.MethodPost, PathApply, accessAdmin, `  {"limit": 10}`},
	{http.MethodPost, PathConsolidate, accessAdmin, `  {"tolerate": 1, "force": false}`},
	{http.MethodPost, PathRollback, accessAdmin, `  {"service": "NAME"}`},
}

// Site is what a daemon serves.
type Site struct {
	Guard *Guard
	// API gets the requests for the routes, once their method, token and size have passed.
	API http.Handler
	// Pages, unless nil, serves the dashboard to anyone. What it shows comes through API.
	Pages   http.Handler
	Metrics prometheus.Gatherer
	// Healthy makes /healthz fail while it does.
	Healthy func() error
	Log     *slog.Logger
}

// Server returns an HTTP server for the site.
func (s Site) Server() *http.Server {
	errorLog := slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn)
	mux := http.NewServeMux()
	for _, r := range routes {
		mux.Handle(r.path, s.guarded(r, s.API))
	}
	get := func(path string, need access, handler http.Handler) {
		mux.Handle(path, s.guarded(endpoint{method: http.MethodGet, need: need}, handler))
	}
	get("/metrics", accessRead, promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4,
	}))
	get("/healthz", accessNone, http.HandlerFunc(s.health))
	get("/api/v1", accessNone, http.HandlerFunc(index))
	if s.Pages == nil {
		get("/{$}", accessNone, http.HandlerFunc(index))
	} else {
		get("/{$}", accessNone, s.Pages)
		get("/static/{file}", accessNone, s.Pages)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, &Error{Status: http.StatusNotFound, Message: "no such route; GET /api/v1 lists them"})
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

func (s Site) guarded(e endpoint, handler http.Handler) http.HandlerFunc {
	limit := int64(MaxBodyBytes)
	if e.path == PathFirst || e.path == PathGateway {
		limit = maxStackBytes
	}
	return func(w http.ResponseWriter, r *http.Request) {
		// Answers hold untrusted names, so no browser may treat them as HTML.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if r.Method != e.method && (r.Method != http.MethodHead || e.method != http.MethodGet) {
			w.Header().Set("Allow", e.method)
			Refuse(w, &Error{Status: http.StatusMethodNotAllowed, Message: "this route takes " + e.method})
		} else if err := s.Guard.check(r, e.need); err != nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="trimtab"`)
			Refuse(w, err)
		} else {
			r.Body = http.MaxBytesReader(w, r.Body, limit)
			handler.ServeHTTP(w, r)
		}
	}
}

func index(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, "Trimtab\n\n")
	for _, r := range routes {
		fmt.Fprintf(w, "%-4s %s%s\n", r.method, r.path, r.example)
	}
	fmt.Fprint(w, "GET  /metrics\nGET  /healthz\n\nIn a terminal, start with: trimtab status\n")
}

// health answers any probe, but tells the cause only to those who may read.
func (s Site) health(w http.ResponseWriter, r *http.Request) {
	switch err := s.Healthy(); {
	case err == nil:
		fmt.Fprintln(w, "ok")
	case s.Guard.check(r, accessRead) == nil:
		http.Error(w, "unhealthy: "+err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, "unhealthy", http.StatusServiceUnavailable)
	}
}

// Refuse answers with an error, and with its status if it is an *Error.
func Refuse(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*Error](err)
	if past, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		refusal = &Error{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("the limit is %d bytes per request", past.Limit)}
	} else if !ok {
		refusal = &Error{Status: http.StatusInternalServerError, Message: err.Error()}
	}
	Reply(w, refusal.Status, refusal)
}

// Unavailable wraps an error as a 503, for a call that may succeed a moment later.
func Unavailable(err error) error {
	return &Error{Status: http.StatusServiceUnavailable, Message: err.Error()}
}

// Reply answers with a value as JSON.
func Reply[Value any](w http.ResponseWriter, status int, value Value) {
	body, err := json.Marshal(value)
	if err != nil {
		Refuse(w, fmt.Errorf("encode the answer: %w", err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // it fails only if the client has left
}
