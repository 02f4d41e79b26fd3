package scaler

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/trees"
)

const (
	// Misses are rare, so they have a bound of their own, and a long healthy spell cannot push them out.
	maxMissed, maxMet = 5_000, 15_000
	// A model learns from, and is judged on, at least this many windows of each kind.
	leastOfEach = 10
	// A model is trained after leastToLearn new windows, or after a tenth of the history if that is more.
	leastToLearn = 60
)

// Example is a labelled window. It is stored as JSON.
type Example struct {
	// Time is when the window ended.
	Time      time.Time `json:"time"`
	Service   string    `json:"service"`
	Values    Row       `json:"values"`
	Violation bool      `json:"violation"`
	// Inconclusive is set if the window may or may not have missed. Only the forecasting model learns from such a window.
	Inconclusive bool `json:"inconclusive,omitzero"`
	// Lacked is the resource whose limit was too low, if the window missed its objective or came near to that.
	Lacked model.Cause `json:"lacked,omitempty"`
}

// trial is a new example, with the evidence rule's prediction for it.
type trial struct {
	Example
	byEvidence bool
	// foreseen is what was expected of the window while its service's load was rising, or nil.
	foreseen *expectation
}

// learner keeps the history and the models.
type learner struct {
	policy Policy
	// missed and met hold the windows that missed and met their objective, the oldest first. Near holds the near misses, and
	// inconclusive counts those of them that may have been misses.
	missed, met, near []Example
	inconclusive      int
	Models
	// unlearned counts the examples since the last TrainingSet, and training is set until its model comes back.
	unlearned int
	training  bool
	// unforecast counts the examples, and the misses and near misses among them, that the forecasting model has yet to learn from.
	unforecast struct{ windows, misses int }
	changes    *Changes
}

func newLearner(policy Policy, models Models, changes *Changes) learner {
	if policy == Evidence {
		models = Models{}
	}
	return learner{policy: policy, Models: models.compatible(policy), changes: changes}
}

func (l *learner) observe(trials []trial) {
	for _, t := range trials {
		l.remember(t.Example)
		l.changes.Learned = append(l.changes.Learned, t.Example)
	}
	if !l.policy.Predicts() {
		l.scoreForecasts(trials)
		l.judge(slices.DeleteFunc(trials, func(t trial) bool { return t.Inconclusive }))
	}
}

func (l *learner) remember(e Example) {
	kept, most := &l.met, maxMet
	if e.Violation {
		kept, most = &l.missed, maxMissed
	} else if e.Lacked != "" {
		kept, most = &l.near, maxMissed
	}
	if *kept = append(*kept, e); len(*kept) > most {
		if (*kept)[0].Inconclusive {
			l.inconclusive--
		}
		l.changes.Forgotten = append(l.changes.Forgotten, (*kept)[0])
		*kept = (*kept)[1:]
	}
	if e.Inconclusive {
		l.inconclusive++
	} else {
		l.unlearned++
	}
	if e.showsLimits() {
		if l.unforecast.windows++; e.Lacked != "" {
			l.unforecast.misses++
		}
	}
}

// labelled returns the windows that are known to have missed or met their objective.
func (l *learner) labelled() []Example {
	return slices.DeleteFunc(slices.Concat(l.missed, l.met, l.near), func(e Example) bool { return e.Inconclusive })
}

// countMet counts those that met it.
func (l *learner) countMet() int { return len(l.met) + len(l.near) - l.inconclusive }

// History returns the labelled windows, the oldest first.
func (s *Scaler) History() []Example {
	all := s.learner.labelled()
	slices.SortFunc(all, func(a, b Example) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Service, b.Service)) })
	return all
}

// TrainingSet is a copy of the history, to be trained on while the Scaler carries on.
type TrainingSet struct {
	examples []Example
	columns  columns
	options  trees.Options
	// forecasts is set if it is for the forecasting model.
	forecasts bool
}

// StartTraining returns a training set if a new model is due. It returns no other until FinishTraining is called.
func (s *Scaler) StartTraining() (set TrainingSet, due bool) {
	l := &s.learner
	if l.policy == Evidence || l.training {
		return set, false
	}
	if set, due = l.diagnosisSet(); !due && l.policy == Trimtab {
		set, due = l.forecastSet()
	}
	l.training = due
	return set, due
}

func (l *learner) diagnosisSet() (TrainingSet, bool) {
	if l.Candidate != nil || min(len(l.missed), l.countMet()) < leastOfEach || l.unlearned < l.retrainAfter() {
		return TrainingSet{}, false
	}
	l.unlearned = 0
	set := TrainingSet{examples: l.labelled(), columns: columnsOf(l.policy.features()...), options: trees.DefaultOptions()}
	if !l.policy.Predicts() {
		set.options = monotone(set.columns)
	}
	return set, true
}

func (l *learner) retrainAfter() int { return max(leastToLearn, (len(l.missed)+l.countMet())/10) }

// monotone returns the options of a small model that follows its features' trends. Neighbouring windows are much alike, so there
// is less to learn than their number suggests.
func monotone(c columns) trees.Options {
	options := trees.DefaultOptions()
	options.Trees, options.Depth = 50, 4
	for _, i := range c {
		options.Trends = append(options.Trends, features[i].trend)
	}
	return options
}

// Train fits a model. It is slow, and may run concurrently with the Scaler.
func (l TrainingSet) Train() (*trees.Model, error) {
	data := trees.Data{Features: l.columns.names()}
	for i := range l.examples {
		e := &l.examples[i]
		data.Rows, data.Labels = append(data.Rows, l.columns.of(e.Values)), append(data.Labels, e.Violation)
	}
	return trees.Train(data, l.options)
}

func (p Policy) features() []string {
	if p.Predicts() {
		return Features()[:paperFeatures]
	}
	return Features()[:diagnosisFeatures]
}

// FinishTraining takes the model that was trained on the set, or nil if training failed.
func (s *Scaler) FinishTraining(now time.Time, set TrainingSet, m *trees.Model) {
	s.learner.training = false
	switch {
	case m == nil:
	case set.forecasts:
		s.learner.replaceForecaster(Trees{m}, len(set.examples))
	default:
		s.learner.addModel(&ScoredModel{Trees: Trees{m}, Trained: now.UTC(), Windows: len(set.examples)})
	}
}
