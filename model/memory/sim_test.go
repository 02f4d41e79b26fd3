package memory

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

// second is a second in ticks.
const second = int(time.Second / Tick)

// tb is what testing.T and rapid.T have in common.
type tb interface {
	Helper()
	Fatalf(format string, args ...any)
}

// sim is a kernel small enough to reason about: memory that kills at the limit.
type sim struct {
	t          tb
	now        time.Time
	host       *Host
	free       model.Bytes            // available memory before the containers take theirs
	pools      map[string]model.Bytes // the limits of parent cgroups
	guests     []*guest
	every      int // ticks between samples: 10 plays Docker's stats API
	ticks      int
	blind      bool // no samples arrive
	onDecision func(model.Decision)
}

// guest is a container in the sim. A test sets demand, held and the like.
type guest struct {
	*Container
	demand      model.Cores
	held, cache model.Bytes
	memoryStall time.Duration

	fast      model.FastSample
	kills     int64
	decisions []model.Decision
}

func newSim(t tb, cpus int, gaps ...model.Control) *sim {
	facts := model.Host{
		Cgroups: "v2", CPUs: model.CPUSet(fmt.Sprintf("0-%d", cpus-1)), Memory: 10 * model.GiB,
		MinShares: 1, DefaultShares: 100, MaxShares: 10000,
	}
	for _, control := range gaps {
		facts.Gaps = append(facts.Gaps, model.Gap{Control: control, Effect: "no " + string(control), Remedy: "upgrade"})
	}
	return &sim{
		t: t, now: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), host: NewHost(facts, time.Hour),
		free: 8 * model.GiB, every: 1, pools: map[string]model.Bytes{},
	}
}

// add starts a container an hour ago. A zero limit is none, and labels such as
// "class=gold" opt it in; "enable=false" is one that is only watched.
func (s *sim) add(cpu model.Cores, memory model.Bytes, labels ...string) *guest {
	s.t.Helper()
	c := &Container{Peaks: &Peaks{}}
	c.Info = model.Container{ID: fmt.Sprint("c", len(s.guests)), Started: s.now.Add(-time.Hour)}
	if cpu > 0 {
		c.Info.Declared.CPU = model.LimitOf(cpu)
	}
	if memory > 0 {
		c.Info.Declared.Memory = model.LimitOf(memory)
	}
	raw := model.RawLabels{"trimtab.enable": "true"}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		raw["trimtab."+key] = value
	}
	var errs []model.LabelError
	if c.Labels, errs = model.ParseLabels(raw, c.Info.Declared); errs != nil {
		s.t.Fatalf("labels: %v", errs)
	}
	c.Original = model.Limits{CPU: c.Info.Declared.CPU, Memory: c.Info.Declared.Memory, Weight: model.Weight{Shares: 100}}
	c.Current, c.Active = c.Original, c.Labels.Enable
	g := &guest{Container: c, held: model.MiB}
	s.guests = append(s.guests, g)
	return g
}

// pool puts guests under a parent cgroup with a memory limit.
func (s *sim) pool(name string, limit model.Bytes, guests ...*guest) {
	s.pools[name] = limit
	for _, g := range guests {
		g.Ancestors = append(g.Ancestors, name)
	}
}

func (s *sim) containers() (all []*Container) {
	for _, g := range s.guests {
		all = append(all, g.Container)
	}
	return all
}

func (s *sim) run(d time.Duration) { s.runWith(d, func() {}) }

func (s *sim) runWith(d time.Duration, beforeTick func()) {
	for range d / Tick {
		beforeTick()
		s.tick()
	}
}

func (s *sim) tick() {
	s.now = s.now.Add(Tick)
	s.ticks++
	available, pools := s.free, map[string]model.MemoryPool{}
	for _, g := range s.guests {
		g.fast.CPUTime += time.Duration(float64(g.demand) * float64(Tick))
		if limit, ok := g.Current.Memory.Get(); ok && g.held > limit {
			g.kills, g.held = g.kills+1, model.MiB
		}
		available -= g.held
		for _, name := range g.Ancestors {
			pools[name] = model.MemoryPool{Limit: s.pools[name], Unreclaimable: pools[name].Unreclaimable + g.held}
		}
		g.fast.Memory = min(g.held+g.cache, g.Current.Memory.Or(g.held+g.cache))
		if g.Stopped || s.blind || s.ticks%s.every != 0 {
			continue
		}
		sample := model.Sample{Time: s.now, FastSample: g.fast}
		if s.every > 1 || g.WantsDetail(s.now, g.fast) {
			sample.Detail = model.Some(model.Detail{
				Unreclaimable: g.held, WorkingSet: g.fast.Memory, OOMKills: model.Some(g.kills),
				MemoryStall: model.Some(g.memoryStall),
			})
		}
		g.Observe(sample)
	}
	if !s.blind {
		s.host.Observe(model.HostSample{Time: s.now, Available: available, Pools: pools})
	}

	for _, d := range Decide(s.now, s.host, s.containers()) {
		g := s.guests[slices.IndexFunc(s.guests, func(g *guest) bool { return g.Info.ID == d.Container })]
		if s.onDecision != nil {
			s.onDecision(d)
		}
		g.Applied(s.now, d, d.To)
		g.decisions = append(g.decisions, d)
	}
}

func (g *guest) limit() model.Bytes { return g.Current.Memory.Or(-1) }

func (g *guest) missesSLOBy(factor float64) {
	slo := model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond}
	g.Policy.Latency = model.Some(model.Latency{SLO: slo, Observed: time.Duration(factor * float64(slo.Target))})
}

func (g *guest) decided(k model.Knob) []model.Decision {
	return slices.DeleteFunc(slices.Clone(g.decisions), func(d model.Decision) bool { return d.Knob != k })
}

// problem returns the message of the guest's problem with this code, or "".
func (s *sim) problem(g *guest, code model.ProblemCode) string {
	for _, p := range Problems(s.now, s.host, s.containers())[slices.Index(s.guests, g)] {
		if p.Code == code {
			return p.Message
		}
	}
	return ""
}

func between[T model.Cores | model.Bytes](t tb, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s is %v, want %v to %v", what, got, least, most)
	}
}
