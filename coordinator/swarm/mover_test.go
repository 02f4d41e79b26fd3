package swarm

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model/placement"
	"trimtab/model/scaler"
)

// loneManager is the election of a Swarm that has one coordinator.
type loneManager struct{ stored string }

func (*loneManager) IsLeader(context.Context, string) (bool, error) { return true, nil }
func (*loneManager) Rank() int                                      { return 0 }
func (*loneManager) Acts(context.Context, string, uint64) bool      { return false }

func (m *loneManager) ReadStateConfig(context.Context) (docker.StateConfig, error) {
	return docker.StateConfig{Value: m.stored}, nil
}

func (m *loneManager) WriteStateConfig(_ context.Context, _ docker.StateConfig, value string) error {
	m.stored = value
	return nil
}

// actingPlanner has an engine that answers by routes, and with an empty list where they have no answer.
func actingPlanner(t *testing.T, routes map[string]http.HandlerFunc) *Planner {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		fmt.Fprint(w, "[]")
	})
	for path, handle := range routes {
		mux.HandleFunc("/v1.41"+path, handle)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_HOST", strings.Replace(server.URL, "http", "tcp", 1))
	engine, err := docker.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	db, durable, err := store.Open(store.Config{Dir: t.TempDir(), Log: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	p := &Planner{Engine: engine, Profiler: learn.NewProfiler(learn.ProfilerConfig{Log: log}, db), Usage: learn.NewUsage(db, 10), Log: log}
	p.State = state.New(durable, 10, p.Profiler)
	manager, surveyor := &loneManager{}, Surveyor{Engine: engine, State: p.State}
	p.Lease = election.NewLease(election.LeaseConfig{
		Swarm: manager, Peers: manager, State: p.State, Scaler: learn.NewScaler(scaler.Config{}, db, log), Survey: surveyor.Survey, Log: log,
	})
	if err := p.Lease.Renew(t.Context()); err != nil {
		t.Fatal(err)
	}
	return p
}

// A deploy that interrupts a move leaves the move's spec as the service's rollback target.
func TestWhatAMoveLeftIsClearedDuringAConsolidation(t *testing.T) {
	const spec = `"Name":"web","Mode":{"Replicated":{"Replicas":1}},"TaskTemplate":{"ContainerSpec":{},"Placement":{}}`
	const service = `{"ID":"web","Spec":{"Labels":{},` + spec + `},"PreviousSpec":{"Labels":{"trimtab-move":"{\"leg\":\"back\"}"},` + spec + `}}`
	var updates atomic.Int32
	p := actingPlanner(t, map[string]http.HandlerFunc{
		"/services":            func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "["+service+"]") },
		"/services/web":        func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, service) },
		"/services/web/update": func(w http.ResponseWriter, _ *http.Request) { updates.Add(1); fmt.Fprint(w, "{}") },
	})
	err := p.Lease.Update(t.Context(), func(s *election.ClusterState) {
		s.Moves.Consolidation = &placement.Consolidation{Stage: placement.StageEmptying, Since: time.Now()}
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := NewMover(p, 1, 0).Step(t.Context()); err != nil || updates.Load() != 1 || !p.Moves().Consolidation.Running() {
		t.Errorf("the service was updated %d times (%v)", updates.Load(), err)
	}
}

func TestAPlanThatDrainsNothingNeedsNoForce(t *testing.T) {
	plan, err := actingPlanner(t, nil).Consolidate(api.ConsolidateRequest{})
	if err != nil || !plan.Observation.Short || plan.Log.Consolidation != nil {
		t.Errorf("got %+v (%v)", plan, err)
	}
}
