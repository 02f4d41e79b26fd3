package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/test/testbed"
)

// incidents waits until the incidents pass, and returns them by service. No service may have two.
func (d *daemon) incidents(what string, pass func(map[string]incident.Incident) bool) (byService map[string]incident.Incident) {
	d.t.Helper()
	d.eventually(what, func() error {
		all := ask[api.Incidents](d, api.PathIncidents).Incidents
		byService = map[string]incident.Incident{}
		for _, i := range all {
			byService[cmp.Or(i.Service, i.Node)] = i
		}
		d.must(unless(len(byService) == len(all), all))
		return unless(pass(byService), all)
	})
	return byService
}

func TestKillsAndCrashesAreIncidentsAndStopsAreNone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	d := h.up("--dry-run")
	for _, name := range []string{"stopped", "killed", "removed", "restarted"} {
		d.reports(h.run(name, "--restart=always", "idle"), "is sampled", sampled)
	}
	h.docker("stop", "stopped")
	h.docker("kill", "killed")
	h.docker("rm", "--force", "removed")
	h.docker("restart", "-t=0", "restarted")
	// The failures come last, so the stops have had their time when those are recorded.
	h.start("hungry", tiny, "serve", "--hold=48")
	h.start("failed", "", "no-such-command")
	h.start("looping", "--restart=always", "no-such-command")

	before := d.incidents("the failures are recorded", func(all map[string]incident.Incident) bool {
		return all["hungry"].Kind == incident.OOMKill && all["failed"].Kind == incident.Down && all["looping"].Kind == incident.RestartLoop
	})
	text := h.trimtab("incidents")
	t.Log("\n" + text)
	h.must(unless(len(before) == 3, before))
	h.must(mentions(text, "hungry: killed for lack of memory, at its limit of 32 MiB", "It exited with status 2", "last exited with status 2", "after a deploy"))

	d.stop(syscall.SIGTERM)
	restarted := time.Now()
	h.up().incidents("the next daemon carries on with them", func(all map[string]incident.Incident) bool {
		for name, i := range all {
			if i.ID != before[name].ID || !i.Open() || i.Seen.Before(restarted) {
				return false
			}
		}
		return len(all) == len(before) && all["hungry"].Impact.Kills == 1
	})
}

// keepRequesting makes a request on every beat until the test ends, and sends no spans.
func (h *host) keepRequesting(beat time.Duration, request call) {
	ctx, stop := context.WithCancel(context.Background())
	var client sync.WaitGroup
	h.t.Cleanup(func() { stop(); client.Wait() })
	client.Go(func() {
		for load.Sleep(ctx, beat) == nil {
			_, _ = request(ctx) // the daemon is to judge the answers
		}
	})
}

// outweighMachine gives the container's whole engine a high weight, so that its only neighbours that count are the test's own.
func (c *container) outweighMachine() {
	for name, weight := range map[string]string{"cpu.shares": "32768", "cpu.weight": "3200"} {
		own, err := c.CgroupFile(name)
		c.h.must(err)
		if _, err := os.Stat(own); err == nil {
			c.h.must(os.WriteFile(filepath.Join(own, "..", "..", name), []byte(weight), 0))
		}
	}
}

// shopApplication computes for 20 ms.
const shopApplication = `
import time
def application(environ, start_response):
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass
    start_response("200 OK", [("Content-Length", "0")])
    return []
`

func TestANewUserIsToldOfANeighbourAndAKill(t *testing.T) { newUsersDay(t, "--window=2s") }

// newUsersDay runs nginx, gunicorn and Redis with no labels and no limits, and has two things go wrong. It fills a core, so it runs alone.
func newUsersDay(t *testing.T, flags ...string) (*daemon, *testbed.Inbox) {
	h := newHost(t)
	inShop := func(service string) string {
		return "--label=com.docker.compose.project=shop --label=com.docker.compose.service=" + service
	}
	// The application and its neighbour are as on a host with one core.
	oneCore, code := fmt.Sprintf(" --cpuset-cpus=%d", runtime.NumCPU()-1), t.TempDir()
	h.must(os.WriteFile(filepath.Join(code, "app.py"), []byte(shopApplication), 0o644))
	app := h.program("api", inShop("api")+oneCore+" --tmpfs=/tmp --volume="+code+":/code:ro", "/usr/bin/gunicorn", "--bind=:8080", "--chdir=/code", "app").answering()
	app.outweighMachine()
	web, _ := h.nginx("web", inShop("web"), "proxy_pass "+app.url("")+";")
	cache := h.program("cache", inShop("cache")+" --restart=always", redis, "--protected-mode", "no", "--save", "")
	h.keepRequesting(80*time.Millisecond, web.fetch("/"))
	h.keepRequesting(200*time.Millisecond, cache.command("PING"))

	phone := new(testbed.Inbox)
	flags = append(flags, "--notify", phone.Open(t, h.Engine))
	d := h.up(flags...)
	told := func(count int, words ...string) {
		t.Helper()
		var all []string
		h.eventually("a message comes", func() error {
			all = phone.Messages(false)
			return unless(len(all) >= count, d.explain(app).Scaler.Diagnosis)
		})
		t.Log(all[count-1])
		h.must(cmp.Or(unless(len(all) == count, all), mentions(all[count-1], words...)))
	}
	for _, c := range []*container{web, app, cache} {
		d.reports(c, "has a latency", func(s api.Container) bool { return s.Traffic.Or(api.Traffic{}).P99MS.Known() })
	}
	// The usual latency takes three whole windows.
	for seen := map[time.Time]bool{}; len(seen) < 4; {
		e := d.explains(app, "has a new window", func(e api.Explanation) bool { return e.Scaler.Diagnosis != nil && !seen[e.Scaler.Diagnosis.Time] })
		seen[e.Scaler.Diagnosis.Time] = true
	}

	for replica := range 7 {
		h.program(fmt.Sprint("backup", replica), inShop("backup")+oneCore, "/usr/bin/sha256sum", "/dev/zero")
	}
	told(1, "shop_api: p99", "against its usual", "Cause: CPU, taken by shop_backup", "trimtab manage")
	h.trimtab("manage", "--state-dir", h.stateDir, "api", "slo=p90=90ms")

	// Redis has no limit to outgrow, and a test must not exhaust its machine. So it gets one at the last moment.
	h.docker("update", "--memory=48m", "--memory-swap=48m", "cache")
	d.reports(cache, "has a limit", func(s api.Container) bool { return s.Memory.Limit.Limited() })
	// One large value kills it. With many small ones it may thrash for minutes instead.
	soon, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := cache.command("SETRANGE", "key", "200000000", "x")(soon)
	h.must(unless(err != nil, "Redis was not killed"))
	told(2, "shop_cache: killed for lack of memory, at its limit of 48 MiB")

	before := d.incidents("the raise has helped", func(all map[string]incident.Incident) bool { return all["shop_api"].Helped.Or(false) })
	d.stop(syscall.SIGTERM)
	d = h.up(flags...)
	d.ticks()
	text := h.trimtab("incidents")
	t.Log("\n" + text)
	h.must(mentions(text, "Raised its weight", "shop_cache: killed"))
	d.incidents("all are there after the restart", func(all map[string]incident.Incident) bool {
		slow, caller := all["shop_api"], all["shop_web"]
		return slow.ID == before["shop_api"].ID && slow.Cause == model.CauseCPU && all["shop_cache"].ID == before["shop_cache"].ID &&
			caller.CausedBy == slow.ID && len(all) == 3
	})
	h.must(unless(len(phone.Messages(false)) == 2, phone.Messages(false)))
	return d, phone
}
