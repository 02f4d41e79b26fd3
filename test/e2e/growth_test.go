package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

// onRecord is the memory limit that Docker would start the container with.
func (c *container) onRecord() model.Bytes {
	c.h.t.Helper()
	n, err := strconv.ParseInt(c.h.docker("inspect", "--format={{.HostConfig.Memory}}", c.Name), 10, 64)
	c.h.must(err)
	return model.Bytes(n)
}

// growthIsRecorded waits until Docker and the kernel agree on a limit above the declared one, and returns it.
func (c *container) growthIsRecorded(declared model.Bytes) (limit model.Bytes) {
	c.h.t.Helper()
	c.h.eventually("Docker has the grown limit of "+c.Name, func() error {
		limit = c.onRecord()
		return unless(limit > declared && limit == c.limits().Memory.Or(0), limit)
	})
	return limit
}

func (c *container) oomScore() string {
	c.h.t.Helper()
	score, err := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", c.PID))
	c.h.must(err)
	return strings.TrimSpace(string(score))
}

func declaresMemory(limit model.Bytes) func(api.Container) bool {
	return func(s api.Container) bool { return s.Memory.Declared.Or(0) == limit && len(s.Pinned) == 0 }
}

func TestGrowthSurvivesUpdatesAndRestarts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.serve("web", small+" --oom-score-adj=7 --cpu-shares=512 enable=true class=batch memory.max=512m")
	original := web.settings()
	d := h.up()
	d.reports(web, "is sampled", sampled)
	web.get("/hold?mib=105")
	web.growthIsRecorded(128 * model.MiB)
	web.get("/hold?mib=140")
	grown := web.growthIsRecorded(140 * model.MiB)
	h.eventually("it is the OOM killer's first choice", func() error { return mentions(web.oomScore(), "1000") })

	t.Log("an update of something else works, and keeps the limit")
	h.docker("update", "--restart=always", web.Name)
	web.get("/healthz")
	d.ticks()
	d.reports(web, "still declares what it did", declaresMemory(128*model.MiB))

	t.Log("so does a restart with no agent")
	d.kill()
	web = web.restart().answering()
	web.get("/hold?mib=140")
	d = h.up()
	d.reports(web, "still declares what it did", declaresMemory(128*model.MiB))
	if advice := report[api.Recommendation](d, "recommend", "web").Services[0]; advice.Memory.Declared.Or(0) != 128*model.MiB {
		t.Errorf("the advice is %+v", advice)
	}

	t.Log("a stop leaves what is outgrown, and a restore puts it back once it fits")
	d.stop(syscall.SIGTERM)
	if got := web.onRecord(); got < grown || web.oomScore() != "1000" {
		t.Errorf("Docker has %v of %v, and the score is %s", got, grown, web.oomScore())
	}
	web.get("/hold?mib=0")
	h.must(mentions(h.trimtab("restore", "--state-dir", h.stateDir), "declared memory limit of 128 MiB on record again"))
	h.must(web.isAsItWas(original))
	if got := web.onRecord(); got != 128*model.MiB || web.oomScore() != "7" {
		t.Errorf("Docker has %v, and the score is %s", got, web.oomScore())
	}
	h.must(mentions(h.trimtab("restore", "--state-dir", h.stateDir), "Nothing to restore"))
}

func TestTheOperatorsMemoryWinsOverRecordedGrowth(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = "--memory=64m --memory-swap=64m enable=true memory.min=96m"
	other, back, away := h.run("other", setup, "idle"), h.run("back", setup, "idle"), h.run("away", setup, "idle")
	// The operator gives this one the limit that it has grown to, with another swap allowance.
	same := h.run("same", "--memory=64m enable=true memory.min=96m", "idle")
	want := map[*container]model.Bytes{other: 80 * model.MiB, back: 64 * model.MiB, away: 64 * model.MiB, same: 96 * model.MiB}
	update := func(c *container) {
		h.docker("update", fmt.Sprint("--memory=", int64(want[c])), fmt.Sprint("--memory-swap=", int64(want[c])), c.Name)
	}
	d := h.up()
	for c := range want {
		c.growthIsRecorded(64 * model.MiB)
	}
	d.ticks()
	update(other)
	update(same)
	update(back)
	d.reports(back, "is pinned", pinned(model.KnobMemory))
	d.stop(syscall.SIGUSR1)
	update(away)
	d = h.up()
	for c, limit := range want {
		d.reports(c, "is pinned at the operator's limit", func(s api.Container) bool {
			return pinned(model.KnobMemory)(s) && s.Memory.Declared.Or(0) == limit && s.Memory.Limit.Or(0) == limit
		})
	}
	d.stop(syscall.SIGTERM)
	for c, limit := range want {
		if c.onRecord() != limit || c.limits().Memory.Or(0) != limit {
			t.Errorf("%s has %v on record and %v in force, not %v", c.Name, c.onRecord(), c.limits().Memory, limit)
		}
	}
}

func TestDockersRecordGoesBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = "--memory=64m enable=true memory.min=96m"
	web, stopped := h.run("web", setup, "idle"), h.run("stopped", setup, "idle")
	both := func() string {
		return h.docker("inspect", "--format={{.HostConfig.Memory}} {{.HostConfig.MemorySwap}}", "web", "stopped")
	}
	declared := both()
	isBack := func() error { now := both(); return unless(now == declared, now) }
	d := h.up()
	web.growthIsRecorded(64 * model.MiB)
	stopped.growthIsRecorded(64 * model.MiB)
	h.docker("stop", "stopped")

	t.Log("by a pause that restores")
	d.trimtab("pause", "--restore", "--state-dir", h.stateDir)
	h.eventually("Docker has the declared limits", isBack)
	d.trimtab("resume", "--state-dir", h.stateDir)
	web.growthIsRecorded(64 * model.MiB)

	t.Log("from the copy of a corrupt entry, once Docker is back")
	h.must(h.Stop(t.Context()))
	d.stop(syscall.SIGTERM)
	h.must(mentions(d.log(), "Docker keeps a memory limit of 96 MiB on record"))
	h.must(mentions(h.trimtab("restore", "--state-dir", h.stateDir), "Docker keeps a memory limit of 96 MiB on record"))
	h.must(os.WriteFile(filepath.Join(h.stateDir, "growth", web.ID+".json"), []byte("{"), 0o600))
	h.must(h.Start(t.Context()))
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(isBack())
}

// limitParent gives the parent cgroup of a container, and so of all the engine's, a memory limit.
func (c *container) limitParent(limit model.Bytes) {
	c.h.t.Helper()
	file, err := c.CgroupFile("memory.stat")
	c.h.must(err)
	written := 0
	for _, name := range []string{"memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max"} {
		if path := filepath.Join(filepath.Dir(filepath.Dir(file)), name); os.WriteFile(path, fmt.Append(nil, int64(limit)), 0) == nil {
			written++
		}
	}
	c.h.must(unless(written > 0, "no limit file"))
}

func TestNoNeighbourDiesOfGrowth(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const leakSetup = "--memory=64m --memory-swap=64m enable=true memory.max=256m"
	leak, db := h.serve("leak", leakSetup), h.serve("db", "--memory=180m --memory-swap=180m")
	db.limitParent(256 * model.MiB)
	d := h.up()

	t.Log("declared limits that fit are reserved whole")
	leak.get("/hold?mib=53")
	d.reports(leak, "is refused", has(model.ProblemHostMemory))
	if leak.try("/hold?mib=110&rate=50") == nil {
		t.Fatal("the leak took its neighbour's memory")
	}
	db.get("/hold?mib=160")
	db.get("/hold?mib=0")

	t.Log("where they do not fit, a container grows, and is the first to go")
	leak.awaitOOMKill()
	h.docker("rm", "leak")
	h.docker("update", "--memory=300m", "--memory-swap=300m", "db")
	for attempt := 1; ; attempt++ {
		leak = h.serve(fmt.Sprint("leak", attempt), leakSetup)
		leak.get("/hold?mib=53")
		leak.growthIsRecorded(64 * model.MiB)
		leak.get("/hold?mib=70")
		h.eventually("it is the OOM killer's first choice", func() error { return mentions(leak.oomScore(), "1000") })
		err := db.try("/hold?mib=200")
		if leak.awaitOOMKill(); err == nil || attempt == 3 {
			h.must(err)
			break
		}
		// On full CPUs the first victim may be slow to free its memory, and the kernel then kills a second.
		db = h.serve(fmt.Sprint("db", attempt), "--memory=300m --memory-swap=300m")
	}
	d.reports(leak, "was killed", has(model.ProblemOOMKill))
	d.ticks()
	d.reports(db, "was not", func(s api.Container) bool { return sampled(s) && !has(model.ProblemOOMKill)(s) })
}
