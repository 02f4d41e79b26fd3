package coordinator

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/bbolt"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
)

// fixture is a coordinator with what a test needs around it.
type fixture struct {
	*Coordinator
	t       testing.TB
	dir     string
	metrics *prometheus.Registry
	// bolt is the file that the store opened last.
	bolt *atomic.Pointer[bbolt.DB]
}

func tryOpen(t testing.TB, dir string, maxServices int) (fixture, error) {
	f := fixture{t: t, dir: dir, metrics: prometheus.NewPedanticRegistry(), bolt: new(atomic.Pointer[bbolt.DB])}
	openDB := func(path string, mode os.FileMode, options *bbolt.Options) (*bbolt.DB, error) {
		db, err := bbolt.Open(path, mode, options)
		f.bolt.Store(db)
		return db, err
	}
	var err error
	if f.Coordinator, err = Open(Config{StateDir: dir, MaxServices: maxServices, Log: slog.New(slog.DiscardHandler), Metrics: f.metrics, openDB: openDB}); err == nil {
		t.Cleanup(func() { f.Close() })
	}
	return f, err
}

func open(t testing.TB, dir string) fixture {
	t.Helper()
	f, err := tryOpen(t, dir, 0)
	must(t, err)
	return f
}

func (f fixture) db() *bbolt.DB { return f.bolt.Load() }

func (f fixture) restart() fixture {
	f.t.Helper()
	must(f.t, f.Close())
	return open(f.t, f.dir)
}

func (f fixture) exchange(report model.Report) model.Policy {
	f.t.Helper()
	policy, err := f.Exchange(f.t.Context(), report)
	must(f.t, err)
	return policy
}

func (f fixture) actions(q api.HistoryQuery) []api.Action {
	f.t.Helper()
	history, err := f.views.History(q)
	must(f.t, err)
	return history.Actions
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var testSLO = model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond}

func container(project, name string) model.ContainerReport {
	service := project + "_" + name
	return model.ContainerReport{
		ID: "id-" + service, Name: service + "_1", Service: service, ShortName: name, Managed: true,
		Labels: model.Labels{Enable: true, Class: model.Silver, SLO: model.Some(testSLO)},
		Limits: model.Limits{CPU: model.LimitOf[model.Cores](0.5)},
		Usage:  model.Some(model.Usage{CPU: 0.25, Memory: 64 * model.MiB}),
	}
}

// shop reports shop_web, which has an SLO, and shop_db, which has no labels.
func shop() model.Report {
	db := container("shop", "db")
	db.Managed, db.Labels = false, model.Labels{}
	return model.Report{Version: model.ExchangeVersion, Node: "one", Mode: model.ModeEnforce, Containers: []model.ContainerReport{container("shop", "web"), db}}
}

func served(service string, n int, d time.Duration) []model.Span {
	return slices.Repeat([]model.Span{{Service: service, Kind: model.KindServer, Duration: model.Some(d)}}, n)
}

func grew(service, reason string) model.Action {
	return model.Action{Time: time.Now(), Name: service + "_1", Service: service, Outcome: model.OutcomeApplied, Decision: model.Decision{
		Knob: model.KnobCPU, Rule: model.RuleGrow, Cause: model.CauseCPU, Reason: reason,
		From: model.Limits{CPU: model.LimitOf[model.Cores](0.25)}, To: model.Limits{CPU: model.LimitOf[model.Cores](0.6)},
	}}
}

func withActions(actions ...model.Action) model.Report {
	report := shop()
	report.Actions = actions
	return report
}

func TestPolicyCarriesLatencyWhileItIsFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, report := open(t, t.TempDir()), shop()
		report.Spans = slices.Concat(served("web", 20, 300*time.Millisecond), served("db", 20, time.Millisecond))
		policy := f.exchange(report)
		l, known := policy.Services["shop_web"].Latency.Get()
		if !known || l.SLO != testSLO || math.Abs(l.Slack()+0.5) > 0.02 || len(policy.Services) != 1 {
			t.Errorf("the policy is %+v, want shop_web alone, at a slack of -0.5", policy)
		}
		time.Sleep(30 * time.Second)
		if got := f.exchange(shop()).Services["shop_web"].Latency; got.Known() {
			t.Errorf("30 s after the last span the latency is %+v", got)
		}
	})
}

func TestSpansFollowContainersAcrossNodes(t *testing.T) {
	f := open(t, t.TempDir())
	f.exchange(shop())
	other := model.Report{Node: "two", Spans: served("web", 20, time.Second)}
	if policy := f.exchange(other); len(policy.Services) > 0 || !f.exchange(shop()).Services["shop_web"].Latency.Known() {
		t.Fatal("latency should go to the node that runs the service, and only there")
	}
	other.Containers = []model.ContainerReport{container("blog", "web")}
	f.exchange(other)
	if problems := f.views.Status().Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, "blog_web and shop_web") {
		t.Errorf("problems are %v, want the ambiguity", problems)
	}
}

func TestSilentNodeIsGoneThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.exchange(shop())
		for _, step := range []struct {
			wait  time.Duration
			state api.NodeState
		}{{9 * time.Second, api.NodeAlive}, {time.Second, api.NodeGone}} {
			time.Sleep(step.wait)
			if s := f.views.Status(); s.Nodes[0].State != step.state || s.Containers[0].CPU.Used.Known() != (step.state == api.NodeAlive) {
				t.Errorf("the status is %+v, want the node %s", s, step.state)
			}
		}
		time.Sleep(state.ForgetAfter)
		f.exchange(model.Report{Node: "two"})
		if s := f.views.Status(); len(s.Nodes) != 1 || len(s.Containers) != 0 {
			t.Errorf("the status is %+v, want only the new node", s)
		}
	})
}

func TestNewerReportIsRefused(t *testing.T) {
	f, report := open(t, t.TempDir()), shop()
	report.Version++
	if _, err := f.Exchange(t.Context(), report); err == nil || len(f.state.Nodes()) > 0 {
		t.Errorf("the report was taken in; error: %v", err)
	}
}

func TestEpochOnlyRises(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, report := open(t, t.TempDir()), shop()
		expect := func(when string, shown, want uint64) {
			report.Epoch = shown
			if got := f.exchange(report).Epoch; got != want {
				t.Errorf("%s: epoch %d, want %d", when, got, want)
			}
		}
		now := uint64(time.Now().Unix())
		expect("at first", 0, now)
		expect("once the agent has seen it", now, now)
		f = f.restart()
		expect("after a restart in the same second", now, now+1)
		expect("after the agent saw a higher one", now+500, now+501)
		f = f.restart()
		expect("after another restart", 0, now+502)
		f = open(t, t.TempDir())
		expect("with the store lost", now, now+1)
	})
}

func TestPausesSurviveRestartsAndRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.exchange(shop())
		for _, request := range []api.PauseRequest{{Service: "web", Restore: true}, {Seconds: 60}} {
			_, err := f.commands.Pause(request)
			must(t, err)
		}
		f = f.restart()
		if got := f.exchange(shop()).Pauses; len(got) != 2 {
			t.Fatalf("after a restart the pauses are %+v", got)
		}
		resumed, err := f.commands.Resume(api.ResumeRequest{Service: "shop_web_1"})
		if err != nil || len(resumed.Lifted) != 0 || len(resumed.Remaining) != 2 {
			t.Errorf("resuming one container gave %+v, %v; both wider pauses should remain", resumed, err)
		}
		time.Sleep(time.Minute)
		if got := f.exchange(shop()).Pauses; len(got) != 1 || got[0].Service != "shop_web" || !got[0].Restore {
			t.Fatalf("a minute later the pauses are %+v", got)
		}
		f.exchange(model.Report{Node: "one"})
		_, err = f.commands.Resume(api.ResumeRequest{Service: "shop_web"})
		must(t, err)
		if got := f.restart().exchange(shop()).Pauses; len(got) != 0 {
			t.Errorf("after resuming a service that had stopped, the pauses are %+v", got)
		}
	})
}

func TestHistoryQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		f.exchange(withActions(grew("shop_web", "a"), grew("old_job", "b")))
		time.Sleep(time.Hour)
		f.exchange(withActions(grew("shop_db", "c"), grew("shop_web", "d")))
		for query, want := range map[api.HistoryQuery]string{
			{Limit: 9}:                        "abcd",
			{Limit: math.MaxInt}:              "abcd",
			{Limit: 2}:                        "cd",
			{Limit: 9, Service: "web"}:        "ad",
			{Limit: 9, Service: "shop_web_1"}: "ad",
			{Limit: 9, Service: "old_job"}:    "b",
			{Limit: 9, Since: time.Minute}:    "cd",
		} {
			got := ""
			for _, a := range f.actions(query) {
				got += a.Reason
			}
			if got != want {
				t.Errorf("%+v gives %q, want %q", query, got, want)
			}
		}
	})
}

func TestMissIsBlamedOnAShortageThatHasCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, report := open(t, t.TempDir()), shop()
		report.Spans = served("web", 20, time.Second)
		report.Containers[0].Problems = []model.Problem{{Code: model.ProblemHostCPU, Message: "the host is full"}}
		f.exchange(report)
		time.Sleep(5 * time.Second)
		f.exchange(shop())
		if e, err := f.views.Explain("web"); err != nil || e.Cause != model.CauseCPU || !strings.HasSuffix(e.Reason, "until 5 s ago: the host is full") {
			t.Errorf("got %+v, %v", e, err)
		}
	})
}

func TestServiceLimitIsReported(t *testing.T) {
	f, err := tryOpen(t, t.TempDir(), 1)
	must(t, err)
	report := shop()
	report.Spans = slices.Concat(served("web", 1, time.Second), served("db", 1, time.Second))
	f.exchange(report)
	if problems := f.views.Status().Problems; len(problems) != 2 || strings.Count(fmt.Sprint(problems), "--max-services") != 2 {
		t.Errorf("problems are %v, want the limit and its flag, for trends and for spans", problems)
	}
}

// BenchmarkExchange is one second of a busy host: 300 services with SLOs, and 3,000 spans.
func BenchmarkExchange(b *testing.B) {
	f, report := open(b, b.TempDir()), model.Report{Node: "one"}
	for i := range 300 {
		name := fmt.Sprint("service", i)
		report.Containers = append(report.Containers, container("shop", name))
		report.Spans = slices.Concat(report.Spans, served(name, 9, 2*time.Millisecond), served(name, 1, 300*time.Millisecond))
	}
	b.ReportAllocs()
	for b.Loop() {
		f.exchange(report)
	}
}
