package scaler

import (
	"cmp"
	"slices"
	"time"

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
}

// trial is a new example, with the evidence rule's prediction for it.
type trial struct {
	Example
	byEvidence bool
}

// learner keeps the history and the models.
type learner struct {
	policy Policy
	// missed and met hold the windows that missed and met their objective, the oldest first.
	missed, met []Example
	Models
	// unlearned counts the examples since the last TrainingSet, and training is set until its model comes back.
	unlearned int
	training  bool
	changes   *Changes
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
		l.judge(trials)
	}
}

func (l *learner) remember(e Example) {
	kept, most := &l.met, maxMet
	if e.Violation {
		kept, most = &l.missed, maxMissed
	}
	if *kept = append(*kept, e); len(*kept) > most {
		l.changes.Forgotten = append(l.changes.Forgotten, (*kept)[0])
		*kept = (*kept)[1:]
	}
	l.unlearned++
}

// History returns the labelled windows, the oldest first.
func (s *Scaler) History() []Example {
	all := slices.Concat(s.learner.missed, s.learner.met)
	slices.SortFunc(all, func(a, b Example) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Service, b.Service)) })
	return all
}

// TrainingSet is a copy of the history, to be trained on while the Scaler carries on.
type TrainingSet struct {
	examples []Example
	policy   Policy
}

// StartTraining returns a training set if a new model is due. It returns no other until FinishTraining is called.
func (s *Scaler) StartTraining() (TrainingSet, bool) {
	l := &s.learner
	if l.policy == Evidence || l.training || l.Candidate != nil || min(len(l.missed), len(l.met)) < leastOfEach ||
		l.unlearned < max(leastToLearn, (len(l.missed)+len(l.met))/10) {
		return TrainingSet{}, false
	}
	l.unlearned, l.training = 0, true
	return TrainingSet{slices.Concat(l.missed, l.met), l.policy}, true
}

// Train fits a model. It is slow, and may run concurrently with the Scaler.
func (l TrainingSet) Train() (*trees.Model, error) {
	data, options := trees.Data{Features: l.policy.features()}, trees.DefaultOptions()
	if !l.policy.Predicts() {
		// Neighbouring windows are much alike, so there is less to learn than their number suggests.
		options.Trees, options.Depth = 50, 4
		for _, f := range features {
			options.Trends = append(options.Trends, f.trend)
		}
	}
	for i := range l.examples {
		e := &l.examples[i]
		data.Rows, data.Labels = append(data.Rows, e.Values[:len(data.Features)]), append(data.Labels, e.Violation)
	}
	return trees.Train(data, options)
}

func (p Policy) features() []string {
	if p.Predicts() {
		return Features()[:paperFeatures]
	}
	return Features()
}

// FinishTraining takes the model that was trained on the set, or nil if training failed.
func (s *Scaler) FinishTraining(now time.Time, set TrainingSet, m *trees.Model) {
	s.learner.training = false
	if m != nil {
		s.learner.addModel(&ScoredModel{Trees: Trees{m}, Trained: now.UTC(), Windows: len(set.examples)})
	}
}
