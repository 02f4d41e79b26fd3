package e2e

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/cli"
	"trimtab/model"
	"trimtab/model/scaler"
	"trimtab/test/testbed"
	"trimtab/test/testenv"
)

const (
	nginx  = "/usr/sbin/nginx"
	redis  = "/usr/bin/redis-server"
	python = "/usr/bin/python3"

	// pythonServer computes for 10 ms, or on /slow sleeps for 150.
	pythonServer = `
import http.server, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        until = time.thread_time() + 0.01
        if self.path == "/slow":
            time.sleep(0.15)
        while self.path == "/" and time.thread_time() < until:
            pass
        self.send_response(200)
        self.end_headers()
    def log_message(self, *_):
        pass
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
`
	nginxConfig = `
daemon off; user root; pid /nginx.pid; events {}
http {
	access_log off;
	client_body_temp_path /t; proxy_temp_path /t; fastcgi_temp_path /t; uwsgi_temp_path /t; scgi_temp_path /t;
	server { listen 8080; location = /healthz { return 200; } location / { %s } }
}
`
)

func (h *host) program(name, setup, program string, args ...string) *container {
	h.t.Helper()
	testenv.NeedProgram(h.t, program)
	c, err := h.RunProgram(h.t.Context(), name, runFlags(setup), program, args...)
	h.must(err)
	return &container{c, h}
}

func (h *host) python(name, setup string) *container {
	h.t.Helper()
	return h.program(name, setup, python, "-I", "-S", "-c", pythonServer).answering()
}

// nginx serves one location, and has a directory on disk as /site.
func (h *host) nginx(name, setup, location string) (c *container, site string) {
	h.t.Helper()
	site, err := testbed.DiskDir()
	h.must(err)
	h.t.Cleanup(func() { os.RemoveAll(site) })
	h.must(os.WriteFile(filepath.Join(site, "nginx.conf"), fmt.Appendf(nil, nginxConfig, location), 0o644))
	return h.program(name, setup+" --volume="+site+":/site:ro", nginx, "-e", "stderr", "-c", "/site/nginx.conf").answering(), site
}

// command sends Redis one command, whose answer must be one line.
func (c *container) command(words ...string) call {
	return func(ctx context.Context) (time.Duration, error) {
		conn, err := c.h.client.Transport.(*http.Transport).DialContext(ctx, "tcp", c.IP+":6379")
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		fmt.Fprintf(conn, "%s\r\n", strings.Join(words, " "))
		answer, err := bufio.NewReader(conn).ReadString('\n')
		return 0, unless(err == nil && answer[0] != '-', answer)
	}
}

func (d *daemon) explain(c *container) api.Explanation {
	d.t.Helper()
	return ask[api.Explanation](d, api.PathExplain+"?service="+c.Name)
}

func (d *daemon) explains(c *container, what string, pass func(api.Explanation) bool) (e api.Explanation) {
	d.t.Helper()
	d.eventually("explain shows that "+c.Name+" "+what, func() error {
		if e = d.explain(c); !pass(e) {
			return fmt.Errorf("saw\n%s", cli.Render(e, cli.Explanation))
		}
		return nil
	})
	return e
}

// actedOn waits until the history has a change with this cause. Explain names a cause only while the trouble lasts.
func (d *daemon) actedOn(c *container, cause model.Cause) {
	d.t.Helper()
	d.eventually(fmt.Sprintf("a change to %s has the cause %s", c.Name, cause), func() error {
		actions := ask[api.History](d, api.PathHistory+"?limit=10000&service="+c.Name).Actions
		return unless(slices.ContainsFunc(actions, func(a api.Action) bool { return a.Cause == cause }), actions)
	})
}

// neverGained fails if any change took a knob above where it started.
func (d *daemon) neverGained(c *container, start model.Limits, knobs ...model.Knob) {
	d.t.Helper()
	if now := c.limits().CPU; slices.Contains(knobs, model.KnobCPU) && start.CPU.Below(now) {
		d.t.Errorf("%s has %v cores, and was not short of them", c.Name, now)
	}
	for _, a := range ask[api.History](d, api.PathHistory+"?limit=10000&service="+c.Name).Actions {
		for _, k := range knobs {
			if a.Knob == k && (start.CPU.Below(a.To.CPU) && k == model.KnobCPU || start.Memory.Below(a.To.Memory) && k == model.KnobMemory) {
				d.t.Errorf("%s gained what it was not short of: %s", c.Name, a.Summary)
			}
		}
	}
}

// This test and the next need idle CPU to hand out, so they run alone.
func TestDebianProgramsGainOnlyWhatTheyLack(t *testing.T) {
	h := newHost(t)
	app := h.python("app", "--cpus=0.1 --memory=64m enable=true slo=p90=60ms cpu.max=0.8")
	cache := h.program("cache", "--cpus=0.3 --memory=32m enable=true memory.max=128m", redis, "--protected-mode", "no", "--save", "", "--enable-debug-command", "yes")
	slow := h.python("slow", "--cpus=0.2 --memory=64m enable=true")
	proxy, _ := h.nginx("proxy", "--cpus=0.2 --memory=64m enable=true slo=p90=50ms",
		"proxy_pass "+slow.url("")+"; add_header "+upstreamHeader+" $upstream_header_time;")
	start := map[*container]model.Limits{app: app.limits(), cache: cache.limits(), slow: slow.limits(), proxy: proxy.limits()}
	d := h.up("--spans", "--window=2s", "--stabilization=8s")
	h.keepCalling("app", "", 40*time.Millisecond, app.fetch("/"))
	h.keepCalling("proxy", "slow", 200*time.Millisecond, proxy.fetch("/slow"))

	app.reaches("has more CPU", func(l model.Limits) bool { return l.CPU.Or(0) > 0.2 })
	d.actedOn(app, model.CauseCPU)

	// The load takes about 0.27 cores. It has settled once two whole periods leave it alone.
	var baseline model.Cores
	var since time.Time
	settled := func(e api.Explanation) bool {
		if now := e.Scaler.Baseline.CPU.Or(0); now != baseline {
			baseline, since = now, time.Now()
		}
		return baseline > 0.2 && baseline < 0.6 && time.Since(since) > 18*time.Second
	}

	for mib := range 48 {
		settled(d.explain(app))            // those periods may begin while Redis fills
		time.Sleep(200 * time.Millisecond) // filled at full speed, it would be short of CPU too
		_, err := cache.command("DEBUG", "POPULATE", "16", fmt.Sprint("key", mib), "60000")(t.Context())
		h.must(err)
		h.eventually("Redis has room", func() error { k := cache.kernel(); return unless(k.Memory+3*model.MiB < k.Limits.Memory.Or(0), k) })
	}
	d.actedOn(cache, model.CauseMemory)

	d.explains(proxy, "waits on its callee", func(e api.Explanation) bool { return e.Cause == model.CauseDownstream && e.Callee == "slow" })
	h.eventually("the page says so", func() error {
		return mentions(h.trimtab("explain", "proxy"), "waits on slow", "no model is trusted yet")
	})

	d.explains(app, "has a baseline that has settled", settled)
	t.Log("\n" + h.trimtab("explain", "app") + "\n" + h.trimtab("explain", "proxy"))

	d.neverGained(app, start[app], model.KnobMemory)
	d.neverGained(cache, start[cache], model.KnobCPU)
	d.neverGained(proxy, start[proxy], model.KnobCPU, model.KnobMemory)
	d.neverGained(slow, start[slow], model.KnobCPU, model.KnobMemory)
	if l := cache.limits(); l.Memory.Or(0) < 56*model.MiB || h.docker("inspect", "--format={{.State.Pid}}", "cache") != fmt.Sprint(cache.PID) {
		t.Errorf("Redis holds 48 MiB, and has %+v or has restarted", l)
	}
}

// With the fast loop off, every gain is a step of the scaler's.
func TestStepsOnDebianProgramsGrowOnlyTheCause(t *testing.T) {
	h := newHost(t)
	const files = 40
	web, site := h.nginx("web", "--cpus=1 --memory=24m enable=true memory.max=128m", "root /site;")
	for i := range files {
		h.must(testbed.ColdFile(filepath.Join(site, fmt.Sprint(i)), model.MiB))
	}
	// The proxy has the SLO, and the callee behind it has neither that nor spans.
	app := h.python("app", "--cpus=0.1 --memory=64m enable=true")
	proxy, _ := h.nginx("proxy", "--cpus=0.5 --memory=64m enable=true slo=p50=40ms",
		"proxy_pass "+app.url("")+"; add_header "+upstreamHeader+" $upstream_header_time;")
	start := map[*container]model.Limits{web: web.limits(), app: app.limits(), proxy: proxy.limits()}
	d := h.up("--spans", "--window=2s", "--no-fast-loop")
	// This takes 0.14 cores, which is well above the limit and well under the first step.
	h.keepCalling("proxy", "app", 75*time.Millisecond, proxy.fetch("/"))
	h.keepCalling("web", "", 50*time.Millisecond, h.fetch(func() string { return web.url(fmt.Sprint("/", rand.IntN(files))) }))

	helped := func(e api.Explanation) bool {
		return e.Scaler.Step != nil && (e.Scaler.Step.Outcome == scaler.Helped || e.Scaler.Step.Outcome == scaler.Eased)
	}
	cpu, _ := d.explains(app, "was helped", helped).Scaler.Step.CPU.Get()
	memory, _ := d.explains(web, "was helped", helped).Scaler.Step.Memory.Get()
	h.must(mentions(d.decided(app, model.KnobCPU, model.RuleStep).Reason, "throttled", "proxy"))
	h.must(mentions(d.decided(web, model.KnobMemory, model.RuleStep).Reason, "full at 24 MiB"))
	if app.limits().CPU.Or(0) < cpu.To || cpu.To <= 0.1 || web.limits().Memory.Or(0) < memory.To || memory.To <= 24*model.MiB {
		t.Errorf("the steps were %v and %v, and the kernel has %+v and %+v", cpu, memory, app.limits(), web.limits())
	}
	t.Log("\n" + h.trimtab("explain", "app") + "\n" + h.trimtab("explain", "web"))

	d.neverGained(app, start[app], model.KnobMemory)
	d.neverGained(web, start[web], model.KnobCPU)
	d.neverGained(proxy, start[proxy], model.KnobCPU, model.KnobMemory)
}
