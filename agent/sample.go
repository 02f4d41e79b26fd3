package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// sample takes one reading of a container. A failed reading is left out, and the controllers do not act on stale ones.
func (a *Agent) sample(t *tracked) {
	if t.stream != nil {
		select {
		case s := <-t.stream.samples:
			t.Observe(s)
		default:
		}
		return
	}
	s, err := readSample(t)
	switch t.sampleErr = err; {
	case err == nil:
		t.Observe(s)
	case errors.Is(err, cgroupctl.ErrGone):
		t.sampleErr = nil
		a.engine.Refresh(t.Info.ID) // in case the event was dropped
	default:
		a.metrics.sampleErrors.Inc()
	}
}

// readSample reads the cheap counters, and the costly ones when they are due.
func readSample(t *tracked) (model.Sample, error) {
	fast, err := t.group.FastSample()
	s := model.Sample{Time: time.Now(), FastSample: fast}
	if err != nil || !t.needsDetail && !t.WantsDetail(s.Time, fast) {
		return s, err
	}
	detail, err := t.group.Detail()
	s.Detail = model.Some(detail)
	return s, err
}

func (a *Agent) sampleHost() {
	if a.cgroups == nil {
		return
	}
	s, err := a.cgroups.Sample()
	if a.hostErrs.sample = err; err != nil {
		a.metrics.sampleErrors.Inc()
		return
	}
	var ancestors []string
	for _, c := range a.memoryInput {
		for _, path := range c.Ancestors {
			if !slices.Contains(ancestors, path) {
				ancestors = append(ancestors, path)
			}
		}
	}
	s.Pools = a.cgroups.MemoryPools(ancestors)
	a.host.Observe(s)
	a.cpu.Observe(s, a.forCPU(s.Time))
}

// statsStream feeds a container's samples from Docker's stats API to the loop.
type statsStream struct {
	samples mailbox[model.Sample]
	cancel  context.CancelFunc
}

func (a *Agent) startStream(ctx context.Context, id string) *statsStream {
	ctx, cancel := context.WithCancel(ctx)
	s := &statsStream{newMailbox[model.Sample](), cancel}
	a.background.Go(func() { a.engine.Stats(ctx, id, s.samples.put) })
	return s
}

func (s *statsStream) stop() {
	if s != nil {
		s.cancel()
	}
}
