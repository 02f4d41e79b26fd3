// Package explain sums up what is known of a service as one cause and one reason.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
	"trimtab/model/scaler"
)

// Recent is how long a decision goes on explaining a service.
const Recent = 5 * time.Minute

// plainThrottling is the share of periods that is a shortage beyond doubt,
// whether or not the agent has reported it as a problem.
const plainThrottling = 0.5

// Evidence is what is known of one service.
type Evidence struct {
	Containers []model.ContainerReport
	// SLO is the service's objective, and Latency is measured at its quantile.
	SLO     model.Optional[model.SLO]
	Latency latency.Measurement
	// Share stands in for both in a callee that has no SLO of its own.
	Share model.Optional[model.Latency]
	// Late words the service's own persistently late stage, if it has one, and
	// Waiting another's that it waits on.
	Late, Waiting string
	// Strays are the names in recent spans that were credited to no service.
	Strays []latency.Stray
	// Actions are those taken on the containers, the oldest first.
	Actions []model.Action
	// Past is the latest problem that showed a shortage. It may have cleared.
	Past model.Optional[Shortage]
	// Scaler has the verdict on the latest window. CalleeLate is Late of the callee that it names.
	Scaler     scaler.Standing
	CalleeLate string
}

// Shortage is a problem that has a cause, and when it was last reported.
type Shortage struct {
	model.Problem
	Seen time.Time
}

// Verdict names the shortage that a service has or lately had, if any.
type Verdict struct {
	Cause  model.Cause
	Reason string
}

// Judge blames the cause of present trouble, or else the shortage behind the latest
// recent decision or a standing problem. With none, it says how the service stands.
func Judge(now time.Time, e Evidence) Verdict {
	if verdict, found := e.present(); found {
		return verdict
	}
	for _, a := range slices.Backward(e.Actions) {
		if a.Cause != model.CauseNone && a.Cause != "" && now.Sub(a.Time) <= Recent && e.stillTells(a) {
			return Verdict{a.Cause, a.String()}
		}
	}
	// Memory comes first: it kills, where CPU only delays.
	for _, cause := range []model.Cause{model.CauseMemory, model.CauseCPU} {
		if p, found := e.problem(func(p model.Problem) bool { return p.Cause() == cause }); found {
			return Verdict{cause, p.Message}
		}
	}
	for _, c := range e.Containers {
		if usage, known := c.Usage.Get(); known && usage.Throttled >= plainThrottling {
			return Verdict{model.CauseCPU, fmt.Sprintf("throttled in %.0f%% of the last second's periods, at a limit of %v", 100*usage.Throttled, c.Limits.CPU)}
		}
	}
	// A miss outlasts the shortage behind it by as long as its spans count.
	if past, seen := e.Past.Get(); seen && now.Sub(past.Seen) < latency.Window && !e.slowSince(past.Seen) {
		if l, measured := e.latency().Get(); measured && l.Slack() < 0 {
			return Verdict{past.Cause(), fmt.Sprintf("missing its SLO (%v); until %.0f s ago: %s", l, now.Sub(past.Seen).Seconds(), past.Message)}
		}
	}
	if len(e.Containers) == 0 {
		return Verdict{model.CauseNone, "no container of it is running"}
	}
	return Verdict{model.CauseNone, strings.Join(append(e.restraints(), e.standing()), "; ")}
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
	return model.Problem{}, false
}

// restraints lists what keeps Trimtab from acting. One that holds for only
// some of the containers names them.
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
		return "not managed: add the label trimtab.enable=true to opt in"
	case c.Paused:
		return "paused: its limits do not follow its needs until `trimtab resume`"
	case len(c.Pinned) > 0:
		return JoinKnobs(c.Pinned, " and ") + " pinned by `docker update`"
	case c.Pin != model.Pin{}:
		return fmt.Sprintf("pinned at %v until `trimtab unpin`", c.Pin)
	case !sizesCPU && !sizesMemory:
		return "no limit to size: declare one, or add trimtab.cpu.max or trimtab.memory.max"
	}
	return ""
}

// standing words the service's latency against its objective.
func (e Evidence) standing() string {
	// Without samples, a shortage would not have been seen.
	shortage := "no shortage of CPU or memory seen"
	if !slices.ContainsFunc(e.Containers, func(c model.ContainerReport) bool { return c.Usage.Known() }) {
		shortage = "no recent samples to judge CPU or memory by"
	}
	switch l, measured := e.latency().Get(); {
	case e.Late != "":
		return e.Late + "; " + shortage
	case !e.SLO.Known() && !measured:
		return shortage + ", and no SLO is set"
	case !measured:
		return shortage + "; SLO unmeasured: " + e.whyUnmeasured()
	case l.Slack() < 0:
		return fmt.Sprintf("missing its SLO (%v), with %s", l, shortage)
	default:
		return fmt.Sprintf("inside its SLO: %v", l)
	}
}

func (e Evidence) whyUnmeasured() string {
	c, seconds := e.Containers[0], latency.Window.Seconds()
	if e.Latency.Spans > 0 {
		return fmt.Sprintf("it takes %d requests in %.0f s, and spans show %d", latency.MinSpans, seconds, e.Latency.Spans)
	}
	for _, s := range e.Strays {
		if slices.Contains(s.Candidates, c.Service) {
			return Ambiguity(s)
		}
	}
	why := fmt.Sprintf("no spans match %q in the last %.0f s", cmp.Or(c.Labels.TraceName, c.ShortName, c.Service), seconds)
	if at := slices.IndexFunc(e.Strays, func(s latency.Stray) bool { return len(s.Candidates) == 0 }); at >= 0 {
		why += fmt.Sprintf(" (if it reports as %q, set trimtab.trace-name to that)", e.Strays[at].Name)
	}
	return why
}

// Ambiguity words a name in spans that fits several services, with the remedy.
func Ambiguity(s latency.Stray) string {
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
