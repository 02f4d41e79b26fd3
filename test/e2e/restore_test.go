package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
)

// fleet is some containers of everyKnob, with their settings before Trimtab.
type fleet struct {
	containers []*container
	originals  []settings
}

func (h *host) fleet(size int) (f fleet) {
	h.t.Helper()
	for i := range size {
		c := h.run(fmt.Sprint("web", i), everyKnob, "idle")
		f.containers, f.originals = append(f.containers, c), append(f.originals, c.settings())
	}
	return f
}

func (f fleet) fullyManaged() {
	for _, c := range f.containers {
		c.h.t.Helper()
		c.fullyManaged()
	}
}

func (f fleet) restored() error {
	for i, c := range f.containers {
		if err := c.isAsItWas(f.originals[i]); err != nil {
			return err
		}
	}
	return f.containers[0].h.journalIsEmpty()
}

func TestStoppingRestoresEverything(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	// Limits that were absent must be absent again, and an unusual period must survive.
	bare := h.run("bare", "enable=true class=batch cpu.max=0.5 memory.max=96m", "idle")
	odd := h.run("odd", "--cpu-period=50000 --cpu-quota=10000 --cpu-shares=300 --memory=64m --memory-swap=-1 enable=true class=bronze cpu.min=0.5 memory.min=96m", "idle")
	bareBefore, oddBefore := bare.settings(), odd.settings()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		d := h.up()
		f.fullyManaged()
		for _, c := range []*container{bare, odd} {
			c.reaches("follows its labels", func(l model.Limits) bool { return l.CPU.Or(0) == 0.5 && l.Memory.Or(0) == 96*model.MiB })
		}
		d.stop(signal)
		h.must(f.restored())
		h.must(bare.isAsItWas(bareBefore))
		h.must(odd.isAsItWas(oddBefore))
	}
}

func TestRestoreAfterAKillAtAnyMoment(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(3)
	writes := watchWrites(f.containers...)
	random := rand.New(rand.NewPCG(2, 7))
	// Moments are counted in writes, which keeps them among the writes on a
	// machine of any speed. Each container takes at least four.
	awaitWrites := func(target int) {
		for deadline := time.Now().Add(patience); writes() < target; time.Sleep(100 * time.Microsecond) {
			if time.Now().After(deadline) {
				t.Fatalf("only %d writes of %d were made", writes(), target)
			}
		}
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
	}
	for round := range 16 {
		from := writes()
		d := h.launch(h.upCommand())
		if whileRestoring := round%3 == 2; whileRestoring {
			f.fullyManaged()
			from = writes()
			h.must(d.cmd.Process.Signal(syscall.SIGTERM))
		}
		awaitWrites(from + 1 + random.IntN(10))
		d.kill()
		if round == 0 { // as a kill in a container's first write leaves it
			h.must(os.WriteFile(filepath.Join(h.stateDir, "journal", "half.json.tmp"), nil, 0o600))
		}
		h.trimtab("restore", "--state-dir", h.stateDir)
		if err := f.restored(); err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
	}
}

func TestRestoreDryRunAndRefusal(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	d := h.up()
	f.fullyManaged()
	d.recordedGrowth()
	if r := h.try("restore", "--state-dir", h.stateDir); r.status != 1 {
		t.Errorf("restore beside a running agent: %+v", r)
	}
	d.kill()

	writes := watchWrites(f.containers...)
	h.must(mentions(h.trimtab("restore", "--state-dir", h.stateDir, "--dry-run"), "web0"))
	if n := writes(); n > 0 || h.journalIsEmpty() == nil {
		t.Errorf("a dry run made %d writes, or emptied the journal", n)
	}
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(f.restored())
}

func TestNextAgentAdoptsWithNoDip(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	web := f.containers[0]
	d := h.up()
	f.fullyManaged()
	d.ticks()
	d.recordedGrowth()
	managed, writes := web.settings(), watchWrites(web)
	for _, end := range []func(){func() { d.stop(syscall.SIGUSR1) }, func() { d.kill() }} {
		end()
		h.must(web.isAsItWas(managed))
		d = h.up()
		d.reports(web, "is sampled", sampled)
		d.ticks()
		h.must(web.isAsItWas(managed))
	}
	if n := writes(); n > 0 {
		t.Errorf("changing agents took %d writes, want none", n)
	}
	// The third agent restores what the first one found.
	d.stop(syscall.SIGTERM)
	h.must(f.restored())
}

func TestRestoreLeavesANewRunAlone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(2)
	d := h.up()
	f.fullyManaged()
	d.kill()
	h.docker("rm", "--force", "web1")
	h.docker("update", "--cpus=0.3", "web0")
	next := f.containers[0].restart()
	declared := next.settings()
	declared.Memory = f.originals[0].Memory // Docker may have started it with the grown limit
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(next.isAsItWas(declared))
	h.must(h.journalIsEmpty())
}

func TestCorruptJournalEntryIsNamedAndRebuilt(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(2)
	file := h.journalFile(f.containers[0])
	crashAndCorrupt := func() {
		d := h.up()
		f.fullyManaged()
		d.kill()
		whole, err := os.ReadFile(file)
		h.must(err)
		h.must(os.WriteFile(file, whole[:len(whole)/2], 0o600))
	}

	crashAndCorrupt()
	h.must(mentions(h.try("restore", "--wide", "--state-dir", h.stateDir).output(), file))
	for i, c := range f.containers {
		h.must(c.isAsItWas(f.originals[i]))
	}

	crashAndCorrupt()
	d := h.up()
	d.ticks()
	h.must(mentions(d.log(), file))
	f.fullyManaged()
	d.stop(syscall.SIGTERM)
	for i, c := range f.containers {
		h.must(c.isAsItWas(f.originals[i]))
	}
}

func TestALostJournalDoesNotMakeTrimtabsLimitsTheOriginals(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	c := h.run("job", "--cpus=0.2 --memory=64m enable=true class=batch cpu.min=0.5 memory.min=96m", "idle")
	original := c.settings()
	d := h.up()
	c.reaches("follows its labels", func(l model.Limits) bool {
		return l.CPU.Or(0) == 0.5 && l.Memory.Or(0) == 96*model.MiB && l.Weight.Idle
	})
	d.kill()
	h.must(os.RemoveAll(h.stateDir))

	d = h.up()
	h.eventually("the log says so", func() error { return mentions(d.log(), "is in no journal") })
	d.stop(syscall.SIGTERM)
	h.must(c.isAsItWas(original))
}

func TestRestoreWorksBesideADryRun(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	d := h.up()
	f.fullyManaged()
	d.kill()
	h.up("--dry-run")
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(f.restored())
}

func TestAnUpdateWhileNoAgentRanOutlastsARestore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	d, web := h.up(), f.containers[0]
	f.fullyManaged()
	d.kill()
	h.docker("update", "--cpus=0.3", web.Name)
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.up().reports(web, "is pinned", func(c api.Container) bool { return slices.Equal(c.Pinned, []model.Knob{model.KnobCPU}) })
	if got := web.limits().CPU; got.Or(0) != 0.3 {
		t.Errorf("the quota is %v, not the operator's", got)
	}
}
