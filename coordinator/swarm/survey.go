package swarm

import (
	"context"
	"errors"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/docker"
)

// The services are listed each second, but only every 10 s by a standby or outside a Swarm.
const surveyEvery, surveyIdlyEvery = time.Second, 10 * time.Second

// Surveyor keeps the state's list of Swarm services up to date.
type Surveyor struct {
	Engine *docker.Engine
	State  *state.State

	// These describe the last survey that Step made.
	ended time.Time
	took  time.Duration
	err   error
}

// Survey lists the services now. It is safe for concurrent use.
func (s *Surveyor) Survey(ctx context.Context) error {
	services, err := s.Engine.SurveyServices(ctx)
	if err == nil {
		s.State.SetSwarmServices(services)
	}
	return err
}

// Step makes a survey if one is due, and returns the error of the latest. It should be called each second.
func (s *Surveyor) Step(ctx context.Context, acting bool) error {
	if rest := time.Since(s.ended); rest >= pollDuty*min(s.took, time.Second) && (acting || rest >= surveyIdlyEvery) {
		began := time.Now()
		s.err = s.Survey(ctx)
		s.ended, s.took = time.Now(), time.Since(began)
	}
	return s.err
}

// Poll is Step for a host that may join or leave a Swarm at any time. It returns how long to
// wait before the next poll. After an error the last list stays in force.
func (s *Surveyor) Poll(ctx context.Context) (wait time.Duration) {
	began := time.Now()
	if errors.Is(s.Survey(ctx), docker.ErrNotManager) {
		s.State.SetSwarmServices(nil)
		return surveyIdlyEvery
	}
	return max(surveyEvery, pollDuty*time.Since(began))
}
