package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/internal/shell"
	"trimtab/model/slo"
)

// RecentRaise is how long an explanation mentions that a limit was raised.
const RecentRaise = 5 * time.Minute

// Evidence is what is known of one service.
type Evidence struct {
	// Containers are running, and Stopped are those that should be. Both carry their service's problems.
	Containers []model.ContainerReport
	Stopped    []model.StoppedContainer
	// SinceKill is the age of the service's latest OOM kill.
	SinceKill model.Optional[time.Duration]
	// SLO is the service's objective, and Latency is measured at its quantile.
	SLO     model.Optional[model.SLO]
	Latency slo.Measurement
	// Share replaces both for a callee that has no SLO of its own.
	Share model.Optional[model.Latency]
	// Late describes the service's own persistently late stage, if it has one. Waiting describes a late stage of a service that it
	// waits on.
	Late, Waiting string
	// Strays are the names in recent spans that were credited to no service.
	Strays []slo.Stray
	// Actions are those taken on the containers, the oldest first.
	Actions []model.Action
	// Past is the latest problem that showed a shortage. It may have cleared.
	Past model.Optional[Shortage]
	// Miss is what the service's open incident blames for its slow windows, and has no reason if there is none.
	Miss Explanation
	// Diagnosis is that of the latest window, or nil. CalleeLate is the Late of the callee that it names.
	Diagnosis  *Diagnosis
	CalleeLate string
	// Callers holds the latest Diagnosis, or nil, of each service with an SLO that waits on this one.
	Callers []*Diagnosis
	// Predicts is set under the scaler's policies that act on predictions alone.
	Predicts bool
}

// Shortage is a problem that has a cause, and when it was last reported.
type Shortage struct {
	model.Problem
	Seen time.Time
}

// Explanation names the cause of a service's present trouble, or none.
type Explanation struct {
	Cause  model.Cause
	Reason string
	// Culprit is the neighbouring service that takes the CPU or the disk, if one does.
	Culprit string
	// Also lists the further causes.
	Also []Factor
	// Diagnosis is that of the latest window, or nil. If the cause rests on later evidence, such as a kill since the window ended,
	// the finding on that cause is amended to say so.
	Diagnosis *Diagnosis
}

// Explain sums up the evidence as one cause and one reason. If there is no trouble, the reason says how the service is doing.
func Explain(now time.Time, e Evidence) Explanation {
	if len(e.Containers) == 0 {
		e.Diagnosis = nil // the diagnosis is of containers that have since stopped
	}
	cause, reason := e.present(now)
	v := Explanation{Cause: cause, Diagnosis: e.Diagnosis}
	if d := v.Diagnosis; d != nil && d.Cause == cause {
		v.Culprit, v.Also = d.Culprit, d.Also
	}
	if !e.byPrediction() || e.justKilled() {
		v.Diagnosis = withFinding(v.Diagnosis, cause, reason)
	}
	parts := e.failures()
	// A miss counts for 30 s, so the latest window may be a calm or an idle one between two bursts.
	l, measured := e.latency().Get()
	earlierMiss := measured && l.Slack() < 0 && !e.slow() && e.Miss.Reason != "" && len(e.Containers) > 0
	switch {
	case reason != "":
		parts = append([]string{reason}, slices.DeleteFunc(parts, func(part string) bool { return part == reason })...)
	case earlierMiss && e.judged():
		parts = slices.Concat(parts, e.restraints(), []string{e.describeLatency()}, e.lastRaise(now), []string{"before that, " + e.Miss.Reason})
	case earlierMiss:
		v.Cause, v.Culprit = e.Miss.Cause, e.Miss.Culprit
		parts = append(parts, "the latest window has too few requests to judge; before that, "+e.Miss.Reason)
	case len(e.Containers) > 0:
		parts = slices.Concat(parts, e.restraints(), []string{e.describeLatency()}, e.lastRaise(now))
	case len(parts) == 0:
		parts = []string{"no container of it is running on a host that reports"}
	}
	v.Reason = strings.Join(parts, "; ")
	return v
}

// withFinding returns a diagnosis whose finding on a cause agrees with the reason for blaming it.
func withFinding(d *Diagnosis, cause model.Cause, reason string) *Diagnosis {
	if d == nil {
		return nil
	}
	amended := *d
	amended.Evidence = slices.Clone(d.Evidence)
	for i, f := range amended.Evidence {
		if f.Cause == cause && !f.Short {
			amended.Evidence[i] = Finding{Cause: cause, Short: true, Text: fmt.Sprintf("%s (in the window alone: %s)", reason, f.Text)}
		}
	}
	return &amended
}

// failures returns the messages of the problems that keep a service from answering, whatever their cause.
func (e Evidence) failures() (messages []string) {
	for _, code := range []model.ProblemCode{model.ProblemDown, model.ProblemRestartLoop, model.ProblemErrors} {
		if p, found := e.problem(func(p model.Problem) bool { return p.Code == code }); found {
			messages = append(messages, p.Message)
		}
	}
	return messages
}

// lastRaise describes the latest recent raise of a limit, if any, since it may be why the service is well.
func (e Evidence) lastRaise(now time.Time) []string {
	for _, a := range slices.Backward(e.Actions) {
		if age := max(now.Sub(a.Time), 0); raises(a) && a.Outcome == model.OutcomeApplied && age <= RecentRaise {
			return []string{fmt.Sprintf("last raised %.0f s ago (%v)", age.Seconds(), a.Decision)}
		}
	}
	return nil
}

func (e Evidence) latency() model.Optional[model.Latency] {
	if slo, set := e.SLO.Get(); set {
		return e.Latency.Against(slo)
	}
	return e.Share
}

func (e Evidence) problem(match func(model.Problem) bool) (model.Problem, bool) {
	for _, c := range e.Containers {
		if at := slices.IndexFunc(c.Problems, match); at >= 0 {
			return c.Problems[at], true
		}
	}
	for _, c := range e.Stopped {
		if at := slices.IndexFunc(c.Problems, match); at >= 0 {
			return c.Problems[at], true
		}
	}
	return model.Problem{}, false
}

// restraints lists what keeps Trimtab from acting. A reason that applies to only some of the containers names them.
func (e Evidence) restraints() []string {
	var order []string
	names := map[string][]string{}
	for _, c := range e.Containers {
		if r := restraint(c); r != "" {
			if names[r] == nil {
				order = append(order, r)
			}
			names[r] = append(names[r], c.Name)
		}
	}
	for i, r := range order {
		if len(names[r]) < len(e.Containers) {
			order[i] = strings.Join(names[r], ", ") + ": " + r
		}
	}
	return order
}

func restraint(c model.ContainerReport) string {
	badLabel := slices.IndexFunc(c.Problems, func(p model.Problem) bool { return p.Code == model.ProblemBadLabel })
	_, sizesCPU := c.Labels.CPURange(c.Declared)
	_, sizesMemory := c.Labels.MemoryRange(c.Declared)
	switch {
	case !c.Managed && badLabel >= 0:
		return "not managed: " + c.Problems[badLabel].Message
	case !c.Managed && c.Labels.Enable:
		return "not managed: it has opted in, but the agent cannot enforce limits (`trimtab doctor` says why)"
	case !c.Managed:
		return "not managed: run `" + shell.Command("trimtab manage", c.Service) + "`, or add the label trimtab.enable=true to opt in"
	case c.Paused:
		return "paused: its limits do not follow its needs until `trimtab resume`"
	case len(c.Pinned) > 0:
		return JoinKnobs(c.Pinned, " and ") + " pinned by `docker update`"
	case c.Pin != model.Pin{}:
		return fmt.Sprintf("pinned at %v until `trimtab unpin`", c.Pin)
	case !sizesCPU && !sizesMemory && !c.Labels.SLO.Known():
		return "no limit to size: declare one, or add trimtab.cpu.max or trimtab.memory.max"
	}
	return ""
}

// describeLatency describes the service's latency against its objective.
func (e Evidence) describeLatency() string {
	// Without samples, a shortage would not have been seen.
	shortage := "no shortage of CPU or memory seen"
	if !slices.ContainsFunc(e.Containers, func(c model.ContainerReport) bool { return c.Usage.Known() }) {
		shortage = "no recent samples to judge CPU or memory by"
	}
	switch l, measured := e.latency().Get(); {
	case e.Late != "":
		return e.Late + "; " + shortage
	case !measured && e.Latency.Failing():
		return shortage
	case !e.SLO.Known() && !measured:
		return shortage + ", and no SLO is set"
	case !measured:
		return shortage + "; SLO not measured: " + WhyUnmeasured(&e.Containers[0], e.Latency, e.Strays)
	case l.Inconclusive:
		return fmt.Sprintf("%v; %s", l, shortage)
	case l.Slack() < 0 && e.recovered():
		return fmt.Sprintf("missed its SLO over the last %.0f s (%v), and is inside it in the latest window", slo.Window.Seconds(), l)
	case l.Slack() < 0 && e.slow():
		return "missing its SLO: " + e.Diagnosis.Reason
	case l.Slack() < 0:
		return fmt.Sprintf("missing its SLO (%v), with %s", l, shortage)
	default:
		return fmt.Sprintf("inside its SLO: %v", l)
	}
}

// WhyUnmeasured says why a container's service has no latency.
func WhyUnmeasured(c *model.ContainerReport, m slo.Measurement, strays []slo.Stray) string {
	seconds := slo.Window.Seconds()
	switch {
	case m.Source == slo.Wire:
		return fmt.Sprintf("it takes %d requests in %.0f s, and packets show %d", slo.MinRequests, seconds, m.Total)
	case m.Total > 0:
		return fmt.Sprintf("it takes %d requests in %.0f s, and spans show %d", slo.MinRequests, seconds, m.Total)
	case m.Spans > 0 && m.Untimed == model.UnpairedStream.Describe():
		return m.Untimed + "; its server spans do not count, since they may time whole streams"
	case m.Spans > 0:
		return cmp.Or(m.Untimed, "packets show no requests") + "; its spans do not count, since they are too few or may time whole streams"
	case m.Untimed != "":
		return m.Untimed + "; " + whyNoSpans(c, strays)
	case len(c.Labels.SLOPorts) > 0:
		return "no request has reached the ports in trimtab.slo.ports, and " + whyNoSpans(c, strays)
	}
	return "no request has reached it over the network, and " + whyNoSpans(c, strays)
}

func whyNoSpans(c *model.ContainerReport, strays []slo.Stray) string {
	for _, s := range strays {
		if slices.Contains(s.Candidates, c.Service) {
			return Ambiguity(s)
		}
	}
	why := fmt.Sprintf("no spans match %q in the last %.0f s", cmp.Or(c.Labels.TraceName, c.ShortName, c.Service), slo.Window.Seconds())
	if at := slices.IndexFunc(strays, func(s slo.Stray) bool { return len(s.Candidates) == 0 }); at >= 0 {
		why += fmt.Sprintf(" (if it reports as %q, set trimtab.trace-name to that)", strays[at].Name)
	}
	return why
}

// Ambiguity describes a name in spans that fits several services, with the remedy.
func Ambiguity(s slo.Stray) string {
	return fmt.Sprintf("spans from %q fit %s, so they count for none; give each its own trimtab.trace-name",
		s.Name, strings.Join(s.Candidates, " and "))
}

// JoinKnobs is strings.Join for knobs.
func JoinKnobs(knobs []model.Knob, between string) string {
	names := make([]string, len(knobs))
	for i, k := range knobs {
		names[i] = string(k)
	}
	return strings.Join(names, between)
}
