package scaler

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/diagnose"
)

func roundTrip[T any](t tb, value T) (again T) {
	t.Helper()
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &again)
	}
	if err != nil {
		t.Fatalf("%+v as JSON: %v", value, err)
	}
	return again
}

// classroom has services that stay starved, and healthy ones at several limits.
func classroom(t tb, config Config) *sim {
	s := newSim(t, config)
	for i, limit := range []model.Cores{0.25, 0.25, 0.35, 0.6} {
		a := s.add(fmt.Sprint("steady", i), "slo=100ms")
		a.cpu, a.Paused, a.Declared.CPU = 0.3, true, model.LimitOf(limit)
	}
	return s
}

// trusting adds services that bear their throttling, which the evidence rule cannot know.
func trusting(t tb) (s *sim, patient []*app) {
	s = classroom(t, Config{})
	for i := range 2 {
		patient = append(patient, s.add(fmt.Sprint("patient", i), "slo=5s"))
		patient[i].cpu, patient[i].Paused = 0.3, true
	}
	s.until("a model is trusted", func() bool { return s.ModelStatus().Trusted })
	return s, patient
}

func TestAModelThatAddsNothingIsNeverTrusted(t *testing.T) {
	s := classroom(t, Config{})
	if summary := s.ModelStatus().Summary; !strings.Contains(summary, "no model is trusted yet") {
		t.Errorf("at first: %s", summary)
	}
	s.run(20 * time.Minute)
	if len(s.events) < 3 || strings.Contains(fmt.Sprint(s.events), "promoted") || s.ModelStatus().Trusted {
		t.Errorf("the events are %v", s.events)
	}
}

func TestAModelIsTrustedOnlyWhileItBeatsTheEvidenceOnLaterWindows(t *testing.T) {
	s, patient := trusting(t)
	c := s.learner.Trusted
	if later := c.Judged.Met + c.Judged.Missed; later < leastToJudge || c.Windows+later > s.ModelStatus().Windows || s.ModelStatus().F1.Or(0) <= s.ModelStatus().EvidenceF1.Or(1) {
		t.Fatalf("of %d windows it learned from %d, and was judged on %+v", s.ModelStatus().Windows, c.Windows, c.Judged)
	}
	for _, a := range patient {
		a.sleep = time.Minute
	}
	s.until("it has lost its trust", func() bool { return !s.ModelStatus().Trusted })
	if summary := s.ModelStatus().Summary; !strings.Contains(summary, "no model is trusted") {
		t.Errorf("the summary is %q", summary)
	}
}

func TestAModelThatCriesWolfIsDroppedWithoutAMiss(t *testing.T) {
	s, _ := trusting(t)
	missed := s.learner.missed[0]
	missed.Violation, s.learner.Trusted.Running = false, Score{}
	if s.learner.observe(slices.Repeat([]trial{{Example: missed}}, leastToJudge)); s.ModelStatus().Trusted {
		t.Errorf("it stays, with %+v", s.learner.Trusted.Running)
	}
}

// The model has only ever seen CPU run short, so it is what SHAP proposes.
func TestNoModelGivesCPUToAServiceThatThrashes(t *testing.T) {
	s, _ := trusting(t)
	proposed := false
	rapid.Check(t, func(t *rapid.T) {
		sub := &diagnose.Subject{Window: diagnose.Window{Objective: model.Some(model.Latency{SLO: model.SLO{Target: 100 * time.Millisecond}}), Resources: diagnose.Resources{
			Quota: model.LimitOf[model.Cores](0.25), CPU: 0.25, Throttled: rapid.SampledFrom([]float64{0.1, 0.5, 1}).Draw(t, "throttled"),
			MemoryLimit: model.LimitOf(64 * model.MiB), Charged: 64 * model.MiB, Refaults: model.Some(1e8),
			MemoryPressure: model.Some(rapid.Float64Range(0, 1).Draw(t, "stall")),
		}}}
		r := diagnose.Round{Cluster: s, Subjects: []*diagnose.Subject{sub}}
		r.Diagnose(s.learner.predictor())
		found := sub.Trouble
		if proposed = proposed || found.Prediction.Margin > 0; found.Cause != model.CauseMemory {
			t.Fatalf("got %v, with %+v", found.Cause, found.Prediction)
		}
	})
	if !proposed {
		t.Error("the model never predicted a miss, so it was never asked")
	}
}

func TestCalmDoesNotFlushMissesFromTheHistory(t *testing.T) {
	s := newSim(t, Config{Policy: Evidence})
	for i := range maxMet + 500 {
		s.learner.observe([]trial{{Example: Example{Time: s.now.Add(time.Duration(i)), Violation: i < 100}}})
	}
	if trust := s.ModelStatus(); trust.Violations != 100 || trust.Windows != maxMet+100 || len(s.changes.Forgotten) != 400 || s.changes.Forgotten[0].Time != s.now.Add(100) {
		t.Errorf("got %+v, with %d forgotten", trust, len(s.changes.Forgotten))
	}
}

func TestAllThatIsStoredReadsBackTheSame(t *testing.T) {
	s, _ := trusting(t)
	a := s.add("web", "slo=100ms")
	a.cpu = 0.3
	s.until("it has a step", func() bool { return s.of(a).Step != nil })
	before, history := s.of(a), fmt.Sprint(s.History())
	s.Scaler = New(s.now, Config{}, roundTrip(t, s.History()), roundTrip(t, s.Baselines()), roundTrip(t, s.learner.Models))
	if before.Diagnosis = nil; !reflect.DeepEqual(s.of(a), before) || fmt.Sprint(s.History()) != history {
		t.Fatalf("%+v came back as %+v", before, s.of(a))
	}
	if s.run(time.Minute); s.outcomes(a) != "helped" {
		t.Errorf("the step that was pending came to %q", s.outcomes(a))
	}
}
