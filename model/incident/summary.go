package incident

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// summarize tells an incident in a few short sentences: what happened, why, what Trimtab did, and how it stands.
func (i *Incident) summarize() string {
	sentences := []string{cmp.Or(i.Service, i.Node) + ": " + i.describeTrouble()}
	for _, s := range []string{i.describeCause(), i.describeDeploy(), i.describeOutcome(), i.advise()} {
		if s != "" {
			sentences = append(sentences, strings.ToUpper(s[:1])+s[1:])
		}
	}
	return strings.Join(sentences, ". ") + "."
}

func (i *Incident) describeTrouble() string {
	m, lasted := &i.Impact, "for "+Span(i.Duration())
	if i.Relapses > 0 {
		lasted = "on and off " + lasted
	}
	switch i.Kind {
	case SLOMiss:
		return fmt.Sprintf("%s %s against %s %s", m.Percentile, latency(m.WorstMS), m.describeObjective(), lasted)
	case Errors:
		if m.Stalled {
			return "left requests unanswered " + lasted
		}
		return fmt.Sprintf("%s of requests failed %s", model.Percent(share(m.Failed, m.Requests)), lasted)
	case OOMKill:
		return i.describeKills(lasted)
	case RestartLoop, Down:
		return m.describeExits(lasted)
	case Leak:
		return m.Detail
	case NodeGone:
		return fmt.Sprintf("the node sent no report %s. It ran %s", lasted, count(m.Containers, "container"))
	case Shedding:
		return fmt.Sprintf("full %s, so the gateway refused up to %d requests in 30 s", lasted, m.Shed)
	}
	return string(i.Kind) + " " + lasted // a later release has recorded it
}

func (m *Impact) describeObjective() string {
	if m.TargetMS == 0 {
		return "its usual " + latency(m.UsualMS)
	}
	return latency(m.TargetMS)
}

func (i *Incident) describeKills(lasted string) string {
	m, text := &i.Impact, "killed for lack of memory"
	if m.Kills > 1 {
		text += fmt.Sprintf(" %d times", m.Kills)
	}
	if m.MemoryLimit > 0 {
		text += ", at its limit of " + m.MemoryLimit.String()
	} else {
		text += ", when its host or a parent cgroup ran out"
	}
	if m.State != "" && i.Duration() >= opensAfter {
		text += fmt.Sprintf(", and %s %s", m.State, lasted)
	}
	return text
}

func (m *Impact) describeExits(lasted string) string {
	exited := strings.TrimSpace("exited " + m.Detail)
	switch {
	case m.State == model.StateRestarting:
		return fmt.Sprintf("restarted again and again %s. It last %s", lasted, exited)
	case m.State == Unstarted:
		return "down " + lasted + ". Swarm ran none of its tasks"
	case m.State == model.StateUnhealthy && m.Running > 0:
		return fmt.Sprintf("a replica failed its health check %s, with %d still passing", lasted, m.Running)
	case m.State == model.StateUnhealthy:
		return "failed its health check " + lasted
	case m.Running > 0:
		return fmt.Sprintf("a replica was down %s, with %d still running. It %s", lasted, m.Running, exited)
	}
	return fmt.Sprintf("down %s. It %s", lasted, exited)
}

func (i *Incident) describeCause() string {
	resource := strings.ReplaceAll(string(i.Cause), string(model.CauseCPU), "CPU")
	switch {
	case i.Kind != SLOMiss && i.Kind != Errors:
		return ""
	case i.Cause == model.CauseDownstream:
		return "cause: its calls to " + cmp.Or(i.Culprit, "another service")
	case i.Culprit != "":
		return fmt.Sprintf("cause: %s, taken by %s", resource, i.Culprit)
	case i.Throttled || i.Cause == model.CauseNetwork:
		return fmt.Sprintf("cause: %s, at its own limit", resource)
	case i.Cause != model.CauseNone:
		return "cause: short of " + resource
	}
	return "no shortage or slow callee was seen"
}

func (i *Incident) describeDeploy() string {
	if i.Deploy.Service == "" {
		return ""
	}
	when := Span(max(i.Began.Sub(i.Deploy.Time), time.Second)) + " after"
	if i.Deploy.Service == i.Service {
		return fmt.Sprintf("began %s a deploy", when)
	}
	return fmt.Sprintf("began %s %s was deployed", when, i.Deploy.Service)
}

func (i *Incident) describeOutcome() string {
	parts := []string{i.describeActions(false), i.describeActions(true), i.describeState()}
	if !i.Helped.Or(true) {
		parts[0] += ", which was not enough"
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// changeTexts puts each change into words. The argument says whose limit it was.
var changeTexts = map[Change]string{
	RaisedWeight: "raised %s weight", RaisedCPU: "raised %s CPU limit", RaisedMemory: "raised %s memory limit",
	AddedReplicas: "raised %s count of replicas", LoweredWeight: "lowered %s weight", CappedDisk: "capped %s disk I/O",
}

func (i *Incident) describeActions(dryRun bool) string {
	var done []string
	for _, a := range i.Actions {
		whose := "its"
		if a.Service != i.Service {
			whose = a.Service + "'s"
		}
		if text, known := changeTexts[a.Change]; known && a.DryRun == dryRun {
			done = append(done, fmt.Sprintf(text, whose))
		}
	}
	if len(done) > 0 && dryRun {
		return "outside a dry run, would have " + strings.Join(done, " and ")
	}
	return strings.Join(done, " and ")
}

func (i *Incident) describeState() string {
	switch m := &i.Impact; {
	case i.Ending == Unknown:
		return "nothing more is known"
	case i.Ending == Idle:
		return "no requests have been seen since"
	case i.Ending == Stopped && i.Kind == NodeGone:
		return "it has been taken out of service"
	case i.Ending == Stopped:
		return "it has been stopped"
	case i.Kind == SLOMiss && (!i.Open() || len(i.Actions) > 0):
		return "now " + latency(m.LatestMS)
	case i.Open():
		return ""
	case i.Kind == NodeGone:
		return "it reports again"
	case i.Kind == Leak:
		return "it has stopped growing"
	case m.State == model.StateUnhealthy:
		return "it is healthy now"
	case slices.Contains(failureKinds, i.Kind):
		return "it is running now"
	}
	return "requests succeed again"
}

// advise says how to opt in, if that would help.
func (i *Incident) advise() string {
	switch {
	case i.Open() && i.Impact.State == Unstarted:
		return "see `docker service ps --no-trunc` for the reason"
	case i.Managed || !i.Open():
	case i.Kind == SLOMiss && i.Cause == model.CauseCPU && i.Impact.UsualMS > 0:
		return fmt.Sprintf("to protect it, `trimtab manage` it with slo=%dms", i.Impact.SuggestedSLO().Milliseconds())
	case i.Kind == SLOMiss && i.Cause == model.CauseCPU:
		return "to protect it, `trimtab manage` it"
	case i.Kind == OOMKill && i.Impact.MemoryLimit > 0:
		return "see `trimtab recommend` for a limit"
	}
	return ""
}

// SuggestedSLO returns the latency from which a service with this UsualMS counts as slow, rounded up to 10 ms.
func (m *Impact) SuggestedSLO() time.Duration {
	return duration(10 * math.Ceil(milliseconds(tooSlow(duration(m.UsualMS)))/10))
}

func latency(ms float64) string { return model.Milliseconds(duration(ms)) }

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// Span formats the length of an incident, as in "40 s", "12 min" or "3 h".
func Span(d time.Duration) string {
	switch {
	case d < 90*time.Second:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}
