package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"trimtab/internal/cli/diagram"
	"trimtab/internal/command/analyze"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/profile"
)

const (
	// maxIndent keeps a deep chain of calls on the screen.
	maxIndent = 16
	// fewTraces are too few to show how times spread.
	fewTraces = 30
)

// AnalysisView says how much of an analysis to show.
type AnalysisView struct {
	// AllRequests lists the stages of every type of request, and not only those of the first.
	AllRequests bool
	// AllStages also lists the stages that are off the critical path.
	AllStages bool
	// Graph, unless empty, replaces the tables with call graphs.
	Graph diagram.Language
}

// PrintAnalysis prints the report of `trimtab analyze` or `trimtab profile`.
func PrintAnalysis(out Output, report analyze.Report, view AnalysisView) error {
	if view.Graph != "" {
		report.Graph = drawRequests(view.Graph, report.Requests)
	}
	return Print(out, report, func(p *term.Page, a analyze.Report) {
		if a.Graph != "" {
			p.Verbatim(a.Graph)
			return
		}
		writeAnalysis(p, a, view)
		if a.Live && len(a.Requests) == 0 {
			p.Line("Nothing is learned yet. A trace counts 25 s after its last span; `trimtab status` shows whether spans arrive.")
		}
		if a.Inherited > 0 {
			p.Line("The counts include %s from before the daemon last started.", term.Count(int(a.Inherited), "trace"))
		}
	})
}

func writeAnalysis(p *term.Page, a analyze.Report, view AnalysisView) {
	p.Line("%s, %s; %s, %d rejected. Times are in ms.",
		term.Count(int(a.Traces), "trace"), term.Count(int(a.Spans), "span"), term.Count(int(a.Duplicates), "duplicate"), a.Rejected)
	if len(a.Requests) == 0 {
		return
	}
	rows := [][]string{{"COUNT", "P50", "P99", "VOLATILITY", "SERVICES", "REQUEST"}}
	for _, r := range a.Requests {
		volatility := fmt.Sprintf("%.2f %s", r.Volatility, r.Band)
		if r.Latency.Samples < fewTraces {
			volatility += " (few traces)"
		}
		rows = append(rows, []string{
			strconv.FormatInt(r.Count, 10), timeCell(r.Latency, 0.5), timeCell(r.Latency, 0.99),
			volatility, strconv.Itoa(len(r.Services)), r.Name,
		})
	}
	p.Gap()
	p.Table("", rows)

	detailed := a.Requests
	if !view.AllRequests {
		detailed = detailed[:1]
	}
	for _, r := range detailed {
		writeStages(p, r, view.AllStages)
	}
	p.Gap()
	p.Line("I: spread of own time. S: sensitivity to throttling, ? if assumed. C: spread of the gap.")
	if len(detailed) < len(a.Requests) {
		p.Line("See another type of request with --request TEXT.")
	}
}

func writeStages(p *term.Page, r analyze.Request, all bool) {
	p.Gap()
	if all {
		p.Line("Stages of %s; * marks the critical path", r.Name)
	} else {
		p.Line("Critical path of %s (%d of %s)", r.Name, len(r.CriticalPath), term.Count(len(r.Stages), "stage"))
	}
	if r.Partial > 0 {
		p.Line("Spans are missing from %d of its %s.", r.Partial, term.Count(int(r.Count), "trace"))
	}
	if r.Estimated > r.Count {
		p.Line("Its traces are a sample of about %d requests.", r.Estimated)
	}
	header := []string{"P50", "P99", "OWN", "GAP", "I", "S", "C"}
	if r.Budgets != nil {
		header = append(header, "BUDGET")
	}
	rows := [][]string{append(header, "STAGE")}
	depth := make([]int, len(r.Stages))
	for i, s := range r.Stages {
		for _, callee := range s.Calls {
			depth[callee] = depth[i] + 1
		}
		critical := slices.Contains(r.CriticalPath, i)
		if !critical && !all {
			continue
		}
		row := []string{timeCell(s.Duration, 0.5), timeCell(s.Duration, 0.99), timeCell(s.Own, 0.5), timeCell(s.Gap, 0.5)}
		row = append(row, termCells(s)...)
		if r.Budgets != nil {
			row = append(row, millisCell(r.Budgets[i]))
		}
		name := strings.Repeat("  ", min(depth[i], maxIndent)) + strings.Join(stageName(s), " ")
		if notes := stageNotes(s); len(notes) > 0 {
			name += " (" + strings.Join(notes, ", ") + ")"
		}
		if critical && all {
			name += " *"
		}
		rows = append(rows, append(row, name))
	}
	p.Table("  ", rows)
}

func stageNotes(s profile.Stage) (notes []string) {
	if s.Untraced {
		notes = append(notes, "untraced")
	}
	if s.Async {
		notes = append(notes, "async")
	}
	if s.Share < 0.995 {
		notes = append(notes, fmt.Sprintf("%.2g%% of visits", s.Share*100))
	}
	return notes
}

// stageName leaves out a service's name that was made from the operation's.
func stageName(s profile.Stage) []string {
	if s.Untraced && strings.TrimSuffix(s.Operation, "_client") == s.Service {
		return []string{s.Service}
	}
	return []string{s.Service, s.Operation}
}

// termCells returns the three terms of a stage's volatility: I, S and C.
func termCells(s profile.Stage) []string {
	if s.Untraced || s.Own.Samples == 0 {
		return []string{unknown, unknown, unknown}
	}
	sensitivity := strconv.Itoa(s.Terms.S)
	if s.Terms.SAssumed {
		sensitivity += "?"
	}
	return []string{strconv.Itoa(s.Terms.I), sensitivity, strconv.Itoa(s.Terms.C)}
}

func timeCell(d profile.Distribution, quantile float64) string {
	if d.Samples == 0 {
		return unknown
	}
	return millisCell(model.Some(d.At(quantile)))
}

func millisCell(time model.Optional[profile.Millis]) string {
	ms, known := time.Get()
	switch {
	case !known:
		return unknown
	case ms >= 100:
		return fmt.Sprintf("%.0f", ms)
	case ms >= 1:
		return fmt.Sprintf("%.1f", ms)
	}
	return fmt.Sprintf("%.3f", ms)
}
