package cpu

import (
	"slices"
	"testing"
	"time"

	"trimtab/model"
)

func TestAutoCPUSets(t *testing.T) {
	s := newSim(t, 4, 0)
	a, b := s.add("a", 0, "cpuset=auto").spins(0.3), s.add("b", 0, "cpuset=auto").spins(0.05)
	s.run(20 * time.Second)
	homeA, homeB := a.Current.CPUSet, b.Current.CPUSet
	if len(homeA.CPUs()) != 1 || len(homeB.CPUs()) != 1 || homeA == homeB {
		t.Fatalf("homes %q and %q, want one CPU each, apart", homeA, homeB)
	}

	a.spin = 4
	if s.run(time.Second); a.Current.CPUSet != "0-3" {
		t.Fatalf("under load it has CPUs %q", a.Current.CPUSet)
	}
	b.spin = 0.5
	if s.run(Tick); slices.Contains(a.Current.CPUSet.CPUs(), homeB.CPUs()[0]) {
		t.Errorf("it keeps %q though the owner of %q is running", a.Current.CPUSet, homeB)
	}

	a.spin, b.spin = 0.3, 0.05
	if s.run(time.Minute); a.Current.CPUSet != homeA || b.Current.CPUSet != homeB {
		t.Errorf("afterwards %q and %q, want %q and %q", a.Current.CPUSet, b.Current.CPUSet, homeA, homeB)
	}
}

func TestAnAutoCPUSetStaysInsideTheDeclaredOne(t *testing.T) {
	s := newSim(t, 4, 0)
	v := s.add("web", 0, "cpuset=auto").spins(4)
	v.Original.CPUSet, v.Current.CPUSet = "2-3", "3" // as an earlier agent left it
	if s.run(5 * time.Second); v.Current.CPUSet != "2-3" {
		t.Errorf("CPUs %q", v.Current.CPUSet)
	}
}

func TestAFixedCPUSetFollowsItsLabel(t *testing.T) {
	s := newSim(t, 4, 0)
	web, absent := s.add("web", 0, "cpuset=1-2"), s.add("absent", 0, "cpuset=7")
	if s.run(Tick); web.Current.CPUSet != "1-2" || len(absent.decisions) > 0 {
		t.Errorf("got %v and %v", web.decisions, absent.decisions)
	}
	*web.Labels = model.Labels{Enable: true, Class: model.Silver}
	if s.run(Tick); *web.Current != *web.Original {
		t.Errorf("with the label gone: %+v", web.Current)
	}
}
