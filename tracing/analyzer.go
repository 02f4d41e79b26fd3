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
)

const (
	maxWarnings = 10
	// maxSilence is how long a query may send nothing. Large ones are slow to begin.
	maxSilence = 5 * time.Minute
)

// Analysis is what was found in recorded traces.
type Analysis struct {
	// Its Rejected includes bad spans, and those of traces that were not learned.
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
	// warned counts repeated warnings too.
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

// SpansRead tells how far reading has come. Unlike the other methods, it may
// be called from any goroutine.
func (a *Analyzer) SpansRead() int64 { return a.read.Load() }

// Read takes Zipkin v2, Jaeger or OTLP traces as JSON or JSON Lines, gzipped or
// not. Name is for messages. The spans before an error are kept.
func (a *Analyzer) Read(name string, from io.Reader) error {
	var firstFault string
	before := a.read.Load()
	f := &file{limits: a.limits}
	f.emit = func(s model.Span, err error) {
		if err == nil {
			a.read.Add(1)
			a.assembler.Add(time.Time{}, s)
			return
		}
		if a.bad++; firstFault != "" && a.warned >= maxWarnings {
			return
		}
		fault := plainUpTo(fmt.Sprintf("line %d: %v", f.line(), err), maxMessageBytes)
		if firstFault == "" {
			firstFault = fault
		}
		a.warn(name + ": " + fault)
	}
	if err := f.read(from); err != nil {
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
		why, _ := io.ReadAll(io.LimitReader(reply.Body, maxNameBytes))
		return fmt.Errorf("fetch traces from %s: %s: %s", name, plain(reply.Status), plain(strings.TrimSpace(string(why))))
	}
	if strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html") {
		return fmt.Errorf("fetch traces from %s: this is a web page: use Zipkin's /api/v2/traces or Jaeger's /api/traces?service=NAME", name)
	}
	return a.Read(name, watched{reply.Body, func() { watchdog.Reset(a.silence) }})
}

// watched calls alive before each read.
type watched struct {
	from  io.Reader
	alive func()
}

func (w watched) Read(p []byte) (int, error) {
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
