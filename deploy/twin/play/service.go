package play

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/openzipkin/zipkin-go"
	"github.com/openzipkin/zipkin-go/model"
	"github.com/openzipkin/zipkin-go/propagation/b3"
	"github.com/openzipkin/zipkin-go/reporter"

	"trimtab/internal/load"
	"trimtab/internal/synthetic"
	"trimtab/model/profile"
)

const (
	// everyCall is the seed of a request that skips no call.
	everyCall = 0
	// asyncTimeout ends a call that nobody waits for.
	asyncTimeout   = 30 * time.Second
	maxConnections = 1024
)

// Options say how a service plays.
type Options struct {
	// Spans may be nil. Sampling is the share of requests that are traced.
	Spans    reporter.Reporter
	Sampling float64
	// Bytes is the size of each call's body and of each answer.
	Bytes int
	// Gateway is the HOST:PORT that calls go through, or empty if they go direct.
	Gateway string
}

type service struct {
	app       *Application
	name      string
	tracer    *zipkin.Tracer
	sampling  map[string]string
	payload   []byte
	transport http.Transport
}

// Handler plays one service. On any path it serves ?request=R&stage=S, both counted from 0.
func (a *Application) Handler(name string, o Options) (http.Handler, error) {
	if !slices.Contains(a.Services(), name) {
		return nil, fmt.Errorf("the profile has no service %q; it has %q", name, a.Services())
	}
	sampler, err := zipkin.NewBoundarySampler(o.Sampling, 0)
	if err != nil {
		return nil, fmt.Errorf("sampling: %w", err)
	}
	s := &service{
		app: a, name: name, payload: make([]byte, o.Bytes),
		sampling:  map[string]string{"sampler.type": "probabilistic", "sampler.param": fmt.Sprint(o.Sampling)},
		transport: http.Transport{MaxConnsPerHost: maxConnections, MaxIdleConnsPerHost: maxConnections, DisableCompression: true},
	}
	s.tracer, err = zipkin.NewTracer(o.Spans,
		zipkin.WithLocalEndpoint(&model.Endpoint{ServiceName: name}), zipkin.WithSampler(sampler), zipkin.WithSharedSpans(false))
	if err != nil {
		return nil, err
	}
	if o.Gateway != "" {
		s.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: o.Gateway})
	}
	return s, nil
}

func (s *service) stage(v visit) *profile.Stage { return &s.app.Requests[v.request].Stages[v.stage] }

func (s *service) parse(r *http.Request) (visit, bool) {
	query := r.URL.Query()
	request, errRequest := strconv.ParseUint(query.Get("request"), 10, 16)
	stage, errStage := strconv.ParseUint(query.Get("stage"), 10, 16)
	seed, err := strconv.ParseUint(query.Get("seed"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	v := visit{int(request), int(stage), seed, query.Get("late"), r.Header.Get("Baggage")}
	return v, errRequest == nil && errStage == nil &&
		v.request < len(s.app.Requests) && v.stage < len(s.app.Requests[v.request].Stages) && s.stage(v).Service == s.name
}

// draw returns the visit's own time, and the least share of the calls that it
// makes. One draw decides them all, so that calls with the same share go
// together, as the turns of a loop do.
func (s *service) draw(v visit) (own time.Duration, share float64) {
	random := rand.New(rand.NewPCG(v.seed, uint64(v.stage)))
	if v.seed != everyCall {
		share = random.Float64()
	}
	own = s.stage(v).Own.At(random.Float64()).Duration()
	if longer, late := strings.CutPrefix(v.late, strconv.Itoa(v.stage)+":"); late {
		extra, _ := time.ParseDuration(longer)
		own += extra
	}
	return own, share
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v, ok := s.parse(r)
	if !ok {
		http.Error(w, "this service plays no such stage", http.StatusNotFound)
		return
	}
	kind, origin := model.Server, zipkin.Tags(s.sampling)
	if s.stage(v).Async {
		kind = model.Consumer
	}
	if parent, err := b3.ParseSingleHeader(r.Header.Get(b3.Context)); err == nil {
		origin = zipkin.Parent(*parent)
	}
	span := s.tracer.StartSpan(s.stage(v).Operation, zipkin.Kind(kind), origin)

	_, err := io.Copy(io.Discard, r.Body)
	if err == nil {
		own, share := s.draw(v)
		synthetic.Burn(r.Context(), own)
		err = s.makeCalls(r.Context(), v, share, span.Context())
	}
	if finish(span, err) != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(s.payload)))
	_, _ = w.Write(s.payload) // the caller has gone
}

func finish(span zipkin.Span, err error) error {
	if err != nil {
		zipkin.TagError.Set(span, err.Error())
	}
	span.Finish()
	return err
}

// makeCalls starts each call once those that it is after have ended, and
// returns when all but the asynchronous ones have.
func (s *service) makeCalls(ctx context.Context, from visit, share float64, parent model.SpanContext) error {
	type outcome struct {
		stage int
		err   error
	}
	var (
		calls    = s.stage(from).Calls
		started  = make([]bool, len(calls))
		ended    = make([]int, 0, len(calls))
		outcomes = make(chan outcome, len(calls))
		running  int
		failed   error
	)
	unfinished := func(stage int) bool { return !slices.Contains(ended, stage) }
	for {
		// A call is only ever after earlier ones, so one pass finds all that are ready.
		for i, stage := range calls {
			to := from
			to.stage = stage
			if started[i] || failed != nil || slices.ContainsFunc(s.stage(to).After, unfinished) {
				continue
			}
			switch started[i] = true; {
			case s.stage(to).Share <= share:
				ended = append(ended, stage)
			case s.stage(to).Async:
				ended = append(ended, stage)
				span := s.startCall(to, model.Producer, parent)
				go func() {
					ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), asyncTimeout)
					defer cancel()
					_ = finish(span, s.call(ctx, to, span)) // only its span can tell
				}()
			default:
				running++
				span := s.startCall(to, model.Client, parent)
				go func() { outcomes <- outcome{stage, finish(span, s.call(ctx, to, span))} }()
			}
		}
		if running == 0 {
			return failed
		}
		o := <-outcomes
		running, ended, failed = running-1, append(ended, o.stage), errors.Join(failed, o.err)
	}
}

func (s *service) startCall(to visit, kind model.Kind, parent model.SpanContext) zipkin.Span {
	return s.tracer.StartSpan(s.stage(to).Operation, zipkin.Kind(kind), zipkin.Parent(parent),
		zipkin.RemoteEndpoint(&model.Endpoint{ServiceName: s.stage(to).Service}))
}

// call only waits for an untraced callee, of which nothing but a time is known.
func (s *service) call(ctx context.Context, to visit, span zipkin.Span) error {
	if s.stage(to).Untraced {
		wait, _ := s.draw(to)
		return load.Sleep(ctx, wait)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.app.url(to), bytes.NewReader(s.payload))
	if err != nil {
		return err
	}
	req.Header.Set(b3.Context, b3.BuildSingleHeader(span.Context()))
	if to.baggage != "" {
		req.Header.Set("Baggage", to.baggage)
	}
	resp, err := s.transport.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
			err = errors.New(resp.Status)
		}
	}
	if err != nil {
		return fmt.Errorf("call %q: %w", s.stage(to).Service, err)
	}
	return nil
}
