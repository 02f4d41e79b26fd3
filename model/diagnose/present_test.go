package diagnose

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestTheLatestWindowAgainstOlderEvidence(t *testing.T) {
	window := func(cause model.Cause, slack float64) *Diagnosis {
		return &Diagnosis{Time: now.Add(-3 * time.Second), Trouble: slack < 0, Slack: model.Some(slack), Cause: cause, Reason: "the window"}
	}
	applied, imagined := action(5*time.Second, "cpu", model.OutcomeApplied, "the action"), action(5*time.Second, "cpu", model.OutcomeDryRun, "the action")
	for _, test := range []struct {
		name      string
		predicts  bool
		diagnosis *Diagnosis
		action    model.Action
		waiting   string
		cause     model.Cause
		reason    string
	}{
		{"present trouble wins", false, window("memory", -1), applied, "the traces", "memory", "the window"},
		{"a calm window outdates a raise", false, window("none", 0.5), applied, "", "none", "last raised 5 s ago"},
		{"also where nothing is measured", false, &Diagnosis{Time: now, Cause: "none"}, applied, "", "none", "last raised"},
		{"and one that was only imagined", false, window("none", 0.5), imagined, "", "none", "inside its SLO"},
		{"no raise explains a miss with no shortage", false, window("none", -1), action(0, "cpu", model.OutcomeApplied, ""), "", "none", "SLO"},
		{"a raise of CPU since the window is no proof of harm", false, window("none", 0.5), action(time.Second, "cpu", model.OutcomeApplied, ""), "", "none", "last raised 1 s ago"},
		{"a raise of memory is the latest news", false, window("none", 0.5), action(time.Second, "memory", model.OutcomeApplied, "the action"), "", "memory", "the action"},
		{"a recovery outdates late traces", false, window("none", 0.5), model.Action{}, "the traces", "none", "inside its SLO"},
		{"a near miss does not", false, window("none", 0.1), model.Action{}, "the traces", "downstream", "the traces"},
		{"the paper goes by predictions alone", true, &Diagnosis{Prediction: &Prediction{}}, applied, "the traces", "none", "no miss is predicted"},
		{"once it has any", true, window("none", 0.5), action(0, "memory", model.OutcomeApplied, "the action"), "", "memory", "the action"},
	} {
		e := healthy()
		e.Predicts, e.Diagnosis, e.Actions, e.Waiting = test.predicts, test.diagnosis, []model.Action{test.action}, test.waiting
		if got := Explain(now, e); got.Cause != test.cause || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: got %+v", test.name, got)
		}
	}
}

func TestACalleeIsJudgedByThoseWhoWaitOnIt(t *testing.T) {
	calm, starved := &Diagnosis{Time: now.Add(-time.Second), Cause: "none"}, &Diagnosis{Time: now, Trouble: true, Cause: "disk", Reason: "the window"}
	holds, misses := &Diagnosis{Slack: model.Some(0.2), Cause: "none"}, &Diagnosis{Slack: model.Some(-1.0), Trouble: true, Cause: "memory"}
	for name, test := range map[string]struct {
		own     *Diagnosis
		callers []*Diagnosis
		want    model.Cause
	}{
		"a raise, and nobody to judge by":         {calm, nil, "cpu"},
		"a raise, and a caller with no window":    {calm, []*Diagnosis{nil}, "cpu"},
		"a raise, and the SLO holds":              {calm, []*Diagnosis{holds}, "none"},
		"a raise for a caller that is short":      {calm, []*Diagnosis{misses}, "none"},
		"a shortage, and nobody to judge by":      {starved, nil, "disk"},
		"a shortage, and the SLO holds":           {starved, []*Diagnosis{holds}, "none"},
		"a shortage, and one SLO of two is lost":  {starved, []*Diagnosis{holds, misses}, "disk"},
		"a shortage, and one SLO is not measured": {starved, []*Diagnosis{holds, {Cause: "none"}}, "disk"},
	} {
		e := healthy()
		e.SLO, e.Diagnosis, e.Callers = model.Optional[model.SLO]{}, test.own, test.callers
		e.Actions = []model.Action{action(0, "cpu", model.OutcomeDryRun, "the action")}
		if got := Explain(now, e); got.Cause != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// A caller's slack is zero if its window is over the SLO by no more than chance. Its last 30 s may then be a plain miss.
func TestACalleeNeverSaysThatAnInconclusiveCallerIsInsideItsSLO(t *testing.T) {
	for _, cause := range ownCauses {
		e := healthy()
		e.SLO, e.Callers = model.Optional[model.SLO]{}, []*Diagnosis{{Slack: model.Some(0.0), Cause: "none"}}
		e.Diagnosis = &Diagnosis{Time: now, Trouble: true, Cause: cause, Reason: "the window"}
		if got := Explain(now, e); strings.Contains(got.Reason, "inside") || !strings.Contains(got.Reason, "the window") {
			t.Errorf("%s: got %+v", cause, got)
		}
	}
}

func TestADryRunBlamesMemoryForAsLongAsItIsFilling(t *testing.T) {
	e := healthy()
	e.Diagnosis = &Diagnosis{Time: now, Slack: model.Some(0.5), Cause: model.CauseNone}
	e.Actions, e.Containers[0].Limits.Memory = []model.Action{action(time.Minute, "memory", model.OutcomeDryRun, "")}, model.LimitOf(100*model.MiB)
	for held, want := range map[model.Bytes]model.Cause{85: model.CauseMemory, 40: model.CauseNone} {
		e.Containers[0].Usage = model.Some(model.Usage{Unreclaimable: held * model.MiB})
		if got := Explain(now, e); got.Cause != want {
			t.Errorf("holding %d MiB of 100: got %+v", held, got)
		}
	}
}

func TestTheEvidenceShownNeverDeniesTheCause(t *testing.T) {
	causes := []model.Cause{model.CauseCPU, model.CauseMemory, model.CauseNetwork, model.CauseDownstream}
	rapid.Check(t, func(t *rapid.T) {
		ago := func(label string) time.Duration {
			return time.Duration(rapid.IntRange(0, 40).Draw(t, label)) * time.Second
		}
		e, d := healthy(), &Diagnosis{Time: now.Add(-ago("window")), Cause: rapid.SampledFrom(append(causes, model.CauseNone)).Draw(t, "cause")}
		d.Trouble, d.Reason = d.Cause != model.CauseNone, "the window"
		for _, cause := range causes {
			d.Evidence = append(d.Evidence, Finding{Cause: cause, Short: cause == d.Cause})
		}
		raise := action(ago("raise"), rapid.SampledFrom(causes[:2]).Draw(t, "raised"), model.OutcomeApplied, "the action")
		e.Diagnosis, e.Actions, e.Waiting = d, []model.Action{raise}, rapid.SampledFrom([]string{"", "the traces"}).Draw(t, "waiting")
		codes := rapid.SampledFrom([]model.ProblemCode{model.ProblemOOMKill, model.ProblemThrottled, model.ProblemLeak})
		for _, code := range rapid.SliceOfN(codes, 0, 2).Draw(t, "problems") {
			e.Containers[0].Problems, e.SinceKill = append(e.Containers[0].Problems, model.Problem{Code: code, Message: "why"}), model.Some(ago("kill"))
		}

		v := Explain(now, e)
		for i, f := range v.Diagnosis.Evidence {
			if f.Cause == v.Cause && !f.Short || f.Cause != v.Cause && f != d.Evidence[i] {
				t.Fatalf("%s is blamed beside %+v", v.Cause, f)
			}
		}
		if quiet := !d.Trouble && e.Waiting == "" && len(e.Containers[0].Problems) == 0; quiet && d.Time.After(raise.Time) && v.Cause != model.CauseNone {
			t.Fatalf("%+v, after a calm window", v)
		}
	})
}
