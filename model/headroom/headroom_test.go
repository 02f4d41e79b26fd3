package headroom

import (
	"math"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

var start = time.Unix(1e9, 0)

// service is one container, whose use repeats.
type service struct {
	name   string
	use    []model.Cores
	target time.Duration
	slack  model.Optional[float64]
	// caller is the service whose SLO it has, if not its own.
	caller string
	edit   func(*model.ContainerReport)
}

func withSLO(name string, target time.Duration, slack float64, use ...model.Cores) service {
	return service{name: name, use: use, target: target, slack: model.Some(slack)}
}

func (s service) with(edit func(*model.ContainerReport)) service {
	s.edit = edit
	return s
}

func observe(cpus model.CPUSet, seconds int, services ...service) (Recent, *model.Report, map[string][]Objective) {
	var recent Recent
	report, objectives := &model.Report{Host: model.Host{CPUs: cpus}}, map[string][]Objective{}
	for n := range seconds {
		report.Containers = nil
		for _, s := range services {
			c := model.ContainerReport{ID: s.name, Service: s.name, Managed: true, Usage: model.Some(model.Usage{CPU: s.use[n%len(s.use)]})}
			if s.edit != nil {
				s.edit(&c)
			}
			if owner := s.name; s.target > 0 {
				if s.caller != "" {
					owner = s.caller
				}
				objectives[s.name] = []Objective{{owner, s.target, s.slack}}
			}
			report.Containers = append(report.Containers, c)
		}
		recent = recent.Add(start.Add(time.Duration(n-seconds+1)*time.Second), report.Containers)
	}
	return recent, report, objectives
}

func estimate(cpus model.CPUSet, seconds int, services ...service) model.Optional[Estimate] {
	recent, report, objectives := observe(cpus, seconds, services...)
	return recent.Estimate(start, report, objectives)
}

func TestEstimate(t *testing.T) {
	const tight, loose = 100 * time.Millisecond, 2 * time.Second
	var unknown model.Optional[Estimate]
	room := func(more float64, by string) model.Optional[Estimate] { return model.Some(Estimate{more, by}) }
	api, hog := withSLO("api", tight, 0.5, 0.5), service{name: "hog", use: []model.Cores{0.26}}
	quota := func(managed bool) func(*model.ContainerReport) {
		return func(c *model.ContainerReport) {
			c.Managed, c.Declared.CPU, c.Limits.CPU = managed, model.LimitOf[model.Cores](1), model.LimitOf[model.Cores](1)
		}
	}
	db := withSLO("db", tight, 0.5, 0.3)
	db.caller = "api"
	for name, c := range map[string]struct{ got, want model.Optional[Estimate] }{
		"half busy, half the SLO left":      {estimate("0", 30, api), room(0.5, "api")},
		"a second CPU":                      {estimate("0-1", 30, api), room(1.5, "api")},
		"a cpuset":                          {estimate("0-1", 30, api.with(func(c *model.ContainerReport) { c.Declared.CPUSet = "1" })), room(0.5, "api")},
		"a quota that stays":                {estimate("0-7", 30, api.with(quota(false))), room(0.5, "api")},
		"a quota that may be raised":        {estimate("0-7", 30, api.with(quota(true))), room(3.5, "api")},
		"a neighbour fills the CPU first":   {estimate("0", 30, api, hog), room(0.25, "")},
		"batch work gives way":              {estimate("0", 30, api, hog.with(func(c *model.ContainerReport) { c.Labels.Class = model.Batch })), room(0.5, "api")},
		"a callee counts with its caller":   {estimate("0", 30, api, db), room(0.125, "api")},
		"a tight SLO is judged at the peak": {estimate("0", 30, withSLO("api", tight, 0.5, 0.2, 0.8)), room(0.125, "api")},
		"a loose one absorbs the burst":     {estimate("0", 30, withSLO("api", loose, 0.5, 0.2, 0.8)), room(0.5, "api")},
		"the looser waits for the tighter":  {estimate("0", 30, withSLO("api", tight, 0.5, 0.2), withSLO("mail", loose, 0.2, 0.3)), room(0.2, "mail")},
		"a miss":                            {estimate("0", 30, withSLO("api", tight, -2, 0.001)), room(0, "api")},
		"an idle service needs no latency":  {estimate("0", 30, api, service{name: "idle", use: []model.Cores{0}, target: tight}), room(0.5, "api")},
		"a busy one does":                   {estimate("0", 30, api, service{name: "busy", use: []model.Cores{0.1}, target: tight}), unknown},
		"no SLO":                            {estimate("0", 30, hog), unknown},
		"too few seconds":                   {estimate("0", minSeconds-1, api), unknown},
		"too little load":                   {estimate("0", 30, withSLO("api", tight, 0.5, 0.01)), unknown},
	} {
		got, known := c.got.Get()
		if want := c.want.Or(Estimate{}); known != c.want.Known() || got.LimitedBy != want.LimitedBy || math.Abs(got.MoreLoad-want.MoreLoad) > 1e-6 {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}

func TestUseIsKeptOnlyForTheWindow(t *testing.T) {
	recent, report, objectives := observe("0", 100, withSLO("api", time.Second, 0.5, 0.25, 0.75))
	recent = recent.Add(start.Add(time.Millisecond), report.Containers)
	if used := recent.Used(start); len(recent.seconds) != 30 || used != model.Some[model.Cores](0.5) {
		t.Errorf("kept %d seconds, whose mean is %v", len(recent.seconds), used)
	}
	if later := start.Add(Window); recent.Used(later).Known() || recent.Estimate(later, report, objectives).Known() {
		t.Error("use that is out of date still gives a figure")
	}
}

func TestTheEstimateFitsTheHostAndFallsWithMoreUse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var light, heavy []service
		for i := range rapid.IntRange(1, 6).Draw(t, "services") {
			s := withSLO(strconv.Itoa(i), time.Duration(rapid.IntRange(1, 9000).Draw(t, "ms"))*time.Millisecond, rapid.Float64Range(-1, 1).Draw(t, "slack"))
			more := s
			for _, use := range rapid.SliceOfN(rapid.Float64Range(0, 0.6), 1, 6).Draw(t, "use") {
				s.use, more.use = append(s.use, model.Cores(use)), append(more.use, model.Cores(1.5*use))
			}
			light, heavy = append(light, s), append(heavy, more)
		}
		recent, report, objectives := observe("0-1", 30, light...)
		before, known := recent.Estimate(start, report, objectives).Get()
		if !known {
			return
		}
		if used := float64(recent.Used(start).Or(0)); before.MoreLoad < 0 || before.MoreLoad > 0 && used*(1+before.MoreLoad) > 2 {
			t.Fatalf("%+v on top of %v cores of 2", before, used)
		}
		if after, known := estimate("0-1", 30, heavy...).Get(); !known || after.MoreLoad > before.MoreLoad+1e-9 {
			t.Fatalf("%+v became %+v with more use", before, after)
		}
	})
}

func TestTooFewRequestsGiveNoEstimate(t *testing.T) {
	recent, report, _ := observe("0-1", 30, service{name: "api", use: []model.Cores{0.04}})
	for _, inconclusive := range []bool{false, true} {
		l := model.Latency{SLO: model.SLO{Quantile: 0.99, Target: time.Second}, Observed: 2 * time.Second, Inconclusive: inconclusive}
		if got := recent.Estimate(start, report, map[string][]Objective{"api": {Measured("api", l)}}); got.Known() == inconclusive {
			t.Errorf("%v: got %+v", l, got)
		}
	}
}
