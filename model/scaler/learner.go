package scaler

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model/trees"
)

const (
	// Misses are rare, so they have a store of their own that calm cannot flush.
	maxMissed, maxMet = 5_000, 15_000
	// A model learns from, and is judged on, at least this many windows of each kind.
	leastOfEach = 10
	// leastToLearn windows make a first model. The next is due after as many again,
	// and a tenth of the history.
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

// trial is a new example, with what the evidence rule made of it.
type trial struct {
	Example
	byEvidence bool
}

// learner keeps the history and the models.
type learner struct {
	policy Policy
	// missed and met are the oldest first.
	missed, met []Example
	Models
	// unlearned counts the examples since the last lesson, and training is set while one is out.
	unlearned int
	training  bool
	news      *News
}

func newLearner(policy Policy, models Models, news *News) learner {
	if policy == Evidence {
		models = Models{}
	}
	return learner{policy: policy, Models: models.fitting(policy), news: news}
}

func (l *learner) observe(trials []trial) {
	for _, t := range trials {
		l.remember(t.Example)
		l.news.Learned = append(l.news.Learned, t.Example)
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
		l.news.Forgotten = append(l.news.Forgotten, (*kept)[0])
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

// Lesson is a copy of the history, to be trained on while the Scaler carries on.
type Lesson struct {
	examples []Example
	policy   Policy
}

// Lesson returns one if a new model is due. No other follows until Offer is called.
func (s *Scaler) Lesson() (Lesson, bool) {
	l := &s.learner
	if l.policy == Evidence || l.training || l.Candidate != nil || min(len(l.missed), len(l.met)) < leastOfEach ||
		l.unlearned < max(leastToLearn, (len(l.missed)+len(l.met))/10) {
		return Lesson{}, false
	}
	l.unlearned, l.training = 0, true
	return Lesson{slices.Concat(l.missed, l.met), l.policy}, true
}

// Train is the slow part, and needs nothing of the Scaler's.
func (l Lesson) Train() (*trees.Model, error) {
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

// Offer takes in what came of a lesson, or nil if training failed.
func (s *Scaler) Offer(now time.Time, lesson Lesson, m *trees.Model) {
	if s.learner.training = false; m != nil {
		s.learner.enter(&Contender{Trees: Trees{m}, Trained: now.UTC(), Windows: len(lesson.examples)})
	}
}
