package main

import (
	"encoding/json"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator"
	"trimtab/model"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs commands in this process, against a real coordinator of its own.
type shell struct {
	t           *testing.T
	env         map[string]string
	stdin       string
	dir         string
	server      *httptest.Server
	coordinator *coordinator.Coordinator
}

func newShell(t *testing.T) *shell {
	s, metrics := &shell{t: t, dir: t.TempDir()}, prometheus.NewRegistry()
	var err error
	s.coordinator, err = coordinator.Open(coordinator.Config{StateDir: s.dir, Log: slog.New(slog.DiscardHandler), Metrics: metrics})
	must(t, err)
	t.Cleanup(func() { s.coordinator.Close() })
	s.server = httptest.NewServer(s.coordinator.Server(metrics, func() error { return nil }).Handler)
	t.Cleanup(s.server.Close)
	s.env = map[string]string{"TRIMTAB_CONFIG": os.DevNull, "TRIMTAB_ADDR": s.server.URL, "HOME": t.TempDir()}
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(s.dir, "no-docker.sock"))
	return s
}

func (s *shell) report(r model.Report) model.Policy {
	policy, err := s.coordinator.Exchange(s.t.Context(), r)
	must(s.t, err)
	return policy
}

// expect runs a command line in which DIR is the state directory, checks its
// exit status and what it says, and returns its standard output.
func (s *shell) expect(line string, status int, says ...string) string {
	s.t.Helper()
	var stdout, stderr strings.Builder
	got := run(s.t.Context(), strings.Fields(strings.ReplaceAll(line, "DIR", s.dir)), process{
		stdin: strings.NewReader(s.stdin), stdout: &stdout, stderr: &stderr,
		lookupEnv: func(name string) (string, bool) { value, set := s.env[name]; return value, set },
	})
	all := stdout.String() + stderr.String()
	unwrapped := strings.Join(strings.Fields(all), " ")
	if got != status || slices.ContainsFunc(says, func(part string) bool { return !strings.Contains(all, part) && !strings.Contains(unwrapped, part) }) {
		s.t.Errorf("trimtab %s: want status %d and %q, got %d and\n%s", line, status, says, got, all)
	}
	return stdout.String()
}

func shop() model.Report {
	container := func(name string, cpu model.Cores, slo time.Duration) model.ContainerReport {
		c := model.ContainerReport{
			ID: name, Name: "shop_" + name + "_1", Service: "shop_" + name, ShortName: name, Managed: true,
			Labels: model.Labels{Enable: true, Class: model.Silver},
			Limits: model.Limits{CPU: model.LimitOf(cpu), Memory: model.LimitOf(256 * model.MiB)},
			Usage:  model.Some(model.Usage{CPU: cpu / 2, Throttled: 0.2, Memory: 90 * model.MiB}),
		}
		if slo > 0 {
			c.Labels.SLO = model.Some(model.SLO{Quantile: 0.99, Target: slo})
		}
		return c
	}
	web, cart, mail := container("web", 0.6, 10*time.Millisecond), container("cart", 1, 80*time.Millisecond), container("mail", 2, 0)
	web.Problems = []model.Problem{{Code: model.ProblemCPUCeiling, Message: "at its ceiling; raise trimtab.cpu.max"}}
	cart.Paused, mail.Pinned = true, []model.Knob{model.KnobCPU, model.KnobMemory}
	spans := func(service string, n int) []model.Span {
		return slices.Repeat([]model.Span{{Service: service, Duration: model.Some(20 * time.Millisecond)}}, n)
	}
	return model.Report{
		Node: "one", Mode: model.ModeEnforce,
		Containers: []model.ContainerReport{{ID: "db", Name: "db\x1b[2J\n", Service: "db"}, web, cart, mail},
		Packets: []model.PacketReading{{Container: mail.ID, Time: time.Unix(1, 0), Packets: model.Packets{Ports: []model.PortTimings{
			{Port: 25, Timings: model.Timings{Succeeded: model.Histogram{{Duration: 1500 * time.Microsecond, Count: 3}}, Refused: 1}},
		}}}},
		Spans: slices.Concat(spans("web", 10), spans("\x1b]0;x\a", 2)), SpanCounts: model.SpanCounts{Accepted: 12},
		Actions: []model.Action{{Time: time.Now(), Name: web.Name, Service: web.Service, Outcome: model.OutcomeApplied, Decision: model.Decision{
			Knob: model.KnobCPU, Cause: model.CauseCPU, Reason: "throttled", From: model.Limits{CPU: model.LimitOf[model.Cores](0.25)}, To: web.Limits,
		}}},
	}
}

func TestStatusText(t *testing.T) {
	s := newShell(t)
	s.expect("status", 0, "No agent is reporting")
	s.report(model.Report{Node: "one", Mode: model.ModeWatch})
	s.expect("status", 0, "cannot enforce", "No containers are running")
	s.report(model.Report{Node: "one", Mode: model.ModeDryRun, Containers: shop().Containers[:1]})
	s.expect("status", 0, "dry run, so no limit is changed", "UNKNOWN", "db is not measured")

	s.report(shop())
	const want = `WARNING   shop_web misses its SLO: p99 20 ms against 10 ms
  Why     at its ceiling; raise trimtab.cpu.max
  Next    double its ceiling:
          trimtab manage shop_web cpu.max=1.2

one: managing 3 of 4 containers.

CONTAINER    STATE              CLASS   CPU / LIMIT  THROTTLED  MEMORY / LIMIT    REQ/S  P50     P99     ERRORS  LATENCY / SLO
shop_cart_1  paused             silver  0.50 / 1.00  20%        90 MiB / 256 MiB  -      -       -       -       not measured / 80 ms
shop_mail_1  pinned cpu,memory  silver  1.00 / 2.00  20%        90 MiB / 256 MiB  4.0    1.5 ms  1.5 ms  25%     -
shop_web_1   managed            silver  0.30 / 0.60  20%        90 MiB / 256 MiB  10     20 ms   20 ms   0%      p99 20 ms / 10 ms MISSED
db[2J        watched            -       - / none     -          - / none          -      -       -       -       not measured

Spans: 12 accepted, 0 rejected.
No service goes by these names in spans: "\x1b]0;x\a" (2). To match one, set the label trimtab.trace-name.

Not measured
  db[2J : its agent times no packets
  shop_cart_1: its agent times no packets; no spans match "cart" in the last 30 s (if it reports as "\x1b]0;x\a", set trimtab.trace-name to that)

Problems
  shop_web_1: at its ceiling; raise trimtab.cpu.max
`
	if got := s.expect("status --wide", 0); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAStoppedServiceHasItsRowAndItsCause(t *testing.T) {
	s, r := newShell(t), shop()
	job := model.ContainerReport{Name: "shop_job_1", Service: "shop_job", ShortName: "job", Problems: []model.Problem{{Code: model.ProblemRestartLoop, Message: "keeps restarting"}}}
	r.Stopped = []model.StoppedContainer{{ContainerReport: job, State: model.StateRestarting}}
	r.OOMKills = []model.OOMKills{{Service: job.Service, Count: 3, Limit: model.Some(32 * model.MiB)}}
	s.report(r)
	s.expect("status", 0, "CRITICAL  shop_job keeps restarting", "a process was killed", "trimtab recommend shop_job")
	s.expect("status --wide", 0, "managing 3 of 4", "shop_job_1   restarting", "shop_job_1: keeps restarting", "shop_job_1: a process was killed")
	s.expect("status --format json", 0, `"state": "restarting"`)
	s.expect("top", 0, "shop_job_1   restarting", "3 problems")
	s.expect("explain job", 0, "Cause     memory", "at a limit of 32 MiB", "keeps restarting")
	s.expect("history job", 0, "No limit of job has been changed")
}

func TestPinAndRecommendUsage(t *testing.T) {
	s := newShell(t)
	s.expect("recommend", 0, "No containers are running")
	r := shop()
	r.Host.CPUs, r.Containers[2].Declared.CPU = "0-3", model.LimitOf[model.Cores](1)
	s.report(r)
	s.expect("recommend cart", 0, "shop_cart", "Advice starts once")
	s.expect("recommend nope", 1, "nope")
	s.expect("recommend --file f.yml", 2, "go with --format compose")
	t.Chdir(t.TempDir())
	s.expect("recommend --format compose", 1, "name the file with --file")
	for _, name := range []string{"compose.yaml", "compose.override.yaml"} {
		must(t, os.WriteFile(name, []byte("name: shop\nservices: {cart: }"), 0o644))
	}
	s.expect("recommend --format compose", 1, "watched for a minute")
	s.expect("pin cart", 2, "needs --cpus, --memory or both")
	s.expect("pin cart --cpus 0,5", 2, "a comma is ambiguous")
	s.expect("pin cart --memory 256", 2, "with its unit")
	s.expect("pin cart --cpus 2", 1, "sudo")
}

func TestReports(t *testing.T) {
	s := newShell(t)
	s.expect("history", 0, "No limit has been changed yet")
	s.report(shop())
	s.report(shop())
	s.expect("explain web", 0, "Cause     cpu", "Reason    cpu 0.25 → 0.60: throttled", "Latest changes", "raise trimtab.cpu.max")
	s.expect("explain shop_cart_1", 0, "Cause     none", "paused", `no spans match "cart"`)
	s.expect("explain we", 1, "did you mean shop_web?")
	s.expect("history web --since 1d --limit 1", 0, "shop_web_1  cpu 0.25 → 0.60: throttled", "higher --limit")
	s.expect("history cart", 0, "No limit of cart has been changed")
	s.expect("history nope", 1, "nope")

	s.stdin = "services: {web: {}}"
	for line, status := range map[string]int{
		"status": 0, "explain web": 0, "history": 0, "recommend": 0, "check -": 0, "doctor": 1, "restore --dry-run --state-dir DIR": 0,
		"pause --token-file DIR/admin.token --for 1ms": 0, "resume mail": 0,
	} {
		if out := s.expect(line+" --format json", status); !json.Valid([]byte(out)) {
			t.Errorf("%s prints no JSON: %s", line, out)
		}
	}
}

func TestExitStatus(t *testing.T) {
	s := newShell(t)
	s.server.Close()
	must(t, os.WriteFile(filepath.Join(s.dir, "bad.yaml"), []byte("format: json\nmax-services: 1,000\n"), 0o600))
	s.stdin = "services:\n  web:\n    labels: [trimtab.slo=200]\n"
	for _, test := range []struct {
		line   string
		status int
		says   string
	}{
		{"", 0, "Examples:"},
		{"up --help", 0, "--zipkin-listen"},
		{"stauts", 2, "status"},
		{"status extra", 2, "takes no argument"},
		{"status web", 2, "`trimtab explain SERVICE`"},
		{"--version", 0, "gossip protocol"},
		{"logs", 2, "Did you mean this? history"},
		{"status --json", 2, "--format json"},
		{"incidents -o json", 2, "--format json"},
		{"manage web --slo 200ms", 2, "as in slo=150ms"},
		{"manage slo=200ms", 2, "needs a SERVICE"},
		{"manage web slo=200ms,class=gold", 2, "not a comma"},
		{"manage web slo.exclude=/a,b=c slo=p95=80ms", 1, "no daemon answers"},
		{"status --colour", 2, "unknown flag"},
		{"status --format xml", 2, "want text or json"},
		{"status --addr somewhere", 2, "want HOST:PORT"},
		{"explain", 2, "needs a SERVICE"},
		{"pause a b", 2, "takes one SERVICE"},
		{"pause --for 2", 2, "with its unit"},
		{"history --limit 0", 2, "from 1"},
		{"up --stats-source cadvisor", 2, "want cgroup or docker"},
		{"up --listen 99999", 2, "a port or off"},
		{"up --max-span-bytes 16", 2, "such as 16m"},
		{"up --config DIR/bad.yaml", 2, `bad.yaml:2: max-services: "1,000"`},
		{"status --config DIR/missing.yaml", 2, "missing.yaml"},
		{"status", 1, "no daemon answers"},
		{"resume", 1, "no daemon answers"},
		{"status --token-file DIR/missing", 1, "--token-file"},
		{"up --state-dir DIR", 1, "no-docker.sock"},
		{"doctor", 1, "no-docker.sock"},
		{"restore --state-dir DIR/missing", 1, "--state-dir"},
		{"pause --state-dir DIR/missing", 1, "no state directory"},
		{"check DIR/missing.yml", 1, "missing.yml"},
		{"check -", 1, `<stdin>:3: error: service web: trimtab.slo: "200": want a time`},
		{"check ../../internal/compose/testdata/shop.yml", 0, "web      gold    0.50 (0.50 to 1.50)  128 MiB (128 MiB to 256 MiB)  p99 200 ms"},
	} {
		s.expect(test.line, test.status, test.says)
	}
	if takes("[SERVICE]")(nil, []string{""}) == nil {
		t.Error("an empty name was accepted, and would mean every service")
	}
}
