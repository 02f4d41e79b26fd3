package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/scaler"
)

// The model has something to add here: some services are throttled all the time and
// still meet their SLO, which the evidence rule takes for a miss. The test needs
// idle CPU to hand out, so it runs alone.
func TestAModelEarnsTrustJoinsInAStepAndSurvivesAKill(t *testing.T) {
	h := newHost(t)
	flags := []string{"--spans", "--window=2s", "--no-fast-loop"}
	d := h.up(flags...)
	start := func(name, setup string) *container {
		c := h.serve(name, "--memory=64m enable=true "+setup, "--work=10ms")
		h.keepCalling(name, "", 120*time.Millisecond, c.fetch("/"))
		return c
	}
	h.trimtab("pause", "--state-dir", h.stateDir)
	target := start("target", "--cpus=0.05 slo=p50=80ms")
	for i := range 2 {
		start(fmt.Sprint("starved", i), "--cpus=0.05 cpu.max=0.05 slo=p50=80ms")
		start(fmt.Sprint("healthy", i), "--cpus=0.14 cpu.max=0.14 slo=p50=80ms")
		start(fmt.Sprint("patient", i), "--cpus=0.05 cpu.max=0.05 slo=p50=2s")
	}
	e := d.explains(target, "is short, with no model to say so", func(e api.Explanation) bool { return e.Cause == model.CauseCPU })
	h.must(mentions(e.Scaler.Model.Summary, "no model is trusted yet"))

	trust := d.explains(target, "has a trusted model", func(e api.Explanation) bool { return e.Scaler.Model.Trusted }).Scaler.Model
	if trust.F1.Or(0) <= trust.EvidenceF1.Or(1) || target.limits().CPU.Or(0) != 0.05 {
		t.Fatalf("trust is %+v, and the paused service has %+v", trust, target.limits())
	}
	h.trimtab("resume", "--state-dir", h.stateDir)
	step := d.explains(target, "was helped by a step", func(e api.Explanation) bool {
		return e.Scaler.Step != nil && e.Scaler.Step.Outcome == scaler.Helped
	}).Scaler.Step
	// Whether the trees also find a size depends on the features that they happened to split on. model/scaler tests that with seeds.
	reason := d.decided(target, model.KnobCPU, model.RuleStep).Reason
	if step.Diagnosis.Prediction == nil || step.Predicted.Known() && !strings.Contains(reason, "the model expects the chance of a miss to fall") {
		t.Errorf("the step is %+v, and its reason %q", step, reason)
	}
	page := h.trimtab("explain", "target")
	t.Log("\n" + page)
	h.must(mentions(page, "trusted: it learned from", "Latest step", "helped: the p50 of target went from", "throttled in", "█"))
	h.must(mentions(h.trimtab("explain", "starved0"), "raise trimtab.cpu.max"))
	if cpu, _ := step.CPU.Get(); step.Memory.Known() || target.limits().CPU.Or(0) < cpu.To || d.metric("scaler_model_trusted") != 1 {
		t.Errorf("the step is %v, and the kernel has %+v", step, target.limits())
	}

	windows, limits := h.trimtab("model", "export"), target.limits()
	// Windows may wait a minute for the store's next write. A pin starts one, and waits for it.
	h.trimtab("pin", "healthy0", "--cpus=0.14", "--state-dir", h.stateDir)
	d.kill()
	d = h.up(flags...)
	if e := d.explain(target); !e.Scaler.Model.Trusted || e.Scaler.Baseline.CPU.Or(0) < limits.CPU.Or(1) || e.Scaler.Step == nil {
		t.Errorf("after a kill, the scaler has %+v", e.Scaler)
	}
	d.ticks()
	if again := h.trimtab("model", "export"); !strings.HasPrefix(again, windows) || target.limits().CPU.Below(limits.CPU) {
		t.Errorf("a kill turned %d bytes of windows into %d, and %+v into %+v", len(windows), len(again), limits, target.limits())
	}

	data, trained := filepath.Join(t.TempDir(), "windows.csv"), filepath.Join(t.TempDir(), "model.json")
	h.must(os.WriteFile(data, []byte(windows), 0o600))
	h.trimtab("model", "train", "--data", data, "--label", "violation", "--ignore", "time,service", "--out", trained)
	h.must(mentions(h.trimtab("model", "explain", "--wide", "--data", data, "--model", trained), "cpu_limit", "throttled"))
}
