// Package scaler is a vertical autoscaler, and Trimtab's slow loop. It cuts samples and requests into windows of 5 s, has package
// diagnose find the cause of each miss, and raises the baseline of that resource alone, in steps whose effect it checks. It also
// trains two models of which conditions miss an SLO: one joins in diagnoses, and one sizes steps and takes them ahead of a miss.
//
// A window goes through record.go, round.go and adjust.go, in that order, and then to learner.go. A step ahead of a miss begins with
// the trend in load.go, is decided in ahead.go, and rests on the model in forecaster.go. The policies that exist only for
// comparison are in paper.go.
package scaler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// Policy is the rule by which baselines move.
type Policy string

// The policies. All but the first are for comparison.
const (
	// Trimtab takes the cause that a trusted model proposes, if the kernel's evidence confirms it.
	Trimtab Policy = "trimtab"
	// Evidence is Trimtab with no model.
	Evidence Policy = "evidence"
	// Paper is the rule of Mekki, Brik, Ksentini and Verikoukis.
	Paper Policy = "paper"
	// Both grows CPU and memory together wherever Paper would grow one.
	Both Policy = "both"
)

// Predicts reports whether the policy acts on predictions alone, with the fast loop off.
func (p Policy) Predicts() bool { return p == Paper || p == Both }

// strategy is the part of a round in which policies differ.
type strategy interface {
	// diagnose marks the subjects that are in trouble.
	diagnose(r *round)
	// adjust moves one service's baselines.
	adjust(r *round, v *service, s *diagnose.Subject)
}

func (p Policy) strategy() strategy {
	if p.Predicts() {
		return byPaper{}
	}
	return byEvidence{}
}

// The defaults of a Config.
const (
	defaultWindow        = 5 * time.Second
	defaultStabilization = 5 * time.Minute
)

// forgetAfter is how long a service may be away and still find its baseline.
const forgetAfter = 30 * 24 * time.Hour

// Config sets up a Scaler. Zero is the default of each field.
type Config struct {
	Policy Policy
	// FastLoopOff makes the baselines the limits.
	FastLoopOff bool
	Window      time.Duration
	// Stabilization is how long a service goes without a miss before its baseline falls.
	Stabilization time.Duration
	MaxServices   int
}

// Scaler keeps the services' baselines and the model that they share. It is not safe for concurrent use.
type Scaler struct {
	config   Config
	strategy strategy
	recorder recorder
	learner  learner
	services map[string]*service
	// following is set while another scaler moves the baselines.
	following bool
	// changes gathers what the next Advance returns.
	changes Changes
}

// Changes is what has changed since the last Advance, for the caller to store and to log.
type Changes struct {
	Learned, Forgotten []Example
	Baselines          []Baseline
	// Dropped names the services that no longer have a baseline.
	Dropped []string
	Models  *Models
	Events  []Event
	// Rounds holds the windows that have closed, the oldest first.
	Rounds []*diagnose.Round
}

// Event describes one decision of the scaler's, for the log.
type Event struct {
	// Service is empty for an event about a model, such as its promotion.
	Service, Text string
	// Outcome is set if a step was taken or judged.
	Outcome Outcome
}

// New returns a Scaler that carries on from what an earlier one had, if anything.
func New(now time.Time, config Config, history []Example, baselines []Baseline, models Models) *Scaler {
	config.Policy = cmp.Or(config.Policy, Trimtab)
	config.FastLoopOff = config.FastLoopOff || config.Policy.Predicts()
	config.Window = cmp.Or(config.Window, defaultWindow)
	config.Stabilization = cmp.Or(config.Stabilization, defaultStabilization)
	config.MaxServices = cmp.Or(config.MaxServices, slo.DefaultMaxServices)
	s := &Scaler{config: config, strategy: config.Policy.strategy(), recorder: newRecorder(now, config.Window), services: map[string]*service{}}
	s.learner = newLearner(config.Policy, models, &s.changes)
	for _, e := range history {
		s.learner.remember(e)
	}
	for _, b := range baselines {
		// Clamp what was stored, since a damaged record can still be valid JSON.
		b.Relapses = min(max(b.Relapses, 0), maxRelapses)
		if b.Step == nil {
			b.Attempt = Attempt{}
		}
		s.services[b.Service] = &service{Baseline: b, seen: now, published: true}
	}
	return s
}

// FastLoopOff reports whether agents are to keep limits at their baselines.
func (s *Scaler) FastLoopOff() bool { return s.config.FastLoopOff }

// Observe takes in a report, which must not change afterwards, and its spans.
func (s *Scaler) Observe(now time.Time, report *model.Report, spans []slo.Credited) {
	s.recorder.addSamples(now, report)
	s.recorder.addSpans(now, spans)
}

// ObserveReadings takes in the requests of the services that packets measure.
func (s *Scaler) ObserveReadings(readings []slo.Reading) { s.recorder.addReadings(readings) }

// Advance acts on each window whose spans have had time to arrive.
func (s *Scaler) Advance(now time.Time, cluster diagnose.Cluster) Changes {
	for _, f := range s.recorder.close(now) {
		r := s.newRound(now, f, cluster)
		s.strategy.diagnose(r)
		r.adjustAll()
		s.learner.observe(r.trials)
		s.forget(now)
		s.changes.Rounds = append(s.changes.Rounds, r.Round)
	}
	changes := s.changes
	s.changes = Changes{}
	return changes
}

// LevelsFor returns the levels for one host's containers, by service. A service whose declared limits there differ from those of its
// baseline gets none, since the operator has chosen new ones.
func (s *Scaler) LevelsFor(containers []model.ContainerReport) map[string]Levels {
	return LevelsFrom(func(service string) SharedBaseline {
		if v := s.services[service]; v != nil {
			return SharedBaseline{v.Declared, v.Levels}
		}
		return SharedBaseline{}
	}, containers)
}

// LevelsFrom is LevelsFor for baselines that are kept outside a Scaler.
func LevelsFrom(kept func(service string) SharedBaseline, containers []model.ContainerReport) map[string]Levels {
	orders := map[string]Levels{}
	for i := range containers {
		if k := kept(containers[i].Service); k.Levels != (Levels{}) {
			orders[containers[i].Service] = k.Levels
		}
	}
	for i := range containers {
		if c := &containers[i]; len(c.Pinned) == 0 && kept(c.Service).Declared != declaredOf(c) {
			delete(orders, c.Service)
		}
	}
	return orders
}

// Baselines returns the baselines that have moved from the declared limits, in order of service name.
func (s *Scaler) Baselines() (all []Baseline) {
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		if b := s.services[name].Baseline; b.Levels != (Levels{}) {
			all = append(all, b)
		}
	}
	return all
}

// service finds or adds a service, and marks it as seen. It returns nil if the table is full.
func (s *Scaler) service(now time.Time, name string) *service {
	if s.services[name] == nil && len(s.services) < s.config.MaxServices {
		s.services[name] = &service{Baseline: Baseline{Service: name}}
	}
	if s.services[name] != nil {
		s.services[name].seen = now
	}
	return s.services[name]
}

// forget drops the services that have been absent for too long. If the table is full it also drops the longest absent.
func (s *Scaler) forget(now time.Time) {
	absent := slices.DeleteFunc(slices.Collect(maps.Values(s.services)), func(v *service) bool { return v.seen.Equal(now) })
	slices.SortFunc(absent, func(a, b *service) int { return cmp.Or(a.seen.Compare(b.seen), cmp.Compare(a.Service, b.Service)) })
	for _, v := range absent {
		keep := forgetAfter
		if v.Levels == (Levels{}) {
			keep = s.config.Stabilization
		}
		if now.Sub(v.seen) > keep || len(s.services) >= s.config.MaxServices {
			if delete(s.services, v.Service); v.published {
				s.changes.Dropped = append(s.changes.Dropped, v.Service)
			}
		}
	}
}
