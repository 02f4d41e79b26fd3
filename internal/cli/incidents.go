package cli

import (
	"time"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model/incident"
)

// Incidents lists incidents, each with a heading line and its summary. since is how far back they were asked for.
func Incidents(p *term.Page, answer api.Incidents, since time.Duration) {
	if len(answer.Incidents) == 0 {
		p.Line("No incident in the last %s. A longer --since goes further back.", incident.Span(since))
		return
	}
	byID := map[uint64]*incident.Incident{}
	for at := range answer.Incidents {
		byID[answer.Incidents[at].ID] = &answer.Incidents[at]
	}
	for _, i := range answer.Incidents {
		when := term.Clock(i.Began)
		if ended, over := i.Ended.Get(); !over {
			when += " until now"
		} else if i.Duration() >= time.Second {
			when += " to " + term.Clock(ended)
		}
		p.Gap()
		p.Line("%s  %s", when, i.Kind)
		p.Line("  %s", i.Summary)
		if callee := byID[i.CausedBy]; callee != nil {
			p.Line("  It follows from the %s of %s at %s.", callee.Kind, callee.Service, term.Clock(callee.Began))
		}
	}
}
