package swarm

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/placement"
)

func TestAnAgentsOwnContainerDoesNotHoldItsNode(t *testing.T) {
	p := actingPlanner(t, map[string]http.HandlerFunc{"/nodes": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `[{"ID":"n1"}]`) }})
	used := model.Some(model.Usage{CPU: 0.1})
	_, err := p.State.Observe(time.Now(), &model.Report{Node: "w1", SwarmNode: "n1", Containers: []model.ContainerReport{
		{ID: "1", Name: "trimtab", Service: "trimtab", Usage: used, Agent: true},
		{ID: "2", Name: "backup", Service: "backup", Usage: used},
	}})
	if err != nil {
		t.Fatal(err)
	}
	if c, err := p.cluster(t.Context()); err != nil || !slices.Equal(c.Nodes[0].Plain, []string{"backup"}) {
		t.Errorf("got %+v, %v", c.Nodes, err)
	}
}

func TestOnlyLiveAgentsSpeakForATask(t *testing.T) {
	now, used := time.Unix(1e9, 0), model.Some(model.Usage{})
	v := &state.Snapshot{Now: now, Nodes: []state.Node{
		{Heard: now, Report: model.Report{Containers: []model.ContainerReport{
			{ID: "passing", Service: "web", Usage: used, HealthCheck: true},
			{ID: "failing", Service: "web", Usage: used, HealthCheck: true, Unready: true},
			{ID: "unchecked", Service: "web", Usage: used},
			{ID: "stale", Service: "web", HealthCheck: true},
		}}},
		{Heard: now.Add(-state.GoneAfter), Report: model.Report{Mode: model.ModeDryRun, Containers: []model.ContainerReport{
			{ID: "gone", Service: "web", Usage: used, HealthCheck: true, Paused: true},
		}}},
	}}
	for container, want := range map[string]placement.Health{
		"passing": placement.Passing, "failing": placement.Failing, "unchecked": placement.Unchecked, "gone": placement.Unreported, "stale": placement.Unreported,
	} {
		s := placement.Service{Spec: placement.Spec{Name: "web"}, Tasks: []placement.Task{{Container: container}}}
		if annotator(v)(&s); s.Tasks[0].Health != want || s.Paused {
			t.Errorf("%q: got %+v", container, s)
		}
	}
}
