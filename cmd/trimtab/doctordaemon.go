package main

import (
	"context"
	"fmt"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/docker"
)

type findings []agent.Finding

func (f *findings) ok(check, format string, args ...any) {
	f.add(agent.LevelOK, check, "", format, args...)
}

func (f *findings) add(level agent.Level, check, remedy, format string, args ...any) {
	*f = append(*f, agent.Finding{Check: check, Level: level, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

// diagnoseDeployment checks what reaches beyond this host's kernel.
func (c *cli) diagnoseDeployment(ctx context.Context) (f findings) {
	status, err := fetch(c, func(client api.Client) (api.Status, error) { return client.Status(ctx) })
	if err != nil {
		f.add(agent.LevelWarn, "daemon", "", "spans were not checked: %v", err)
	} else {
		f.daemon(status)
		f.spans(status)
	}
	swarm := askSwarm(ctx)
	if err := docker.NeedRole(swarm.Membership); err != nil {
		f.add(agent.LevelWarn, "swarm", "", "%v", err)
	} else if status.Cluster != nil || len(swarm.nodes) > 1 || swarm.Member && !swarm.Manager {
		f.key(c.keyFile)
		f.ports(ctx, status.Cluster, swarm)
		f.members(status, swarm)
	}
	return f
}

func (f *findings) daemon(s api.Status) {
	f.ok("daemon", "it answers, and knows %s on %s", counted(len(s.Containers), "container"), counted(len(s.Nodes), "host"))
	for _, p := range s.Problems {
		f.add(agent.LevelWarn, "daemon", "", "%s", p.Message)
	}
	for _, n := range s.Nodes {
		for _, p := range n.Problems {
			f.add(agent.LevelWarn, "daemon", "", "%s: %s", n.Name, p.Message)
		}
	}
}

func (f *findings) spans(s api.Status) {
	var measured, unmeasured, strangers []string
	for _, c := range s.Containers {
		if l, known := c.Latency.Get(); l.ObservedMS.Known() {
			measured = append(measured, c.Service)
		} else if known {
			unmeasured = append(unmeasured, c.Service)
		}
	}
	const send = "send spans to each container's own host: Zipkin on port 9411, OTLP on 4318 or 4317, or Jaeger on UDP 6831"
	switch {
	case s.Spans.Rejected > s.Spans.Accepted/100:
		f.add(agent.LevelWarn, "span flow", "trimtab_spans_rejected_total in /metrics has the reasons", "%d accepted, and %d rejected", s.Spans.Accepted, s.Spans.Rejected)
	case s.Spans.Accepted > 0:
		f.ok("span flow", "%d accepted, and %d rejected", s.Spans.Accepted, s.Spans.Rejected)
	case len(unmeasured) == 0:
		f.ok("span flow", "none has arrived, and no service has an SLO that needs them")
	}
	if len(unmeasured) > 0 {
		f.add(agent.LevelWarn, "span flow", send, "too few recent spans to measure the SLO of %s", api.Abridge(unmeasured))
	}

	for _, u := range s.Spans.Unmatched {
		strangers = append(strangers, fmt.Sprintf("%.80q", u.Name))
	}
	if len(strangers) > 0 {
		f.add(agent.LevelWarn, "span names", "give the service that sends them the label trimtab.trace-name", "no service goes by %s", api.Abridge(strangers))
	} else if len(measured) > 0 {
		f.ok("span names", "they match %s", api.Abridge(measured))
	}
}
