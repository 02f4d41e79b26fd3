package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/model"
	"trimtab/model/explain"
)

// unknown stands in a table for a value that was not measured.
const unknown = "-"

func (c *cli) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each container's use, limits, latency and problems",
		Long: `Show each container's use against its limits, how often it was throttled in the
last second, its requests over the last 30 s, and its service's latency against
the SLO. Problems follow, with their remedies.

A container is managed, watched (never changed), paused, or has a limit pinned
by ` + "`trimtab pin` or `docker update`" + `. One that is restarting, or that failed or
had an OOM kill in the last hour, is listed too.`,
		Example: `  trimtab status
  trimtab status --format json | jq '.containers[] | select(.managed) | .name'
  trimtab status --addr 10.0.0.5:7380 --token-file read.token`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			return ask(c, func(client api.Client) (api.Status, error) { return client.Status(command.Context()) }, writeStatus)
		},
	}
	c.clientFlags(command, forToken)
	return command
}

func writeStatus(p *page, s api.Status) {
	if len(s.Nodes) == 0 {
		p.line("The daemon is starting: no agent has reported yet.")
	}
	if s.Cluster != nil {
		writeCluster(p, s.Cluster)
	}
	for _, n := range s.Nodes {
		p.line("%s: %s", n.Name, nodeState(n, s.Containers))
		writeHeadroom(p, n)
	}
	for _, pause := range s.Pauses {
		p.line("Paused: %s. Lift it with `%s`.", describePause(pause), resumeCommandFor(pause))
	}
	for _, pin := range s.Pins {
		p.line("Pinned: %s", describePin(pin))
	}

	p.gap()
	writeContainers(p, s.Containers, len(s.Nodes) > 1)
	p.gap()
	switch {
	case len(s.Nodes) == 0:
	case len(s.Containers) == 0:
		p.line("No containers are running. Start one with a limit and the label, as in:")
		p.line("  docker run -d --cpus 0.5 -m 256m -l trimtab.enable=true IMAGE")
	case !slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Managed }) && s.Nodes[0].Mode != model.ModeWatch:
		p.line("Nothing is managed yet. To opt a container in, give it the label trimtab.enable=true.")
	}
	writeSpans(p, s)

	var problems, gaps []string
	for _, g := range s.Gateways {
		writeGateway(p, g)
		for _, problem := range g.Problems {
			problems = append(problems, "gateway on "+g.Node+": "+problem.Message)
		}
	}
	for _, problem := range s.Problems {
		problems = append(problems, problem.Message)
	}
	for _, n := range s.Nodes {
		for _, problem := range n.Problems {
			problems = append(problems, n.Name+": "+problem.Message)
		}
		for _, gap := range n.Host.Gaps {
			gaps = append(gaps, string(gap.Control))
		}
	}
	p.section("Not measured", notMeasured(s.Containers))
	p.section("Problems", append(problems, containerProblems(s.Containers)...))
	if slices.Sort(gaps); len(gaps) > 0 {
		p.gap()
		p.line("Not available here: %s. `trimtab doctor` says what that costs.", strings.Join(slices.Compact(gaps), ", "))
	}
}

func writeCluster(p *page, c *api.Cluster) {
	var coordinators, keys []string
	holders := map[string]int{}
	for _, m := range c.Members {
		switch {
		case m.Role != string(gossip.Coordinator):
		case m.Node == c.Acting:
			coordinators = append(coordinators, m.Node+" (acting)")
		default:
			coordinators = append(coordinators, m.Node)
		}
		holders[strings.Join(m.Keys, " then ")]++
	}
	p.line("Coordinators: %s. Epoch %d.", strings.Join(coordinators, ", "), c.Epoch)
	for _, ring := range slices.Sorted(maps.Keys(holders)) {
		keys = append(keys, ring+" on "+counted(holders[ring], "member"))
	}
	p.line("Keys: %s.", strings.Join(keys, "; "))
	if c.Sampling < 1 {
		p.line("Agents send 1 trace in %.0f whole, to stay within --max-span-rate. Latency counts them all.", 1/c.Sampling)
	}
}

func writeGateway(p *page, g api.Gateway) {
	p.gap()
	p.line("Gateway on %s: offered %.0f requests a second, with %.0f%% of the capacity.", g.Node, g.Demand, 100*g.Share)
	if len(g.Queues) == 0 {
		p.line("  It has no routes. Give a service the labels trimtab.http.port and trimtab.http.host.")
		return
	}
	rows := [][]string{{"SERVICE", "REPLICAS", "REQUEST TYPES", "IN HAND / LIMIT", "WAITING " + strings.Join(g.Classes, ", ")}}
	for _, q := range g.Queues {
		limit := "none"
		if most, limited := q.Limit.Get(); limited {
			limit = fmt.Sprintf("%.0f", most)
		}
		waiting := strings.ReplaceAll(strings.Trim(fmt.Sprint(q.Waiting), "[]"), " ", ", ")
		rows = append(rows, []string{q.Service, fmt.Sprint(q.Replicas), fmt.Sprint(q.Kinds), fmt.Sprint(q.InFlight, " / ", limit), waiting})
	}
	p.table("  ", rows)
}

func nodeState(n api.Node, containers []api.Container) string {
	all, managed := 0, 0
	for _, c := range containers {
		if c.Node == n.Name && !stopped(c) {
			all++
			if c.Managed {
				managed++
			}
		}
	}
	switch {
	case n.State == api.NodeGone:
		return fmt.Sprintf("gone. Its agent last reported at %s, and the limits below are from then.", clock(n.LastReport))
	case n.Mode == model.ModeDryRun:
		return fmt.Sprintf("dry run, so no limit is changed. It would manage %d of %s; `trimtab history` shows how.", managed, counted(all, "container"))
	case n.Mode == model.ModeWatch:
		return fmt.Sprintf("cannot enforce limits, so it only watches %s.", counted(all, "container"))
	case all == 0:
		return "ready."
	}
	return fmt.Sprintf("managing %d of %s.", managed, counted(all, "container"))
}

func writeHeadroom(p *page, n api.Node) {
	used, known := n.CPU.Used.Get()
	capacity := n.CPU.Capacity.Or(0)
	if !known || capacity == 0 {
		return
	}
	use := fmt.Sprintf("  Its containers use %v of %v cores (%.0f%%).", used, capacity, 100*float64(used/capacity))
	room, known := n.Headroom.Get()
	switch {
	case !known:
		p.line("%s", use)
	case room.MoreLoad < 0.005 && room.LimitedBy != "":
		p.line("%s No more load fits inside the SLO of %s.", use, room.LimitedBy)
	case room.MoreLoad < 0.005:
		p.line("%s No more load fits.", use)
	case room.LimitedBy != "":
		p.line("%s About %.0f%% more load fits before %s misses its SLO.", use, 100*room.MoreLoad, room.LimitedBy)
	default:
		p.line("%s About %.0f%% more load fits before its CPUs are full.", use, 100*room.MoreLoad)
	}
}

// writeContainers puts the managed containers first.
func writeContainers(p *page, containers []api.Container, withNode bool) {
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
			if share, known := c.Throttled.Get(); known && c.CPU.Limit.Limited() {
				throttled = fmt.Sprintf("%.0f%%", 100*share)
			}
			rows = append(rows, slices.Concat(
				[]string{c.Name, containerState(c), class, useAndLimit(c.CPU), throttled, useAndLimit(c.Memory)}, trafficCells(c), []string{latencyCell(c), c.Node}))
		}
	}
	if !withNode {
		for i, row := range rows {
			rows[i] = row[:len(row)-1]
		}
	}
	p.table("", rows)

	var caps []string
	for _, c := range containers {
		if c.Disk != nil && c.Disk.Capped {
			caps = append(caps, fmt.Sprintf("%s: %v", c.Name, model.NewDiskLimits(c.Disk.Limits)))
		}
	}
	p.section("Disk caps", caps)
}

func stopped(c api.Container) bool {
	return c.State == model.StateRestarting || c.State == model.StateDown || c.State == model.StateStopped
}

func containerState(c api.Container) string {
	switch {
	case stopped(c), c.State == api.StateUnknown:
		return string(c.State)
	case !c.Managed:
		return "watched"
	case c.Paused:
		return "paused"
	case len(c.Pinned) > 0:
		return "pinned " + explain.JoinKnobs(c.Pinned, ",")
	}
	return "managed"
}

func useAndLimit[T model.Quantity](r api.Resource[T]) string {
	return amountCell(r.Used) + " / " + limitCell(r.Limit)
}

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

// trafficCells are those of rate, p50, p99 and errors.
func trafficCells(c api.Container) []string {
	t, known := c.Traffic.Get()
	if !known {
		return []string{unknown, unknown, unknown, unknown}
	}
	return []string{smallNumber(t.Rate), millisecondsCell(t.P50MS), millisecondsCell(t.P99MS), smallNumber(100*t.ErrorRate) + "%"}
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

func writeSpans(p *page, s api.Status) {
	wanted := slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Has(model.ProblemSLOUnmeasured) })
	switch {
	case s.Spans.Accepted+s.Spans.Rejected > 0:
		p.line("Spans: %d accepted, %d rejected.", s.Spans.Accepted, s.Spans.Rejected)
	case wanted:
		p.line("Spans can measure an SLO that packets cannot, such as a queue consumer's. --spans opens the ports for Zipkin, OTLP and Jaeger.")
	}
	var names []string
	for _, unmatched := range s.Spans.Unmatched {
		names = append(names, fmt.Sprintf("%q (%d)", unmatched.Name, unmatched.Spans))
	}
	if len(names) > 0 {
		p.line("No service goes by these names in spans: %s. To match one, set the label trimtab.trace-name.", strings.Join(names, ", "))
	}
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

func containerProblems(containers []api.Container) []string {
	var problems []string
	for _, c := range containers {
		for _, problem := range c.Problems {
			problems = append(problems, c.Name+": "+problem.Message)
		}
	}
	return problems
}
