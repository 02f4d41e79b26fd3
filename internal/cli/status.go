package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/internal/term"
	"trimtab/model"
)

// Status writes the findings, and then the nodes, containers, gateways and remaining problems.
func Status(p *term.Page, s api.Status) {
	later := writeFirstScreen(p, s.Findings)
	p.Gap()
	if s.Cluster != nil {
		writeCluster(p, s.Cluster)
	}
	for _, n := range s.Nodes {
		p.Line("%s: %s", n.Name, nodeState(n, s.Containers))
		writeHeadroom(p, n)
	}
	for _, pause := range s.Pauses {
		p.Line("Paused: %s. Lift it with `%s`.", describePause(pause), resumeCommandFor(pause))
	}
	for _, pin := range s.Pins {
		p.Line("Pinned: %s", describePin(pin))
	}

	p.Gap()
	writeContainers(p, s.Containers, len(s.Nodes) > 1)
	p.Gap()
	writeFindings(p, later)
	p.Gap()
	writeSpans(p, s)
	writeLabels(p, s.Labels)

	var gaps []string
	for _, g := range s.Gateways {
		writeGateway(p, g)
	}
	for _, n := range s.Nodes {
		for _, gap := range n.Host.Gaps {
			if gap.Remedy != "" {
				gaps = append(gaps, string(gap.Control))
			}
		}
	}
	p.Section("Not measured", notMeasured(s.Containers))
	if p.Wide {
		p.Section("Problems", allProblems(s))
	} else {
		p.Section("Other problems", allProblems(withoutFindings(s)))
	}
	if slices.Sort(gaps); len(gaps) > 0 {
		p.Gap()
		p.Line("Not available here: %s. `trimtab doctor` says what that costs.", strings.Join(slices.Compact(gaps), ", "))
	}
}

// allProblems lists those of the gateways, the coordinator, the nodes and the containers.
func allProblems(s api.Status) (lines []string) {
	for _, g := range s.Gateways {
		lines = appendProblems(lines, "gateway on "+g.Node+": ", g.Problems)
	}
	lines = appendProblems(lines, "", s.Problems)
	for _, n := range s.Nodes {
		lines = appendProblems(lines, n.Name+": ", n.Problems)
	}
	return append(lines, containerProblems(s.Containers)...)
}

func appendProblems(lines []string, prefix string, problems []model.Problem) []string {
	for _, problem := range problems {
		lines = append(lines, prefix+problem.Message)
	}
	return lines
}

func writeCluster(p *term.Page, c *api.Cluster) {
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
	p.Line("Coordinators: %s. Epoch %d.", strings.Join(coordinators, ", "), c.Epoch)
	for _, ring := range slices.Sorted(maps.Keys(holders)) {
		keys = append(keys, ring+" on "+term.Count(holders[ring], "member"))
	}
	p.Line("Keys: %s.", strings.Join(keys, "; "))
	if c.Sampling < 1 {
		p.Line("Agents send 1 trace in %.0f whole, to stay within --max-span-rate. Latency counts them all.", 1/c.Sampling)
	}
}

func writeGateway(p *term.Page, g api.Gateway) {
	p.Gap()
	p.Line("Gateway on %s: offered %.0f requests a second, with %.0f%% of the capacity.", g.Node, g.Demand, 100*g.Share)
	if len(g.Queues) == 0 {
		p.Line("  It has no routes. Give a service the labels trimtab.http.port and trimtab.http.host.")
		return
	}
	rows := [][]string{{"SERVICE", "REPLICAS", "REQUEST TYPES", "IN FLIGHT / LIMIT", "WAITING " + strings.Join(g.Classes, ", ")}}
	for _, q := range g.Queues {
		limit := "none"
		if most, limited := q.Limit.Get(); limited {
			limit = fmt.Sprintf("%.0f", most)
		}
		waiting := strings.ReplaceAll(strings.Trim(fmt.Sprint(q.Waiting), "[]"), " ", ", ")
		rows = append(rows, []string{q.Service, fmt.Sprint(q.Replicas), fmt.Sprint(q.Kinds), fmt.Sprint(q.InFlight, " / ", limit), waiting})
	}
	p.Table("  ", rows, "REQUEST TYPES")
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
		return fmt.Sprintf("gone. Its agent last reported at %s, and the limits below are from then.", term.Clock(n.LastReport))
	case n.Mode == model.ModeDryRun:
		return fmt.Sprintf("dry run, so no limit is changed. It would manage %d of %s; `trimtab history` shows how.", managed, term.Count(all, "container"))
	case n.Mode == model.ModeWatch:
		return fmt.Sprintf("cannot enforce limits, so it only watches %s.", term.Count(all, "container"))
	case all == 0:
		return "ready."
	}
	return fmt.Sprintf("managing %d of %s.", managed, term.Count(all, "container"))
}

func writeHeadroom(p *term.Page, n api.Node) {
	used, known := n.CPU.Used.Get()
	capacity := n.CPU.Capacity.Or(0)
	if !known || capacity == 0 {
		return
	}
	use := fmt.Sprintf("  Its containers use %v of %v cores (%.0f%%).", used, capacity, 100*float64(used/capacity))
	room, known := n.Headroom.Get()
	switch {
	case !known:
		p.Line("%s", use)
	case room.MoreLoad < 0.005 && room.LimitedBy != "":
		p.Line("%s No more load fits inside the SLO of %s.", use, room.LimitedBy)
	case room.MoreLoad < 0.005:
		p.Line("%s No more load fits.", use)
	case room.LimitedBy != "":
		p.Line("%s About %.0f%% more load fits before %s misses its SLO.", use, 100*room.MoreLoad, room.LimitedBy)
	default:
		p.Line("%s About %.0f%% more load fits before its CPUs are full.", use, 100*room.MoreLoad)
	}
}

func writeSpans(p *term.Page, s api.Status) {
	wanted := slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Has(model.ProblemSLOUnmeasured) })
	switch {
	case s.Spans.Accepted+s.Spans.Rejected > 0:
		p.Line("Spans: %d accepted, %d rejected.", s.Spans.Accepted, s.Spans.Rejected)
	case wanted:
		p.Line("Spans can measure an SLO that packets cannot, such as a queue consumer's. --spans opens the ports for Zipkin, OTLP and Jaeger.")
	}
	var names []string
	for _, unmatched := range s.Spans.Unmatched {
		names = append(names, fmt.Sprintf("%q (%d)", unmatched.Name, unmatched.Spans))
	}
	if len(names) > 0 {
		p.Line("No service goes by these names in spans: %s. To match one, set the label trimtab.trace-name.", strings.Join(names, ", "))
	}
}
