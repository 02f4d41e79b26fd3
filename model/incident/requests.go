package incident

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// A service with no SLO is in trouble only beyond doubt. It is slow if unusualShare of its requests take slowdown times its usual
// p99, and at least leastSlowdown more, while the kernel shows a cause. It fails if unusualShare of its requests do.
const (
	usualQuantile = 0.99
	unusualShare  = 0.05
	slowdown      = 3
	leastSlowdown = 30 * time.Millisecond
	// The usual p99 is the median of the latest usualWindows, once there are leastWindows.
	usualWindows, leastWindows = 120, 3
	// opening is about how many bad windows open an incident.
	opening = 3
)

// usual holds a service's p99 in its latest windows without trouble.
type usual []time.Duration

// add takes in a window. A few windows would soon be outnumbered by those of a shortage that builds up, so
// until there are usualWindows, it leaves out one that is short of something and half again as slow.
func (u *usual) add(p99 time.Duration, short bool) {
	if before, known := u.p99(); !known || !short || len(*u) == usualWindows || p99 < before+before/2 {
		*u = append((*u)[max(len(*u)+1-usualWindows, 0):], p99)
	}
}

func (u usual) p99() (time.Duration, bool) {
	if len(u) < leastWindows {
		return 0, false
	}
	return slices.Sorted(slices.Values(u))[len(u)/2], true
}

// tooSlow is the latency that is far above a usual one.
func tooSlow(usual time.Duration) time.Duration { return max(slowdown*usual, usual+leastSlowdown) }

// blame is one diagnosis. An incident takes the one that its windows give most often.
type blame struct {
	cause     model.Cause
	culprit   string
	throttled bool
}

func (i *Incident) blame() blame { return blame{i.Cause, i.Culprit, i.Throttled} }

// weight favours the diagnosis that says more.
func (b blame) weight() int {
	switch {
	case b.culprit != "":
		return 6
	case b.cause != model.CauseNone:
		return 3
	}
	return 1
}

func blameOf(s *diagnose.Subject) blame {
	switch d := s.Trouble; {
	case d == nil:
		return blame{cause: model.CauseNone}
	case d.Cause == model.CauseDownstream:
		return blame{cause: d.Cause, culprit: model.BoundName(d.Callee)}
	default:
		return blame{d.Cause, d.Culprit, d.Cause == model.CauseCPU && !s.Contended()}
	}
}

// maxVotes bounds the diagnoses of one incident, since spans may name any callee.
const maxVotes = 16

func (w *watch) vote(b blame) {
	if w.votes[b] > 0 || len(w.votes) < maxVotes {
		w.votes[b] += b.weight()
	}
	if w.votes[b] > w.votes[w.blame()] {
		w.Cause, w.Culprit, w.Throttled = b.cause, b.culprit, b.throttled
	}
}

// ObserveRound takes in one window of every service's requests. It goes by windows of 5 s, and not by the 30 s that the status
// shows, because there a single slow second looks like half a minute's miss.
func (d *Detector) ObserveRound(round *diagnose.Round) {
	usuals, assumed := map[string]time.Duration{}, map[string]model.SLO{}
	for _, s := range round.Subjects {
		if p99, known := d.usualOf(s); known {
			usuals[s.Name], assumed[s.Name] = p99, model.SLO{Quantile: usualQuantile, Target: tooSlow(p99)}
		}
	}
	round = round.Assuming(assumed)
	for _, s := range round.Subjects {
		w := window{Subject: s, round: round, usual: usuals[s.Name]}
		slow := w.slow()
		if took, timed := s.Took.Get(); timed && !slow && !s.Counts.Failing() {
			_, shortage := s.WorstShortage()
			d.service(s.End, s.Name).usual.add(took, shortage > 0)
		}
		if d.acting {
			d.checkLatency(w, slow)
			d.checkErrors(w)
		}
	}
}

// usualOf returns the usual p99 of a service that is judged by it. Batch work is meant to give way, and so is never too slow.
func (d *Detector) usualOf(s *diagnose.Subject) (time.Duration, bool) {
	if labels := &s.Container.Labels; labels.SLO.Known() || labels.Class == model.Batch {
		return 0, false
	}
	u := &d.service(s.End, s.Name).usual
	// After a restart, only the open incident remembers what was usual.
	if w := d.watches[key{service: s.Name, kind: SLOMiss}]; w != nil && w.Impact.UsualMS > 0 && len(*u) < leastWindows {
		*u = slices.Repeat(usual{duration(w.Impact.UsualMS)}, usualWindows/2)
	}
	return u.p99()
}

// window is one service's part of a round. Its usual is zero unless the service is judged by that.
type window struct {
	*diagnose.Subject
	round *diagnose.Round
	usual time.Duration
}

func (w window) hasSLO() bool { return w.Container.Labels.SLO.Known() }

func (w window) slow() bool {
	if w.hasSLO() {
		return w.Missed.Or(false)
	}
	return w.usual > 0 && w.Counts.Misses(model.SLO{Quantile: 1 - unusualShare, Target: tooSlow(w.usual)}) && w.starved()
}

// fast reports whether the window shows that the service is not slow. Many windows are neither slow nor fast.
func (w window) fast() bool {
	allowed := unusualShare
	if objective, set := w.Container.Labels.SLO.Get(); set {
		allowed = 1 - objective.Quantile
	}
	return w.Counts.Fast > 0 && share(w.Counts.Slow, w.Counts.Fast+w.Counts.Slow) <= allowed
}

// starved reports whether the kernel shows that the service, or the callee that it waits on, lacks a resource.
func (w window) starved() bool {
	s := w.Subject
	if s.Trouble != nil && s.Trouble.Cause == model.CauseDownstream {
		s = w.round.ByName[s.Trouble.Callee]
	}
	if s == nil || s.Trouble == nil {
		return false
	}
	if s.Trouble.Cause == model.CauseMemory {
		return s.Thrashing() // to be nearly full slows nothing
	}
	return s.Shortage(s.Trouble.Cause) > 0
}

func (d *Detector) checkLatency(w window, slow bool) {
	k := key{service: w.Name, kind: SLOMiss}
	switch {
	case slow:
		// The worst latency stays beside the objective of its own time, since an operator may set another meanwhile.
		if impact, took := &d.badWindow(k, w).Impact, milliseconds(w.Took.Or(0)); took > impact.WorstMS {
			objective := w.Container.Labels.SLO.Or(model.SLO{Quantile: usualQuantile})
			impact.Percentile, impact.WorstMS = objective.Percentile(), took
			impact.TargetMS, impact.UsualMS = milliseconds(objective.Target), milliseconds(w.usual)
		}
	case w.Counts.Total == 0:
		d.relieve(k, w.round.Length, Idle)
	case w.fast():
		d.relieve(k, w.round.Length, Recovered)
	}
	if found := d.watches[k]; found != nil && w.Took.Known() {
		found.Impact.LatestMS, found.Managed = milliseconds(w.Took.Or(0)), w.Container.Managed
	}
}

func (d *Detector) checkErrors(w window) {
	k, counts, tolerated := key{service: w.Name, kind: Errors}, w.Counts, slo.ToleratedErrors
	if !w.hasSLO() {
		tolerated, counts.Stalled = unusualShare, 0 // one request that waits may be a long poll
	}
	// Requests that time out are part of a miss. Only those that fail sooner are trouble of another kind.
	if d.watches[key{service: w.Name, kind: SLOMiss}] != nil {
		counts.Failed, counts.Stalled = counts.Total-counts.Fast-counts.Slow, 0
	}
	switch rare := counts.ErrorRate() <= tolerated; {
	case counts.Stalled > 0 || counts.Failing() && !rare:
		d.badWindow(k, w)
	case counts.Total == 0:
		d.relieve(k, w.round.Length, Idle)
	case rare:
		d.relieve(k, w.round.Length, Recovered)
	}
}

// badWindow notes a window of slow or failed requests.
func (d *Detector) badWindow(k key, w window) *watch {
	blamed, span := blameOf(w.Subject), countable(w.Subject, w.round.Length)
	if blamed.cause == model.CauseDownstream {
		span = min(span, countable(w.round.ByName[blamed.culprit], w.round.Length))
	}
	found := d.trouble(k, w.End.Add(-w.round.Length), w.End, span)
	found.vote(blamed)
	found.Managed = w.Container.Managed
	impact := &found.Impact
	impact.Requests, impact.Failed = impact.Requests+w.Counts.Total, impact.Failed+w.Counts.Failed
	impact.Stalled = impact.Stalled || w.Counts.Stalled > 0
	return found
}

// countable returns how much of a bad window counts towards an incident, given a service that may be in a deploy. None does while
// a container has been told to stop, and half while one starts or there is none.
func countable(s *diagnose.Subject, length time.Duration) time.Duration {
	switch {
	case s == nil:
		return length / 2
	case slices.ContainsFunc(s.Tally.Replicas, func(r *diagnose.Replica) bool { return r.Latest.Stopping }):
		return 0
	case slices.ContainsFunc(s.Tally.Replicas, func(r *diagnose.Replica) bool { return r.Latest.Starting }):
		return length / 2
	}
	return length
}

func share(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }
