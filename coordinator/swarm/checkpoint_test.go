package swarm

import (
	"maps"
	"testing"
	"time"

	"trimtab/coordinator/state"
	"trimtab/model"
	"trimtab/model/placement"
)

func TestAnOOMKillIsLearnedForEveryNode(t *testing.T) {
	now, declared := time.Unix(1e9, 0), model.LimitOf(32*model.MiB)
	services := []placement.Service{{Spec: placement.Spec{Name: "web"}, Declared: model.Declared{Memory: declared}}}
	killed := func(service string, limit model.Bytes) state.Node {
		return state.Node{Report: model.Report{OOMKills: []model.OOMKills{{Service: service, Count: 1, Last: now, Limit: model.Some(limit)}}}}
	}
	live := []state.Node{killed("web", 64*model.MiB), killed("web", 32*model.MiB), killed("not-swarms", 32*model.MiB)}
	want := map[string]model.Outgrown{"web": {Declared: declared, Killed: 64 * model.MiB, At: now}}
	if got := learnOutgrown(now, nil, services, live, 10); !maps.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := learnOutgrown(now.Add(time.Second), want, services, live, 10); !maps.Equal(got, want) {
		t.Errorf("the same kills changed it to %+v", got)
	}
	services[0].Declared.Memory = model.LimitOf(128 * model.MiB)
	if got := learnOutgrown(now, want, services, live, 10); len(got) != 0 {
		t.Errorf("after a higher limit was declared: %+v", got)
	}
}
