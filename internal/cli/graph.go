package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/cli/diagram"
	"trimtab/internal/command/analyze"
	"trimtab/internal/term"
	"trimtab/model/calls"
)

// ServiceMap writes which service calls which: as a table or, given a language, as a graph.
func ServiceMap(p *term.Page, g api.Graph, language diagram.Language) {
	if language != "" {
		p.Verbatim(drawServices(language, g.Edges))
	} else {
		writeServiceMap(p, g.Edges)
	}
}

func writeServiceMap(p *term.Page, edges []calls.Edge) {
	if len(edges) == 0 {
		p.Line("No calls were seen in the last %.0f s. `trimtab status` says whether packets are timed.", calls.Window.Seconds())
		return
	}
	rows := [][]string{{"CALLER", "CALLEE", "CALLS/S", "P50", "P99", "ERRORS", "UNANSWERED", "WAIT"}}
	for _, e := range edges {
		rows = append(rows, []string{
			e.Caller, calleeName(e), fmt.Sprintf("%.1f", e.Rate), millisecondsCell(e.P50), millisecondsCell(e.P99),
			percentCell(e.ErrorRate), strconv.Itoa(e.Unanswered), percentCell(e.WaitShare),
		})
	}
	p.Table("", rows, "P50", "UNANSWERED")
}

func calleeName(e calls.Edge) string { return cmp.Or(e.Callee, "(others)") }

// drawServices makes an edge bold if most of its caller's latency goes on it, and dashed if none does.
func drawServices(language diagram.Language, edges []calls.Edge) string {
	g := diagram.New(language)
	ids := map[string]string{}
	id := func(name string) string {
		if ids[name] == "" {
			ids[name] = fmt.Sprint("s", len(ids))
			g.Node(ids[name], name)
		}
		return ids[name]
	}
	for _, e := range edges {
		style, label := diagram.Solid, fmt.Sprintf("%.1f/s", e.Rate)
		if share, known := e.WaitShare.Get(); share >= 0.5 {
			style = diagram.Bold
		} else if known && share == 0 {
			style = diagram.Dashed
		}
		if e.P99.Known() {
			label += ", p99 " + millisecondsCell(e.P99)
		}
		g.Edge(id(e.Caller), id(calleeName(e)), style, label)
	}
	return g.String()
}

// drawRequests numbers each call by its step in the caller's sequence, so calls in
// parallel can share a number. The critical path is bold.
func drawRequests(language diagram.Language, requests []analyze.Request) string {
	g := diagram.New(language)
	for number, r := range requests {
		group := fmt.Sprint("r", number)
		g.Group(group, r.Name, func() { drawStages(g, group, r) })
	}
	return g.String()
}

func drawStages(g *diagram.Graph, group string, r analyze.Request) {
	id := func(stage int) string { return fmt.Sprintf("%ss%d", group, stage) }
	for i, s := range r.Stages {
		g.Node(id(i), append(stageName(s), timeCell(s.Duration, 0.5)+" ms, own "+timeCell(s.Own, 0.5))...)
	}
	steps := make([]int, len(r.Stages))
	for i, s := range r.Stages {
		for _, call := range s.Calls {
			callee := r.Stages[call]
			for _, before := range callee.After {
				steps[call] = max(steps[call], steps[before]+1)
			}
			style := diagram.Solid
			if callee.Async {
				style = diagram.Dashed
			} else if slices.Contains(r.CriticalPath, call) {
				style = diagram.Bold
			}
			notes := append([]string{strconv.Itoa(steps[call] + 1)}, stageNotes(callee)...)
			g.Edge(id(i), id(call), style, strings.Join(notes, ", "))
		}
	}
}
