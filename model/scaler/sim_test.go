package scaler

import (
	"cmp"
	"strings"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/slo"
)

// tb is what testing.T and rapid.T have in common.
type tb interface {
	Helper()
	Fatalf(format string, args ...any)
}

// sim is one host whose limits are its baselines, and whose services get slow
// in ways that are easy to tell apart.
type sim struct {
	*Scaler
	t      tb
	now    time.Time
	apps   []*app
	cpus   model.Cores
	memory model.Bytes // what the host can still back
	mode   model.Mode
	// batch is how many seconds of spans a tracer sends at once, and skew its clock's error.
	batch, seconds int
	skew           time.Duration
	pending        []slo.Credited
	events         []Event
	kills          []model.OOMKills
}

// app is a service of one container. A test sets what it needs.
type app struct {
	model.ContainerReport
	cpu    model.Cores
	memory model.Bytes
	sends  model.Bytes
	// sleep is own time that no resource shortens.
	sleep time.Duration
	// everyOther is added to the first request of each pair.
	everyOther time.Duration
	callee     *app
	// bottleneck is what packets would blame.
	bottleneck calls.Bottleneck
	// rate is its requests a second, of which failing end at once in an error.
	rate, failing int
	// throttled is a floor on its throttling, which costs it nothing.
	throttled float64
	// cpuWait is its CPU pressure.
	cpuWait float64
	// each, if set, runs at the start of each second.
	each func()
	// An untraced app sends no spans, a kindless one no client spans, and a greedy one takes all its quota.
	untraced, kindless, greedy bool
}

func newSim(t tb, config Config) *sim {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	return &sim{Scaler: New(now, config, nil, nil, Models{}), t: t, now: now, cpus: 8, memory: 8 * model.GiB, mode: model.ModeEnforce, batch: 1}
}

// add declares 0.25 cores and 64 MiB, of which the app needs a part.
func (s *sim) add(name string, labels ...string) *app {
	s.t.Helper()
	a := &app{rate: 4, cpu: 0.1, memory: 30 * model.MiB}
	a.ID, a.Name, a.Service, a.Managed = name, name, name, true
	a.Declared = model.Declared{CPU: model.LimitOf[model.Cores](0.25), Memory: model.LimitOf(64 * model.MiB)}
	raw := model.RawLabels{"trimtab.enable": "true", "trimtab.memory.max": "512m"}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		raw["trimtab."+key] = value
	}
	var errs []model.LabelError
	if a.Labels, errs = model.ParseLabels(raw, a.Declared); errs != nil {
		s.t.Fatalf("labels: %v", errs)
	}
	a.Limits = model.Limits{CPU: a.Declared.CPU, Memory: a.Declared.Memory, Egress: a.Labels.Egress}
	s.apps = append(s.apps, a)
	return a
}

func (a *app) quota() model.Cores { return a.Limits.CPU.Or(0) }
func (a *app) limit() model.Bytes { return a.Limits.Memory.Or(0) }

func (a *app) usage() model.Usage {
	held := min(a.memory, a.limit())
	u := model.Usage{
		CPU: min(a.cpu, a.quota()), Throttled: a.throttled, Memory: held, Charged: held, Unreclaimable: 8 * model.MiB,
		CPUPressure: model.Some(a.cpuWait), MemoryPressure: model.Some(0.0), TrafficRate: model.Some(model.Traffic{Sent: min(a.sends, model.Bytes(a.Limits.Egress.Or(1e9)/8))}),
	}
	if a.cpu > a.quota() || a.greedy {
		u.CPU, u.Throttled = a.quota(), 1
	}
	if a.memory > a.limit() {
		u.MemoryPressure = model.Some(0.4)
	}
	return u
}

func (a *app) takes() time.Duration {
	d := 5*time.Millisecond + a.sleep
	if a.cpu > a.quota() {
		d += time.Duration(a.cpu / a.quota() * 200e6)
	}
	if a.memory > a.limit() {
		d += 300 * time.Millisecond
	}
	if a.callee != nil {
		d += a.callee.takes()
	}
	return d
}

func (s *sim) find(name string) *app {
	for _, a := range s.apps {
		if a.Service == name {
			return a
		}
	}
	return nil
}

func (s *sim) Service(name string) (string, bool)         { return name, s.find(name) != nil }
func (s *sim) Share(string) model.Optional[model.Latency] { return model.Optional[model.Latency]{} }

func (s *sim) Callees(name string) []string {
	if callee := cmp.Or(s.find(name), &app{}).callee; callee != nil {
		return []string{callee.Service}
	}
	return nil
}

func (s *sim) Bottleneck(name string, _ model.SLO) (calls.Bottleneck, bool) {
	h := cmp.Or(s.find(name), &app{}).bottleneck
	return h, h.Callee != ""
}

func (s *sim) WaitShare(name string, slo model.SLO) (share model.Optional[float64]) {
	if h, found := s.Bottleneck(name, slo); found {
		share = model.Some(h.Share)
	}
	return share
}

func (s *sim) trace(a *app) {
	span := func(kind model.SpanKind, d time.Duration, peer string) {
		s.pending = append(s.pending, slo.Credited{Service: a.Service, Enters: kind == model.KindServer,
			Span: &model.Span{Kind: kind, Start: s.now.Add(s.skew - d - time.Second/2), Duration: model.Some(d), Peer: peer}})
	}
	for range a.failing {
		span(model.KindServer, time.Millisecond, "")
		s.pending[len(s.pending)-1].Span.Failed = true
	}
	for i := range a.rate - a.failing {
		if span(model.KindServer, a.takes()+time.Duration(1-i%2)*a.everyOther, ""); a.callee != nil && !a.kindless {
			span(model.KindClient, a.callee.takes(), a.callee.Service)
		}
	}
}

func (s *sim) run(d time.Duration) {
	for range d / time.Second {
		s.second()
	}
}

func (s *sim) second() {
	s.now, s.seconds = s.now.Add(time.Second), s.seconds+1
	report, room := &model.Report{Node: "one", Time: s.now, Mode: s.mode, Host: model.Host{CPUs: "0-7"}, OOMKills: s.kills}, model.Room{CPU: s.cpus, Memory: s.memory}
	for _, a := range s.apps {
		if a.each != nil {
			a.each()
		}
		a.Usage = model.Some(a.usage())
		room.CPU -= a.usage().CPU
		if report.Containers = append(report.Containers, a.ContainerReport); !a.untraced {
			s.trace(a)
		}
	}
	report.Room = model.Some(room)
	var spans []slo.Credited
	if s.seconds%s.batch == 0 {
		spans, s.pending = s.pending, nil
	}
	s.Observe(s.now, report, spans)
	s.events = append(s.events, s.Advance(s.now, s).Events...)
	if set, due := s.StartTraining(); due {
		m, err := set.Train()
		if err != nil {
			s.t.Fatalf("train: %v", err)
		}
		s.FinishTraining(s.now, set, m)
	}
	orders := s.LevelsFor(report.Containers)
	for _, a := range s.apps {
		if levels := orders[a.Service]; len(a.Pinned) == 0 {
			a.Limits.CPU = model.LimitOf(max(levels.CPU.Or(a.Declared.CPU.Or(0)), levels.Scaling.CPU.Or(0)))
			a.Limits.Memory = model.LimitOf(levels.Scaling.Memory.Or(a.Declared.Memory.Or(0)))
		}
	}
}

func (s *sim) of(a *app) Status { return s.Status(s.now, a.Service) }

// outcomes lists what came of an app's steps, in order.
func (s *sim) outcomes(a *app) string {
	var all []string
	for _, e := range s.events {
		if e.Service == a.Service && e.Outcome != "" && e.Outcome != Pending {
			all = append(all, string(e.Outcome))
		}
	}
	return strings.Join(all, " ")
}

func (s *sim) until(what string, done func() bool) {
	s.t.Helper()
	for i := 0; !done(); i++ {
		if s.second(); i > 3600 {
			s.t.Fatalf("an hour on, it is still not so that %s; the last events are %v", what, s.events[max(len(s.events)-5, 0):])
		}
	}
}
