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
last second, and its service's latency against the SLO. Problems follow, with
their remedies.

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
		rows = append(rows, []string{q.Service, fmt.Sprint(q.Replicas), fmt.Sprint(q.Kinds), fmt.Sprint(q.InHand, " / ", limit), waiting})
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
	rows := [][]string{{"CONTAINER", "STATE", "CLASS", "CPU / LIMIT", "THROTTLED", "MEMORY / LIMIT", "LATENCY / SLO", "NODE"}}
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
			rows = append(rows, []string{c.Name, containerState(c), class, useAndLimit(c.CPU), throttled, useAndLimit(c.Memory), latencyCell(c), c.Node})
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

func latencyCell(c api.Container) string {
	words := func(ms float64) string { return model.Milliseconds(time.Duration(ms * float64(time.Millisecond))) }
	l, known := c.Latency.Get()
	if !known {
		return unknown
	}
	cell := "unmeasured"
	if observed, measured := l.ObservedMS.Get(); measured {
		cell = l.Percentile + " " + words(observed)
	}
	if target, set := l.TargetMS.Get(); set {
		cell += " / " + words(target)
	}
	if l.Slack.Or(0) < 0 {
		cell += " MISSED"
	} else if l.Slack.Known() && l.ObservedMS.Or(0) > l.TargetMS.Or(0) {
		cell += " (too few to tell)"
	}
	if c.Has(model.ProblemErrors) {
		cell += fmt.Sprintf(", %.0f%% FAILING", 100*l.ErrorRate)
	}
	if l.ShareOf != "" {
		cell += " (share of " + l.ShareOf + ")"
	}
	return cell
}

func writeSpans(p *page, s api.Status) {
	wanted := slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Latency.Known() })
	switch {
	case s.Spans.Accepted+s.Spans.Rejected > 0:
		p.line("Spans: %d accepted, %d rejected.", s.Spans.Accepted, s.Spans.Rejected)
	case wanted:
		p.line("No spans yet. To measure SLOs, send spans to this host: Zipkin on port 9411, OTLP on 4318 or 4317, or Jaeger on UDP 6831.")
	}
	var names []string
	for _, unmatched := range s.Spans.Unmatched {
		names = append(names, fmt.Sprintf("%q (%d)", unmatched.Name, unmatched.Spans))
	}
	if len(names) > 0 {
		p.line("No service goes by these names in spans: %s. To match one, set the label trimtab.trace-name.", strings.Join(names, ", "))
	}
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
