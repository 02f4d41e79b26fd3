package scaler

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"trimtab/model/diagnose"
	"trimtab/model/trees"
)

const (
	// leastToJudge is the fewest later windows that a model is judged on.
	leastToJudge = 30
	// minF1Lead is the F1 by which a candidate must beat the evidence rule to be trusted. To stay trusted, any lead will do.
	minF1Lead = 0.02
)

// Models holds the models, any of which may be nil. It is stored as JSON.
type Models struct {
	// Trusted is the model that joins in diagnoses, and Candidate the one that is on trial for that.
	Trusted   *ScoredModel `json:"trusted"`
	Candidate *ScoredModel `json:"candidate"`
	// Verdict describes the latest promotion, rejection or demotion of a model.
	Verdict string `json:"verdict"`
	// Forecaster is the model that sizes steps, and takes them ahead of a miss.
	Forecaster *Forecaster `json:"forecaster,omitempty"`
}

// ScoredModel is a model with its scores.
type ScoredModel struct {
	Trees   Trees     `json:"model"`
	Trained time.Time `json:"trained"`
	// Windows is how many it learned from.
	Windows int `json:"windows"`
	// Running is its score since it was last judged, and Judged is the score that it was then judged on.
	Running Score `json:"running"`
	Judged  Score `json:"judged"`
}

// Trees is a model whose JSON is XGBoost's.
type Trees struct{ *trees.Model }

// MarshalJSON saves the model.
func (t Trees) MarshalJSON() ([]byte, error) {
	var saved bytes.Buffer
	err := t.Save(&saved)
	return saved.Bytes(), err
}

// UnmarshalJSON loads a model.
func (t *Trees) UnmarshalJSON(data []byte) (err error) {
	t.Model, err = trees.Load(data)
	return err
}

// Score compares predictors on the same windows, which no model had learned from.
type Score struct {
	Met      int    `json:"met"`
	Missed   int    `json:"missed"`
	Model    Alarms `json:"model"`
	Evidence Alarms `json:"evidence"`
	// Incumbent scores the model that was trusted meanwhile.
	Incumbent Alarms `json:"incumbent"`
}

// Alarms counts the windows in which a predictor expected a miss: its true and false positives.
type Alarms struct {
	Right int `json:"right"`
	Wrong int `json:"wrong"`
}

func (c *Alarms) add(called, missed bool) {
	if called && missed {
		c.Right++
	} else if called {
		c.Wrong++
	}
}

func (s *Score) add(byModel, byEvidence, missed bool) {
	if missed {
		s.Missed++
	} else {
		s.Met++
	}
	s.Model.add(byModel, missed)
	s.Evidence.add(byEvidence, missed)
}

func (s Score) f1(c Alarms) float64 {
	return 2 * float64(c.Right) / float64(max(c.Right+c.Wrong+s.Missed, 1))
}

// conclusive reports whether there are enough windows to judge by. A model with 30 more false alarms than the evidence rule is
// judged without waiting for real misses.
func (s Score) conclusive() bool {
	return min(s.Met, s.Missed) >= leastOfEach && s.Met+s.Missed >= leastToJudge || s.Model.Wrong >= s.Evidence.Wrong+leastToJudge
}

func (s Score) String() string {
	return fmt.Sprintf("F1 %.2f against the evidence rule's %.2f on %d later windows", s.f1(s.Model), s.f1(s.Evidence), s.Met+s.Missed)
}

// compatible drops the models that were trained on other features than the policy's.
func (m Models) compatible(p Policy) Models {
	for _, c := range []**ScoredModel{&m.Trusted, &m.Candidate} {
		if *c != nil && ((*c).Trees.Model == nil || !slices.Equal((*c).Trees.Features(), p.features())) {
			*c = nil
		}
	}
	if f := m.Forecaster; f != nil && (p != Trimtab || f.Trees.Model == nil || !slices.Equal(f.Trees.Features(), forecastColumns.names())) {
		m.Forecaster = nil
	}
	return m
}

// predictor returns the trusted model, if there is one.
func (l *learner) predictor() diagnose.Predictor {
	if l.Trusted == nil {
		return diagnose.NoModel{}
	}
	return l.Trusted.Trees
}

// addModel puts a new model on trial. The paper's policies have no trial, and use it at once.
func (l *learner) addModel(c *ScoredModel) {
	if l.policy.Predicts() {
		l.Trusted = c
		l.recordVerdict(fmt.Sprintf("a model of %d windows is in use, untested", c.Windows))
		return
	}
	l.Candidate = c
	l.publish()
}

// judge scores both models on new windows, and promotes or demotes one once its score is conclusive.
func (l *learner) judge(trials []trial) {
	for _, t := range trials {
		incumbent := l.Trusted != nil && predictsMiss(l.Trusted.Trees.Model, t.Values)
		for _, c := range []*ScoredModel{l.Trusted, l.Candidate} {
			if c != nil {
				c.score(t, incumbent)
			}
		}
	}
	if c := l.Trusted; c != nil && c.Running.conclusive() {
		if s := c.conclude(); s.f1(s.Model) <= s.f1(s.Evidence) {
			l.Trusted = nil
			l.recordVerdict("a model lost its trust, with " + s.String())
		}
	}
	if c := l.Candidate; c != nil && c.Running.conclusive() {
		l.Candidate = nil
		switch {
		case c.Running.f1(c.Running.Model) < c.Running.f1(c.Running.Evidence)+minF1Lead:
			l.recordVerdict("a model was turned down, with " + c.conclude().String())
		case l.Trusted != nil && c.Running.f1(c.Running.Model) < c.Running.f1(c.Running.Incumbent):
			l.recordVerdict("a model was turned down, since the one in use did better")
		default:
			l.Trusted = c
			l.recordVerdict("a model was promoted, with " + c.conclude().String())
		}
	}
}

func (c *ScoredModel) score(t trial, incumbent bool) {
	c.Running.add(predictsMiss(c.Trees.Model, t.Values), t.byEvidence, t.Violation)
	c.Running.Incumbent.add(incumbent, t.Violation)
}

func (c *ScoredModel) conclude() Score {
	c.Judged, c.Running = c.Running, Score{}
	return c.Judged
}

func (l *learner) recordVerdict(verdict string) {
	l.Verdict, l.changes.Events = verdict, append(l.changes.Events, Event{Text: verdict})
	l.publish()
}

// publish puts a copy of the models in the changes, since their scores go on changing.
func (l *learner) publish() {
	published := l.Models
	for _, c := range []**ScoredModel{&published.Trusted, &published.Candidate} {
		if *c != nil {
			*c = new(**c)
		}
	}
	if f := l.Forecaster; f != nil {
		published.Forecaster = new(*f)
	}
	l.changes.Models = &published
}
