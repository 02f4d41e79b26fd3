// Package analyze reports the call graph, latency and volatility of each type of request,
// from recorded traces or from a running daemon. It also reads and writes profile files.
package analyze

import (
	"context"
	"fmt"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/connect"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing"
)

// Options are those of `trimtab analyze` and `trimtab profile`.
type Options struct {
	// Limits and Learning bound the work on recorded traces.
	Limits   tracing.Limits
	Learning profile.Limits
	// Request keeps only the request types whose name holds this text.
	Request string
	// SLO, if known, is divided among the stages.
	SLO model.Optional[model.SLO]
	// ProfileFile, unless empty, is where Report.Save writes the profile.
	ProfileFile string
}

// Report is what was learned about each type of request.
type Report struct {
	Traces     int64     `json:"traces"`
	Spans      int64     `json:"spans"`
	Rejected   int64     `json:"rejected"`
	Duplicates int64     `json:"duplicates"`
	Late       int64     `json:"late"`
	Requests   []Request `json:"requests"`
	Graph      string    `json:"graph,omitempty"`
	// Live is set for a daemon's report. Inherited counts its traces from before it last started.
	Live      bool  `json:"-"`
	Inherited int64 `json:"-"`

	profile     profile.Profile
	profileFile string
	// partial is set if an input could not be read to its end.
	partial bool
}

// Request is one type of request.
type Request struct {
	Name string `json:"name"`
	// The latencies are null if no trace had times.
	P50      model.Optional[profile.Millis] `json:"p50_ms"`
	P99      model.Optional[profile.Millis] `json:"p99_ms"`
	Services []string                       `json:"services"`
	profile.Request
	// CriticalPath holds indexes into the stages, and Budgets has one for each.
	CriticalPath []int                            `json:"critical_path"`
	Budgets      []model.Optional[profile.Millis] `json:"budgets_ms,omitempty"`
}

// newReport fails if Options.Request matches no type of request.
func newReport(found tracing.Analysis, o Options) (*Report, error) {
	a := &Report{
		Traces: found.Traces, Spans: found.Spans, Rejected: found.Rejected + found.Late, Duplicates: found.Duplicates, Late: found.Late,
		Requests: []Request{}, profile: found.Profile, profileFile: o.ProfileFile,
	}
	for _, r := range found.Profile.Requests {
		if !strings.Contains(strings.ToLower(r.Name()), strings.ToLower(o.Request)) {
			continue
		}
		request := Request{Request: r, Name: r.Name(), Services: r.Services(), CriticalPath: r.CriticalPath()}
		if r.Latency.Samples > 0 {
			request.P50, request.P99 = model.Some(r.Latency.P50), model.Some(r.Latency.P99)
		}
		if slo, set := o.SLO.Get(); set {
			request.Budgets = make([]model.Optional[profile.Millis], len(r.Stages))
			for i, budget := range r.Budgets(slo) {
				if d, has := budget.Get(); has {
					request.Budgets[i] = model.Some(profile.Millis(d.Microseconds()) / 1000)
				}
			}
		}
		a.Requests = append(a.Requests, request)
	}
	if o.Request != "" && len(a.Requests) == 0 {
		return nil, fmt.Errorf("no request type has %q in its name; leave out --request to list them", o.Request)
	}
	return a, nil
}

// Live reports on what the daemon has learned from the spans that it receives.
func Live(ctx context.Context, conn *connect.Options, o Options) (*Report, error) {
	if err := mayHoldProfile(o.ProfileFile); err != nil {
		return nil, err
	}
	live, err := connect.Call(conn, func(client api.Client) (api.Profile, error) { return client.Profile(ctx) })
	if err != nil {
		return nil, err
	}
	counts := tracing.AssemblyCounts{Traces: live.Traces, Spans: live.Spans, Duplicates: live.Duplicates, Late: live.Late, Rejected: live.Rejected}
	report, err := newReport(tracing.Analysis{AssemblyCounts: counts, Profile: live.Profile}, o)
	if err != nil {
		return nil, err
	}
	if o.ProfileFile != "" && len(report.Requests) == 0 {
		return nil, fmt.Errorf("%s was not written: the daemon has learned no request type yet", o.ProfileFile)
	}
	var traces int64
	for _, r := range live.Requests {
		traces += r.Count
	}
	report.Live, report.Inherited = true, max(traces-live.Traces, 0)
	return report, nil
}
