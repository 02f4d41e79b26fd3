package election

import (
	"os"
	"strings"
	"testing"
	"time"

	"trimtab/model/incident"
	"trimtab/model/placement"
)

func TestWhatSwarmStoredOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/swarm-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	s, err := decode(string(stored))
	if err != nil {
		t.Fatal(err)
	}
	if again, err := s.encode(); err != nil || again != strings.TrimSpace(string(stored)) {
		t.Errorf("it came back as %s, %v", again, err)
	}
	for value, want := range map[string]string{`{"version":2,"epoch":"new"}`: "upgrade", `{"version":1,"ep`: "docker config rm", `{}`: "damaged"} {
		if _, err := decode(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func TestTheSwarmStateOfAnEarlierReleaseOpens(t *testing.T) {
	const stored = `{"version":1,"epoch":7,"holder":"n1","audience":3,"moves":{"last":3,"halted":"web",
		"queue":[{"service":"web","number":3}],
		"flight":{"service":"web","service_id":"w","number":2,"fingerprint":"f","phase":"starting","hosts":["a","a"],"tasks":["1","2"]},
		"done":[{"service":"web","number":1,"outcome":"astray","outdated":true}]}}`
	s, err := decode(stored)
	if log := s.Moves; err != nil || s.Epoch != 7 || len(log.Queue) != 1 || log.Migration == nil || len(log.Done) != 1 || !log.Done[0].Outdated {
		t.Fatalf("got %+v, %v", s, err)
	}
	// That release moved tasks without an extra replica, so its move is ended and not continued.
	f, order := s.Moves.Migration.Next(time.Unix(1e9, 0), &placement.Service{ID: "w", Fingerprint: "f", Override: placement.AddReplica})
	if f.Outcome != placement.Interrupted || !order.Restore {
		t.Errorf("its move goes on as %+v with %+v", f, order)
	}
}

func TestIncidentsGiveWayInAFullState(t *testing.T) {
	s := ClusterState{Holder: strings.Repeat("n", maxStateBytes-10_000), Incidents: make([]incident.Incident, 200)}
	s.Incidents[0].ID = 7
	value, err := s.encode()
	if err != nil {
		t.Fatal(err)
	}
	if stored, err := decode(value); err != nil || len(value) > maxStateBytes || len(stored.Incidents) == 0 || stored.Incidents[0].ID != 7 {
		t.Errorf("%d bytes hold %d incidents: %v", len(value), len(stored.Incidents), err)
	}
	s.Holder += s.Holder
	if _, err := s.encode(); err == nil {
		t.Error("a state that is too large without incidents was encoded")
	}
}
