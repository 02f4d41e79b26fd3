package scaler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
	"trimtab/model/trees"
)

// longestRun is how many windows are counted together, for a service with too few requests in one.
const longestRun = 6

// round is the work on one closed frame.
type round struct {
	*Scaler
	now     time.Time
	frame   *frame
	cluster Cluster
	// trusted is nil while no model is.
	trusted *trees.Model
	// subjects are in order of their names.
	subjects []*subject
	byName   map[string]*subject
	room     map[*hostTally]*room
}

// subject is one service in a round.
type subject struct {
	window
	name  string
	tally *tally
	// container is the replica that the window is of.
	container *model.ContainerReport
	replica   *replica
	// overRun holds the counts of the windows in a row that were over the objective, this one first.
	overRun []latency.Requests
	// missed is the window's label, if it has one.
	missed model.Optional[bool]

	suspicion suspicion
	// answersTo is the service whose trouble this one must answer for: itself, a
	// caller that waits on it, or nil.
	answersTo *subject
}

func (s *Scaler) newRound(now time.Time, f *frame, cluster Cluster) *round {
	r := &round{Scaler: s, now: now, frame: f, cluster: cluster, trusted: s.learner.trusted(), byName: map[string]*subject{}}
	for _, name := range slices.Sorted(maps.Keys(f.services)) {
		// Spans alone, which anyone can send, make no window.
		if t := f.services[name]; len(t.replicas) > 0 {
			r.byName[name] = r.newSubject(name, t)
			r.subjects = append(r.subjects, r.byName[name])
		}
	}
	for _, sub := range r.subjects {
		sub.missed = r.label(sub)
	}
	return r
}

func (r *round) newSubject(name string, t *tally) *subject {
	s := &subject{name: name, tally: t, window: window{end: r.frame.end}}
	worst := -1.0
	for _, replica := range r.regulars(name, t) {
		k := replica.kernel()
		if t.served.Count() >= minRequests {
			k.inFlight = model.Some(t.served.Seconds() / r.config.Window.Seconds() / float64(len(t.replicas)))
		}
		k.diskTaken = k.slowedBy(k.diskWait) && replica.culprit(&k, model.CauseDisk).service != ""
		if _, strength := k.shortest(); cmp.Or(cmp.Compare(strength, worst), cmp.Compare(k.cpu, s.cpu)) > 0 {
			s.kernel, s.container, s.replica, worst = k, replica.latest, replica, strength
		}
	}
	s.objective = r.cluster.Share(name)
	if slo, set := s.container.Labels.SLO.Get(); set {
		s.objective = model.Some(model.Latency{SLO: slo})
	}
	s.killed, s.killedAt = s.killed || t.killed, t.killedAt
	s.time(t, r.config.Window)
	s.waitShare = r.cluster.WaitShare(name, s.slo())
	if s.over() {
		s.overRun = append(s.overRun, s.counts)
		if v := r.services[name]; v != nil {
			s.overRun = append(s.overRun, v.overRun[:min(len(v.overRun), longestRun-1)]...)
		}
	}
	for _, counts := range s.overRun {
		s.run = s.run.Plus(counts)
	}
	return s
}

// regulars are the replicas that a baseline is for. One that was updated by hand,
// or is the first of a rollout, speaks for its service only once there is no other.
func (r *round) regulars(name string, t *tally) []*replica {
	v := r.services[name]
	regular := slices.DeleteFunc(slices.Clone(t.replicas), func(c *replica) bool {
		return len(c.latest.Pinned) > 0 || v != nil && v.Declared != declaredOf(c.latest)
	})
	if len(regular) == 0 {
		return t.replicas
	}
	return regular
}

// label lets a callee pass its share as long as the SLO that it is a share of holds. A window
// has no label if it may be over by chance, or if it looks healthy while requests fail.
func (r *round) label(s *subject) model.Optional[bool] {
	l, measured := s.latency().Get()
	if !measured || l.Inconclusive {
		return model.Optional[bool]{}
	}
	missed := l.Slack() < 0
	if entry := r.byName[l.ShareOf]; entry != nil {
		missed = missed && entry.latency().Or(l).Slack() < 0
	}
	if !missed && s.counts.ErrorRate() > latency.ToleratedErrors {
		return model.Optional[bool]{}
	}
	return model.Some(missed)
}

// examples leaves out the windows that have no label.
func (r *round) examples() (all []trial) {
	for _, s := range r.subjects {
		if missed, labelled := s.missed.Get(); labelled {
			all = append(all, trial{Example{s.end.UTC(), s.name, s.row(), missed}, s.expectsMiss()})
		}
	}
	return all
}
