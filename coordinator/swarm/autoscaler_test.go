package swarm

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/scaler"
)

// On a busy manager, the autoscaler runs many times between two surveys.
func TestTheCountShownDoesNotGoBackBeforeTheNextSurvey(t *testing.T) {
	var updated atomic.Pointer[[]byte]
	service := func() string {
		if spec := updated.Load(); spec != nil {
			return fmt.Sprintf(`{"ID":"web","Version":{"Index":2},"Spec":%s}`, *spec)
		}
		return `{"ID":"web","Version":{"Index":1},"Spec":{"Name":"web","Mode":{"Replicated":{"Replicas":3}},"TaskTemplate":{"ContainerSpec":{}},
			"Labels":{"trimtab.enable":"true","trimtab.replicas.min":"1","trimtab.replicas.max":"5"}}}`
	}
	p := actingPlanner(t, map[string]http.HandlerFunc{
		"/services":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "["+service()+"]") },
		"/services/web": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, service()) },
		"/services/web/update": func(w http.ResponseWriter, r *http.Request) {
			if spec, err := io.ReadAll(r.Body); err != nil || updated.Swap(&spec) != nil {
				t.Errorf("a second update, or one that is cut short (%v)", err)
			}
			fmt.Fprint(w, "{}")
		},
	})
	db, _, err := store.Open(store.Config{Dir: t.TempDir(), Log: p.Log})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()

	// Three replicas have been idle for minutes, so one is to go. The reports reach into the future, and so stay fresh on a slow machine.
	meters, report := learn.NewMeters(learn.NewScaler(scaler.Config{}, db, p.Log), 10), &model.Report{Node: "n1"}
	for _, id := range []string{"1", "2", "3"} {
		report.Containers = append(report.Containers, model.ContainerReport{
			ID: id, Service: "web", Labels: model.Labels{ReplicasMax: model.Some(5)}, Usage: model.Some(model.Usage{}),
		})
	}
	now := time.Now()
	for at := -5 * time.Minute; at < time.Minute; at += time.Second {
		meters.Observe(now.Add(at), report, state.Observed{})
	}

	a := &Autoscaler{Planner: p, Meters: meters, Store: db, watched: map[string]*watchedService{"web": {version: 1}}}
	for run := range 3 {
		if err := a.Step(t.Context()); err != nil {
			t.Fatal(err)
		}
		if shown := a.Replicas(); len(shown) != 1 || shown[0].Count != 2 {
			t.Fatalf("after run %d, got %+v", run, shown)
		}
	}
}
