package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// No disk can meet the service's SLO, so the test does not depend on how much this one slows down beside the job.
func TestBatchWorkIsBlamedAndCappedForADisk(t *testing.T) {
	h := newHost(t)
	dir, err := testbed.DiskDir()
	h.must(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	file := filepath.Join(dir, "data")
	h.must(testbed.ColdFile(file, 32*model.MiB))
	device, err := testbed.DeviceOf(file)
	h.must(err)
	mount := " --volume=" + file + ":/data:ro"

	web := h.run("web", "enable=true slo=1ms"+mount, "lookup", "--reads=64").answering()
	job := h.run("job", "enable=true class=batch --network=none"+mount, "scan", "--for=3m", "--threads=4")
	h.must(job.CapDisk(device, 500*model.MiB))
	limits := func() string { text, err := job.DiskLimits(); h.must(err); return text }
	declared := limits()
	capped := func() error { return unless(limits() != declared, declared) }
	restored := func() error { now := limits(); return unless(now == declared, now) }

	d := h.up()
	h.trimtab("pause", "job", "--state-dir", h.stateDir)
	ctx, stop := context.WithCancel(t.Context())
	var client sync.WaitGroup
	defer func() { stop(); client.Wait() }()
	client.Go(func() {
		for load.Sleep(ctx, 100*time.Millisecond) == nil {
			_ = web.try("/") // if requests fail, nothing below comes true
		}
	})
	h.eventually("the job is blamed", func() error {
		e := report[api.Explanation](d, "explain", "web")
		return unless(e.Cause == model.CauseDisk && e.Culprit == "job", e.Reason)
	})
	h.must(restored())

	h.trimtab("resume", "--state-dir", h.stateDir)
	d.reports(job, "is capped", func(c api.Container) bool { return c.Disk != nil && c.Disk.Capped })
	if a := d.decided(job, model.KnobDisk, model.RuleCap); !strings.Contains(a.Summary, "web") {
		t.Errorf("the reason is %q", a.Summary)
	}
	h.trimtab("pause", "job", "--state-dir", h.stateDir)
	h.eventually("a pause lifts the cap", restored)
	d.stop(syscall.SIGTERM)

	// A new agent has no memory of a cap that did not help.
	d = h.up()
	h.trimtab("resume", "--state-dir", h.stateDir)
	h.eventually("the job is capped", capped)
	d.kill()
	d = h.up()
	h.eventually("the job is capped under the next agent", capped)
	d.stop(syscall.SIGTERM)
	h.must(restored())
	h.must(h.journalIsEmpty())
}
