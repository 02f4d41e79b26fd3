package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"trimtab/coordinator/election"
	"trimtab/internal/docker"
)

// loop is a step that is repeated, with a rest after each.
type loop struct {
	name string
	rest time.Duration
	step func(context.Context) error
}

// supervisor runs loops, and keeps the error of each that is failing for the status.
type supervisor struct {
	log   *slog.Logger
	loops []loop

	mu      sync.Mutex
	failing map[string]error
}

// run returns once ctx has ended and every loop has stopped.
func (s *supervisor) run(ctx context.Context) {
	var running sync.WaitGroup
	for _, l := range s.loops {
		running.Go(func() {
			for ctx.Err() == nil {
				// To lose a race for a write, or to be deposed, is part of an election and no failure.
				if err := l.step(ctx); ctx.Err() == nil && !errors.Is(err, docker.ErrChanged) && !errors.Is(err, election.ErrDeposed) {
					s.note(l.name, err)
				}
				sleep(ctx, l.rest)
			}
		})
	}
	running.Wait()
}

// note records the result of a step, and logs only the first error in a row.
func (s *supervisor) note(name string, err error) {
	if err != nil && s.failure(name) == nil {
		s.log.Warn(err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing[name] = err
}

func (s *supervisor) failure(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failing[name]
}

func (s *supervisor) failures() (errs []error) {
	for _, l := range s.loops {
		if err := s.failure(l.name); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// sleep reports whether all of d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
