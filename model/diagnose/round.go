// Package diagnose finds why a service is slow: the resource that it lacks, the callee that it waits on, or the
// neighbour that takes its CPU or disk.
//
// The scaler sums up each window of about 5 s in a Tally for each service, and starts a Round on them. Round.Diagnose
// (diagnose.go) weighs the kernel's evidence (evidence.go) against the SLO (delay.go) and follows calls downstream.
// Explain (explain.go) combines the latest Diagnosis with problems and recent changes, to answer `trimtab explain`.
package diagnose

import (
	"cmp"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/slo"
)

// longestRun is how many consecutive windows are counted together, for a service with too few requests in one.
const longestRun = 6

// Cluster is what traces and packets have shown of the services.
type Cluster interface {
	// Service returns the service that goes by a name in spans.
	Service(name string) (string, bool)
	// Share returns the part of an entry service's SLO that is budgeted to a callee, if any is.
	Share(service string) model.Optional[model.Latency]
	// Callees lists the services that a service waits for.
	Callees(service string) []string
	// Bottleneck and WaitShare are the methods of calls.Tracker, at the present time.
	Bottleneck(service string, slo model.SLO) (calls.Bottleneck, bool)
	WaitShare(service string, slo model.SLO) model.Optional[float64]
}

// Input is one service's data for a Round.
type Input struct {
	Name  string
	Tally *Tally
	// Eligible lists the replicas that the service may be diagnosed from. It has at least one.
	Eligible []*Replica
	// Recent is the Subject.Recent of the window before.
	Recent []slo.Requests
}

// Round is the diagnosis of all services over one window.
type Round struct {
	Cluster Cluster
	// Length is that of the window.
	Length time.Duration
	// Subjects are in the order of the inputs.
	Subjects []*Subject
	ByName   map[string]*Subject
}

// Subject is one service in a Round.
type Subject struct {
	Window
	Name  string
	Tally *Tally
	// Replica is its most starved replica, and Container that replica's latest report. A service
	// is diagnosed from this one, since one slow replica is enough to raise the p99.
	Replica   *Replica
	Container *model.ContainerReport
	// Recent holds the request counts of the latest windows, this one first.
	Recent []slo.Requests
	// Missed says whether it missed its objective. It is unknown if the window cannot tell.
	Missed model.Optional[bool]

	// Trouble is its diagnosis, and Affected is the service that suffers: itself, or a caller that
	// waits on it. Diagnose sets both, and leaves them nil for a service that is not in trouble.
	Trouble  *Diagnosis
	Affected *Subject

	suspicion suspicion
}

// NewRound measures each service over a window that has this end and length.
func NewRound(end time.Time, length time.Duration, cluster Cluster, inputs []Input) *Round {
	r := &Round{Cluster: cluster, Length: length, ByName: map[string]*Subject{}}
	for _, in := range inputs {
		s := r.newSubject(in, end, length)
		r.Subjects, r.ByName[in.Name] = append(r.Subjects, s), s
	}
	for _, s := range r.Subjects {
		s.Missed = r.missed(s)
	}
	return r
}

// Assuming returns a copy of the round in which some services have another objective, diagnosed by the kernel's evidence alone.
func (r *Round) Assuming(objectives map[string]model.SLO) *Round {
	next := r.undiagnosed()
	for _, s := range next.Subjects {
		if objective, assumed := objectives[s.Name]; assumed {
			s.Objective = model.Some(model.Latency{SLO: objective})
			s.measure(s.Tally, r.Length)
			s.Recent, s.run = nil, s.Counts
		}
	}
	for _, s := range next.Subjects {
		s.Missed = next.missed(s)
	}
	next.diagnose(NoModel{})
	return next
}

// undiagnosed returns a copy of the round as it was before Diagnose.
func (r *Round) undiagnosed() *Round {
	next := &Round{Cluster: r.Cluster, Length: r.Length, ByName: make(map[string]*Subject, len(r.Subjects))}
	for _, original := range r.Subjects {
		s := new(*original)
		s.Trouble, s.Affected, s.likely, s.suspicion, s.bottleneck = nil, nil, nil, suspicion{}, calls.Bottleneck{}
		next.Subjects, next.ByName[s.Name] = append(next.Subjects, s), s
	}
	return next
}

func (r *Round) newSubject(in Input, end time.Time, length time.Duration) *Subject {
	t := in.Tally
	s := &Subject{Name: in.Name, Tally: t, Window: Window{End: end}}
	worst := -1.0
	for _, replica := range in.Eligible {
		k := replica.resources()
		if t.served.Count() >= minRequests {
			k.inFlight = model.Some(t.served.Seconds() / length.Seconds() / float64(len(t.Replicas)))
		}
		k.diskTaken = k.slowedBy(k.diskWait) && replica.culprit(&k, model.CauseDisk).service != ""
		if _, strength := k.WorstShortage(); cmp.Or(cmp.Compare(strength, worst), cmp.Compare(k.CPU, s.CPU)) > 0 {
			s.Resources, s.Container, s.Replica, worst = k, replica.Latest, replica, strength
		}
	}
	s.Objective = r.Cluster.Share(s.Name)
	if own, set := s.Container.Labels.SLO.Get(); set {
		s.Objective = model.Some(model.Latency{SLO: own})
	}
	s.killed, s.KilledAt = s.killed || t.killed, t.killedAt
	s.measure(t, length)
	s.waitShare = r.Cluster.WaitShare(s.Name, s.slo())
	s.Recent = append([]slo.Requests{s.Counts}, in.Recent[:min(len(in.Recent), longestRun-1)]...)
	for _, counts := range s.Recent {
		if !tooManySlow(counts, s.slo()) {
			break
		}
		s.run = s.run.Plus(counts)
	}
	return s
}

// tooManySlow reports whether more requests were slow than an SLO allows, if only by chance.
func tooManySlow(counts slo.Requests, objective model.SLO) bool {
	return float64(counts.Fast) < objective.Quantile*float64(counts.Fast+counts.Slow)
}

func sum(windows []slo.Requests) (all slo.Requests) {
	for _, counts := range windows {
		all = all.Plus(counts)
	}
	return all
}

// missed reports whether a subject missed its objective. A callee over its share of an SLO misses only if that SLO is missed too.
// The answer is unknown if the window may be over by chance, or if it looks healthy while requests fail.
func (r *Round) missed(s *Subject) model.Optional[bool] {
	l, measured := s.Latency().Get()
	if !measured || l.Inconclusive {
		return model.Optional[bool]{}
	}
	missed := l.Slack() < 0
	if entry := r.ByName[l.ShareOf]; entry != nil {
		missed = missed && entry.Latency().Or(l).Slack() < 0
	}
	if !missed && s.Counts.ErrorRate() > slo.ToleratedErrors {
		return model.Optional[bool]{}
	}
	return model.Some(missed)
}
