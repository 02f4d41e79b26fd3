package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/command/pause"
	"trimtab/internal/command/restore"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/diagnose"
)

// Paused writes the outcome of a pause.
func Paused(p *term.Page, r pause.Result) {
	verb := "Paused"
	if !r.Applied {
		verb = "Ordered a pause of"
	}
	p.Line("%s %s. Lift it with `%s`.", verb, describePause(r.Pause), resumeCommandFor(r.Pause))
	writeUnconfirmed(p, r.Receipt)
	writeRestorations(p, r.Restored, false)
	writeWarnings(p, r.Warnings)
}

// Resumed writes the outcome of resuming name, which is empty for every service.
func Resumed(p *term.Page, r api.Resumed, name string) {
	format := "Lifted the pause on %s."
	if !r.Applied {
		format = "Ordered the pause on %s lifted."
	}
	for _, one := range r.Lifted {
		p.Line(format, subject(one))
	}
	writeUnconfirmed(p, r.Receipt)
	switch {
	case len(r.Lifted)+len(r.Remaining) > 0:
	case name == "":
		p.Line("There was no pause to lift.")
	default:
		p.Line("There was no pause on %s to lift.", name)
	}
	for _, one := range r.Remaining {
		if one.Node == "" {
			p.Line("Still paused: %s. Lift that with `%s`.", describePause(one), resumeCommandFor(one))
		} else {
			p.Line("Still paused: %s. Lift that with `sudo %s` on %s, with its daemon's --state-dir.", describePause(one), resumeCommandFor(one), one.Node)
		}
	}
	writeWarnings(p, r.Warnings)
}

// Pinned writes the outcome of a pin.
func Pinned(p *term.Page, r api.Pinned) {
	verb := "Pinned"
	if !r.Applied {
		verb = "Ordered a pin of"
	}
	p.Line("%s %s", verb, describePin(r.Pin))
	writeUnconfirmed(p, r.Receipt)
	writeWarnings(p, r.Warnings)
}

// Unpinned writes the outcome of lifting pins.
func Unpinned(p *term.Page, r api.Unpinned) {
	switch knobs := diagnose.JoinKnobs(r.Lifted, " and "); {
	case len(r.Lifted) == 0:
		p.Line("%s had no such pin.", r.Service)
	case r.Applied:
		p.Line("Unpinned %s of %s.", knobs, r.Service)
	default:
		p.Line("Ordered %s of %s unpinned.", knobs, r.Service)
	}
	writeUnconfirmed(p, r.Receipt)
	writeWarnings(p, r.Warnings)
}

func describePin(pin api.Pin) string {
	return fmt.Sprintf("%s at %v. Lift it with `trimtab unpin %[1]s`.", pin.Service, pin.Pin)
}

// Restored writes what was put back, and what remains.
func Restored(p *term.Page, r restore.Result) {
	if r.DryRun {
		p.Line("This is a dry run, so no limit is changed.")
	}
	if !writeRestorations(p, r.Containers, r.DryRun) {
		p.Line("Nothing to restore: by the journal in %s, no running container has a changed limit.", r.StateDir)
	}
}

// writeRestorations reports whether there was anything to write.
func writeRestorations(p *term.Page, containers []restore.Container, dryRun bool) bool {
	back, remains := "Put back", "Remains"
	if dryRun {
		back, remains = "Would put back", "Would remain"
	}
	var rows [][]string
	var problems, warnings []string
	for _, r := range containers {
		for _, a := range r.Actions {
			if a.Outcome != model.OutcomeFailed {
				rows = append(rows, []string{r.Name, a.Summary})
			}
		}
		for _, problem := range r.Problems {
			if problem.Code == model.ProblemJournalRebuilt {
				warnings = append(warnings, r.Name+": "+problem.Message)
			} else {
				problems = append(problems, r.Name+": "+problem.Message)
			}
		}
	}
	if len(rows) > 0 {
		p.Gap()
		p.Line("%s", back)
		p.Table("  ", rows)
	}
	p.Section(remains, problems)
	writeWarnings(p, warnings)
	return len(rows)+len(problems) > 0
}

// writeUnconfirmed names the agents that have not carried an order out.
func writeUnconfirmed(p *term.Page, r api.Receipt) {
	if len(r.Unconfirmed) > 0 {
		p.Line("Not confirmed by the agent on %s. The order stands.", strings.Join(r.Unconfirmed, ", "))
	}
}

// writeWarnings prints each warning once.
func writeWarnings(p *term.Page, warnings []string) {
	p.Gap()
	for i, warning := range warnings {
		if !slices.Contains(warnings[:i], warning) {
			p.Line("Warning: %s", warning)
		}
	}
}

func describePause(p api.Pause) string {
	text := subject(p) + " with limits frozen"
	if p.Restore {
		text = subject(p) + " at the original limits"
	}
	if until, ends := p.Until.Get(); ends {
		text += ", until " + term.Clock(until)
	}
	return text
}

func subject(p api.Pause) string { return cmp.Or(p.Service, "every service") }

func resumeCommandFor(p api.Pause) string {
	if p.Service == "" {
		return "trimtab resume"
	}
	return "trimtab resume " + p.Service
}
