package e2e

import (
	"regexp"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

// fixedStatus spells out the fields that outside scripts rely on, so that
// renaming one in package api fails here.
type fixedStatus struct {
	Nodes []struct{ Name, State string }
	Spans struct{ Accepted, Rejected *int }

	Containers []struct {
		ID, Name, Node, Service string
		Managed                 bool
		CPU, Memory             struct{ Used, Limit *float64 }
	}
}

func TestReportsAgreeWithTheKernel(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	free, web := h.run("free", "", "idle"), h.serve("web", everyKnob)
	web.get("/hold?mib=20")
	d := h.up()
	web.fullyManaged()
	d.reports(free, "is sampled", sampled)
	d.reports(web, "is sampled", sampled)
	d.ticks()
	d.recordedGrowth()

	s := report[fixedStatus](d, "status")
	if len(s.Nodes) != 1 || s.Nodes[0].State != "alive" || s.Spans.Accepted == nil || s.Spans.Rejected == nil || len(s.Containers) != 2 {
		t.Fatalf("status is %+v", s)
	}
	if c := s.Containers[0]; c.ID != free.ID || c.Managed || c.CPU.Limit != nil || c.Memory.Limit != nil || c.CPU.Used == nil {
		t.Errorf("an unlimited container shows as %+v", c)
	}
	c, l := s.Containers[1], web.limits()
	if c.ID != web.ID || c.Name != "web" || c.Service != "web" || c.Node != s.Nodes[0].Name || !c.Managed ||
		*c.CPU.Limit != float64(l.CPU.Or(0)) || *c.Memory.Limit != float64(l.Memory.Or(0)) || *c.Memory.Used < 20<<20 || *c.Memory.Used > 64<<20 {
		t.Errorf("the kernel has %+v, and status says %s", l, h.trimtab("status", "--format", "json"))
	}
	if got := d.metric("memory_limit_bytes", `"web"`); got != float64(l.Memory.Or(0)) {
		t.Errorf("the memory limit is %v, and its metric %v", l.Memory, got)
	}

	actions := report[api.History](d, "history").Actions
	if len(actions) < 5 {
		t.Errorf("history holds only %+v", actions)
	}
	for _, a := range actions {
		if err := mentions(d.log(), a.Reason); err != nil || a.Reason == "" || a.Outcome != model.OutcomeApplied {
			t.Errorf("%+v was not applied and logged with its reason", a)
		}
	}
}

func TestSpansFromAContainerGiveItsLatency(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up("--spans", "--latency-source=spans")
	// The network is newer than the daemon, which has to start listening on it.
	h.docker("network", "create", "--subnet=10.7.0.0/24", "shop")
	web := h.serve("web", "--network=shop enable=true slo=p90=30s trace-name=frontend",
		"--name=frontend", "--work=5ms", "--zipkin=http://10.7.0.1:9411/api/v2/spans")

	d.reports(web, "is sampled", sampled)

	measured := regexp.MustCompile(`p90 [\d.]+ ms against 30000 ms`)
	h.eventually("explain gives its latency", func() error {
		for range 20 {
			web.get("/")
		}
		why := report[api.Explanation](d, "explain", "web")
		return unless(measured.MatchString(why.Reason), why.Reason)
	})
	entry := d.reports(web, "has a latency", func(s api.Container) bool { return s.Latency.Known() })
	if l, _ := entry.Latency.Get(); l.Source.Or("") != "spans" || l.ObservedMS.Or(0) < 4.5 || l.Slack.Or(0) <= 0 || d.status().Spans.Rejected > 0 {
		t.Errorf("5 ms of work against 30 s gave %+v", l)
	}
}
