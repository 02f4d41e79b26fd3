package incidents

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/incident"
)

// lease is one coordinator's view of a Swarm, which the test sets by hand.
type lease struct {
	acting uint64
	shared election.SharedIncidents
	writes int
}

func (l *lease) ActingEpoch() uint64                       { return l.acting }
func (l *lease) SharedIncidents() election.SharedIncidents { return l.shared }
func (*lease) AwaitStore()                                 {}

func (l *lease) ShareIncidents(_ context.Context, list []incident.Incident) error {
	l.shared.List, l.shared.Own = list, true
	l.writes++
	return nil
}

func (l *lease) claim() {
	l.shared.Epoch++
	l.acting = l.shared.Epoch
}

type noTraces struct{}

func (noTraces) Share(string) model.Optional[model.Latency] { return model.Optional[model.Latency]{} }
func (noTraces) Inner(model.Span) bool                      { return false }

type rig struct {
	*Recorder
	t     *testing.T
	kills []model.OOMKills
}

func start(t *testing.T, dir string, l *lease) *rig {
	log := slog.New(slog.DiscardHandler)
	db, durable, err := store.Open(store.Config{Dir: dir, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{Recorder: NewRecorder(state.New(durable, 1, noTraces{}), db, log), t: t}
	g.Leader = l
	return g
}

func (g *rig) stop() {
	if err := g.store.Close(); err != nil {
		g.t.Error(err)
	}
}

func (g *rig) step() {
	if err := g.Step(g.t.Context()); err != nil {
		g.t.Fatal(err)
	}
}

// kill opens incidents in some more services, and shares nothing.
func (g *rig) kill(services int) {
	now := time.Now()
	for range services {
		g.kills = append(g.kills, model.OOMKills{Service: fmt.Sprint("service", len(g.kills)), Count: 1, Last: now})
	}
	node := incident.Node{Report: &model.Report{Node: "one", Time: now, OOMKills: g.kills}, Heard: now}
	g.advance(now, g.Leader.ActingEpoch(), incident.Cluster{Nodes: []incident.Node{node}})
}

func TestALapseOfTheLeaseLosesNothingThatWasNotShared(t *testing.T) {
	predecessors := []incident.Incident{{ID: 1, Service: "db", Kind: incident.Down, Seen: time.Now(), Announced: incident.BeginningAnnounced}}
	l := &lease{shared: election.SharedIncidents{List: predecessors}}
	g := start(t, t.TempDir(), l)
	defer g.stop()
	l.claim()
	g.kill(1)
	for _, l.acting = range []uint64{0, l.acting} {
		g.step()
	}
	if news := g.Unannounced(); len(news) != 1 || !news[0].Open() || len(g.Select((*incident.Incident).Open)) != 2 {
		t.Errorf("the news is %+v", news)
	}
}

func TestARestartKeepsMoreOpenIncidentsThanSwarmHolds(t *testing.T) {
	const storm = 2000
	dir, l := t.TempDir(), new(lease)
	g := start(t, dir, l)
	l.claim()
	g.kill(storm)
	if err := g.share(t.Context(), nil); err != nil || len(l.shared.List) != storm {
		t.Fatalf("shared %d: %v", len(l.shared.List), err)
	}
	g.stop()
	l.shared.List = l.shared.List[:storm/2] // The elector drops what does not fit.

	g = start(t, dir, l)
	defer g.stop()
	l.claim()
	g.step()
	if open := len(g.Select((*incident.Incident).Open)); open != storm {
		t.Errorf("%d are still open", open)
	}
}

func TestAStormIsNotWrittenToSwarmEachSecond(t *testing.T) {
	l := new(lease)
	g := start(t, t.TempDir(), l)
	defer g.stop()
	l.claim()
	began := time.Now()
	for range 10 * hurriedBurst {
		g.urgent = true
		g.step()
	}
	if most := hurriedBurst + int(time.Since(began)/hurriedEvery); l.writes < hurriedBurst || l.writes > most {
		t.Errorf("it wrote %d times", l.writes)
	}
}
