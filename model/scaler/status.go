package scaler

import (
	"cmp"
	"fmt"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// Status is the scaler's state for one service, as `trimtab explain` shows it.
type Status struct {
	Policy   Policy `json:"policy"`
	FastLoop bool   `json:"fast_loop"`
	Baseline Levels `json:"baseline"`
	// Model is the one that joins in diagnoses, and Forecast the one that sizes steps and takes them ahead of a miss.
	Model    ModelStatus    `json:"model"`
	Forecast ForecastStatus `json:"forecast"`
	// Diagnosis is that of the latest window, or nil if there is no recent one.
	Diagnosis *diagnose.Diagnosis `json:"diagnosis"`
	// Step is the latest, or nil.
	Step *Step `json:"step"`
}

// ModelStatus says how far learning has come.
type ModelStatus struct {
	Trusted bool `json:"trusted"`
	// Windows counts the examples in the history, and Violations the misses among them.
	Windows    int `json:"windows"`
	Violations int `json:"violations"`
	// The F1 of the trusted model and of the evidence rule, when they were last compared.
	F1         model.Optional[float64] `json:"f1"`
	EvidenceF1 model.Optional[float64] `json:"evidence_f1"`
	Summary    string                  `json:"summary"`
}

// Status returns the status of a service, which the scaler need not have seen.
func (s *Scaler) Status(now time.Time, service string) Status {
	status := Status{Policy: s.config.Policy, FastLoop: !s.config.FastLoopOff, Model: s.ModelStatus(), Forecast: s.ForecastStatus()}
	v := s.services[service]
	if v == nil {
		return status
	}
	status.Baseline, status.Step = v.Levels, cmp.Or(v.proposed, v.Step)
	switch {
	case s.stale(now, v.latest.End):
	case v.trouble != nil:
		status.Diagnosis = new(*v.trouble)
	default:
		status.Diagnosis = new(v.latest.Untroubled())
		status.Diagnosis.Prediction = s.learner.predictor().Predict(&v.latest)
	}
	return status
}

// Troubles returns, by service, the latest diagnosis of each one that is in trouble. Unlike Status, it makes no prediction.
func (s *Scaler) Troubles(now time.Time) map[string]*diagnose.Diagnosis {
	all := map[string]*diagnose.Diagnosis{}
	for name, v := range s.services {
		if v.trouble != nil && !s.stale(now, v.latest.End) {
			all[name] = new(*v.trouble)
		}
	}
	return all
}

// stale reports whether a window ended too long ago to describe the present.
func (s *Scaler) stale(now, end time.Time) bool {
	return now.Sub(end) > 2*s.config.Window+slo.LongestBatch
}

// ModelStatus is the same for every service, since they share one model.
func (s *Scaler) ModelStatus() ModelStatus {
	l := &s.learner
	t := ModelStatus{Trusted: l.Trusted != nil, Windows: len(l.missed) + l.countMet(), Violations: len(l.missed)}
	switch {
	case l.policy == Evidence:
		t.Summary = "this policy uses no model"
	case t.Trusted && l.policy.Predicts():
		t.Summary = fmt.Sprintf("learned from %d windows, and used untested", l.Trusted.Windows)
	case t.Trusted:
		score := l.Trusted.Judged
		t.F1, t.EvidenceF1 = model.Some(score.f1(score.Model)), model.Some(score.f1(score.Evidence))
		t.Summary = fmt.Sprintf("trusted: it learned from %d windows, and scored %v", l.Trusted.Windows, score)
	case l.policy.Predicts():
		t.Summary = "no model is trained yet, so nothing grows: " + l.whyNone(t)
	default:
		t.Summary = "no model is trusted yet, so the kernel's evidence decides: " + l.whyNone(t)
	}
	return t
}

func (l *learner) whyNone(t ModelStatus) string {
	switch {
	case l.Candidate != nil:
		s := l.Candidate.Running
		return fmt.Sprintf("one is on trial, and has seen %d of %d later windows, with %d of %d misses",
			s.Met+s.Missed, leastToJudge, s.Missed, leastOfEach)
	case l.training:
		return "one is being trained"
	case l.Verdict != "":
		return l.Verdict
	}
	return fmt.Sprintf("learning takes %d windows with an SLO and requests, %d of them misses and %[2]d not; there are %d, with %d misses",
		leastToLearn, leastOfEach, t.Windows, t.Violations)
}
