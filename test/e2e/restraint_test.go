package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestUnlabelledContainersAreNeverWrittenTo(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	plain := h.serve("plain", "--cpus=0.1 --memory=64m")
	optedOut := h.run("opted-out", strings.Replace(everyKnob, "enable=true", "enable=false", 1), "idle")
	notOptedIn := h.run("not-opted-in", strings.Replace(everyKnob, "enable=true", "", 1), "idle")
	managed := h.run("managed", everyKnob, "idle")
	plain.get("/hold?mib=48")
	plain.get("/spin?threads=1")
	before := optedOut.settings()
	forbidden, allowed := watchWrites(plain, optedOut, notOptedIn), watchWrites(managed)

	d := h.up()
	managed.fullyManaged()
	if entry := d.reports(plain, "is throttled", has(model.ProblemThrottled)); entry.Managed {
		t.Errorf("status shows %+v as managed", entry)
	}
	d.ticks()
	h.must(optedOut.isAsItWas(before))
	if _, err := os.Stat(h.journalFile(plain)); err == nil {
		t.Error("an unlabelled container is in the journal")
	}
	d.stop(syscall.SIGTERM)
	h.trimtab("restore", "--state-dir", h.stateDir)
	if forbidden() > 0 || allowed() == 0 {
		t.Errorf("%d writes to unlabelled containers, and %d to the labelled one", forbidden(), allowed())
	}
}

func TestDryRunDecidesAndWritesNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	writes := watchWrites(f.containers...)
	d := h.up("--dry-run")
	for _, knob := range []model.Knob{model.KnobCPU, model.KnobMemory, model.KnobWeight, model.KnobEgress} {
		if action := d.decided(f.containers[0], knob, model.RuleLabel); action.Outcome != model.OutcomeDryRun {
			t.Errorf("a dry run recorded %+v", action)
		}
	}
	h.must(f.restored())
	d.stop(syscall.SIGTERM)
	if n := writes(); n > 0 {
		t.Errorf("a dry run made %d writes", n)
	}
}

func TestWithoutRootItWatchesAndSaysSo(t *testing.T) {
	t.Parallel()
	const nobody = 65534
	h := newHost(t)
	f := h.fleet(1)
	writes := watchWrites(f.containers...)

	// The checkout and the test's own directory may be closed to other users.
	home, err := os.MkdirTemp("/tmp", "trimtab-user-")
	h.must(err)
	t.Cleanup(func() { os.RemoveAll(home) })
	h.must(os.Chown(home, nobody, nobody))
	binary := filepath.Join(home, "trimtab")
	h.must(h.Command(t.Context(), "install", h.binary, binary).Run())
	up := []string{"up", "--state-dir", filepath.Join(home, "state")}

	d := h.launch(h.CommandAs(context.Background(), nobody, binary, up...)).ready()
	entry := d.reports(f.containers[0], "is sampled", sampled)
	if entry.Managed || entry.CPU.Limit.Or(0) != 0.2 || d.status().Nodes[0].Mode != model.ModeWatch {
		t.Errorf("status shows %+v", d.status())
	}
	h.must(mentions(d.hostProblem(model.ProblemCannotEnforce), "root"))
	h.must(mentions(d.hostProblem(model.ProblemPackets), "root"))
	d.logs("enforce")
	d.stop(syscall.SIGTERM)
	if n := writes(); n > 0 {
		t.Errorf("%d writes were made", n)
	}

	h.must(os.Chown(strings.TrimPrefix(h.Host(), "unix://"), 0, 0))
	refused := h.Command(t.Context(), "setpriv", append([]string{"--reuid=65534", "--regid=65534", "--clear-groups", binary}, up...)...)
	h.must(mentions(h.finish(refused).stderr, "permission denied", "docker group"))
}

func TestSecondAgentIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	d := h.up()
	f.fullyManaged()
	for _, stateDir := range []string{h.stateDir, t.TempDir()} {
		r := h.try("up", "--state-dir", stateDir, "--listen", "127.0.0.1:7390")
		if r.status != 1 || mentions(r.stderr, "another") != nil {
			t.Errorf("a second agent in %s: %+v", stateDir, r)
		}
	}
	f.fullyManaged()
	d.stop(syscall.SIGTERM)
	h.must(f.restored())
}

func TestPauseFreezesAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.serve("web", small+" enable=true class=gold")
	other := h.serve("other", small+" enable=true")
	original := web.settings()
	paused := func(s api.Container) bool { return s.Paused }
	grown := func(l model.Limits) bool { return l.Memory.Or(0) > 128*model.MiB }
	d := h.up()
	d.decided(web, model.KnobWeight, model.RuleLabel)

	h.trimtab("pause", "web", "--state-dir", h.stateDir)
	d.reports(web, "is paused", paused)
	frozen, writes := web.settings(), watchWrites(web)
	d.kill()
	d = h.up()
	web.get("/hold?mib=105")
	other.get("/hold?mib=105")
	other.reaches("still grows", grown)
	d.reports(web, "is still paused", paused)
	d.ticks()
	if n := writes(); n > 0 || frozen == original {
		t.Errorf("%d writes to a container paused at %+v", n, frozen)
	}
	h.trimtab("resume", "web", "--state-dir", h.stateDir)
	web.reaches("grows once resumed", grown)
}

func TestPauseWithRestore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	f := h.fleet(1)
	web := f.containers[0]
	// A pause that was set with no daemon holds from the first tick.
	h.must(os.Mkdir(h.stateDir, 0o700))
	h.trimtab("pause", "--state-dir", h.stateDir)
	writes := watchWrites(web)
	d := h.up()
	d.reports(web, "is paused", func(s api.Container) bool { return s.Paused && sampled(s) })
	if n := writes(); n > 0 {
		t.Errorf("%d writes while paused", n)
	}
	h.trimtab("resume", "--state-dir", h.stateDir)
	f.fullyManaged()

	h.trimtab("pause", "--restore", "--state-dir", h.stateDir)
	h.eventually("the limits are back", func() error { return web.isAsItWas(f.originals[0]) })
	h.trimtab("pause", "--restore", "--for", "1s", "--state-dir", h.stateDir)
	f.fullyManaged()
}
