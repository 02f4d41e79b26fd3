package coordinator

import (
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/placement"
)

func TestOnlyLiveAgentsSpeakForATask(t *testing.T) {
	now, used := time.Unix(1e9, 0), model.Some(model.Usage{})
	v := view{now: now, nodes: []node{
		{heard: now, Report: model.Report{Containers: []model.ContainerReport{
			{ID: "passing", Service: "web", Usage: used, HealthCheck: true},
			{ID: "failing", Service: "web", Usage: used, HealthCheck: true, Unready: true},
			{ID: "unchecked", Service: "web", Usage: used},
			{ID: "stale", Service: "web", HealthCheck: true},
		}}},
		{heard: now.Add(-goneAfter), Report: model.Report{Mode: model.ModeDryRun, Containers: []model.ContainerReport{
			{ID: "gone", Service: "web", Usage: used, HealthCheck: true, Paused: true},
		}}},
	}}
	for container, want := range map[string]placement.Health{
		"passing": placement.Passing, "failing": placement.Failing, "unchecked": placement.Unchecked, "gone": placement.Unreported, "stale": placement.Unreported,
	} {
		s := placement.Service{Spec: placement.Spec{Name: "web"}, Tasks: []placement.Task{{Container: container}}}
		if v.observer()(&s); s.Tasks[0].Health != want || s.Braked {
			t.Errorf("%q: got %+v", container, s)
		}
	}
}

func TestTheSwarmStateOfAnEarlierReleaseOpens(t *testing.T) {
	const stored = `{"version":1,"epoch":7,"holder":"n1","audience":3,"moves":{"last":3,"halted":"web",
		"queue":[{"service":"web","number":3}],
		"flight":{"service":"web","service_id":"w","number":2,"fingerprint":"f","phase":"starting","hosts":["a","a"],"tasks":["1","2"]},
		"done":[{"service":"web","number":1,"outcome":"astray","outdated":true}]}}`
	s, err := decodeShared(stored)
	if log := s.Moves; err != nil || s.Epoch != 7 || len(log.Queue) != 1 || log.Flight == nil || len(log.Done) != 1 || !log.Done[0].Outdated {
		t.Fatalf("got %+v, %v", s, err)
	}
	// That release steered without an extra replica, so its move is ended and not continued.
	f, order := s.Moves.Flight.Next(time.Unix(1e9, 0), &placement.Service{ID: "w", Fingerprint: "f", Leg: placement.Out})
	if f.Outcome != placement.Interrupted || !order.Restore {
		t.Errorf("its move goes on as %+v with %+v", f, order)
	}
}
