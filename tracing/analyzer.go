package tracing

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing/internal/decode"
	"trimtab/tracing/internal/recorded"
)

const (
	maxWarnings = 10
	// maxSilence is how long a query may send nothing. A backend can take minutes to begin a large answer.
	maxSilence = 5 * time.Minute
)

// Analysis is what was found in recorded traces.
type Analysis struct {
	// Rejected also includes bad spans, and the spans of traces that the learner had no room for.
	AssemblyCounts
	Profile profile.Profile
	// Warnings give the causes of the first rejections.
	Warnings []string
}

// Analyzer learns a profile from files and query URLs. A trace may be spread
// over several of them.
type Analyzer struct {
	limits    Limits
	assembler *Assembler
	learner   *profile.Learner
	read      atomic.Int64
	bad       int64
	warnings  []string
	// warned counts all warnings, including repeated ones, which are listed once.
	warned  int
	silence time.Duration
}

// NewAnalyzer returns an Analyzer that has read nothing.
func NewAnalyzer(limits Limits, learning profile.Limits) *Analyzer {
	a := &Analyzer{limits: limits.orDefaults(), learner: profile.NewLearner(learning), silence: maxSilence}
	a.assembler = NewAssembler(limits, a.learn)
	return a
}

func (a *Analyzer) learn(trace profile.Trace, err error) {
	if err == nil {
		if err = a.learner.Observe(trace, nil); err != nil {
			a.assembler.CountRejected(trace)
		}
	}
	if err != nil {
		a.warn(err.Error())
	}
}

func (a *Analyzer) warn(warning string) {
	if a.warned++; a.warned <= maxWarnings && !slices.Contains(a.warnings, warning) {
		a.warnings = append(a.warnings, warning)
	}
}

// SpansRead counts the good spans read so far. Unlike the other methods, it may be called from any goroutine.
func (a *Analyzer) SpansRead() int64 { return a.read.Load() }

// Read takes Zipkin v2, Jaeger or OTLP traces as JSON or JSON Lines, gzipped or not. Messages call the input name. The
// spans before an error are kept.
func (a *Analyzer) Read(name string, from io.Reader) error {
	var firstFault string
	before := a.read.Load()
	f := &recorded.File{Limits: a.limits.forJSON()}
	f.Emit = func(s model.Span, err error) {
		if err == nil {
			a.read.Add(1)
			a.assembler.Add(time.Time{}, s)
			return
		}
		if a.bad++; firstFault != "" && a.warned >= maxWarnings {
			return
		}
		fault := decode.PlainUpTo(fmt.Sprintf("line %d: %v", f.Line(), err), maxMessageBytes)
		if firstFault == "" {
			firstFault = fault
		}
		a.warn(name + ": " + fault)
	}
	if err := f.Read(from); err != nil {
		return fmt.Errorf("read traces from %s: %w", name, err)
	}
	if a.read.Load() > before {
		return nil
	}
	if firstFault != "" {
		return fmt.Errorf("read traces from %s: it has no usable span: %s", name, firstFault)
	}
	a.warn(name + " holds no spans")
	return nil
}

// Fetch reads the traces that a Zipkin or Jaeger query URL answers with.
func (a *Analyzer) Fetch(ctx context.Context, address string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(a.silence, func() { cancel(fmt.Errorf("nothing came for %v: ask for fewer traces", a.silence)) })
	defer watchdog.Stop()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		// The outer error would repeat the URL, with its password.
		if bad, ok := errors.AsType[*url.Error](err); ok {
			err = bad.Err
		}
		return fmt.Errorf("fetch traces: bad URL: %w", err)
	}
	req.Header.Set("Accept", "application/json")
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("fetch traces: %w", err)
	}
	defer reply.Body.Close()
	name := req.URL.Redacted()
	if reply.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(reply.Body, decode.MaxNameBytes))
		return fmt.Errorf("fetch traces from %s: %s: %s", name, decode.Plain(reply.Status), decode.Plain(strings.TrimSpace(string(why))))
	}
	if strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html") {
		return fmt.Errorf("fetch traces from %s: this is a web page: use Zipkin's /api/v2/traces or Jaeger's /api/traces?service=NAME", name)
	}
	return a.Read(name, watchdogReader{reply.Body, func() { watchdog.Reset(a.silence) }})
}

// watchdogReader calls alive before each read, which resets the timer that gives up on a silent backend.
type watchdogReader struct {
	from  io.Reader
	alive func()
}

func (w watchdogReader) Read(p []byte) (int, error) {
	w.alive()
	return w.from.Read(p)
}

// Finish closes all traces and returns the result.
func (a *Analyzer) Finish() Analysis {
	a.assembler.Flush()
	counts := a.assembler.Counts()
	counts.Rejected += a.bad
	if evicted := a.learner.Evicted(); evicted > 0 {
		a.warnings = append(a.warnings, fmt.Sprintf("%d request types were dropped for busier ones: raise --max-services or --max-stages", evicted))
	}
	return Analysis{counts, a.learner.Profile(), a.warnings}
}
