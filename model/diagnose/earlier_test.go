package diagnose

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

func TestAMissKeepsItsCauseBetweenBursts(t *testing.T) {
	objective := model.SLO{Quantile: 0.99, Target: 100 * time.Millisecond}
	for name, test := range map[string]struct {
		observed time.Duration
		latest   Diagnosis
		cause    model.Cause
		quoted   bool
	}{
		"an idle window":              {time.Second, Diagnosis{}, model.CauseCPU, true},
		"a calm window":               {time.Second, Diagnosis{Slack: model.Some(0.5)}, model.CauseNone, true},
		"a slow window has its say":   {time.Second, Diagnosis{Trouble: true, Slack: model.Some(-1.0)}, model.CauseNone, false},
		"the miss is out of the 30 s": {time.Millisecond, Diagnosis{}, model.CauseNone, false},
	} {
		test.latest.Cause = model.CauseNone
		got := Explain(time.Unix(1e9, 0), Evidence{
			Containers: []model.ContainerReport{{Name: "api"}}, Diagnosis: &test.latest,
			Share: model.Some(model.Latency{SLO: objective, Observed: test.observed}),
			Miss:  Explanation{Cause: model.CauseCPU, Culprit: "backup", Reason: "<summary>"},
		})
		if got.Cause != test.cause || strings.Contains(got.Reason, "<summary>") != test.quoted || (got.Culprit == "backup") != (test.cause == model.CauseCPU) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
