package docker

import (
	"encoding/json"
	"strings"
	"testing"

	"trimtab/model/placement"
)

// The specs have fields that no client knows, and a number that a float would round.
var specs = map[string]string{
	"bare": `{"Name":"web","TaskTemplate":{"ContainerSpec":{"Image":"web:1"}},"Mode":{"Replicated":{"Replicas":2}}}`,
	"full": `{"Name":"web","Labels":{"a":"<b>"},"Future":9007199254740993,"Mode":{"Replicated":{"Replicas":2}},
		"TaskTemplate":{"ContainerSpec":{"Image":"web:1","Future":[1]},"Placement":{"Future":true,"MaxReplicas":2,
			"Constraints":["node.role == worker","node.id!=x"],"Preferences":[{"Spread":{"SpreadDescriptor":"node.labels.zone"}}]}},
		"UpdateConfig":{"Parallelism":2,"Future":1}}`,
}

func steered(t *testing.T, spec string, legs ...placement.Leg) json.RawMessage {
	raw := json.RawMessage(spec)
	for _, leg := range legs {
		e := edit(raw)
		e.unsteer()
		e.steer(placement.Order{Leg: leg}, []string{"node.id!=x", "node.id!=" + string(leg)})
		var err error
		if raw, err = e.encode(); err != nil {
			t.Fatal(err)
		}
	}
	return raw
}

func TestSteeringLeavesNothingBehind(t *testing.T) {
	for name, spec := range specs {
		want, _, _ := operators(json.RawMessage(spec))
		moving := steered(t, spec, placement.Out, placement.Back)
		got, leg, err := operators(moving)
		if err != nil || leg != placement.Back || string(got) != string(want) || strings.Contains(string(moving), "!=out") {
			t.Errorf("%s: %s came back as %s, want %s (%v)", name, moving, got, want, err)
		}
		if strings.Count(string(got), "Future") != strings.Count(spec, "Future") || !strings.Contains(string(got), `"Placement":{`) ||
			name == "full" && !strings.Contains(string(got), "9007199254740993") {
			t.Errorf("%s: %s has lost something", name, got)
		}
	}
}

func TestAnUpdateDuringAMoveSurvivesIt(t *testing.T) {
	update := strings.NewReplacer("web:1", "web:2", `"node.role == worker"`, `"node.role == worker","node.labels.a==b"`).Replace
	got, _, _ := operators(json.RawMessage(update(string(steered(t, specs["full"], placement.Out)))))
	if want, _, _ := operators(json.RawMessage(update(specs["full"]))); string(got) != string(want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatTheRollbackTargetIs(t *testing.T) {
	own, earlier := json.RawMessage(specs["bare"]), json.RawMessage(strings.Replace(specs["bare"], "web:1", "web:0", 1))
	for name, test := range map[string]struct {
		previous         json.RawMessage
		rollback, traced bool
	}{
		"none":                          {nil, false, false},
		"an earlier release":            {earlier, true, false},
		"the same":                      {own, false, false},
		"a move's":                      {steered(t, string(own), placement.Out), false, true},
		"a move's, cut off by a deploy": {steered(t, string(earlier), placement.Out), true, false},
	} {
		if s, err := (&rawService{Spec: own, PreviousSpec: test.previous}).describe(); err != nil || s.Rollback != test.rollback || s.Traced != test.traced {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
}

func TestWhichMountsTieAServiceDown(t *testing.T) {
	for mount, want := range map[string]placement.Storage{
		`{"Type":"tmpfs"}`: placement.Stateless, `{"Type":"bind","Source":"/etc/x","ReadOnly":true}`: placement.Stateless,
		`{"Type":"bind","Source":"/srv"}`: placement.Mounts, `{"Type":"volume"}`: placement.Mounts,
		`{"Type":"volume","Source":"data","ReadOnly":true}`:                                           placement.LocalVolume,
		`{"Type":"volume","Source":"d","VolumeOptions":{"DriverConfig":{"Options":{"type":"nfs"}}}}`:  placement.Mounts,
		`{"Type":"volume","Source":"d","VolumeOptions":{"DriverConfig":{"Options":{"type":"none"}}}}`: placement.LocalVolume,
	} {
		spec := strings.Replace(specs["bare"], `"Image"`, `"Mounts":[`+mount+`],"Image"`, 1)
		if s, err := (&rawService{Spec: json.RawMessage(spec)}).describe(); err != nil || s.Storage != want {
			t.Errorf("%s: got %v, %v", mount, s.Storage, err)
		}
	}
}

func TestAFingerprintOutlastsAnEnginesSpelling(t *testing.T) {
	of := func(resources string) string {
		return fingerprint(json.RawMessage(`{"TaskTemplate":{"Resources":{` + resources + `}}}`))
	}
	if old := of(`"A":1,"B":[2]`); old != of(`"B":[2],"SwapBytes":null,"A":1`) || old == of(`"A":1,"B":[2],"SwapBytes":0`) {
		t.Error("it must follow what is set, and nothing else")
	}
}
