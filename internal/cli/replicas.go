package cli

import (
	"fmt"

	"trimtab/internal/api"
	"trimtab/internal/term"
)

// writeReplicas shows a scaled service's count, and its latest step with the evidence.
func writeReplicas(p *term.Page, r *api.Replicas) {
	if r == nil {
		return
	}
	p.Gap()
	if r.Max == 0 {
		p.Line("Replicas")
	} else {
		p.Line("Replicas: %d, in a range of %d to %d; %d declared", r.Count, r.Min, r.Max, r.Declared)
	}
	var rows [][]string
	if advice := r.Advice(); advice != "" {
		rows = append(rows, []string{"Now", advice})
	}
	if step := r.Step; step != nil {
		outcome := string(step.Outcome)
		if step.Result != "" {
			outcome += ": " + step.Result
		}
		rows = append(rows, []string{"Latest step", fmt.Sprintf("%v, at %s", step, term.Clock(step.Time))}, []string{"Because", step.Reason}, []string{"Outcome", outcome})
	}
	p.Table("  ", rows)
}
