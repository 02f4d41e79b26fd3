package scaler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
)

// Diagnosis is the verdict on one service in one window.
type Diagnosis struct {
	// Time is when the window ended.
	Time time.Time `json:"time"`
	// Trouble is set if the service missed its objective, was expected to, or held up a caller that did.
	Trouble bool `json:"trouble"`
	// Slack is unknown without an objective, or with too few requests.
	Slack  model.Optional[float64] `json:"slack"`
	Cause  model.Cause             `json:"cause"`
	Reason string                  `json:"reason"`
	// Callee is where the chain of waiting ends, if the cause is downstream and calls show it.
	Callee string `json:"callee,omitempty"`
	// Culprit is the neighbouring service that takes the CPU or the disk, if one does.
	Culprit string `json:"culprit,omitempty"`
	// Advice is set if no step of Trimtab's can help.
	Advice   string    `json:"advice,omitempty"`
	Evidence []Finding `json:"evidence"`
	// Prediction is nil while no model is trusted.
	Prediction *Prediction `json:"prediction"`
}

// suspicion is what would be to blame if a service were in trouble.
type suspicion struct {
	cause model.Cause
	// callee is the next in the chain, by name. It may be none of the subjects.
	callee     string
	prediction *Prediction
}

// diagnose finds who is in trouble, and follows each downstream to its cause.
func (r *round) diagnose() {
	var troubled []*subject
	for _, s := range r.subjects {
		if r.inTrouble(s) {
			s.answersTo, troubled = s, append(troubled, s)
		}
	}
	for _, s := range troubled {
		s.suspicion = r.suspect(s)
	}
	for _, origin := range troubled {
		missed := origin.missed.Or(false)
		// A measured miss is a better judge of a callee than the callee's own shortage.
		for s := r.byName[origin.suspicion.callee]; s != nil && (s.answersTo == nil || missed && !s.answersTo.missed.Or(false)); s = r.byName[s.suspicion.callee] {
			s.answersTo = origin
			s.suspicion = r.suspect(s)
		}
	}
}

func (r *round) inTrouble(s *subject) bool {
	predicted := func() bool { return r.trusted != nil && predictsMiss(r.trusted, s.row()) }
	if r.config.Policy.Predicts() {
		return predicted()
	}
	if s.counts.Failing() {
		if _, held := r.heldUp(s, model.SLO{}); held {
			return true
		}
	}
	if s.latency().Known() {
		// A span ends once its answer is in the socket's buffer, so it can hide a full link.
		return s.missed.Or(false) || s.linkFull()
	}
	cause, strength := s.shortest()
	if cause == model.CauseDisk && !s.atDiskLimit && !s.diskTaken {
		return false // a program that has a disk to itself waits for it as part of its work
	}
	return strength >= plainFrom || strength > 0 && s.objective.Known() && predicted()
}

// suspect lets SHAP propose and the kernel confirm. Where there is no model, or
// it has nothing to say, the strongest evidence decides.
func (r *round) suspect(s *subject) (found suspicion) {
	if r.trusted != nil {
		found.prediction = predict(r.trusted, s.row())
	}
	if r.config.Policy.Predicts() {
		found.cause = found.prediction.paperCause()
		return found
	}
	callee, waits := r.waitsOn(s)
	if found.cause, _ = strongest(s.blame); waits {
		found.cause = model.CauseDownstream
	}
	// A model has no feature for the disk, so it would blame something else.
	if p := found.prediction; p != nil && p.Margin > 0 && found.cause != model.CauseDisk {
		confirmed := slices.DeleteFunc(slices.Clone(ownCauses[:]), func(c model.Cause) bool {
			return s.blame(c) < throttledFrom || waits && c == model.CauseCPU && (s.holdup.Direct || s.callsOutlastThrottling())
		})
		if waits {
			confirmed = append(confirmed, model.CauseDownstream)
		}
		hardest := 0.0
		for _, cause := range confirmed {
			if push := p.push(cause); push > hardest {
				found.cause, hardest = cause, push
			}
		}
	}
	if found.cause == model.CauseDownstream {
		found.callee = callee
	}
	return found
}

// waitsOn reports whether a callee holds the service up, and which. Packets come first, and spans cover the calls that they cannot time.
func (r *round) waitsOn(s *subject) (callee string, waits bool) {
	switch {
	case s.answersTo.missed.Or(false):
		s.holdup, waits = r.heldUp(s, s.answersTo.slo())
	case s.answersTo.counts.Failing():
		s.holdup, waits = r.heldUp(s, model.SLO{})
	}
	if waits {
		return s.holdup.Callee, true
	}
	return r.waitsBySpans(s)
}

// heldUp returns the callee that packets blame. They time a call in the kernel, so a starved caller does not make it look slow.
func (r *round) heldUp(s *subject, slo model.SLO) (calls.Holdup, bool) {
	_, own := strongest(s.blame)
	if h, found := r.cluster.Holdup(s.name, slo); found && (h.Direct || own < plainFrom) {
		return h, true
	}
	return calls.Holdup{}, false
}

// waitsBySpans allows for a throttled caller's client spans looking slow too: the callee must then look worse.
func (r *round) waitsBySpans(s *subject) (callee string, waits bool) {
	took, timed := s.took.Get()
	// With no objective at stake, waiting is only what callers do.
	if !timed || !s.answersTo.missed.Or(false) {
		return "", false
	}
	_, own := strongest(s.blame)
	if float64(s.waited.Or(took)) < waitingFrom*float64(took) {
		// Many client spans end with the answer's headers, so a slow body passes for own time.
		callees := append([]string{r.slowestCallee(s)}, r.cluster.Callees(s.name)...)
		at := slices.IndexFunc(callees, func(name string) bool { return r.byName[name] != nil && r.byName[name].linkFull() })
		return callees[max(at, 0)], at >= 0 && own < throttledFrom
	}
	callee = r.slowestCallee(s)
	slow, short := r.examine(callee, s)
	// With no client spans, only the callee's own can show that it is waited for.
	return callee, slow >= waitingFrom || s.waited.Known() && (own < throttledFrom || short > own || s.callsOutlastThrottling())
}

// callsOutlastThrottling reports whether throttling is the service's worst shortage, and
// yet its usual call is too long to be an answer that it was kept from reading.
func (s *subject) callsOutlastThrottling() bool {
	const period = 100 * time.Millisecond
	cause, _ := s.shortest()
	return cause == model.CauseCPU && !s.contended() && float64(s.tally.calls.At(0.5))*(1-s.mostThrottled) > float64(2*period)
}

// examine returns a callee's latency as a share of its caller's, and how short it is.
func (r *round) examine(callee string, caller *subject) (slow, short float64) {
	if c := r.byName[callee]; c != nil {
		_, short = c.shortest()
		slow = float64(c.tally.served.Measure(model.SLO{Quantile: caller.slo().Quantile}, 1).Observed.Or(0)) / float64(caller.took.Or(1))
	}
	return slow, short
}

// slowestCallee believes the peer that slow calls name, and else looks along the call graph.
func (r *round) slowestCallee(s *subject) (callee string) {
	var named string
	if len(s.tally.peers) > 0 {
		named = slices.MaxFunc(s.tally.peers, byWeight).name
	}
	if service, known := r.cluster.Service(named); known && service != s.name {
		return service
	}
	callees, worst := r.cluster.Callees(s.name), 0.0
	for _, name := range callees {
		if slow, short := r.examine(name, s); max(slow, short) > worst {
			callee, worst = name, max(slow, short)
		}
	}
	switch {
	case worst >= plainFrom:
		return callee
	case named == "" && len(callees) == 1:
		return callees[0]
	}
	return named
}

// diagnosis words what diagnose found.
func (r *round) diagnosis(s *subject) Diagnosis {
	d := s.calm()
	if s.answersTo == nil {
		return d
	}
	d.Trouble, d.Cause, d.Prediction = true, s.suspicion.cause, s.suspicion.prediction
	d.Evidence = s.findings(d.Cause == model.CauseDownstream)
	switch {
	case r.config.Policy.Predicts():
		d.Reason = d.Prediction.paperReason()
	case d.Cause == model.CauseDownstream:
		d.Callee, d.Reason = r.wordChain(s)
	default:
		d.Reason, d.Culprit = s.wordCause(), s.culprit().service
	}
	if l, measured := s.answersTo.latency().Get(); measured && s.answersTo != s {
		d.Reason += fmt.Sprintf("; %s waits on it, at %v", s.answersTo.name, l)
	} else if measured {
		d.Reason += "; " + l.String()
	}
	if d.Cause == model.CauseNetwork {
		d.Advice = fmt.Sprintf("bandwidth is a fixed ceiling: raise trimtab.net.%s, or add a replica", s.direction)
	}
	if d.Cause == model.CauseDisk {
		d.Advice = r.adviseOnDisk(s)
	}
	return d
}

// calm is the diagnosis of a window with no trouble.
func (w *window) calm() Diagnosis {
	d := Diagnosis{Time: w.end.UTC(), Cause: model.CauseNone, Reason: "no miss was measured or expected", Evidence: w.findings(false)}
	if l, measured := w.latency().Get(); measured {
		d.Slack, d.Reason = model.Some(l.Slack()), l.String()
	} else if w.counts.Failing() {
		d.Reason = fmt.Sprintf("%d of %d requests failed", w.counts.Failed, w.counts.Total)
	}
	return d
}

func (s *subject) culprit() neighbour { return s.replica.culprit(&s.kernel, s.suspicion.cause) }

func (r *round) adviseOnDisk(s *subject) string {
	culprit := r.byName[s.culprit().service]
	switch {
	case s.atDiskLimit && s.container.Managed && s.container.Labels.Class == model.Batch:
		return ""
	case s.atDiskLimit:
		return "raise its own I/O limit"
	case culprit == nil:
		return "more CPU or memory would not help: it needs a faster disk, or fewer reads and writes"
	case culprit.container.Managed && culprit.container.Labels.Class == model.Batch:
		return ""
	}
	return fmt.Sprintf("if %s can wait, label it trimtab.enable=true and trimtab.class=batch, so that its I/O is capped for a service with an SLO", culprit.name)
}

func (s *subject) wordCause() string {
	switch culprit := s.culprit(); {
	case culprit.service != "":
		return fmt.Sprintf("%s, while %s %s", s.word(s.suspicion.cause), culprit.service, culprit.takes)
	case s.suspicion.cause != model.CauseNone:
		return s.word(s.suspicion.cause)
	case s.shortage(model.CauseCPU) > 0:
		return fmt.Sprintf("slow, and throttling in %s of periods is too little to explain it", percent(s.throttled))
	}
	return "slow with no shortage of CPU, memory, disk or bandwidth"
}

// wordChain follows the waiting to its end, or to where it comes full circle.
func (r *round) wordChain(s *subject) (callee, reason string) {
	caller, last, passed := s, s, map[*subject]bool{s: true}
	for next := r.byName[s.suspicion.callee]; next != nil && !passed[next]; next = r.byName[next.suspicion.callee] {
		caller, last, passed[next] = last, next, true
	}
	switch outside := last.suspicion.callee; {
	case last.suspicion.cause == model.CauseNone && cmp.Or(caller.holdup.Fault, calls.Slow) != calls.Slow:
		callee, reason = last.name, fmt.Sprintf("waits on %s, which %s", last.name, caller.holdup.Fault.Describe())
	case last.suspicion.cause != model.CauseDownstream:
		callee, reason = last.name, fmt.Sprintf("waits on %s (%s)", last.name, last.wordCause())
	case last.holdup.External:
		callee, reason = outside, fmt.Sprintf("waits on %s, which %s and is no container that Trimtab sees", outside, last.holdup.Fault.Describe())
	case last.holdup.Callee != "" && r.byName[outside] == nil:
		callee, reason = outside, fmt.Sprintf("waits on %s, which %s and has no running container on a host that reports", outside, last.holdup.Fault.Describe())
	case outside != "" && r.byName[outside] == nil:
		callee, reason = outside, fmt.Sprintf("waits on %s, which is no container that Trimtab sees", outside)
	case last != s:
		callee, reason = last.name, fmt.Sprintf("waits on %s, which waits on calls of its own", last.name)
	default:
		return "", "waits on a callee that spans do not name yet"
	}
	if first := s.suspicion.callee; first != callee {
		reason += ", through " + first
	}
	return callee, reason
}
