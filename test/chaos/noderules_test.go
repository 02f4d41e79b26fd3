package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestTheRulesOfAConsolidation(t *testing.T) {
	view := func(nodes string, hosts ...string) (v swarmView) {
		if err := json.Unmarshal([]byte(nodes), &v.nodes); err != nil {
			t.Fatal(err)
		}
		for _, host := range hosts {
			task := swarmTask{ServiceID: "web", NodeID: host}
			task.Status.State = "running"
			v.tasks = append(v.tasks, task)
		}
		return v
	}
	const manager = `{"ID": "m", "Spec": {"Role": "manager", "Availability": "active"}}`
	const paused = `[` + manager + `, {"ID": "w", "Spec": {"Role": "worker", "Availability": "pause"}}]`
	drained := strings.Replace(paused, "pause", "drain", 1)
	for want, views := range map[string][2]swarmView{
		"":                              {view(paused, "m", "m", "m"), view(drained, "m", "m", "m")},
		"node drained with tasks on it": {view(paused, "m", "m", "w"), view(drained, "m", "m")},
		"node removed":                  {view(paused, "m", "m", "m"), view(`[`+manager+`]`, "m", "m", "m")},
		"manager touched":               {{}, view(strings.Replace(paused, "active", "pause", 1), "m", "m", "w")},
		"replicas out of range":         {{}, view(paused, "m")},
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(views[1].broken(views[0]))), ", "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
