package learn

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/scaler"
)

// Scaler runs a scaler.Scaler, and trains its models in the background. It is safe for concurrent use.
type Scaler struct {
	log         *slog.Logger
	store       *scalerStore
	trainer     sync.WaitGroup
	fastLoopOff bool

	// mu is taken before the lock of package state, and is never held across I/O or training.
	mu     sync.Mutex
	scaler *scaler.Scaler
	steps  map[scaler.Outcome]int64
	closed bool
}

// NewScaler starts from the windows, baselines and models in the store.
func NewScaler(config scaler.Config, from *store.Store, log *slog.Logger) *Scaler {
	entries, stored := openScalerStore(from, config.Policy)
	inner := scaler.New(time.Now(), config, stored.history, stored.baselines, stored.models)
	return &Scaler{log: log, store: entries, fastLoopOff: inner.FastLoopOff(), scaler: inner, steps: map[scaler.Outcome]int64{}}
}

// FastLoopOff reports whether the scaler's policy has agents keep every limit at its baseline.
func (s *Scaler) FastLoopOff() bool { return s.fastLoopOff }

// Observe moves the scaler on by one report. It returns the windows that have closed, which must not be changed.
func (s *Scaler) Observe(now time.Time, report *model.Report, observed state.Observed, cluster diagnose.Cluster) []*diagnose.Round {
	s.mu.Lock()
	s.scaler.Observe(now, report, observed.Spans)
	s.scaler.ObserveReadings(observed.Readings)
	news := s.scaler.Advance(now, cluster)
	s.store.save(news)
	for _, e := range news.Events {
		s.steps[e.Outcome]++
	}
	if job, due := s.scaler.StartTraining(); due && !s.closed {
		s.trainer.Go(func() { s.train(job) })
	}
	s.mu.Unlock()

	for _, e := range news.Events {
		if e.Service == "" {
			s.log.Info(e.Text)
		} else {
			s.log.Info(e.Text, "service", e.Service)
		}
	}
	return news.Rounds
}

func (s *Scaler) train(job scaler.TrainingSet) {
	m, err := job.Train()
	if err != nil {
		s.log.Warn("could not train a model", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scaler.FinishTraining(time.Now(), job, m)
}

// Levels returns the baselines of the services of some containers.
func (s *Scaler) Levels(containers []model.ContainerReport) map[string]scaler.Levels {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.LevelsFor(containers)
}

// Baselines returns every baseline, in the form that Swarm stores.
func (s *Scaler) Baselines() map[string]scaler.SharedBaseline {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.SharedBaselines()
}

// Adopt takes over the baselines that Swarm has stored. From then on the scaler moves
// them if this coordinator acts, and only learns if it stands by.
func (s *Scaler) Adopt(baselines map[string]scaler.SharedBaseline, acting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scaler.Follow(time.Now(), baselines)
	if acting {
		s.scaler.Lead()
	}
}

// Status returns a service's diagnosis, baseline and latest step.
func (s *Scaler) Status(now time.Time, service string) scaler.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Status(now, service)
}

// Troubles returns the latest diagnosis of each service that is in trouble.
func (s *Scaler) Troubles(now time.Time) map[string]*diagnose.Diagnosis {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Troubles(now)
}

// Windows returns the labelled windows that models are trained on.
func (s *Scaler) Windows() []scaler.Example {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.History()
}

// Stats returns the baselines, how far the model is trusted, and the count of steps by outcome.
func (s *Scaler) Stats() ([]scaler.Baseline, scaler.ModelStatus, map[scaler.Outcome]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Baselines(), s.scaler.ModelStatus(), maps.Clone(s.steps)
}

// Close waits for any training to end.
func (s *Scaler) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.trainer.Wait()
}
