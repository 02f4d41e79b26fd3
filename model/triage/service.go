package triage

import (
	"cmp"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/incident"
	"trimtab/model/internal/shell"
	"trimtab/model/slo"
)

// deadliest orders the codes of equal severity that say most about a service's state.
var deadliest = []model.ProblemCode{model.ProblemDown, model.ProblemRestartLoop, model.ProblemErrors, model.ProblemOOMKill}

// fault is a problem, and the first of a service's containers that has it.
type fault struct {
	model.Problem
	meaning
	container *Container
}

// assessService returns the worst of a service's troubles. Slowness comes before a warning, since its diagnosis says more.
func (in *Input) assessService(s *Service) (Finding, bool) {
	f, found := in.slowness(s)
	if faults := s.faults(); len(faults) > 0 && (!found || faults[0].severity == Critical) {
		f, found = in.describeFaults(s, faults), true
	}
	f.Service, f.What, f.rate = s.Name, s.Name+" "+f.What, s.Traffic.Rate
	return f, found
}

// stillDown describes the services that are down although no agent lists them. One that failed too long ago to be
// listed is not critical, since the operator may have removed it meanwhile.
func (in *Input) stillDown() (all []Finding) {
	for _, one := range in.Incidents {
		switch {
		case !one.Open() || in.Now.Sub(one.Seen) >= slo.Window || in.service(one.Service) != nil:
		case one.Impact.State == incident.Unstarted:
			all = append(all, Finding{Severity: Critical, Code: string(incident.Down), Service: one.Service, harm: true,
				What: one.Service + " is down", Why: "Swarm has run none of its tasks for " + incident.Span(one.Duration()),
				Step: Step{"see Swarm's reason", shell.Command("docker service ps --no-trunc", one.Service)}})
		case one.Impact.State == model.StateDown && one.Duration() > failure.ShownFor:
			all = append(all, Finding{Severity: Warning, Code: string(incident.Down), Service: one.Service, Node: one.Host, harm: true,
				What: one.Service + " has not run since it failed", Why: one.Summary, Step: Step{"see what happened", shell.Command("trimtab incidents", one.Service)}})
		}
	}
	return all
}

// faults lists each of the service's problems once, the worst first.
func (s *Service) faults() (all []fault) {
	for i := range s.Containers {
		c := &s.Containers[i]
		for _, p := range c.Problems {
			m := meaningOf(p.Code)
			// Batch work is meant to wait for the CPU and the disk.
			expected := c.batch() && (p.Cause() == model.CauseCPU || p.Code == model.ProblemIOPressure)
			if !expected && !slices.ContainsFunc(all, func(f fault) bool { return f.Code == p.Code }) {
				all = append(all, fault{p, m, c})
			}
		}
	}
	order := func(f fault) int {
		if at := slices.Index(deadliest, f.Code); at >= 0 {
			return at
		}
		if f.harm {
			return len(deadliest)
		}
		return len(deadliest) + 1
	}
	slices.SortStableFunc(all, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.severity.rank(), b.severity.rank()), cmp.Compare(order(a), order(b)))
	})
	return all
}

// describeFaults gives as the reason every fault that is as severe as the first.
func (in *Input) describeFaults(s *Service, faults []fault) Finding {
	worst := faults[0]
	f := Finding{Severity: worst.severity, Code: string(worst.Code), Node: worst.container.Node, What: worst.what, harm: worst.harm}
	var reasons []string
	for _, one := range faults {
		if one.severity == worst.severity {
			reasons = append(reasons, one.Message)
		}
	}
	killed := slices.IndexFunc(faults, func(f fault) bool { return f.Code == model.ProblemOOMKill })
	unhealthy := worst.Code == model.ProblemDown && worst.container.State == model.StateRunning
	if unhealthy {
		f.What = "is unhealthy"
	}
	switch d := s.Trouble; {
	case worst.Code == model.ProblemErrors && d != nil && d.Cause == model.CauseDownstream:
		reasons, f.Step = append(reasons, d.Grounds), in.relieve(s, d.Cause, d.Callee)
	case worst.Code == model.ProblemErrors:
		f.Step = s.logs(worst.container)
	case killed >= 0:
		f.Step = s.moreMemory(faults[killed].container)
	case unhealthy:
		f.Step = Step{"read what the check printed", shell.Command("docker inspect -f '{{json .State.Health}}'", worst.container.Name)}
	case worst.Code == model.ProblemDown, worst.Code == model.ProblemRestartLoop:
		f.Step = s.logs(worst.container)
	default:
		f.Step = in.relieve(s, worst.Cause(), "")
	}
	if len(s.Containers) > 1 && (unhealthy || worst.container.State != model.StateRunning) {
		f.What = "has a replica that " + f.What
	}
	f.Why = strings.Join(reasons, "; ")
	return f
}

// slowness describes a service that misses its SLO, is much slower than usual, or answers requests while it is starved.
// A miss is critical only once it has lasted long enough to be an incident.
func (in *Input) slowness(s *Service) (Finding, bool) {
	f := Finding{Severity: Warning, harm: true}
	open, isOpen := in.openMiss(s.Name)
	latency, measured := s.Latency.Get()
	missed := measured && latency.Slack() < 0
	switch d := s.Trouble; {
	case missed:
		f.Code, f.What = string(incident.SLOMiss), "misses its SLO: "+latency.String()
		if isOpen {
			f.Severity = Critical
		}
	case isOpen && !s.Containers[0].Labels.SLO.Known() && in.Now.Sub(open.Seen) < slo.Window:
		f.Code, f.What = CodeSlow, "is much slower than usual"+s.atP99()
	case d != nil && d.Cause != model.CauseNone && s.serves() && !measured && !s.Containers[0].batch():
		f.Code, f.What = CodeStarved, shortOf(d.Cause)+s.atP99()
	default:
		return Finding{}, false
	}

	cause, other := model.CauseNone, ""
	faults := slices.DeleteFunc(s.faults(), func(f fault) bool { return !f.harm })
	switch d := s.Trouble; {
	case d != nil:
		// The reason's latency is of 5 s, and would seem to contradict the finding's, which is of 30 s.
		f.Why, cause, other = d.Grounds, d.Cause, cmp.Or(d.Culprit, d.Callee)
	case len(faults) > 0:
		f.Why, cause = faults[0].Message, faults[0].Cause()
	case isOpen:
		f.Why, cause, other = open.Summary, open.Cause, open.Culprit
	default:
		f.Why = "the latest seconds show no shortage, so it may be recovering"
	}
	f.Step = in.relieve(s, cause, other)
	return f, true
}

// openMiss returns the service's open incident about latency. The other kinds of incident are made from problems, which
// are used directly, since they clear sooner.
func (in *Input) openMiss(service string) (incident.Incident, bool) {
	for _, one := range in.Incidents {
		if one.Service == service && one.Open() && one.Kind == incident.SLOMiss {
			return one, true
		}
	}
	return incident.Incident{}, false
}

func shortOf(cause model.Cause) string {
	switch cause {
	case model.CauseCPU:
		return "is short of CPU"
	case model.CauseDisk:
		return "waits for the disk"
	case model.CauseNetwork:
		return "is short of bandwidth"
	case model.CauseDownstream:
		return "waits on another service"
	default:
		return "is short of " + string(cause)
	}
}

func (s *Service) atP99() string {
	if p99, known := s.Traffic.P99.Get(); known {
		return ", at a p99 of " + model.Milliseconds(p99)
	}
	return ""
}

// serves reports whether the service has had requests lately.
func (s *Service) serves() bool { return s.Traffic.Rate > 0 }

func (c *Container) batch() bool { return c.Managed && c.Labels.Class == model.Batch }
