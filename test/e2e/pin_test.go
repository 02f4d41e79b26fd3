package e2e

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"trimtab/internal/api"
	"trimtab/model"
)

func TestPinHoldsUntilItIsLifted(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const setup = "--cpus=0.2 --memory=64m enable=true cpu.min=0.3"
	web := h.run("web", setup, "idle")
	d := h.up()
	d.reports(web, "is sampled", sampled)
	order := func(args ...string) result { return h.try(append(args, "--state-dir", h.stateDir)...) }

	h.must(mentions(order("pin", "web", "--cpus=0.9").stderr, "above its ceiling of 0.80", "trimtab.cpu.max"))
	h.must(mentions(order("pin", "web", "--cpus=0.7", "--memory=100m").stdout, "Pinned web at cpu 0.70 and memory 100 MiB"))
	held := func(l model.Limits) bool { return l.CPU.Or(0) == 0.7 && l.Memory.Or(0) == 100*model.MiB }
	web.reaches("is at its pin", held)
	d.decided(web, model.KnobCPU, model.RulePin)
	h.must(mentions(h.trimtab("status"), "pinned cpu,memory", "trimtab unpin web"))

	d.kill()
	h.docker("rm", "--force", "web")
	web = h.run("web", setup, "idle")
	want := web.settings()
	d = h.up()
	web.reaches("is at its pin after a crash and a redeploy", held)

	// Whichever of the two ways to pin came last, wins.
	h.docker("update", "--cpus=0.25", "web")
	want.CPU = model.LimitOf[model.Cores](0.25)
	d.reports(web, "has been updated", declares(0.25))
	d.ticks()
	web.reaches("has the update's CPU", func(l model.Limits) bool { return l.CPU == want.CPU })
	order("pin", "web", "--cpus=0.7")
	web.reaches("is back at its pin", held)

	h.docker("update", "--cpus=0.21", "web")
	want.CPU = model.LimitOf[model.Cores](0.21)
	d.reports(web, "has been updated again", declares(0.21))
	h.must(mentions(order("unpin", "web").stdout, "Unpinned memory and cpu of web"))
	d.reports(web, "has no pin", pinned())
	web.reaches("follows its labels again", func(l model.Limits) bool { return l.CPU.Or(0) >= 0.3 })

	// An unpin spares an update that follows it at once.
	h.docker("update", "--cpus=0.22", "web")
	d.reports(web, "is pinned again", pinned(model.KnobCPU))
	status, body, err := h.request(http.MethodPost, apiURL+api.PathUnpin, strings.NewReader(`{"service": "web"}`), h.asAdmin())
	h.must(errors.Join(err, unless(status == http.StatusOK, body)))
	h.docker("update", "--cpus=0.23", "web")
	want.CPU = model.LimitOf[model.Cores](0.23)
	d.reports(web, "has the later update", declares(0.23))
	d.ticks()
	d.reports(web, "is still pinned", pinned(model.KnobCPU))
	order("unpin", "web")

	d.stop(syscall.SIGTERM)
	h.must(web.isAsItWas(want))
	d = h.up()
	d.ticks()
	d.reports(web, "has no pin after a restart", pinned())
	h.must(unless(len(d.status().Pins) == 0, d.status().Pins))
}

func (h *host) asAdmin() http.Header {
	token, err := api.ReadToken(filepath.Join(h.stateDir, api.AdminTokenFile))
	h.must(err)
	return http.Header{"Authorization": {"Bearer " + token}}
}

func declares(cpu model.Cores) func(api.Container) bool {
	return func(s api.Container) bool { return s.CPU.Declared.Or(0) == cpu }
}
