package cli

import (
	"fmt"
	"slices"
	"strconv"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model/placement"
)

const recentMoves = 5

// Plan writes the moves that are due, and the latest that were made.
func Plan(p *term.Page, plan api.Plan) {
	writeMoves(p, plan.Plan)
	if len(plan.Moves) > 0 {
		p.Gap()
		p.Line("`trimtab plan --apply` carries them out.")
	}
	var advice, held []string
	for _, m := range plan.Advice {
		advice = append(advice, fmt.Sprintf("%s: %s. Needs %s.", describeMove(m), m.Reason, m.Needs))
	}
	for _, h := range plan.Held {
		held = append(held, h.Service+": "+h.Reason)
	}
	p.Section("Advice for services that have not opted in", advice)
	p.Section("Staying where they are", held)
	writeLog(p, plan.Log)
}

func writeLog(p *term.Page, log api.Moves) {
	var lines []string
	for _, r := range log.Done[max(len(log.Done)-recentMoves, 0):] {
		lines = append(lines, term.Clock(r.Ended)+" "+describeRecord(r))
	}
	if f := log.Current; f != nil {
		line := fmt.Sprintf("Now: %s: %s", describeMove(f.Move), f.Phase)
		if len(log.Waiting) > 0 {
			line += ", with " + term.Count(len(log.Waiting), "move") + " waiting"
		}
		lines = append(lines, line)
	}
	p.Section("Latest moves", lines)
	if r := log.Consolidation; r != nil {
		p.Section("Latest consolidation", []string{term.Clock(r.Since) + " " + describeConsolidation(r)})
	}
}

// writeNodes writes each node's load before and after a plan, and marks those that it drains.
func writeNodes(p *term.Page, nodes []placement.NodeLoad, drain []string) {
	rows := [][]string{{"NODE", "TASKS", "PEAK CPU", "MEMORY"}}
	for _, n := range nodes {
		row := []string{n.Name, change(strconv.Itoa(n.Before.Tasks), strconv.Itoa(n.After.Tasks)),
			change(percent(n.Before.CPU), percent(n.After.CPU)), change(percent(n.Before.Memory), percent(n.After.Memory))}
		if slices.Contains(drain, n.Name) {
			row = append(row, "drain")
		} else if n.Closed != "" {
			row = append(row, "takes no task: "+n.Closed)
		}
		rows = append(rows, row)
	}
	p.Table("", rows)
}

func writeMoves(p *term.Page, plan placement.Plan) {
	writeNodes(p, plan.Nodes, nil)
	if p.Gap(); len(plan.Moves) == 0 && !plan.More {
		p.Line("No move is due.")
	}
	for i, m := range plan.Moves {
		p.Line("%d. %s, for a gain of %.0f points of peak CPU", i+1, describeMove(m), max(100*m.Gain, 0))
		p.Line("   %s", m.Reason)
	}
	if plan.More {
		p.Line("More are due than --max-moves allows.")
	}
}

func describeMove(m placement.Move) string { return m.Service + " from " + m.From + " to " + m.To }

func describeRecord(r placement.Record) string {
	return fmt.Sprintf("%s: %s; %s", describeMove(r.Move), r.Outcome, r.Result)
}

// MoveProgress prints moves as they happen, unless the output is JSON. It ignores a
// failure to print, since the moves go on regardless.
type MoveProgress struct{ Output }

// Ordered prints the plan.
func (m MoveProgress) Ordered(plan placement.Plan) {
	if m.Format != JSON {
		_ = Print(m.Output, plan, writeMoves)
	}
}

// Ended prints one move's outcome.
func (m MoveProgress) Ended(number int, outcome placement.Record) {
	if m.Format != JSON {
		_ = Print(m.Output, outcome, func(p *term.Page, r placement.Record) { p.Line("Move %d, %s", number, describeRecord(r)) })
	}
}

// RolledBack writes that a rollback has begun.
func RolledBack(p *term.Page, r api.Rollback) {
	p.Line("Swarm is rolling %s back. Follow it with `docker service ps %[1]s`.", r.Service)
}
