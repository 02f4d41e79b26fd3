package memory

import (
	"testing"

	"trimtab/model"
)

func TestLabelsThatCannotBeHonouredAreReported(t *testing.T) {
	s := newSim(t, 4)
	shared, absent := s.add(0, 0, "net.egress=20mbit", "net.ingress=8mbit"), s.add(0, 0, "cpuset=7")
	shared.Info.SharedNetwork = true
	s.tick()
	if s.problem(shared, model.ProblemUnsupported) == "" {
		t.Error("a shared namespace must be said to be left alone")
	}
	if absent.Current != absent.Original || s.problem(absent, model.ProblemUnsupported) == "" {
		t.Errorf("CPUs that the host lacks must be reported, not written: %+v", absent.Current)
	}
}
