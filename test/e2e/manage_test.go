package e2e

import (
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestManageNeedsNoRestartAndOutlivesOne(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = "--cpus=0.2 --memory=64m cpu.max=0.5"
	web, own := h.run("web", setup, "idle"), h.run("own", "--cpus=0.2 enable=true cpu.min=0.3", "idle")
	want := web.settings()
	d := h.up()
	d.reports(web, "is sampled", sampled)
	order := func(args ...string) result { return h.try(append(args, "--state-dir", h.stateDir)...) }
	// On a busy machine an agent may take longer to confirm than a command waits. The same order again changes nothing.
	confirmed := func(says string, args ...string) {
		t.Helper()
		h.eventually(args[0]+" is confirmed", func() error { return mentions(order(args...).output(), says) })
	}
	quota := func(cores model.Cores) func(model.Limits) bool {
		return func(l model.Limits) bool { return l.CPU.Or(0) == cores }
	}
	process := func() string { return h.docker("inspect", "--format", "{{.State.Pid}} {{.State.StartedAt}}", "web") }

	before := process()
	h.must(mentions(order("manage", "web", "cpu.min=0.6").stderr, "above trimtab.cpu.max"))
	confirmed("Managing web", "manage", "web", "cpu.min=0.4", "trimtab.class=gold")
	web.reaches("is at its new floor", quota(0.4))
	h.must(unless(process() == before, process()))
	h.must(mentions(h.trimtab("status"), "manage       class=gold cpu.min=0.4 enable=true", "container    cpu.max=0.5"))
	h.must(mentions(h.trimtab("history", "web"), "manage: set trimtab.class=gold, trimtab.cpu.min=0.4"))

	h.docker("rm", "--force", "web")
	web = h.run("web", setup, "idle")
	web.reaches("is at its floor after a redeploy", quota(0.4))

	d.ticks()
	d.kill()
	d = h.up()
	d.reports(web, "is managed after a crash", func(s api.Container) bool { return s.Managed && s.Class == model.Gold })
	d.ticks()
	for _, a := range ask[api.History](d, api.PathHistory).Actions {
		h.must(unless(a.Rule != model.RuleRestore, a))
	}
	d.stop(syscall.SIGTERM)
	h.must(web.isAsItWas(want))
	d = h.up()
	web.reaches("is at its floor after a restart", quota(0.4))

	order("manage", "web", "--unset", "class")
	d.reports(web, "has lost one label", func(s api.Container) bool { return s.Managed && s.Class == model.Silver })
	confirmed("web is not managed", "unmanage", "web")
	h.must(web.isAsItWas(want))

	own.reaches("follows its own labels", quota(0.3))
	confirmed("own is not managed", "unmanage", "own")
	h.must(unless(quota(0.2)(own.limits()), own.limits()))
	order("manage", "own", "--unset", "enable")
	own.reaches("follows its own labels again", quota(0.3))
	h.must(unless(len(d.status().Labels) == 0, d.status().Labels))
}
