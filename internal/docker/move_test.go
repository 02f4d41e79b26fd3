package docker

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/swarm"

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

func overridden(t *testing.T, spec string, legs ...placement.Override) json.RawMessage {
	raw := json.RawMessage(spec)
	for _, leg := range legs {
		e := edit(raw)
		e.removeOverride()
		e.addOverride(leg, []string{"node.id!=x", "node.id!=" + string(leg)})
		var err error
		if raw, err = e.encode(); err != nil {
			t.Fatal(err)
		}
	}
	return raw
}

func own(t *testing.T, spec json.RawMessage) string {
	raw, _, err := edit(spec).original()
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

func TestAnOverrideLeavesNothingBehind(t *testing.T) {
	for name, spec := range specs {
		for _, leg := range []placement.Override{placement.Check, placement.AddReplica, placement.ExcludeSource, placement.ExcludeDestination} {
			moving := overridden(t, spec, placement.AddReplica, leg)
			got, how, err := edit(moving).original()
			if want := own(t, json.RawMessage(spec)); err != nil || how != (override{leg, leg.Surges()}) || string(got) != want {
				t.Errorf("%s: %s came back as %s, want %s (%v)", name, moving, got, want, err)
			}
			for text, want := range map[string]bool{`"Replicas":3`: leg.Surges(), `"MaxReplicas":1`: leg.Blocks(), "!=out": leg == placement.AddReplica} {
				if strings.Contains(string(moving), text) != want {
					t.Errorf("%s: want %s to be %v in %s", name, text, want, moving)
				}
			}
			if strings.Count(string(got), "Future") != strings.Count(spec, "Future") || !strings.Contains(string(got), `"Placement":{`) ||
				name == "full" && !strings.Contains(string(got), "9007199254740993") {
				t.Errorf("%s: %s has lost something", name, got)
			}
		}
	}
}

func TestAnUndoRecordOfVersionOneIsTakenOut(t *testing.T) {
	const moving = `{"Name":"web","Labels":{"trimtab-move":"{\"version\":1,\"leg\":\"out\",\"added_constraints\":[\"node.id==x\"]}"},
		"TaskTemplate":{"ContainerSpec":{"Image":"web:1"},"Placement":{"Constraints":["node.id==x"]}},"Mode":{"Replicated":{"Replicas":2}},
		"UpdateConfig":{"Parallelism":1,"Delay":360000000000000000,"FailureAction":"pause","Order":"start-first"}}`
	if got, want := own(t, json.RawMessage(moving)), own(t, json.RawMessage(specs["bare"])); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnUpdateDuringAMoveSurvivesIt(t *testing.T) {
	update := strings.NewReplacer("web:1", "web:2", `"node.role == worker"`, `"node.role == worker","node.labels.a==b"`).Replace
	got := own(t, json.RawMessage(update(string(overridden(t, specs["full"], placement.AddReplica)))))
	if want := own(t, json.RawMessage(update(specs["full"]))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAFlagGivenDuringAMoveChangesOnlyItsOwnField(t *testing.T) {
	prefer := func(label string) func(*swarm.ServiceSpec) {
		return func(s *swarm.ServiceSpec) {
			p := s.TaskTemplate.Placement
			p.Preferences = append(p.Preferences, swarm.PlacementPreference{Spread: &swarm.SpreadOver{SpreadDescriptor: label}})
		}
	}
	update := func(raw json.RawMessage, change func(*swarm.ServiceSpec)) json.RawMessage {
		var spec swarm.ServiceSpec
		if err := json.Unmarshal(raw, &spec); err != nil {
			t.Fatal(err)
		}
		change(&spec)
		raw, err := json.Marshal(spec)
		if err != nil {
			t.Fatal(err)
		}
		return raw
	}
	const config = `{"Parallelism":3,"Delay":7,"FailureAction":"rollback","Monitor":9,"MaxFailureRatio":0.25,"Order":"stop-first"}`
	before := update(json.RawMessage(`{"TaskTemplate":{"Placement":{}},"Mode":{"Replicated":{"Replicas":2}},
		"UpdateConfig":`+config+`,"RollbackConfig":`+config+`}`), prefer("node.labels.zone"))
	for flag, change := range map[string]func(*swarm.ServiceSpec){
		"update-delay":             func(s *swarm.ServiceSpec) { s.UpdateConfig.Delay = 0 },
		"update-parallelism":       func(s *swarm.ServiceSpec) { s.UpdateConfig.Parallelism = 0 },
		"update-failure-action":    func(s *swarm.ServiceSpec) { s.UpdateConfig.FailureAction = swarm.UpdateFailureActionContinue },
		"update-monitor":           func(s *swarm.ServiceSpec) { s.UpdateConfig.Monitor = time.Minute },
		"update-max-failure-ratio": func(s *swarm.ServiceSpec) { s.UpdateConfig.MaxFailureRatio = 0.5 },
		"rollback-delay":           func(s *swarm.ServiceSpec) { s.RollbackConfig.Delay = time.Second },
		"placement-pref-add":       prefer("node.labels.rack"),
	} {
		got, want := own(t, update(overridden(t, string(before), placement.AddReplica), change)), own(t, update(before, change))
		if got != want {
			t.Errorf("--%s: got %s, want %s", flag, got, want)
		}
	}
}

func TestScalingDuringAMoveSurvivesIt(t *testing.T) {
	moving := overridden(t, specs["bare"], placement.AddReplica)
	for _, count := range []int{1, 2, 3, 4} {
		scaled := strings.Replace(string(moving), `"Replicas":3`, fmt.Sprint(`"Replicas":`, count), 1)
		if s, err := (&rawService{Spec: json.RawMessage(scaled), PreviousSpec: moving}).describe(); err != nil || s.Replicas != count || s.Surged {
			t.Errorf("scaled to %d: %+v, %v", count, s, err)
		}
	}
}

func TestWhatTheRollbackTargetIs(t *testing.T) {
	present, earlier := json.RawMessage(specs["bare"]), json.RawMessage(strings.Replace(specs["bare"], "web:1", "web:0", 1))
	checked := overridden(t, string(present), placement.Check)
	type facts struct{ rollback, traced, outdated, rolledBack bool }
	for name, test := range map[string]struct {
		previous json.RawMessage
		state    swarm.UpdateState
		want     facts
	}{
		"none":                          {nil, "", facts{}},
		"an earlier release":            {earlier, "", facts{rollback: true}},
		"the same":                      {present, "", facts{}},
		"a move's":                      {overridden(t, string(present), placement.AddReplica), "", facts{traced: true}},
		"a move's, in a paused rollout": {overridden(t, string(present), placement.AddReplica), swarm.UpdateStatePaused, facts{}},
		"a move's, in a rollout":        {overridden(t, string(present), placement.AddReplica), swarm.UpdateStateUpdating, facts{}},
		"none, after a failed update":   {nil, swarm.UpdateStateRollbackStarted, facts{rolledBack: true}},
		"a move's, cut off by a deploy": {overridden(t, string(earlier), placement.AddReplica), "", facts{rollback: true}},
		"a check that passed":           {checked, "", facts{traced: true}},
		"a check that was reverted":     {checked, swarm.UpdateStateRollbackCompleted, facts{outdated: true}},
		"a rollback to the same spec":   {present, swarm.UpdateStateRollbackCompleted, facts{rolledBack: true}},
		"a rollback to another":         {earlier, swarm.UpdateStateRollbackCompleted, facts{rollback: true}},
	} {
		raw := rawService{Spec: present, PreviousSpec: test.previous}
		raw.UpdateStatus.State, raw.UpdateStatus.StartedAt, raw.UpdatedAt = test.state, time.Unix(1e9, 0), time.Unix(1e9, 0)
		if s, err := raw.describe(); err != nil || (facts{s.Rollback, s.OverrideInRollback, s.Outdated, !s.RolledBack.IsZero()}) != test.want {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
}

func TestASavedTargetHasAPlacementOnlyIfASpecHad(t *testing.T) {
	const without, with = `{"TaskTemplate":{"ContainerSpec":{"Image":"web:%d"}}}`, `{"TaskTemplate":{"ContainerSpec":{"Image":"web:%d"},"Placement":{}}}`
	for _, present := range []string{without, with} {
		for _, previous := range []string{without, with} {
			target, err := (&rawService{Spec: fmt.Appendf(nil, present, 2), PreviousSpec: fmt.Appendf(nil, previous, 1)}).rollbackTarget()
			if err != nil || !strings.Contains(string(target), "web:1") || edit(target).placed() != (present == with || previous == with) {
				t.Errorf("%s after %s: got %s, %v", present, previous, target, err)
			}
		}
	}
}

func TestAFailedUpdateGoesBackToTheSavedTargetOnlyIfAMoveHeldItUp(t *testing.T) {
	moving, atRest := overridden(t, specs["bare"], placement.ExcludeDestination), json.RawMessage(specs["bare"])
	for name, test := range map[string]struct {
		returnedTo json.RawMessage
		resumed    string
		later      time.Duration
		want       bool
	}{
		"the update that was held up":    {moving, "true", time.Second, true},
		"the next update, soon after":    {atRest, "true", time.Second, false},
		"a deploy during a later move":   {moving, "true", time.Hour, false},
		"a deploy that cut a move off":   {moving, "false", time.Second, false},
		"a target of an earlier release": {moving, "", time.Second, false},
	} {
		var saved swarm.Config
		raw := rawService{Spec: test.returnedTo}
		saved.CreatedAt, saved.Spec.Labels = time.Unix(1e9, 0), map[string]string{rollbackResumedLabel: test.resumed}
		if raw.UpdateStatus.StartedAt = saved.CreatedAt.Add(test.later); raw.rollsBackTo(&saved) != test.want {
			t.Errorf("%s: want %v", name, test.want)
		}
	}
}

func TestWhatASpecSaysOfMoving(t *testing.T) {
	type facts struct{ healthCheck, limitedRestarts, unmovable bool }
	for task, want := range map[string]facts{
		`"ContainerSpec":{}`:                {unmovable: true},
		`"Placement":{},"ContainerSpec":{}`: {},
		`"Placement":{},"ContainerSpec":{"Hostname":"db-{{ .Task.Slot }}"}`:                     {unmovable: true},
		`"Placement":{},"ContainerSpec":{"Healthcheck":{"Test":["CMD-SHELL","true"]}}`:          {healthCheck: true},
		`"Placement":{},"ContainerSpec":{"Healthcheck":{"Test":["NONE"]}}`:                      {},
		`"Placement":{},"ContainerSpec":{"Healthcheck":{"Interval":1000000000}}`:                {},
		`"Placement":{},"ContainerSpec":{},"RestartPolicy":{"Condition":"any","MaxAttempts":0}`: {},
		`"Placement":{},"ContainerSpec":{},"RestartPolicy":{"Condition":"any","MaxAttempts":3}`: {limitedRestarts: true},
		`"Placement":{},"ContainerSpec":{},"RestartPolicy":{"Condition":"none"}`:                {limitedRestarts: true},
	} {
		s, err := (&rawService{Spec: json.RawMessage(`{"TaskTemplate":{` + task + `}}`)}).describe()
		if err != nil || (facts{s.HealthCheck, s.LimitedRestarts, s.Unmovable != ""}) != want {
			t.Errorf("%s: got %+v, %v", task, s, err)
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
