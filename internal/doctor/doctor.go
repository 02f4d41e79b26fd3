// Package doctor runs the diagnostic checks of `trimtab doctor`: those of this host, of the
// daemon and of the cluster. Each finding comes with its remedy. No check changes anything.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/connect"
	"trimtab/internal/docker"
	"trimtab/internal/term"
)

// Report is the outcome of all checks.
type Report struct {
	// OK is set if no check failed.
	OK       bool            `json:"ok"`
	Findings []agent.Finding `json:"findings"`
}

// Run makes every check that applies to this host.
func Run(ctx context.Context, conn *connect.Options) Report {
	local, spanSenders := agent.Diagnose(ctx, conn.StateDir())
	all := slices.Concat(local, checkDeployment(ctx, conn, spanSenders))
	return Report{!slices.ContainsFunc(all, func(f agent.Finding) bool { return f.Level == agent.LevelFail }), all}
}

type findings []agent.Finding

func (f *findings) ok(check, format string, args ...any) {
	f.add(agent.LevelOK, check, "", format, args...)
}

func (f *findings) add(level agent.Level, check, remedy, format string, args ...any) {
	*f = append(*f, agent.Finding{Check: check, Level: level, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

// checkDeployment checks the daemon and, if this host is part of one, the cluster.
func checkDeployment(ctx context.Context, conn *connect.Options, spanSenders []string) (f findings) {
	status, err := connect.Call(conn, func(client api.Client) (api.Status, error) { return client.Status(ctx) })
	if err != nil {
		f.add(agent.LevelWarn, "daemon", "", "%v", err)
		if len(spanSenders) > 0 {
			f.add(agent.LevelWarn, "span flow", "if those are for Trimtab, "+openSpanPorts,
				"the settings of %s show that spans are sent, and no span port is open by default", api.Abridge(spanSenders))
		}
	} else {
		f.daemon(status)
		f.slos(status)
		f.spans(status, spanSenders)
	}
	swarm := askSwarm(ctx)
	if err := docker.NeedRole(swarm.Membership); err != nil {
		f.add(agent.LevelWarn, "swarm", "", "%v", err)
	} else if status.Cluster != nil || len(swarm.nodes) > 1 || swarm.Member && !swarm.Manager {
		f.key(conn.KeyFile)
		f.ports(ctx, status.Cluster, swarm)
		f.members(status, swarm)
	}
	return f
}

func (f *findings) daemon(s api.Status) {
	f.ok("daemon", "it answers, and knows %s on %s", term.Count(len(s.Containers), "container"), term.Count(len(s.Nodes), "host"))
	for _, p := range s.Problems {
		f.add(agent.LevelWarn, "daemon", "", "%s", p.Message)
	}
	for _, n := range s.Nodes {
		for _, p := range n.Problems {
			f.add(agent.LevelWarn, "daemon", "", "%s: %s", n.Name, p.Message)
		}
	}
}

const (
	openSpanPorts = "start the daemon with --spans, or set `spans: true` in its config file"
	sendSpans     = "send spans to each container's own host: Zipkin on port 9411, OTLP on 4318 or 4317, or Jaeger on UDP 6831"
)

// spansOff returns the hosts that have no span port open.
func spansOff(s api.Status) (hosts []string) {
	for _, n := range s.Nodes {
		if n.Host.SpansOff {
			hosts = append(hosts, n.Name)
		}
	}
	return hosts
}

// slos names each reason for which an SLO is not measured, with its services.
func (f *findings) slos(s api.Status) {
	unmeasured := map[string][]string{}
	for _, c := range s.Containers {
		if l, known := c.Latency.Get(); known && l.TargetMS.Known() && !l.ObservedMS.Known() {
			why := cmp.Or(c.NotMeasured, "it has had too few recent requests")
			unmeasured[why] = append(unmeasured[why], c.Service)
		}
	}
	remedy := "if it does serve requests, " + sendSpans
	if len(spansOff(s)) > 0 {
		remedy = "if it does serve requests, spans can measure them: " + openSpanPorts + ", and " + sendSpans
	}
	for _, why := range slices.Sorted(maps.Keys(unmeasured)) {
		f.add(agent.LevelWarn, "latency", remedy, "nothing measures the SLO of %s: %s", api.Abridge(unmeasured[why]), why)
	}
}

// spans checks that spans arrive, and that their names match services. senders are the services
// on this host whose settings show that they send spans.
func (f *findings) spans(s api.Status, senders []string) {
	var measured, unmatched []string
	for _, c := range s.Containers {
		if l, _ := c.Latency.Get(); l.Spans > 0 {
			measured = append(measured, c.Service)
		}
	}
	closed := spansOff(s)
	unheard := slices.DeleteFunc(slices.Clone(senders), func(service string) bool {
		return !slices.ContainsFunc(s.Containers, func(c api.Container) bool { return c.Service == service && slices.Contains(closed, c.Node) })
	})
	switch {
	case len(unheard) > 0:
		f.add(agent.LevelWarn, "span flow", "if those are for Trimtab, "+openSpanPorts,
			"no span port is open on %s, but the settings of %s show that spans are sent", api.Abridge(closed), api.Abridge(unheard))
	case s.Spans.Rejected > s.Spans.Accepted/100:
		f.add(agent.LevelWarn, "span flow", "trimtab_spans_rejected_total in /metrics has the reasons", "%d accepted, and %d rejected", s.Spans.Accepted, s.Spans.Rejected)
	case s.Spans.Accepted > 0:
		f.ok("span flow", "%d accepted, and %d rejected", s.Spans.Accepted, s.Spans.Rejected)
	case len(closed) > 0:
		f.ok("span flow", "no span port is open on %s; spans are optional, and --spans opens their ports", api.Abridge(closed))
	default:
		f.ok("span flow", "none has arrived; spans are optional")
	}

	for _, u := range s.Spans.Unmatched {
		unmatched = append(unmatched, fmt.Sprintf("%.80q", u.Name))
	}
	if len(unmatched) > 0 {
		f.add(agent.LevelWarn, "span names", "give the service that sends them the label trimtab.trace-name", "no service goes by %s", api.Abridge(unmatched))
	} else if len(measured) > 0 {
		f.ok("span names", "they match %s", api.Abridge(measured))
	}
}
