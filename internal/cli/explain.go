package cli

import (
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
)

// Explanation writes a service's cause, and the evidence for it.
func Explanation(p *term.Page, e api.Explanation) {
	rows := [][]string{{"Service", e.Service}, {"Cause", string(e.Cause)}}
	if e.Culprit != "" {
		rows = append(rows, []string{"Culprit", e.Culprit})
	}
	rows = append(rows, []string{"Reason", e.Reason})
	for _, f := range e.Also {
		rows = append(rows, []string{"Also", string(f.Cause) + ": " + f.Reason})
	}
	p.Table("", append(rows, scalerRows(e.Scaler)...))
	if e.DryRun {
		p.Gap()
		p.Line("This is a dry run, so no limit is changed.")
	}
	writeReplicas(p, e.Replicas)
	writeScaling(p, e.Scaler)
	p.Gap()
	writeContainers(p, e.Containers, false)
	p.Section("Not measured", slices.DeleteFunc(notMeasured(e.Containers), func(string) bool { return strings.Contains(e.Reason, "not measured") }))
	p.Section("Problems", slices.DeleteFunc(containerProblems(e.Containers), func(problem string) bool {
		return len(e.Containers) == 1 && strings.Contains(e.Reason, strings.TrimPrefix(problem, e.Containers[0].Name+": "))
	}))
	writeLatestChanges(p, e.Actions)
}

func writeLatestChanges(p *term.Page, actions []api.Action) {
	if len(actions) > 0 {
		p.Gap()
		p.Line("Latest changes")
		p.Table("  ", actionRows(p, actions))
	}
}

// History writes the changes that a query found.
func History(p *term.Page, h api.History, query api.HistoryQuery) {
	switch {
	case len(h.Actions) > 0:
		p.Table("", append([][]string{{"TIME", "CONTAINER", "CHANGE"}}, actionRows(p, h.Actions)...))
	case query.Since > 0:
		p.Line("No limit was changed in that time. A longer --since goes further back.")
	case query.Service != "":
		p.Line("No limit of %s has been changed. `trimtab explain %[1]s` says how it stands.", query.Service)
	default:
		p.Line("No limit has been changed yet. `trimtab status` shows which containers are managed.")
	}
	if h.More {
		p.Gap()
		p.Line("These are the last %d. A higher --limit shows earlier ones.", len(h.Actions))
	}
	if h.Skipped > 0 {
		p.Gap()
		p.Line("Skipped %s that could not be read or stored; `trimtab status` says more.", term.Count(int(h.Skipped), "record"))
	}
}

func actionRows(p *term.Page, actions []api.Action) [][]string {
	var rows [][]string
	for _, a := range actions {
		change := a.Summary
		switch a.Outcome {
		case model.OutcomeDryRun:
			change = "(dry run) " + change
		case model.OutcomeFailed:
			change = "(failed) " + change + "; " + a.Error
		}
		rows = append(rows, []string{term.Clock(a.Time), containerName(p, a.Name), change})
	}
	return rows
}
