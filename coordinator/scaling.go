package coordinator

import (
	"log/slog"
	"maps"
	"sync"
	"time"

	"trimtab/model"
	"trimtab/model/latency"
	"trimtab/model/scaler"
)

// scaling runs the scaler in the reporting agent's call, and its training beside it.
type scaling struct {
	log         *slog.Logger
	shelf       *shelf
	trainer     sync.WaitGroup
	fastLoopOff bool

	// mu is never held across I/O or training.
	mu     sync.Mutex
	scaler *scaler.Scaler
	steps  map[scaler.Outcome]int64
	closed bool
}

// graph is what the scaler needs to know of traces and calls.
type graph struct {
	latency.Names
	*callStore
	learned *lessons
}

func (g graph) Share(service string) model.Optional[model.Latency] { return g.learned.share(service) }
func (g graph) Callees(service string) []string                    { return g.learned.callees[service] }

func openScaling(config Config, store *store) *scaling {
	config.Scaler.MaxServices = config.MaxServices
	shelf, kept := openShelf(store, config.Scaler.Policy)
	s := &scaling{
		log: config.Log, shelf: shelf, steps: map[scaler.Outcome]int64{},
		scaler: scaler.New(time.Now(), config.Scaler, kept.history, kept.baselines, kept.models),
	}
	s.fastLoopOff = s.scaler.FastLoopOff()
	return s
}

// take moves the scaler on by one report.
func (s *scaling) take(now time.Time, report *model.Report, spans []latency.Credited, readings []latency.Reading, graph graph) {
	s.mu.Lock()
	s.scaler.Observe(now, report, spans)
	s.scaler.ObserveReadings(readings)
	news := s.scaler.Advance(now, graph)
	s.shelf.save(news)
	for _, e := range news.Events {
		s.steps[e.Outcome]++
	}
	if lesson, due := s.scaler.Lesson(); due && !s.closed {
		s.trainer.Go(func() { s.train(lesson) })
	}
	s.mu.Unlock()

	for _, e := range news.Events {
		if e.Service == "" {
			s.log.Info(e.Text)
		} else {
			s.log.Info(e.Text, "service", e.Service)
		}
	}
}

func (s *scaling) train(lesson scaler.Lesson) {
	m, err := lesson.Train()
	if err != nil {
		s.log.Warn("could not train a model", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scaler.Offer(time.Now(), lesson, m)
}

func (s *scaling) orders(containers []model.ContainerReport) map[string]scaler.Levels {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Orders(containers)
}

func (s *scaling) kept() map[string]scaler.Kept {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Kept()
}

// follow takes over another's baselines, and then moves them or only watches.
func (s *scaling) follow(kept map[string]scaler.Kept, lead bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scaler.Follow(time.Now(), kept); lead {
		s.scaler.Lead()
	}
}

func (s *scaling) standing(now time.Time, service string) scaler.Standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Standing(now, service)
}

func (s *scaling) history() []scaler.Example {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.History()
}

func (s *scaling) figures() ([]scaler.Baseline, scaler.Trust, map[scaler.Outcome]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scaler.Baselines(), s.scaler.Trust(), maps.Clone(s.steps)
}

func (s *scaling) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.trainer.Wait()
}
