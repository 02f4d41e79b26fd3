package scaler

import (
	"strings"
	"testing"
	"time"

	"trimtab/model"
)

func TestDiskAndCulprits(t *testing.T) {
	reads := func(a *app, device model.Device, rate model.Bytes, wait float64) {
		a.Disk = model.DiskUse{Wait: model.Some(wait), Devices: map[model.Device]model.IO{device: {ReadBytes: rate}}}
	}
	onDisk := func(web, hog *app) { reads(web, "8:0", model.MiB, 0.6); reads(hog, "8:0", model.GiB, 1) }
	onCPU := func(web, hog *app) {
		web.cpuWait, hog.cpu, hog.Declared.CPU = 0.6, 7, model.LimitOf[model.Cores](8)
	}
	inside := func(web, _ *app) { web.sleep = 0 }
	type changes = []func(web, hog *app)
	for name, test := range map[string]struct {
		changes         changes
		cause           model.Cause
		culprit, reason string
	}{
		"a neighbour takes the disk": {changes{onDisk}, "disk", "hog", "while hog reads and writes 1 GiB/s"},
		"inside its SLO":             {changes{onDisk, onCPU, inside}, "none", "", "against 100 ms"},
		"a neighbour on another disk": {changes{onDisk, func(_, hog *app) { reads(hog, "8:16", model.GiB, 1) }},
			"disk", "", "waited for disk 60%"},
		"it loads the disk itself": {changes{onDisk, func(web, _ *app) { reads(web, "8:0", 2*model.GiB, 1) }}, "disk", "", "at 2 GiB/s"},
		"its own I/O limit": {changes{onDisk, func(web, _ *app) {
			web.Limits.Disk = model.NewDiskLimits(map[model.Device]model.IO{"8:0": {ReadBytes: model.MiB}})
		}}, "disk", "", "its own limit of read 1 MiB/s on 8:0"},
		"a wait too short to explain it":      {changes{onDisk, func(web, _ *app) { reads(web, "8:0", model.MiB, 0.05) }}, "none", "", "no shortage"},
		"a short wait with few requests":      {changes{onDisk, func(web, _ *app) { web.rate = 1; reads(web, "8:0", model.MiB, 0.15) }}, "disk", "hog", "15%"},
		"rereading from a disk that is taken": {changes{onDisk, func(web, _ *app) { web.memory = model.GiB }}, "disk", "hog", "while hog"},
		"rereading from a disk of its own":    {changes{func(web, _ *app) { web.memory = model.GiB; reads(web, "8:0", model.GiB, 0.9) }}, "memory", "", "full at"},
		"a neighbour takes the CPU":           {changes{onCPU}, "cpu", "hog", "while hog uses 7.00 cores"},
		"its own quota":                       {changes{onCPU, func(web, _ *app) { web.cpu = 0.5 }}, "cpu", "", "throttled"},
		"a neighbour in the idle class":       {changes{onCPU, func(_, hog *app) { hog.Limits.Weight.Idle = true }}, "cpu", "", "waited for a CPU"},
		"a neighbour on other CPUs":           {changes{onCPU, func(web, hog *app) { web.Limits.CPUSet, hog.Limits.CPUSet = "0", "1-7" }}, "cpu", "", "waited for a CPU"},
		"load outside containers":             {changes{onCPU, func(_, hog *app) { hog.cpu = 0.3 }}, "cpu", "", "waited for a CPU"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, Config{})
			web, hog := s.add("web", "slo=100ms"), s.add("hog")
			web.sleep, hog.untraced, hog.Managed = 200*time.Millisecond, true, false
			if test.cause != model.CauseDisk {
				s.mode = model.ModeDryRun
			}
			for _, change := range test.changes {
				change(web, hog)
			}
			before := web.Limits
			s.run(time.Minute)
			if d := s.of(web).Diagnosis; d.Cause != test.cause || d.Culprit != test.culprit || !strings.Contains(d.Reason, test.reason) {
				t.Errorf("got %+v", d)
			}
			if web.Limits != before {
				t.Errorf("its limits went from %+v to %+v", before, web.Limits)
			}
			if d := s.of(hog).Diagnosis; d.Cause != model.CauseNone && test.culprit != "" {
				t.Errorf("the culprit has %+v", d)
			}
		})
	}
}
