package diagnose

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/slo"
)

var now = time.Unix(1_700_000_000, 0)

// healthy is a managed service inside its SLO.
func healthy() Evidence {
	return Evidence{
		Containers: []model.ContainerReport{{
			Name: "shop_web_1", Service: "shop_web", ShortName: "web", Managed: true,
			Labels:   model.Labels{Enable: true},
			Declared: model.Declared{CPU: model.LimitOf[model.Cores](0.25)},
			Usage:    model.Some(model.Usage{}),
		}},
		SLO:     model.Some(model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond}),
		Latency: taking(40 * time.Millisecond),
	}
}

// taking is 100 requests that each take d, against the SLO of a healthy service.
func taking(d time.Duration) slo.Measurement {
	m := slo.Measurement{Requests: slo.Requests{Total: 100, Fast: 100}, Observed: model.Some(d)}
	if d > 200*time.Millisecond {
		m.Fast, m.Slow = 0, 100
	}
	return m
}

func action(ago time.Duration, cause model.Cause, outcome model.Outcome, reason string) model.Action {
	return model.Action{Time: now.Add(-ago), Outcome: outcome, Decision: model.Decision{
		Knob: model.KnobCPU, Cause: cause, Reason: reason,
		From: model.Limits{CPU: model.LimitOf[model.Cores](0.25)}, To: model.Limits{CPU: model.LimitOf[model.Cores](0.6)},
	}}
}

func TestExplain(t *testing.T) {
	const (
		inside    = "inside its SLO: p99 40 ms against 200 ms"
		throttled = "throttled in 8 of the last 10 periods; p99 310 ms against 200 ms"
	)
	type container = model.ContainerReport
	grew := action(time.Second, model.CauseCPU, model.OutcomeApplied, throttled)
	ceiling := model.Problem{Code: model.ProblemCPUCeiling, Message: "at its ceiling"}
	kill, down := model.Problem{Code: model.ProblemOOMKill, Message: "killed"}, model.Problem{Code: model.ProblemDown, Message: "exited"}
	for _, test := range []struct {
		name   string
		change func(*Evidence, *container)
		cause  model.Cause
		reason string
	}{
		{"healthy", func(*Evidence, *container) {}, "none", inside},
		{"grew", func(e *Evidence, _ *container) { e.Actions = []model.Action{grew} }, "cpu", "cpu 0.25 → 0.60: " + throttled},
		{"grew a minute ago", func(e *Evidence, _ *container) {
			e.Actions = []model.Action{action(time.Minute, model.CauseCPU, model.OutcomeApplied, throttled)}
		}, "none", inside + "; last raised 60 s ago (cpu 0.25 → 0.60: " + throttled},
		{"grew, then gave back", func(e *Evidence, _ *container) {
			e.Actions = []model.Action{grew, action(0, model.CauseNone, model.OutcomeApplied, "idle")}
		}, "cpu", throttled},
		{"the latest wins, in a dry run too", func(e *Evidence, _ *container) {
			e.Actions = []model.Action{grew, action(0, model.CauseMemory, model.OutcomeDryRun, "filling")}
		}, "memory", "filling"},
		{"old and failed decisions", func(e *Evidence, _ *container) {
			e.Actions = []model.Action{action(RecentRaise+1, model.CauseCPU, model.OutcomeApplied, ""), action(0, model.CauseCPU, model.OutcomeFailed, "")}
		}, "none", inside},
		{"a standing problem", func(_ *Evidence, c *container) { c.Problems = []model.Problem{ceiling} }, "cpu", "at its ceiling"},
		{"a kill before a delay", func(e *Evidence, c *container) {
			c.Problems, e.SinceKill = []model.Problem{ceiling, kill}, model.Some(time.Second)
		}, "memory", "killed"},
		{"but not an old kill", func(e *Evidence, c *container) {
			c.Problems, e.SinceKill = []model.Problem{ceiling, kill}, model.Some(10*time.Minute)
		}, "cpu", "at its ceiling"},
		{"down after a kill", func(e *Evidence, c *container) {
			c.Problems = []model.Problem{kill, down}
			e.Containers, e.Stopped, e.Actions = nil, []model.StoppedContainer{{ContainerReport: *c}}, []model.Action{grew}
		}, "memory", "killed; exited"},
		{"down for another reason", func(e *Evidence, c *container) {
			c.Problems = []model.Problem{down}
			e.Containers, e.Stopped, e.Actions = nil, []model.StoppedContainer{{ContainerReport: *c}}, []model.Action{grew}
		}, "none", "exited"},
		{"throttled with no problem reported", func(_ *Evidence, c *container) { c.Usage = model.Some(model.Usage{Throttled: 0.9}) }, "cpu", "throttled in 90%"},
		{"missing with no shortage", func(e *Evidence, _ *container) { e.Latency = taking(time.Second) },
			"none", "missing its SLO (p99 1000 ms against 200 ms), with no shortage of CPU or memory seen"},
		{"missing after a shortage that cleared", func(e *Evidence, _ *container) {
			e.Latency, e.Past = taking(time.Second), model.Some(Shortage{ceiling, now.Add(-4 * time.Second)})
		}, "cpu", "missing its SLO (p99 1000 ms against 200 ms); until 4 s ago: at its ceiling"},
		{"missing long after a shortage", func(e *Evidence, _ *container) {
			e.Latency, e.Past = taking(time.Second), model.Some(Shortage{ceiling, now.Add(-time.Minute)})
		}, "none", "no shortage"},
		{"a shortage that did no harm", func(e *Evidence, _ *container) { e.Past = model.Some(Shortage{ceiling, now}) }, "none", inside},
		{"missing with no samples", func(e *Evidence, c *container) {
			e.Latency, c.Usage = taking(time.Second), model.Optional[model.Usage]{}
		}, "none", "no recent samples"},
		{"no SLO", func(e *Evidence, _ *container) { e.SLO = model.Optional[model.SLO]{} }, "none", "no SLO is set"},
		{"spans beside streams", func(e *Evidence, _ *container) {
			e.Latency = slo.Measurement{Spans: 50, Untimed: model.UnpairedStream.Describe()}
		}, "none", "its server spans do not count"},
		{"no spans", func(e *Evidence, _ *container) { e.Latency = slo.Measurement{} }, "none", `SLO not measured: no request has reached it over the network, and no spans match "web"`},
		{"few spans", func(e *Evidence, _ *container) { e.Latency = slo.Measurement{Requests: slo.Requests{Total: 4}} }, "none", "it takes 10 requests in 30 s, and spans show 4"},
		{"spans under another name", func(e *Evidence, c *container) {
			e.Latency, e.Strays, c.Labels.TraceName = slo.Measurement{}, []slo.Stray{{Name: "frontend"}}, "front"
		}, "none", `no spans match "front" in the last 30 s (if it reports as "frontend", set trimtab.trace-name`},
		{"ambiguous spans", func(e *Evidence, _ *container) {
			e.Latency, e.Strays = slo.Measurement{}, []slo.Stray{{Name: "web", Candidates: []string{"blog_web", "shop_web"}}}
		}, "none", "fit blog_web and shop_web, so they count for none; give each its own trimtab.trace-name"},
		{"not opted in", func(_ *Evidence, c *container) { c.Managed, c.Labels.Enable = false, false }, "none", "trimtab.enable=true to opt in; " + inside},
		{"cannot enforce", func(_ *Evidence, c *container) { c.Managed = false }, "none", "cannot enforce"},
		{"bad label", func(_ *Evidence, c *container) {
			c.Managed, c.Problems = false, []model.Problem{{Code: model.ProblemBadLabel, Message: "label is bad"}}
		}, "none", "not managed: label is bad"},
		{"pinned", func(_ *Evidence, c *container) { c.Pinned = []model.Knob{model.KnobCPU} }, "none", "cpu pinned by `docker update`"},
		{"no limits", func(_ *Evidence, c *container) { c.Declared = model.Declared{} }, "none", "no limit to size"},
		{"one replica paused", func(e *Evidence, c *container) {
			replica := *c
			replica.Name, replica.Paused = "shop_web_2", true
			e.Containers = append(e.Containers, replica)
		}, "none", "shop_web_2: paused"},
		{"no containers", func(e *Evidence, _ *container) { e.Containers = nil }, "none", "no container"},
	} {
		e := healthy()
		test.change(&e, &e.Containers[0])
		if got := Explain(now, e); got.Cause != test.cause || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: got %+v, want cause %s and %q in the reason", test.name, got, test.cause, test.reason)
		}
	}
}

func TestBlamesOnlyWithEvidence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e, evidence := healthy(), map[model.Cause]bool{}
		observed := time.Duration(rapid.IntRange(1, 400).Draw(t, "ms")) * time.Millisecond
		e.Latency = taking(observed)
		for range rapid.IntRange(0, 3).Draw(t, "actions") {
			ago := time.Duration(rapid.IntRange(0, 60).Draw(t, "ago")) * time.Second
			cause := rapid.SampledFrom([]model.Cause{model.CauseNone, model.CauseCPU, model.CauseMemory}).Draw(t, "cause")
			outcome := rapid.SampledFrom([]model.Outcome{model.OutcomeFailed, model.OutcomeApplied}).Draw(t, "outcome")
			e.Actions = append(e.Actions, action(ago, cause, outcome, "why"))
			evidence[cause] = evidence[cause] || ago <= raiseBlamedFor && outcome == model.OutcomeApplied
		}
		codes := rapid.SampledFrom([]model.ProblemCode{model.ProblemIOPressure, model.ProblemThrottled, model.ProblemLeak})
		for _, code := range rapid.SliceOfN(codes, 0, 2).Draw(t, "problems") {
			p := model.Problem{Code: code, Message: "why"}
			e.Containers[0].Problems, evidence[p.Cause()] = append(e.Containers[0].Problems, p), true
		}

		switch v := Explain(now, e); {
		case v.Cause != model.CauseNone && !evidence[v.Cause]:
			t.Fatalf("%+v has no evidence", v)
		case v.Cause == model.CauseNone && (evidence[model.CauseCPU] || evidence[model.CauseMemory]):
			t.Fatalf("%+v overlooks a shortage", v)
		case v.Cause == model.CauseNone && strings.Contains(v.Reason, "inside its SLO") != (observed <= 200*time.Millisecond):
			t.Fatalf("%+v at %v", v, observed)
		}
	})
}
