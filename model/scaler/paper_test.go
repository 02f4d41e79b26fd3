package scaler

import (
	"fmt"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
)

// In the paper a negative value pushes towards a violation, so the signs are turned.
func TestThePapersExamplePicksCPU(t *testing.T) {
	var p diagnose.Prediction
	for i, shap := range [paperFeatures]float64{0.13, -0.71, 2.56, 1.81, -0.99, 0.38} {
		p.Contributions = append(p.Contributions, diagnose.Contribution{Cause: features[i].cause, SHAP: shap})
	}
	if paperCause(&p) != model.CauseCPU || paperReason(&p) != "the model gives a miss a chance of 0%, with CPU at +1.98 and memory at +1.20" {
		t.Errorf("got %v: %s", paperCause(&p), paperReason(&p))
	}
}

func TestThePapersPoliciesTakeFixedStepsOnPredictionsAlone(t *testing.T) {
	for policy, memory := range map[Policy]model.Bytes{Paper: 64 * model.MiB, Both: 128 * model.MiB} {
		s := classroom(t, Config{Policy: policy})
		for i, limit := range []model.Cores{0.25, 0.5} {
			idle := s.add(fmt.Sprint("idle", i), "slo=100ms")
			idle.cpu, idle.Paused, idle.Declared.CPU = 0.05, true, model.LimitOf(limit)
		}
		a := s.add("web") // with no SLO, only a prediction can move it
		a.cpu = 0.3
		if s.run(30 * time.Second); !s.FastLoopOff() || a.quota() != 0.25 {
			t.Fatalf("%s: with no model it has %v", policy, a.quota())
		}
		s.run(3 * time.Minute)
		if p := s.of(a).Diagnosis.Prediction; a.quota() != 0.5 || a.limit() != memory || len(p.Contributions) != paperFeatures {
			t.Fatalf("%s: it has %v and %v after %v", policy, a.quota(), a.limit(), s.events)
		}
		if s.run(10 * time.Minute); a.quota() != 0.5 || a.limit() != 64*model.MiB {
			t.Errorf("%s: using over half its CPU and little memory, it has %v and %v", policy, a.quota(), a.limit())
		}
		a.cpu = 0.05
		if s.run(30 * time.Minute); a.quota() != 0.25 {
			t.Errorf("%s: nearly idle, it has %v", policy, a.quota())
		}
	}
}
