package sizing

import (
	"testing"

	"trimtab/model"
)

func TestBandwidthFollowsItsLabels(t *testing.T) {
	s := newSim(t, 4)
	labels := []string{"net.egress=20mbit", "net.ingress=8mbit", "class=bronze"}
	g, shared, absent := s.add(0, 0, labels...), s.add(0, 0, labels...), s.add(0, 0, "cpuset=7")
	shared.Info.SharedNetwork = true
	s.tick()
	want := model.Limits{
		Egress: model.LimitOf[model.Bitrate](20e6), Ingress: model.LimitOf[model.Bitrate](8e6),
		ClassID: 0x100003, Weight: model.Weight{Shares: 100},
	}
	if g.Current != want {
		t.Errorf("limits %+v, want %+v", g.Current, want)
	}
	if shared.Current.Egress.Limited() || shared.Current.Ingress.Limited() || s.problem(shared, model.ProblemUnsupported) == "" {
		t.Errorf("a shared namespace must be left alone, and said to be: %+v", shared.Current)
	}
	if absent.Current != absent.Original || s.problem(absent, model.ProblemUnsupported) == "" {
		t.Errorf("CPUs that the host lacks must be reported, not written: %+v", absent.Current)
	}

	g.Labels = model.Labels{Enable: true, Class: model.Silver}
	s.tick()
	if g.Current != g.Original {
		t.Errorf("with the labels gone: %+v", g.Current)
	}
}
