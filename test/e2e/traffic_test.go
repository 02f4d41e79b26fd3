package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/slo"
	"trimtab/test/testenv"
)

const (
	// slowMS is how long a slow request takes in these tests, and fastMS bounds the others on however busy a machine.
	slowMS, fastMS = 3000, 2000

	// pathServer answers on two ports. Its paths are /slow, /fail and /events; any other is quick.
	pathServer = `
import http.server, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path.startswith("/slow"):
            time.sleep(3)
        self.send_response(500 if self.path == "/fail" else 200)
        if self.path != "/events":
            self.send_header("Content-Length", "0")
            return self.end_headers()
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        time.sleep(3)
        self.wfile.write(b"data: done\n\n")
    def log_message(self, *_):
        pass
threading.Thread(target=http.server.ThreadingHTTPServer(("", 9090), Handler).serve_forever).start()
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
`
	// failingHealthCheck runs in the container, and gets a 500 over loopback.
	failingHealthCheck = `python3 -IS -c 'import socket; s = socket.create_connection(("127.0.0.1", 8080)); s.send(b"GET /fail HTTP/1.0\r\n\r\n"); print(s.recv(99))'`
)

func (h *host) paths(name, setup string, dockerFlags ...string) *container {
	h.t.Helper()
	testenv.NeedProgram(h.t, python)
	c, err := h.RunProgram(h.t.Context(), name, append(runFlags(setup), dockerFlags...), python, "-I", "-S", "-c", pathServer)
	h.must(err)
	return &container{c, h}
}

// in returns the daemon for use in a subtest.
func (d *daemon) in(t *testing.T) *daemon {
	h, shared := *d.host, *d
	h.t, shared.host = t, &h
	return &shared
}

// keepFetching asks for a URL ten times a second until the test ends, and ignores the answers.
func (h *host) keepFetching(url string) {
	ctx, stop := context.WithCancel(context.Background())
	var client sync.WaitGroup
	h.t.Cleanup(func() { stop(); client.Wait() })
	client.Go(func() {
		for load.Sleep(ctx, 100*time.Millisecond) == nil {
			_ = load.Get(h.client, url)(ctx, 0)
		}
	})
}

// connect waits until a port of the container accepts, and keeps the connection until the test ends.
func (c *container) connect(port int) (conn net.Conn) {
	c.h.t.Helper()
	c.h.eventually(c.Name+" accepts", func() (err error) {
		conn, err = c.h.client.Transport.(*http.Transport).DialContext(c.h.t.Context(), "tcp", fmt.Sprint(c.IP, ":", port))
		return err
	})
	c.h.t.Cleanup(func() { conn.Close() })
	return conn
}

// traffic waits until the container's packets show traffic that passes.
func (d *daemon) traffic(c *container, what string, pass func(api.Traffic) bool) api.Traffic {
	d.t.Helper()
	return d.reports(c, what, func(s api.Container) bool {
		seen, known := s.Traffic.Get()
		return known && seen.Source == slo.Wire && pass(seen)
	}).Traffic.Or(api.Traffic{})
}

// askRedis sends a command whose answer is one line.
func (h *host) askRedis(conn net.Conn, words ...string) {
	h.t.Helper()
	command := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		command += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	_, err := io.WriteString(conn, command)
	h.must(err)
	answer, err := bufio.NewReader(conn).ReadString('\n')
	h.must(unless(err == nil && answer[0] != '-', answer))
}

// pingUntilTimed sends few enough pings that one slow command would be the p99.
func (d *daemon) pingUntilTimed(c *container, conn net.Conn) {
	d.t.Helper()
	d.reports(c, "has traffic", func(s api.Container) bool {
		d.askRedis(conn, "PING")
		time.Sleep(500 * time.Millisecond)
		return s.Traffic.Known()
	})
}

func served(t api.Traffic) bool { return t.P99MS.Known() }
func slow(t api.Traffic) bool   { return t.P99MS.Or(0) > 0.9*slowMS }

// staysQuick fails if what the container has served so far holds a slow or a failed request.
func (d *daemon) staysQuick(c *container) {
	d.t.Helper()
	d.ticks()
	if seen := d.traffic(c, "has traffic", served); seen.P99MS.Or(0) > fastMS || seen.ErrorRate > 0 {
		d.t.Errorf("%s shows %+v", c.Name, seen)
	}
}

// several makes enough requests at once to be the p99, and waits for their answers.
func several(request func()) {
	var requests sync.WaitGroup
	for range 4 {
		requests.Go(request)
	}
	requests.Wait()
}

func TestTrafficOfProgramsThatSendNoSpans(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	redisFlags := []string{"--protected-mode", "no", "--save", "", "--enable-debug-command", "yes"}
	old := h.program("old", "", redis, redisFlags...)
	oldConn := old.connect(6379)
	published := h.paths("published", "--publish=127.0.0.1:18080:8080")
	frozen := h.paths("frozen", "enable=true slo=p90=2s")
	failing := h.paths("failing", "")
	closed := h.run("closed", "enable=true slo=2s", "idle")
	checked := h.paths("checked", "--volume=/run/machine/usr/bin:/bin:ro --health-interval=500ms", "--health-cmd="+failingHealthCheck)
	events := h.paths("events", "")
	queue := h.program("queue", "", redis, redisFlags...)
	narrowed := h.paths("narrowed", "enable=true slo=2s slo.ports=8080 slo.exclude=/slow/poll")
	// Refused connections count, so every server listens before the daemon starts.
	for _, c := range []*container{published, frozen, failing, checked, events, narrowed} {
		c.answering()
	}
	queue.connect(6379)
	shared := h.up()
	shared.ticks()
	queueConn := queue.connect(6379)

	// Each scenario mostly waits, so they run at once, whatever -parallel allows.
	var scenarios sync.WaitGroup
	defer scenarios.Wait()
	try := func(name string, scenario func(d *daemon)) {
		scenarios.Go(func() { t.Run(name, func(t *testing.T) { scenario(shared.in(t)) }) })
	}
	// quickly waits until a container's quick requests show.
	quickly := func(d *daemon, c *container, url string) {
		d.keepFetching(url)
		d.traffic(c, "has traffic", served)
	}
	fetch := func(d *daemon, url string) {
		several(func() {
			if _, err := d.get(url); err != nil {
				d.t.Error(err)
			}
		})
	}

	try("a published port is timed", func(d *daemon) {
		quickly(d, published, "http://127.0.0.1:18080/")
		fetch(d, "http://127.0.0.1:18080/slow")
		d.traffic(published, "has slow requests", slow)
	})
	try("a frozen service looks bad, and recovers", func(d *daemon) {
		quickly(d, frozen, frozen.url("/"))
		d.docker("pause", frozen.Name)
		d.traffic(frozen, "has unanswered requests", func(t api.Traffic) bool { return t.ErrorRate > 0 })
		d.docker("unpause", frozen.Name)
		d.reports(frozen, "is inside its SLO", func(s api.Container) bool {
			return s.Traffic.Or(api.Traffic{ErrorRate: 1}).ErrorRate == 0 && s.Latency.Or(api.Latency{}).Slack.Or(0) > 0
		})
	})
	try("a 5xx is a failure", func(d *daemon) {
		d.keepFetching(failing.url("/"))
		d.keepFetching(failing.url("/fail"))
		d.traffic(failing, "fails half of its requests", func(t api.Traffic) bool { return t.ErrorRate > 0.3 && t.ErrorRate < 0.7 })
	})
	try("a refusal is a failure", func(d *daemon) {
		d.keepFetching(closed.url("/"))
		d.traffic(closed, "refuses every request", func(t api.Traffic) bool { return t.ErrorRate == 1 })
	})
	try("health checks do not count", func(d *daemon) {
		quickly(d, checked, checked.url("/"))
		checks := func() string { return d.docker("inspect", "--format={{json .State.Health.Log}}", checked.Name) }
		before := checks()
		d.eventually("another health check gets its 500", func() error { now := checks(); return unless(now != before && strings.Contains(now, "1.1 500"), now) })
		d.staysQuick(checked)
	})
	try("server-sent events are not slow", func(d *daemon) {
		quickly(d, events, events.url("/"))
		fetch(d, events.url("/events"))
		d.staysQuick(events)
	})
	try("a blocking read is not slow", func(d *daemon) {
		d.pingUntilTimed(queue, queueConn)
		d.askRedis(queueConn, "BLPOP", "jobs", "3")
		d.staysQuick(queue)
	})
	try("labels leave out a port and a path", func(d *daemon) {
		quickly(d, narrowed, narrowed.url("/"))
		several(func() { _, _ = d.get("http://" + narrowed.IP + ":9090/fail") })
		fetch(d, narrowed.url("/slow/poll?since=1"))
		d.staysQuick(narrowed)
		fetch(d, narrowed.url("/slow"))
		d.traffic(narrowed, "has slow requests", slow)
	})
	try("a connection that is older than the agent is timed", func(d *daemon) {
		d.pingUntilTimed(old, oldConn)
		d.askRedis(oldConn, "DEBUG", "SLEEP", "3")
		d.traffic(old, "has a slow request", slow)
	})
}
