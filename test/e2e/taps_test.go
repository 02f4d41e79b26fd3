package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/slo"
)

// times requests a URL until status shows a container's traffic from packets, and that passes.
func (d *daemon) times(c *container, url string, pass func(api.Traffic) bool) {
	d.t.Helper()
	d.reports(c, "is timed", func(s api.Container) bool {
		d.client.CloseIdleConnections()
		_, _ = d.get(url) // the server may still be starting
		traffic, known := s.Traffic.Get()
		return known && traffic.Source == slo.Wire && traffic.P50MS.Known() && pass(traffic)
	})
}

func anyTraffic(api.Traffic) bool { return true }

func (d *daemon) hasTaps(n float64) {
	d.t.Helper()
	d.eventually(fmt.Sprint("the agent has ", n, " taps"), func() error { taps := d.metric("trimtab_agent_taps"); return unless(taps == n, taps) })
}

// packetSockets counts those in a container's network namespace.
func (c *container) packetSockets() int {
	c.h.t.Helper()
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/packet", c.PID))
	c.h.must(err)
	return strings.Count(string(table), "\n") - 1
}

// watchNamespace returns a check that a container's network namespace has gone. The
// kernel then removes the interface that this puts there, and its peer on the host.
func (c *container) watchNamespace() func() error {
	c.h.t.Helper()
	peer := fmt.Sprint("peer", c.PID)
	c.h.must(c.h.Command(c.h.t.Context(), "ip", "link", "add", peer, "type", "veth", "peer", "name", "witness", "netns", strconv.Itoa(c.PID)).Run())
	return func() error {
		links, err := c.h.Command(c.h.t.Context(), "ip", "-brief", "link").Output()
		return errors.Join(err, unless(!strings.Contains(string(links), peer), string(links)))
	}
}

// programs returns the BPF programs that the daemon holds.
func (d *daemon) programs() (ids []ebpf.ProgramID) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", d.cmd.Process.Pid))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if match := regexp.MustCompile(`prog_id:\s+(\d+)`).FindSubmatch(text); match != nil {
			id, err := strconv.ParseUint(string(match[1]), 10, 32)
			d.must(err)
			ids = append(ids, ebpf.ProgramID(id))
		}
	}
	return ids
}

func TestTapsFollowContainersAndDieWithTheAgent(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	early, isolated := h.serve("early", ""), h.run("isolated", "--network=none slo=1s", "idle")
	d := h.up("--dry-run")
	d.times(early, early.url("/"), anyTraffic)
	d.reports(isolated, "has no network", func(s api.Container) bool { return strings.Contains(s.NotMeasured, "no network") })

	late := h.serve("late", "")
	d.times(late, late.url("/"), anyTraffic)
	d.hasTaps(2)
	gone := late.watchNamespace()
	late = late.restart()
	h.eventually("the namespace of a container's last run goes", gone)
	h.eventually("its next run has a tap", func() error { n := late.packetSockets(); return unless(n == 1, n) })
	gone = late.watchNamespace()
	h.docker("rm", "--force", "late")
	h.eventually("the namespace of a removed container goes", gone)
	d.hasTaps(1)
	h.must(unless(d.metric("trimtab_agent_tap_errors_total") == 0 && isolated.packetSockets() == 0, d.status().Nodes[0].Problems))

	programs := d.programs()
	h.must(unless(len(programs) > 0 && early.packetSockets() == 1, programs))
	gone = early.watchNamespace()
	d.kill()
	h.eventually("a killed agent leaves no socket and no program", func() error {
		for _, id := range programs {
			if program, err := ebpf.NewProgramFromID(id); !errors.Is(err, os.ErrNotExist) {
				return errors.Join(fmt.Errorf("program %d is still there", id), err, program.Close())
			}
		}
		n := early.packetSockets()
		return unless(n == 0, n)
	})
	h.docker("rm", "--force", "early")
	h.eventually("nor a namespace", gone)
}

func TestContainersThatShareANetworkAreToldApart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// This address plays the host's public address. A request to it from a container leaves loopback out.
	const public = "192.0.2.1"
	h.must(h.Command(t.Context(), "ip", "address", "add", public+"/32", "dev", "lo").Run())
	owner := h.serve("owner", "", "--work=0")
	d := h.up("--dry-run")
	d.hasTaps(1)

	// Only the joiner and one on the host serve requests that take this long.
	const slowMS, slow = 20, "--work=20ms"
	isSlow := func(traffic api.Traffic) bool { return traffic.P50MS.Or(0) > 0.9*slowMS }
	joiner := h.run("joiner", "--network=container:owner", "serve", "--listen=:9000", slow)
	busy, idle := h.run("busy", "--network=host", "serve", "--listen=:9001", slow), h.run("idle", "--network=host", "serve", "--listen=:8080")
	portless := h.run("portless", "--network=host slo=1s", "idle")
	caller := h.serve("caller", "", "--work=0", "--call=http://"+public+":9001/")
	d.reports(portless, "has no port", func(s api.Container) bool { return strings.Contains(s.NotMeasured, "listens on no TCP port") })
	d.hasTaps(3)

	d.times(joiner, "http://"+owner.IP+":9000/", isSlow)
	d.times(busy, caller.url("/"), isSlow)
	// The requests to the caller crossed the host's network, to the port that idle has there.
	d.ticks()
	for _, s := range d.status().Containers {
		if (s.ID == idle.ID || s.ID == owner.ID) && s.Traffic.Known() {
			t.Errorf("%s is credited with another's requests: %+v", s.Name, s.Traffic)
		}
	}
	d.times(owner, owner.url("/"), anyTraffic)

	h.docker("rm", "--force", "busy", "idle", "portless", "joiner")
	d.hasTaps(2)
	h.must(unless(owner.packetSockets() == 1, "no tap is left for the owner"))
}

func TestExcludedPathsAndOtherPortsDoNotCount(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	excluded, elsewhere, plain := h.serve("excluded", "slo.exclude=healthz*"), h.serve("elsewhere", "slo.ports=9000/tcp"), h.serve("plain", "")
	d := h.up("--dry-run")
	d.hasTaps(3)
	h.client.CloseIdleConnections()
	for range 20 {
		excluded.get("/healthz")
		elsewhere.get("/healthz")
	}
	d.times(plain, plain.url("/healthz"), anyTraffic)
	for _, s := range d.status().Containers {
		if s.ID != plain.ID && s.Traffic.Known() {
			t.Errorf("%s has %+v", s.Name, s.Traffic)
		}
	}
	d.times(excluded, excluded.url("/"), anyTraffic)
}

// finding returns what doctor says under a check at a level.
func (h *host) finding(doctor result, check string, level agent.Level) (text string) {
	h.t.Helper()
	var d struct{ Findings []agent.Finding }
	if err := json.Unmarshal([]byte(doctor.stdout), &d); err != nil {
		h.t.Fatalf("%v: %+v", err, doctor)
	}
	for _, f := range d.Findings {
		if f.Check == check && f.Level == level {
			text += f.Detail + "; " + f.Remedy + "\n"
		}
	}
	return text
}

func TestWithoutACapabilityAllElseWorksAndItSaysSo(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.run("web", "--cpus=0.5 enable=true cpu.max=0.3", "idle")
	for dropped, says := range map[string]string{"-net_raw": "CAP_NET_RAW", "-bpf,-sys_admin": "CAP_BPF"} {
		without := func(args ...string) *exec.Cmd {
			return h.Command(context.Background(), "setpriv", slices.Concat([]string{"--bounding-set", dropped, h.binary}, args, []string{"--state-dir", h.stateDir})...)
		}
		h.must(mentions(h.finding(h.finish(without("doctor", "--format=json")), "packets", agent.LevelWarn), says))
		d := h.launch(without("up")).ready()
		h.must(mentions(d.hostProblem(model.ProblemPackets), says))
		h.must(mentions(h.trimtab("status"), says))
		h.must(unless(d.metric("trimtab_agent_tap_errors_total") > 0, "no error is counted"))
		web.reaches("is managed", func(l model.Limits) bool { return l.CPU.Or(1) <= 0.3 })
		d.stop(syscall.SIGTERM)
	}
}

func TestOnlyWhatIsAskedForIsOpened(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	web := h.run("web", "--env=OTEL_EXPORTER_OTLP_ENDPOINT=http://host.docker.internal:4318 slo=1s", "idle")
	spanPorts := func() []string {
		sockets, err := h.Command(t.Context(), "ss", "--listening", "--tcp", "--udp", "--numeric").Output()
		h.must(err)
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`:(9411|431[78]|6831)\b`).FindAllString(string(sockets), -1))))
	}
	doctor := func(check string, level agent.Level) string {
		return h.finding(h.try("doctor", "--format=json", "--state-dir", h.stateDir), check, level)
	}

	d := h.up("--dry-run", "--otlp-forward=http://127.0.0.1:14318")
	h.must(unless(len(spanPorts()) == 0, spanPorts()))
	h.must(mentions(d.hostProblem(model.ProblemListener), "--otlp-forward", "--spans"))
	h.must(mentions(doctor("span flow", agent.LevelWarn), "web", "--spans"))
	d.stop(syscall.SIGTERM)

	d = h.up("--dry-run", "--otlp-listen=4318", "--latency-source=spans")
	h.must(unless(slices.Equal(spanPorts(), []string{":4318"}), spanPorts()))
	d.reports(web, "is not timed", func(s api.Container) bool { return strings.Contains(s.NotMeasured, "--latency-source") })
	h.must(unless(web.packetSockets() == 0 && len(d.programs()) == 0 && len(d.status().Nodes[0].Problems) == 0, d.status()))
	h.must(unless(doctor("span flow", agent.LevelWarn) == "", "doctor asks for a port that is open"))
}
