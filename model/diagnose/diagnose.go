package diagnose

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
)

// Diagnosis says whether one service was in trouble in one window, and why.
type Diagnosis struct {
	// Time is when the window ended.
	Time time.Time `json:"time"`
	// Trouble is set if the service missed its objective, was expected to, or held up a caller that did.
	// A borderline miss has a Cause, but is no Trouble.
	Trouble bool `json:"trouble"`
	// Slack is unknown without an objective, or with too few requests.
	Slack  model.Optional[float64] `json:"slack"`
	Cause  model.Cause             `json:"cause"`
	Reason string                  `json:"reason"`
	// Grounds is the Reason for trouble, without the window's latency.
	Grounds string `json:"grounds,omitempty"`
	// Callee is where the chain of waiting ends, if the cause is downstream and calls show it.
	Callee string `json:"callee,omitempty"`
	// Culprit is the neighbouring service that takes the CPU or the disk, if one does.
	Culprit string `json:"culprit,omitempty"`
	// Also lists the other causes that would each be trouble alone.
	Also []Factor `json:"also,omitempty"`
	// Advice is set if no step of Trimtab's can help.
	Advice   string    `json:"advice,omitempty"`
	Evidence []Finding `json:"evidence"`
	// Prediction is nil while no model is trusted.
	Prediction *Prediction `json:"prediction"`
}

// Factor is a further cause of a service's trouble. Its fields mean the same as those of a Diagnosis.
type Factor struct {
	Cause   model.Cause `json:"cause"`
	Reason  string      `json:"reason"`
	Callee  string      `json:"callee,omitempty"`
	Culprit string      `json:"culprit,omitempty"`
}

// Finding is the evidence for or against one cause.
type Finding struct {
	Cause model.Cause `json:"cause"`
	Short bool        `json:"short"`
	Text  string      `json:"text"`
}

// suspicion is the cause that is found for a subject, before it is put into words.
type suspicion struct {
	cause model.Cause
	// also lists the further causes. Among them, none stands for time of its own that no shortage accounts for.
	also []model.Cause
	// callee names the next service in the chain of waiting, if any of the causes is downstream. It need not be a subject.
	callee     string
	prediction *Prediction
}

// Diagnose finds the subjects that are in trouble, follows each one's calls downstream to the cause, and sets Trouble and Affected.
func (r *Round) Diagnose(predictor Predictor) {
	r.diagnose(predictor)
	r.diagnoseBorderline()
}

func (r *Round) diagnose(predictor Predictor) {
	var troubled []*Subject
	for _, s := range r.Subjects {
		if r.inTrouble(s, predictor) {
			s.Affected, troubled = s, append(troubled, s)
		}
	}
	for _, s := range troubled {
		s.suspicion = r.suspect(s, predictor)
	}
	for _, origin := range troubled {
		missed := origin.Missed.Or(false)
		// A callee that is in trouble itself is diagnosed again for a caller whose miss was measured, since that is better evidence.
		for s := r.ByName[origin.suspicion.callee]; s != nil && (s.Affected == nil || missed && !s.Affected.Missed.Or(false)); s = r.ByName[s.suspicion.callee] {
			s.Affected = origin
			s.suspicion = r.suspect(s, predictor)
		}
	}
	for _, s := range r.Subjects {
		if s.Affected != nil {
			s.Trouble = r.diagnosis(s)
		}
	}
}

func (r *Round) inTrouble(s *Subject, predictor Predictor) bool {
	if s.Counts.Failing() {
		_, own := s.WorstShortage()
		if _, held := r.blamedCallee(s, model.SLO{}, own); held {
			return true
		}
	}
	if s.Latency().Known() {
		// A span ends once its answer is in the socket's buffer, so it can hide a full link.
		return s.Missed.Or(false) || s.linkFull()
	}
	cause, strength := s.WorstShortage()
	if cause == model.CauseDisk && !s.atDiskLimit && !s.diskTaken {
		return false // a program that has a disk to itself waits for it as part of its work
	}
	return strength >= SevereFrom || strength > 0 && s.Objective.Known() && predictor.PredictsMiss(&s.Window)
}

// suspect returns the likeliest cause, and the others that would each put the SLO at risk alone.
func (r *Round) suspect(s *Subject, predictor Predictor) (found suspicion) {
	found.prediction = predictor.Predict(&s.Window)
	callee, waits := r.waitsOn(s)
	slo := s.Affected.slo()
	causes := s.significantCauses(slo)
	found.cause = s.likeliest(causes, waits, found.prediction)
	if !waits {
		s.bottleneck = r.minorCallee(s)
		callee = s.bottleneck.Callee
	}
	switch {
	case len(causes) > 0:
	case breaksAlone(s.bottleneck.Own, slo):
		causes = append(causes, model.CauseNone)
	case !waits && callee != "":
		found.cause = model.CauseDownstream
	}
	if found.callee = callee; callee != "" {
		causes = append(causes, model.CauseDownstream)
	}
	found.also = slices.DeleteFunc(causes, func(c model.Cause) bool { return c == found.cause })
	return found
}

// likeliest picks the main cause. Among those that the kernel confirms, it takes the one whose SHAP values push hardest towards
// a miss. With no model, or one that predicts no miss, it takes the one with the strongest evidence.
func (s *Subject) likeliest(significant []model.Cause, waits bool, p *Prediction) model.Cause {
	likeliest, _ := strongest(s.blame)
	if waits {
		likeliest = model.CauseDownstream
	}
	// A model has no feature for the disk, so it would blame something else.
	if p == nil || p.Margin <= 0 || likeliest == model.CauseDisk {
		return likeliest
	}
	// A model chooses between real causes. It may not put a slight shortage before a significant one, or before a slow callee.
	confirmed := significant
	if len(significant) == 0 && !s.bottleneck.Direct {
		confirmed = ownCauses[:]
	}
	confirmed = slices.DeleteFunc(slices.Clone(confirmed), func(c model.Cause) bool {
		return s.blame(c) < throttledFrom || waits && c == model.CauseCPU && (s.bottleneck.Direct || s.callsOutlastThrottling())
	})
	if waits {
		confirmed = append(confirmed, model.CauseDownstream)
	}
	hardest := 0.0
	for _, cause := range confirmed {
		if push := p.Push(cause); push > hardest {
			likeliest, hardest = cause, push
		}
	}
	return likeliest
}

// waitsOn reports whether a callee accounts for most of the trouble, and which. Packets come first, and spans cover the calls that they
// cannot time.
func (r *Round) waitsOn(s *Subject) (callee string, waits bool) {
	switch _, own := strongest(s.blame); {
	case s.Affected.Missed.Or(false):
		s.bottleneck, waits = r.blamedCallee(s, s.Affected.slo(), own)
	case s.Affected.Counts.Failing():
		s.bottleneck, waits = r.blamedCallee(s, model.SLO{}, own)
	}
	if waits {
		return s.bottleneck.Callee, true
	}
	return r.waitsBySpans(s)
}

// blamedCallee returns the callee that packets blame, given the strength of the service's own worst shortage. Packets time a call in
// the kernel, so a starved caller does not make it look slow.
func (r *Round) blamedCallee(s *Subject, slo model.SLO, own float64) (calls.Bottleneck, bool) {
	if h, found := r.Cluster.Bottleneck(s.Name, slo); found && (h.Direct || own < SevereFrom) {
		return h, true
	}
	return calls.Bottleneck{}, false
}

// minorCallee returns a callee that is a cause of a miss though it accounts for under half of it, or else the zero value. Either its
// calls are too long for the SLO, or they are half as long and it lacks a resource, such as a link that holds back its answers' bodies.
func (r *Round) minorCallee(s *Subject) calls.Bottleneck {
	if !s.Affected.Missed.Or(false) {
		return calls.Bottleneck{}
	}
	slo := s.Affected.slo()
	h, _ := r.Cluster.Bottleneck(s.Name, slo)
	starved := r.ByName[h.Callee] != nil && len(r.ByName[h.Callee].significantCauses(slo)) > 0
	if breaksAlone(h.Wait, slo) || starved && breaksAlone(2*h.Wait, slo) {
		return h
	}
	return calls.Bottleneck{}
}

// chainFrom returns a subject, the one that it waits on, and so on, up to the end of the chain or to where it loops.
func (r *Round) chainFrom(s *Subject) (chain []*Subject) {
	for ; s != nil && !slices.Contains(chain, s); s = r.ByName[s.suspicion.callee] {
		chain = append(chain, s)
	}
	return chain
}

// waitsBySpans is waitsOn for spans. A throttled caller's client spans look slow too, so its callee is blamed only if it looks
// worse.
func (r *Round) waitsBySpans(s *Subject) (callee string, waits bool) {
	took, timed := s.Took.Get()
	// Every caller waits on its calls. That is a fault only if an objective is missed.
	if !timed || !s.Affected.Missed.Or(false) {
		return "", false
	}
	_, own := strongest(s.blame)
	if float64(s.Waited.Or(took)) < waitingFrom*float64(took) {
		// Many client spans end with the answer's headers, so a body that is slowed by the callee's full link looks like the
		// caller's own time.
		callees := append([]string{r.slowestCallee(s)}, r.Cluster.Callees(s.Name)...)
		at := slices.IndexFunc(callees, func(name string) bool { return r.ByName[name] != nil && r.ByName[name].linkFull() })
		return callees[max(at, 0)], at >= 0 && own < throttledFrom
	}
	callee = r.slowestCallee(s)
	slow, short := r.examine(callee, s)
	// With no client spans, only the callee's own can show that it is waited for.
	return callee, slow >= waitingFrom || s.Waited.Known() && (own < throttledFrom || short > own || s.callsOutlastThrottling())
}

// callsOutlastThrottling reports whether throttling is the service's worst shortage, and yet its median call is too long to be
// explained by throttling, which delays the reading of an answer by about one period.
func (s *Subject) callsOutlastThrottling() bool {
	cause, _ := s.WorstShortage()
	return cause == model.CauseCPU && !s.Contended() && float64(s.Tally.calls.At(0.5))*(1-s.mostThrottled) > float64(2*quotaPeriod)
}

// examine returns a callee's latency as a share of its caller's, and the strength of its worst shortage.
func (r *Round) examine(callee string, caller *Subject) (slow, short float64) {
	if c := r.ByName[callee]; c != nil {
		_, short = c.WorstShortage()
		slow = float64(c.Tally.served.Measure(model.SLO{Quantile: caller.slo().Quantile}, 1).Observed.Or(0)) / float64(caller.Took.Or(1))
	}
	return slow, short
}

// slowestCallee returns the service that the slowest client spans name. Failing that, it returns the callee in the call graph that
// looks worst.
func (r *Round) slowestCallee(s *Subject) (callee string) {
	var named string
	if len(s.Tally.peers) > 0 {
		named = slices.MaxFunc(s.Tally.peers, byWeight).name
	}
	if service, known := r.Cluster.Service(named); known && service != s.Name {
		return service
	}
	callees, worst := r.Cluster.Callees(s.Name), 0.0
	for _, name := range callees {
		if slow, short := r.examine(name, s); max(slow, short) > worst {
			callee, worst = name, max(slow, short)
		}
	}
	switch {
	case worst >= SevereFrom:
		return callee
	case named == "" && len(callees) == 1:
		return callees[0]
	}
	return named
}
