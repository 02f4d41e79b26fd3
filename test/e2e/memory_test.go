package e2e

import (
	"regexp"
	"syscall"
	"testing"

	"trimtab/model"
)

// Swap would hide a limit that is too low.
const small = "--memory=128m --memory-swap=128m"

func (c *container) awaitOOMKill() {
	c.h.t.Helper()
	// Not OOMKilled, which the engine sets only if the event beats the exit.
	c.h.eventually(c.Name+" is killed", func() error {
		return mentions(c.h.docker("inspect", "--format={{.State.Status}} {{.State.ExitCode}}", c.Name), "exited 137")
	})
}

func memoryGrowsAheadOfARamp(t *testing.T) {
	h := newHost(t)
	d := h.up()
	twin := h.serve("twin", small)
	if twin.try("/hold?mib=400&rate=100") == nil {
		t.Fatal("the ramp does not kill an unmanaged container")
	}
	twin.awaitOOMKill()

	web := h.serve("web", small+" enable=true memory.max=1g")
	d.reports(web, "is sampled", sampled)
	web.get("/hold?mib=400&rate=100")
	if limit := web.limits().Memory.Or(0); limit < 400*model.MiB || limit > model.GiB {
		t.Errorf("it holds 400 MiB under a limit of %v", limit)
	}
	d.decided(web, model.KnobMemory, model.RuleGrow)
}

func leakDiesAtItsCeilingAlone(t *testing.T) {
	h := newHost(t)
	leaker, neighbour := h.serve("leaker", small+" enable=true"), h.serve("neighbour", small+" enable=true")
	neighbour.get("/hold?mib=64")
	d := h.up()
	d.reports(leaker, "is sampled", sampled)

	leaker.get("/hold?mib=220&rate=50")
	d.reports(leaker, "is at its ceiling", has(model.ProblemMemoryCeiling))
	if limit := leaker.limits().Memory; limit.Or(0) != 256*model.MiB {
		t.Errorf("the limit is %v, want twice the declared one", limit)
	}
	if leaker.try("/hold?mib=300&rate=50") == nil {
		t.Fatal("the leak went past its ceiling")
	}
	leaker.awaitOOMKill()
	neighbour.get("/healthz")
	if held := neighbour.kernel().Memory; held < 64*model.MiB {
		t.Errorf("the neighbour holds only %v", held)
	}
}

func outgrownMemoryStays(t *testing.T) {
	h := newHost(t)
	web := h.serve("web", small+" --cpus=1 enable=true class=gold memory.max=512m")
	original := web.settings()
	d := h.up()
	d.reports(web, "is sampled", sampled)
	web.get("/hold?mib=200&rate=50")

	d.stop(syscall.SIGTERM)
	left := web.limits()
	if left.Memory.Or(0) < 200*model.MiB || left.With(model.KnobMemory, original.Limits) != original.Limits {
		t.Errorf("got %+v; want the grown memory, and otherwise %+v", left, original)
	}
	needs := regexp.MustCompile(`needs \d+ MiB, declares 128 MiB`)
	for source, text := range map[string]string{
		"the log":           d.log(),
		"restore --dry-run": h.try("restore", "--state-dir", h.stateDir, "--dry-run").output(),
		"restore":           h.try("restore", "--state-dir", h.stateDir).output(),
	} {
		if !needs.MatchString(text) {
			t.Errorf("%s does not say %q: %s", source, needs, text)
		}
	}

	// The journal has kept the original for when it fits again.
	web.get("/hold?mib=0")
	h.trimtab("restore", "--state-dir", h.stateDir)
	h.must(web.isAsItWas(original))
	h.must(h.journalIsEmpty())
}

func TestRedeployKeepsWhatWasLearned(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = small + " enable=true --label=com.docker.compose.project=shop --label=com.docker.compose.service=web"
	old := h.serve("shop-web-1", setup)
	old.get("/hold?mib=105")
	grown := func(l model.Limits) bool { return l.Memory.Or(0) > 150*model.MiB }
	d := h.up()
	old.reaches("has grown", grown)
	h.docker("rm", "--force", old.Name)
	h.run("shop-web-2", setup, "idle").reaches("starts with room for its service's peak", grown)

	d.stop(syscall.SIGTERM)
	h.up()
	h.run("shop-web-3", setup, "idle").reaches("does so under the next agent too", grown)
}
