package explain

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/scaler"
)

func TestTheLatestWindowAgainstOlderEvidence(t *testing.T) {
	window := func(cause model.Cause, slack float64) *scaler.Diagnosis {
		return &scaler.Diagnosis{Time: now.Add(-3 * time.Second), Trouble: slack < 0, Slack: model.Some(slack), Cause: cause, Reason: "the window"}
	}
	applied, imagined := action(time.Minute, "cpu", model.OutcomeApplied, "the action"), action(time.Minute, "cpu", model.OutcomeDryRun, "the action")
	for _, test := range []struct {
		name      string
		policy    scaler.Policy
		diagnosis *scaler.Diagnosis
		action    model.Action
		waiting   string
		cause     model.Cause
		reason    string
	}{
		{"present trouble wins", "", window("memory", -1), applied, "the traces", "memory", "the window"},
		{"a change explains the calm after it", "", window("none", 0.5), applied, "", "cpu", "the action"},
		{"but not a miss with no shortage", "", window("none", -1), applied, "", "none", "SLO"},
		{"one that was only imagined does not", "", window("none", 0.5), imagined, "", "none", "inside its SLO"},
		{"unless nothing is measured", "", &scaler.Diagnosis{Cause: "none"}, imagined, "", "cpu", "the action"},
		{"or memory is filling up", "", window("none", 0.5), action(time.Second, "memory", model.OutcomeDryRun, "the action"), "", "memory", "the action"},
		{"a recovery outdates late traces", "", window("none", 0.5), model.Action{}, "the traces", "none", "inside its SLO"},
		{"a near miss does not", "", window("none", 0.1), model.Action{}, "the traces", "downstream", "the traces"},
		{"the paper goes by predictions alone", scaler.Paper, &scaler.Diagnosis{Prediction: &scaler.Prediction{}}, applied, "the traces", "none", "no miss is predicted"},
		{"once it has any", scaler.Paper, window("none", 0.5), applied, "", "cpu", "the action"},
	} {
		e := healthy()
		e.Scaler, e.Actions, e.Waiting = scaler.Standing{Policy: test.policy, Diagnosis: test.diagnosis}, []model.Action{test.action}, test.waiting
		if got := Judge(now, e); got.Cause != test.cause || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: got %+v", test.name, got)
		}
	}
}

func TestADryRunBlamesMemoryForAsLongAsItIsFilling(t *testing.T) {
	e := healthy()
	e.Scaler.Diagnosis = &scaler.Diagnosis{Time: now, Slack: model.Some(0.5), Cause: model.CauseNone}
	e.Actions, e.Containers[0].Limits.Memory = []model.Action{action(time.Minute, "memory", model.OutcomeDryRun, "")}, model.LimitOf(100*model.MiB)
	for held, want := range map[model.Bytes]model.Cause{85: model.CauseMemory, 40: model.CauseNone} {
		e.Containers[0].Usage = model.Some(model.Usage{Unreclaimable: held * model.MiB})
		if got := Judge(now, e); got.Cause != want {
			t.Errorf("holding %d MiB of 100: got %+v", held, got)
		}
	}
}
