package memory

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

func TestPinnedMemoryNeverKills(t *testing.T) {
	s := newSim(t, 2)
	g := s.add(0, 256*mib, "memory.min=32m")
	s.ramp(g, 10*mib, 100*mib)
	for _, step := range []struct {
		pin, want model.Bytes
		outgrown  bool
	}{{64 * mib, 256 * mib, true}, {400 * mib, 400 * mib, false}, {150 * mib, 150 * mib, false}, {model.GiB, 512 * mib, false}} {
		g.Policy.Pin.Memory = model.Some(step.pin)
		s.run(time.Minute)
		between(t, "the limit", g.limit(), step.want, step.want)
		if got := s.problem(g, model.ProblemOutgrown); strings.Contains(got, "lift its pin") != step.outgrown || g.kills > 0 {
			t.Errorf("pinned at %v, it was killed %d times and reports %q", step.pin, g.kills, got)
		}
		if got := s.problem(g, model.ProblemPinOutOfRange); strings.Contains(got, "ceiling of 512 MiB") != (step.pin > 512*mib) {
			t.Errorf("pinned at %v, it reports %q", step.pin, got)
		}
	}
}
