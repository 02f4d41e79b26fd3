package triage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/model/slo"
)

const (
	// Recent is how long an incident is mentioned after it has ended.
	Recent = 24 * time.Hour
	// heavyUse is the CPU from which a service with no requests is worth making batch work.
	heavyUse model.Cores = 0.5
	// maxAsked bounds the calls of Input.SuggestSLO for a verdict.
	maxAsked = 5
)

// verdict speaks for a cluster in which nothing was found to be slow or dying. It is OK only if everything was measured.
func (in *Input) verdict() Finding {
	var slowest *Service
	var unmeasured []*Service
	for i := range in.Services {
		s := &in.Services[i]
		if s.whyUnmeasured() != "" {
			unmeasured = append(unmeasured, s)
		}
		if p99, known := s.Traffic.P99.Get(); known && (slowest == nil || p99 > slowest.Traffic.P99.Or(0)) {
			slowest = s
		}
	}
	f := Finding{Severity: Unknown, Code: CodeUnmeasured, Step: in.improve()}
	switch {
	case len(in.Services) == 0:
		f.What, f.Why, f.Step = "No containers are running", "Docker lists none", Step{"check that this is the engine you meant", doctor.Command}
	case len(unmeasured) == 1:
		f.What, f.Why = "Nothing is seen to be slow or dying, but "+unmeasured[0].Name+" is not measured", unmeasured[0].whyUnmeasured()
	case len(unmeasured) > 1:
		f.What = fmt.Sprintf("Nothing is seen to be slow or dying, but %d services are not measured", len(unmeasured))
		f.Why = unmeasured[0].Name + ", for one: " + unmeasured[0].whyUnmeasured()
	case slowest == nil:
		f.What = "Nothing is dying, but no latency is known"
		f.Why = fmt.Sprintf("no service has answered a request in the last %.0f s", slo.Window.Seconds())
	default:
		f.Severity, f.Code = OK, CodeHealthy
		f.What, f.Why = "Nothing is slow or dying", "the slowest is "+slowest.Name+slowest.atP99()
	}
	return f
}

func (s *Service) whyUnmeasured() string {
	for i := range s.Containers {
		switch c := &s.Containers[i]; {
		case c.State != model.StateRunning:
		case c.Unmeasured != "":
			return c.Unmeasured
		case !c.Usage.Known():
			return "its use of CPU and memory has not been sampled"
		}
	}
	return ""
}

// improve returns the most useful step while nothing is wrong: an SLO for the busiest service that has none, or else
// the class batch for a heavy service with no requests.
func (in *Input) improve() Step {
	var open []*Service
	for i := range in.Services {
		s := &in.Services[i]
		if c := &s.Containers[0]; s.serves() && !c.WatchOnly && !c.Labels.SLO.Known() && !c.batch() {
			open = append(open, s)
		}
	}
	slices.SortStableFunc(open, func(a, b *Service) int { return cmp.Compare(b.Traffic.Rate, a.Traffic.Rate) })
	for _, s := range open[:min(len(open), maxAsked)] {
		if target, known := in.SuggestSLO(s).Get(); known {
			return s.giveSLO(target)
		}
	}
	for i := range in.Services {
		if s := &in.Services[i]; len(in.Services) > 1 && s.mayBeBatch() && s.Containers[0].Usage.Or(model.Usage{}).CPU >= heavyUse {
			return s.makeBatch()
		}
	}
	if len(open) > 0 {
		return Step{"after a minute of traffic, this suggests limits and SLOs", "trimtab recommend"}
	}
	return Step{"see which limits each service should declare", "trimtab recommend"}
}

// recentIncidents mentions the incidents that are over.
func (in *Input) recentIncidents() (Finding, bool) {
	f := Finding{Severity: Info, Code: CodeRecent, Step: Step{"see what happened", "trimtab incidents"}}
	var latest time.Time
	count := 0
	for _, one := range in.Incidents {
		if ended, over := one.Ended.Get(); over {
			if count++; !ended.Before(latest) {
				latest, f.Why = ended, one.Summary
			}
		}
	}
	if f.What = "An incident ended " + ago(in.Now.Sub(latest)); count > 1 {
		f.What = fmt.Sprintf("%d incidents ended in the last %.0f h, the latest %s", count, Recent.Hours(), ago(in.Now.Sub(latest)))
	}
	return f, count > 0
}

func ago(d time.Duration) string { return incident.Span(max(d, 0)) + " ago" }
