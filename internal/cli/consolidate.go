package cli

import (
	"fmt"
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model/placement"
)

// ConsolidationPlan writes which nodes can be given up. While some are being emptied, it writes how far that has come instead.
func ConsolidationPlan(p *term.Page, plan api.ConsolidationPlan) {
	if !plan.Log.Consolidation.Running() {
		writeConsolidationPlan(p, plan.ConsolidationPlan)
		if len(plan.Drain) > 0 {
			p.Gap()
			p.Line("`%s` empties and drains %s.", applyCommand(plan.ConsolidationPlan), strings.Join(plan.Drain, ", "))
		}
	}
	writeLog(p, plan.Log)
}

func applyCommand(plan placement.ConsolidationPlan) string {
	command := "trimtab plan --consolidate"
	if plan.Tolerate != placement.DefaultTolerate {
		command += fmt.Sprintf(" --tolerate %d", plan.Tolerate)
	}
	if command += " --apply"; plan.Observation.Short {
		command += " --force"
	}
	return command
}

// writeSpareNodes says which nodes can be given up, and how long the observation behind that was.
func writeSpareNodes(p *term.Page, plan placement.ConsolidationPlan) {
	switch {
	case plan.Fragile:
		p.Line("No node can be given up: even now there is no room to lose %s.", term.Count(plan.Tolerate, "node"))
	case len(plan.Drain) == 0:
		p.Line("No node can be given up.")
	case plan.Tolerate == 0:
		p.Line("%s can be given up, leaving no room to lose another: %s.", term.Count(len(plan.Drain), "node"), strings.Join(plan.Drain, ", "))
	default:
		p.Line("%s can be given up, with room to lose %d more: %s.", term.Count(len(plan.Drain), "node"), plan.Tolerate, strings.Join(plan.Drain, ", "))
	}
	if plan.Observation.Short {
		p.Line("The observation is short: %v. The busiest hour of the day may need more nodes.", plan.Observation)
	} else {
		p.Line("The plan rests on measured demand: %v.", plan.Observation)
	}
}

func writeConsolidationPlan(p *term.Page, plan placement.ConsolidationPlan) {
	writeSpareNodes(p, plan)
	if !plan.Exhaustive {
		p.Line("The cluster is too large to try every choice, so fewer nodes may do.")
	}
	p.Gap()
	writeNodes(p, plan.Nodes, plan.Drain)

	var moves []string
	for i, m := range plan.Moves {
		moves = append(moves, fmt.Sprintf("%d. %s", i+1, describeMove(m)))
	}
	p.Section("Moves", moves)
	p.Section("Global services, whose tasks on those nodes stop", plan.Stops)
	for _, kept := range plan.Keep {
		p.Section(kept.Node+" stays", describeHolds(kept.Holds))
	}
}

// describeHolds puts the names that share a reason on one line.
func describeHolds(holds []placement.Hold) (lines []string) {
	var merged []placement.Hold
	for _, h := range holds {
		if at := slices.IndexFunc(merged, func(m placement.Hold) bool { return m.Reason == h.Reason }); at >= 0 {
			merged[at].Name += ", " + h.Name
		} else {
			merged = append(merged, h)
		}
	}
	for _, h := range merged {
		lines = append(lines, h.String())
	}
	return lines
}

func describeConsolidation(r *placement.Consolidation) string {
	nodes := strings.Join(r.Names(), ", ")
	switch r.Stage {
	case placement.StageCordoning:
		return "Closing " + nodes + " to new tasks"
	case placement.StageWatching, placement.StageEmptying:
		if r.Reason != "" {
			return "Waiting to give up " + nodes + ": " + r.Reason
		} else if r.Stage == placement.StageWatching {
			return "Watching the SLOs before draining " + nodes
		}
		return "Emptying " + nodes
	case placement.StageDraining:
		return "Draining " + nodes
	case placement.StageDrained:
		return "Drained " + nodes + ", which can be switched off"
	case placement.StageReversing:
		return "Moving tasks back to " + nodes + ": " + r.Reason
	case placement.StageReversed:
		return "Reversed, and kept " + nodes + ": " + r.Reason
	case placement.StageStopping:
		return "Stopping: " + r.Reason
	}
	return "Stopped, and kept " + nodes + ": " + r.Reason
}

// Planned prints the plan of a consolidation.
func (m MoveProgress) Planned(plan placement.ConsolidationPlan) {
	if m.Format != JSON {
		_ = Print(m.Output, plan, writeConsolidationPlan)
	}
}

// Reached prints a consolidation's stage.
func (m MoveProgress) Reached(r *placement.Consolidation) {
	if m.Format == JSON {
		return
	}
	_ = Print(m.Output, r, func(p *term.Page, r *placement.Consolidation) {
		if r.Stage == placement.StageCordoning {
			p.Verbatim("\n")
		}
		p.Line("%s.", describeConsolidation(r))
	})
}
