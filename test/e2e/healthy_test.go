//go:build full

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
)

var healthyFor = flag.Duration("healthy-for", 4*time.Minute, "how long the healthy stack is watched")

// healthyProject takes the release of its services. One of them has an SLO, and the others have no labels.
const healthyProject = `version: "3.8"
x-common: &common
  image: trimtab-workload
  restart: unless-stopped
  environment: {RELEASE: "%d"}
services:
  web:
    <<: *common
    command: serve --work=1ms --call=http://api:8080/
    ports: ["127.0.0.1:8081:8080"]
    labels: {trimtab.enable: "true", trimtab.slo: 500ms}
  api:
    <<: *common
    command: serve --work=1ms
  admin:
    <<: *common
    command: serve --work=1ms
    ports: ["127.0.0.1:8082:8080"]
  worker:
    <<: *common
    command: idle --every=1s
`

// slowToStop closes its port when it is told to stop, and then waits to be killed.
const slowToStop = `
import http.server, signal, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
server = http.server.HTTPServer(("", 8080), Handler)
signal.signal(signal.SIGTERM, lambda *_: (server.server_close(), time.sleep(600)))
server.serve_forever()
`

func TestFullAHealthyStackHasNoIncident(t *testing.T) {
	h := newHost(t)
	h.must(h.LoadImage(t.Context()))
	file, run, release := filepath.Join(t.TempDir(), "compose.yaml"), h.compose(), 0
	compose := func(args string) { run(append([]string{"-f", file}, strings.Fields(args)...)...) }
	deploy := func() {
		release++
		h.must(os.WriteFile(file, fmt.Appendf(nil, healthyProject, release), 0o644))
		compose("up -d")
	}
	deploy()
	slow := h.program("slow", "", python, "-I", "-S", "-c", slowToStop).answering()
	d := h.up()
	for _, url := range []string{"http://127.0.0.1:8081/", "http://127.0.0.1:8082/", slow.url("/")} {
		h.keepRequesting(200*time.Millisecond, h.fetch(func() string { return url }))
	}

	chores := []func(){
		deploy,
		func() { compose("stop admin"); h.docker("restart", "-t=25", "slow") },
		func() { compose("up -d --scale worker=0") },
		func() { compose("up -d --scale worker=3"); compose("restart api") },
		func() { d.stop(syscall.SIGTERM); d = h.up() },
		func() { compose("down") },
	}
	measured, done := 0, 0
	for began := time.Now(); time.Since(began) < *healthyFor; done++ {
		chores[done%len(chores)]()
		h.must(load.Sleep(t.Context(), 30*time.Second))
		if len(ask[api.Incidents](d, api.PathIncidents).Incidents) > 0 {
			t.Fatalf("after %v and chore %d:\n%s", time.Since(began), done%len(chores), h.trimtab("incidents"))
		}
		if d.metric("service_window_requests", `"shop_api"`) > 0 {
			measured++
		}
	}
	t.Logf("no incident in %v, with %d deploys, stops and restarts", *healthyFor, done)
	h.must(unless(2*measured > done, "shop_api was seldom measured"))
}

func TestFullANewUserIsToldOfEachEndToo(t *testing.T) {
	d, phone := newUsersDay(t)
	ends := func() string { return strings.Join(phone.Messages(true), "\n") }
	d.eventually("both ends are told", func() error {
		return mentions(ends(), "Ended: shop_api", "Raised its weight; now", "Ended: shop_cache")
	})
	t.Log(ends())
	d.must(unless(strings.Count(ends(), "shop_api:") == 1 && strings.Count(ends(), "shop_cache:") == 1, ends()))
}
