package cli

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/term"
	"trimtab/model"
	"trimtab/model/diagnose"
)

// writeContainers puts the managed containers first.
func writeContainers(p *term.Page, containers []api.Container, withNode bool) {
	if len(containers) == 0 {
		return
	}
	rows := [][]string{{"CONTAINER", "STATE", "CLASS", "CPU / LIMIT", "THROTTLED", "MEMORY / LIMIT", "REQ/S", "P50", "P99", "ERRORS", "LATENCY / SLO", "NODE"}}
	for _, managed := range []bool{true, false} {
		for _, c := range containers {
			if c.Managed != managed {
				continue
			}
			class, throttled := unknown, unknown
			if c.Managed {
				class = string(c.Class)
			}
			if c.CPU.Limit.Limited() {
				throttled = percentCell(c.Throttled)
			}
			latency := latencyCell(c)
			if t, _ := c.Traffic.Get(); latency == unknown && t.P99MS.Known() && !p.Wide {
				latency = "p99 " + millisecondsCell(t.P99MS) // a narrow page has no room for the column P99
			}
			rows = append(rows, slices.Concat(
				[]string{containerName(p, c.Name), containerState(c), class, useAndLimit(c.CPU), throttled, useAndLimit(c.Memory)}, trafficCells(c), []string{latency, c.Node}))
		}
	}
	if !withNode {
		for i, row := range rows {
			rows[i] = row[:len(row)-1]
		}
	}
	p.Table("", rows, "P99", "P50", "CLASS", "THROTTLED", "ERRORS", "NODE", "REQ/S")

	var caps []string
	for _, c := range containers {
		if c.Disk != nil && c.Disk.Capped {
			caps = append(caps, fmt.Sprintf("%s: %v", c.Name, model.NewDiskLimits(c.Disk.Limits)))
		}
	}
	p.Section("Disk caps", caps)
}

// swarmTask matches the name of a Swarm task's container: the service, then a slot or a node's ID, then the task's ID.
var swarmTask = regexp.MustCompile(`^(.+\.(?:\d{1,9}|[a-z0-9]{4}))(?:[a-z0-9]{21})?\.[a-z0-9]{25}$`)

// containerName leaves the task's ID out of the name of a Swarm task, unless the page is wide.
func containerName(p *term.Page, name string) string {
	if p.Wide {
		return name
	}
	return swarmTask.ReplaceAllString(name, "$1")
}

func stopped(c api.Container) bool {
	return c.State == model.StateRestarting || c.State == model.StateDown || c.State == model.StateStopped
}

func containerState(c api.Container) string {
	switch {
	case stopped(c), c.State == api.StateUnknown:
		return string(c.State)
	case c.Has(model.ProblemDown):
		return string(model.StateUnhealthy)
	case !c.Managed:
		return "watched"
	case c.Paused:
		return "paused"
	case len(c.Pinned) > 0:
		return "pinned " + diagnose.JoinKnobs(c.Pinned, ",")
	}
	return "managed"
}

func useAndLimit[T model.Quantity](r api.Resource[T]) string {
	return amountCell(r.Used) + " / " + limitCell(r.Limit)
}

// trafficCells returns the cells for the rate, p50, p99 and errors.
func trafficCells(c api.Container) []string {
	t, known := c.Traffic.Get()
	if !known {
		return []string{unknown, unknown, unknown, unknown}
	}
	return []string{smallNumber(t.Rate), millisecondsCell(t.P50MS), millisecondsCell(t.P99MS), smallNumber(100*t.ErrorRate) + "%"}
}

// latencyCell sets the service's latency against its SLO, or its share of one.
func latencyCell(c api.Container) string {
	l, _ := c.Latency.Get()
	var cell string
	switch {
	case !l.TargetMS.Known() && c.Has(model.ProblemErrors):
		return "FAILING"
	case !l.TargetMS.Known() && c.NotMeasured != "":
		return "not measured"
	case !l.TargetMS.Known():
		return unknown
	case l.ObservedMS.Known():
		cell = l.Percentile + " " + millisecondsCell(l.ObservedMS)
	default:
		cell = "not measured"
	}
	cell += " / " + millisecondsCell(l.TargetMS)
	if l.Slack.Or(0) < 0 {
		cell += " MISSED"
	} else if l.Slack.Known() && l.ObservedMS.Or(0) > l.TargetMS.Or(0) {
		cell += " (too few to tell)"
	}
	if c.Has(model.ProblemErrors) {
		cell += ", " + smallNumber(100*l.ErrorRate) + "% FAILING"
	}
	if l.ShareOf != "" {
		cell += " (share of " + l.ShareOf + ")"
	}
	return cell
}

// notMeasured gives each reason once, with its containers. It leaves out those that have it as a problem.
func notMeasured(containers []api.Container) (lines []string) {
	names := map[string][]string{}
	for _, c := range containers {
		if c.NotMeasured != "" && !c.Has(model.ProblemSLOUnmeasured) {
			names[c.NotMeasured] = append(names[c.NotMeasured], c.Name)
		}
	}
	for why, containers := range names {
		lines = append(lines, api.Abridge(containers)+": "+why)
	}
	slices.Sort(lines)
	return lines
}

func containerProblems(containers []api.Container) (lines []string) {
	for _, c := range containers {
		lines = appendProblems(lines, c.Name+": ", c.Problems)
	}
	return lines
}

// unknown is the cell for a value that was not measured.
const unknown = "-"

func amountCell[T model.Quantity](amount model.Optional[T]) string {
	if value, known := amount.Get(); known {
		return value.String()
	}
	return unknown
}

func limitCell[T model.Quantity](limit model.Limit[T]) string {
	if limit.Limited() {
		return limit.String()
	}
	return "none"
}

func millisecondsCell(ms model.Optional[float64]) string {
	if !ms.Known() {
		return unknown
	}
	return model.Milliseconds(time.Duration(ms.Or(0) * float64(time.Millisecond)))
}

// smallNumber has decimals only where they matter, and never rounds to zero.
func smallNumber(x float64) string {
	switch {
	case x == 0 || x >= 9.95:
		return fmt.Sprintf("%.0f", x)
	case x < 0.1:
		return "<0.1"
	}
	return fmt.Sprintf("%.1f", x)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func percentCell(share model.Optional[float64]) string {
	if !share.Known() {
		return unknown
	}
	return percent(share.Or(0))
}

// change shows a value once if it stays the same.
func change(before, after string) string {
	if before == after {
		return before
	}
	return before + " → " + after
}
