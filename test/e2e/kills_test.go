package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/test/testbed"
)

const tiny = "--memory=32m --memory-swap=32m"

// start is run for a container that may be gone before it can be looked up.
func (h *host) start(name, setup string, workload ...string) {
	h.t.Helper()
	h.must(h.LoadImage(h.t.Context()))
	h.docker(slices.Concat([]string{"run", "--detach", "--name", name}, runFlags(setup), []string{testbed.Image}, workload)...)
}

// row waits until the status has a row of that name which passes.
func (d *daemon) row(name, what string, pass func(api.Container) bool) (row api.Container) {
	d.t.Helper()
	d.eventually("status shows that "+name+" "+what, func() error {
		all := d.status().Containers
		if at := slices.IndexFunc(all, func(s api.Container) bool { return s.Name == name }); at >= 0 {
			row = all[at]
			return unless(pass(row), row)
		}
		return unless(false, all)
	})
	return row
}

func (d *daemon) countsKills(service string, want float64) {
	d.t.Helper()
	d.eventually(fmt.Sprintf("%v kills of %s are counted", want, service), func() error {
		got := d.metric("service_oom_kills_total", strconv.Quote(service))
		return unless(got == want, got)
	})
}

func TestAContainerThatDiesAsItStartsIsGivenMore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = tiny + " --restart=always enable=true memory.max=256m"
	restarts := func(name string) float64 {
		n, err := strconv.ParseFloat(h.docker("inspect", "--format={{.RestartCount}}", name), 64)
		h.must(err)
		return n
	}
	h.start("early", setup, "serve", "--hold=48")
	h.eventually("it is in a restart loop", func() error { return unless(restarts("early") > 0, "no restart") })
	d := h.up()
	// On a slow machine, growth can overtake this one's start.
	h.start("web", setup, "serve", "--hold=48")

	for _, name := range []string{"early", "web"} {
		h.eventually(name+" runs", func() error {
			c, err := h.Container(t.Context(), name)
			if err != nil {
				return err
			}
			return (&container{c, h}).try("/healthz")
		})
		t.Logf("%s took %v restarts", name, restarts(name))
		d.row(name, "runs on more than it declares", func(s api.Container) bool {
			return declaresMemory(32*model.MiB)(s) && s.Memory.Limit.Or(0) > 48*model.MiB
		})
	}
	d.countsKills("web", restarts("web"))
	d.row("early", "was killed", has(model.ProblemOOMKill))
	// The reason for the rise is the kill or the growth of the next run, whichever asks for more.
	h.must(mentions(d.log(), "killed for lack of memory", "memory 32 MiB → "))
}

func TestEveryOOMKillIsReported(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// With no agent running, the engine's flag is the only evidence, and it is set only if the event beats the exit.
	before := "before"
	h.eventually("the engine notes a kill", func() error {
		before += "1" // a late event of an earlier attempt must not count for this one
		h.start(before, tiny, "serve", "--hold=48")
		h.docker("wait", before)
		return mentions(h.docker("inspect", "--format={{.State.OOMKilled}}", before), "true")
	})
	d := h.up()

	h.start("removed", tiny+" --rm", "serve", "--hold=48")
	h.start("looping", tiny+" --restart=on-failure:3", "serve", "--hold=48")
	late, parent := h.serve("late", tiny), h.serve("parent", tiny)
	d.reports(late, "is sampled", sampled)
	if late.try("/hold?mib=48") == nil {
		t.Fatal("late was not killed")
	}
	for range 2 {
		_, err := h.Docker(t.Context(), "exec", "parent", "/workload", "serve", "--hold=48")
		h.must(unless(err != nil, "the child was not killed"))
	}
	want := map[string]float64{before: 1, "removed": 1, "looping": 4, "late": 1, "parent": 2}
	reported := func() {
		t.Helper()
		for name, kills := range want {
			d.countsKills(name, kills)
			h.must(mentions(problem(d.row(name, "was killed", has(model.ProblemOOMKill)).Problems, model.ProblemOOMKill), "killed for lack of memory"))
			if cause := report[api.Explanation](d, "explain", name).Cause; cause != model.CauseMemory {
				t.Errorf("the cause for %s is %s", name, cause)
			}
			if advice := report[api.Recommendation](d, "recommend", name).Services[0].Memory; name != "removed" && advice.Limit.Or(0) <= 32*model.MiB {
				t.Errorf("the advice for %s is %+v", name, advice)
			}
		}
	}
	reported()
	d.row("late", "is down", has(model.ProblemDown))
	parent.get("/healthz")

	t.Log("the next agent counts none twice, and knows of those whose containers are gone")
	d.stop(syscall.SIGTERM)
	h.docker("rm", "--force", "late", "parent")
	d = h.up()
	d.ticks()
	d.ticks()
	reported()
}

func TestOnlyAFailureIsAnOutage(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up()
	for _, name := range []string{"stopped", "killed", "removed", "restarted"} {
		h.run(name, "", "idle")
	}
	h.docker("stop", "stopped")
	h.docker("kill", "killed")
	h.docker("rm", "--force", "removed")
	for range 3 {
		h.docker("restart", "-t=0", "restarted")
	}
	h.start("failed", "", "no-such-command")
	h.start("looping", "--restart=always", "no-such-command")

	h.must(mentions(problem(d.row("failed", "is down", has(model.ProblemDown)).Problems, model.ProblemDown), "status 2"))
	d.row("looping", "is in a restart loop", has(model.ProblemRestartLoop))
	d.ticks()
	for _, s := range d.status().Containers {
		if expected := s.Name == "failed" || s.Name == "looping"; !expected && (s.Name != "restarted" || len(s.Problems) > 0) || has(model.ProblemOOMKill)(s) {
			t.Errorf("status has %+v", s)
		}
	}
	h.docker("rm", "failed")
	h.eventually("a removed failure leaves the status", func() error {
		all := d.status().Containers
		return unless(!slices.ContainsFunc(all, func(s api.Container) bool { return s.Name == "failed" }), all)
	})
}
