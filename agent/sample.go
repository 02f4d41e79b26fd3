package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// sampler is where one container's samples come from: its cgroup, or Docker's stats API.
type sampler interface {
	// sample gives the container its latest reading, if there is a new one.
	sample(t *tracked) error
	// readsCgroup reports whether the readings come straight from the cgroup, and so have its count of OOM kills.
	readsCgroup() bool
	// stop may be called more than once.
	stop()
}

// sample takes one reading of a container. A failed reading is left out, and the controllers do not act on stale ones.
func (a *Agent) sample(t *tracked) {
	switch t.sampleErr = t.sampler.sample(t); {
	case t.sampleErr == nil:
	case errors.Is(t.sampleErr, cgroupctl.ErrGone):
		t.sampleErr = nil
		a.engine.Refresh(t.Info.ID) // in case the event was dropped
	default:
		a.metrics.sampleErrors.Inc()
	}
}

func (a *Agent) sampleHost() {
	if a.mode == model.ModeWatch {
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

// cgroupSampler reads the container's open cgroup: the cheap counters every time, and the costly ones when they are due.
type cgroupSampler struct{}

func (cgroupSampler) sample(t *tracked) error {
	fast, err := t.group.FastSample()
	if err != nil {
		return err
	}
	s := model.Sample{Time: time.Now(), FastSample: fast}
	if t.needsDetail || t.WantsDetail(s.Time, fast) {
		detail, err := t.group.Detail()
		if err != nil {
			return err
		}
		s.Detail = model.Some(detail)
	}
	t.Observe(s)
	return nil
}

func (cgroupSampler) readsCgroup() bool { return true }
func (cgroupSampler) stop()             {}

// statsStream is the sampler that Docker's stats API feeds, from a goroutine of its own.
type statsStream struct {
	samples mailbox[model.Sample]
	cancel  context.CancelFunc
}

func (a *Agent) startStream(ctx context.Context, id string) statsStream {
	ctx, cancel := context.WithCancel(ctx)
	s := statsStream{newMailbox[model.Sample](), cancel}
	a.background.Go(func() { a.engine.Stats(ctx, id, s.samples.put) })
	return s
}

func (s statsStream) sample(t *tracked) error {
	select {
	case latest := <-s.samples:
		t.Observe(latest)
	default:
	}
	return nil
}

func (statsStream) readsCgroup() bool { return false }
func (s statsStream) stop()           { s.cancel() }
