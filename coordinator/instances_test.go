package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/placement"
)

// rows sums up the status of a service, as in "one down oom-kill,down".
func (f fixture) rows(service string) string {
	var rows []string
	for _, c := range f.views.Status().Containers {
		var codes []string
		for _, p := range c.Problems {
			codes = append(codes, string(p.Code))
		}
		if c.Service == service {
			rows = append(rows, strings.TrimSpace(fmt.Sprint(c.Node, " ", c.State, " ", strings.Join(codes, ","))))
		}
	}
	return strings.Join(rows, "; ")
}

// killed reports that shop_web was killed at 32 MiB, by a clock that is a day off.
func killed(ago time.Duration, state model.RunState, codes ...model.ProblemCode) model.Report {
	web := container("shop", "web")
	web.Managed, web.Labels, web.Usage, web.Declared.Memory = false, model.Labels{}, model.Optional[model.Usage]{}, model.LimitOf(32*model.MiB)
	for _, code := range codes {
		web.Problems = append(web.Problems, model.Problem{Code: code, Message: "the agent's " + string(code)})
	}
	r := model.Report{Node: "one", Time: time.Now().Add(24 * time.Hour)}
	r.OOMKills = []model.OOMKills{{Service: "shop_web", Count: 13, Last: r.Time.Add(-ago), Limit: model.Some(32 * model.MiB)}}
	switch state {
	case "":
	case model.StateRunning:
		r.Containers = []model.ContainerReport{web}
	default:
		r.Stopped = []model.StoppedContainer{{ContainerReport: web, State: state}}
	}
	return r
}

func TestAKillIsReportedWhateverBecameOfItsContainer(t *testing.T) {
	const oom, down, loop = model.ProblemOOMKill, model.ProblemDown, model.ProblemRestartLoop
	elsewhere := model.Report{Node: "two", Containers: killed(0, model.StateRunning).Containers}
	for name, test := range map[string]struct {
		reports []model.Report
		// replicas is zero outside a Swarm.
		replicas int
		rows     string
	}{
		"down":                        {[]model.Report{killed(time.Second, model.StateDown, oom, down)}, 0, "one down oom-kill,down"},
		"down for long":               {[]model.Report{killed(50*time.Minute, model.StateDown, oom, down)}, 0, "one down oom-kill,down"},
		"restarting":                  {[]model.Report{killed(time.Second, model.StateRestarting, oom, loop)}, 0, "one restarting oom-kill,restart-loop"},
		"running again":               {[]model.Report{killed(time.Minute, model.StateRunning, oom)}, 0, "one running oom-kill"},
		"removed":                     {[]model.Report{killed(time.Minute, "")}, 0, "one stopped oom-kill"},
		"replaced on another node":    {[]model.Report{killed(time.Minute, model.StateDown, oom, down), elsewhere}, 1, "two running oom-kill"},
		"a replica short":             {[]model.Report{killed(time.Minute, model.StateDown, oom, down), elsewhere}, 2, "two running oom-kill; one down oom-kill,down"},
		"running elsewhere, no Swarm": {[]model.Report{killed(time.Minute, model.StateDown, oom, down), elsewhere}, 0, "two running oom-kill; one down oom-kill,down"},
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t, t.TempDir())
			if test.replicas > 0 {
				f.state.SetSwarmServices([]placement.Service{{Spec: placement.Spec{Name: "shop_web", Replicas: test.replicas}}})
			}
			for _, r := range test.reports {
				f.exchange(r)
			}
			if got := f.rows("shop_web"); got != test.rows {
				t.Errorf("the rows are %q", got)
			}
			if e, err := f.views.Explain("shop_web"); err != nil || e.Cause != model.CauseMemory {
				t.Errorf("the explanation is %+v, %v", e, err)
			}
			if a := f.advice("shop_web"); a.Memory.Limit.Or(0) != 48*model.MiB || a.CPU.Limit != a.CPU.Declared {
				t.Errorf("the advice is %+v", a)
			}
			f.actions(api.HistoryQuery{Service: "shop_web", Limit: 1})
			f.shows("/metrics", `trimtab_service_problems{code="oom-kill",service="shop_web"} 1`)
		})
	}
}

func TestAGlobalServiceIsDownOnOneNodeUntilItIsUpdated(t *testing.T) {
	f, failed := open(t, t.TempDir()), killed(time.Minute, model.StateDown, model.ProblemDown)
	failed.OOMKills, failed.Stopped[0].Exited = nil, failed.Time.Add(-time.Minute)
	f.exchange(failed)
	f.exchange(model.Report{Node: "two", Containers: killed(0, model.StateRunning).Containers})
	for updatedAgo, want := range map[time.Duration]string{time.Hour: "two running; one down down", time.Second: "two running"} {
		f.state.SetSwarmServices([]placement.Service{{Spec: placement.Spec{Name: "shop_web"}, Global: true, Deployed: time.Now().Add(-updatedAgo)}})
		if got := f.rows("shop_web"); got != want {
			t.Errorf("%v after an update the rows are %q", updatedAgo, got)
		}
	}
}

func TestAKillOutlastsItsProblemInTheAdvice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, t.TempDir())
		if f.exchange(killed(time.Hour, "")); f.rows("shop_web") != "" {
			t.Errorf("an hour after the kill the rows are %q", f.rows("shop_web"))
		}
		time.Sleep(24 * time.Hour)
		f = f.restart()
		again := killed(0, model.StateRunning)
		again.OOMKills = nil
		if f.exchange(again); f.rows("shop_web") != "one running" || f.advice("web").Memory.Limit.Or(0) != 48*model.MiB {
			t.Errorf("a day later the rows are %q, and the advice is %+v", f.rows("shop_web"), f.advice("web"))
		}
	})
}

func TestFailingAndUnmeasuredServicesAreProblems(t *testing.T) {
	failing := func(service string, n int) []model.Span {
		spans := served(service, n, time.Millisecond)
		for i := range spans {
			spans[i].Failed = true
		}
		return spans
	}
	for name, test := range map[string]struct {
		spans         []model.Span
		service, code string
		reason        string
	}{
		"only errors":      {failing("web", 5), "shop_web", "errors", "100 of its service's 100 requests failed"},
		"some errors":      {slices.Concat(failing("web", 1), served("web", 4, time.Millisecond)), "shop_web", "errors", "20 of its service's 100"},
		"errors, no SLO":   {failing("db", 5), "shop_db", "errors", "requests failed"},
		"no spans":         {nil, "shop_web", "slo-unmeasured", `no spans match "web"`},
		"spans of another": {served("front", 5, time.Millisecond), "shop_web", "slo-unmeasured", `if it reports as "front"`},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, r := open(t, t.TempDir()), shop()
			r.Spans = test.spans
			var policy model.Policy
			for range 20 {
				time.Sleep(time.Second)
				policy = f.exchange(r)
			}
			e, err := f.views.Explain(test.service)
			must(t, err)
			l, _ := e.Containers[0].Latency.Get()
			if f.rows(test.service) != "one running "+test.code || !strings.Contains(e.Reason, test.reason) || strings.Contains(e.Reason, "inside") || l.Slack.Known() {
				t.Errorf("%s: the rows are %q, and the explanation %+v", name, f.rows(test.service), e)
			}
			if policy.Services[test.service].Latency.Known() || len(f.scaler.Windows()) > 0 {
				t.Errorf("%s: the policy is %+v, with %d windows learned", name, policy, len(f.scaler.Windows()))
			}
			f.shows("/metrics", fmt.Sprintf(`trimtab_service_problems{code=%q,service=%q} 1`, test.code, test.service))
		})
	}
}

func TestAFewSlowRequestsAreNoMissAnywhere(t *testing.T) {
	f, r := open(t, t.TempDir()), shop()
	r.Spans = slices.Concat(served("web", 29, time.Millisecond), served("web", 1, time.Second))
	inPolicy, _ := f.exchange(r).Services["shop_web"].Latency.Get()
	e, err := f.views.Explain("web")
	must(t, err)
	if l, _ := e.Containers[0].Latency.Get(); inPolicy.Slack() != 0 || l.Slack != model.Some(0.0) || !strings.Contains(e.Reason, "too few requests") {
		t.Errorf("the policy has %+v, and the explanation is %+v", inPolicy, e)
	}
}

func TestAGoneNodeHasNoSayInVerdicts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, gone := open(t, t.TempDir()), killed(0, model.StateDown, model.ProblemDown)
		gone.Node, gone.Mode, gone.Pauses = "gone", model.ModeDryRun, model.Pauses{{Since: time.Now()}}
		gone.Containers = []model.ContainerReport{container("shop", "web"), container("blog", "db")}
		gone.Containers[0].Labels.SLO = model.Some(model.SLO{Quantile: 0.99, Target: time.Microsecond})
		f.exchange(gone)
		time.Sleep(time.Minute)
		r := shop()
		r.Spans = served("web", 20, time.Millisecond)
		f.exchange(r)
		e, err := f.views.Explain("web")
		must(t, err)
		if !strings.Contains(e.Reason, "inside its SLO") || e.DryRun || f.state.Latencies()["shop_web"].SLO != testSLO {
			t.Errorf("the explanation is %+v", e)
		}
		if got := f.rows("shop_web"); got != "gone unknown; one running" || len(f.views.Status().Pauses) > 0 || f.advice("db").Service != "shop_db" {
			t.Errorf("the rows are %q, and the pauses %v", got, f.views.Status().Pauses)
		}
	})
}

func TestMetricsBoundNamesAndKeepThemApart(t *testing.T) {
	f, r := open(t, t.TempDir()), model.Report{Node: "one"}
	long := strings.Repeat("x", 100_000)
	for _, name := range []string{long + "a", long + "b", "\xfe", "\xff"} {
		r.Containers = append(r.Containers, container("shop", name))
	}
	f.exchange(r)
	if code, page := f.serve(request{path: "/metrics"}); code != 200 || len(page) > 20_000 || strings.Count(page, "trimtab_service_slo_seconds{") != 4 {
		t.Errorf("got %d and %d bytes: %.2000s", code, len(page), page)
	}
}
