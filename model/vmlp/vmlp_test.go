package vmlp

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/admission"
	"trimtab/model/profile"
)

const ms = time.Millisecond

func slo(target time.Duration) model.Optional[model.SLO] {
	return model.Some(model.SLO{Quantile: 0.99, Target: target})
}

// chain is stages of one core and 10 ms in sequence, one for each letter.
func chain(services string) *Kind {
	k := &Kind{Route: services, Volatility: 0.5}
	for i, service := range services {
		s := Stage{Service: string(service), Time: 10 * ms, Mean: 10 * ms, Need: Resources{CPU: 1}}
		if i > 0 {
			s.Caller, s.After = i-1, []int{i - 1}
		}
		k.Stages = append(k.Stages, s)
	}
	return k
}

// queueOnly leaves the timelines alone to say when the cluster is full.
var queueOnly = admission.Config{QueueOnly: true}

// limitToOne gives an entry a concurrency limit of 1 by time 0, by making it miss a tiny SLO before then.
func limitToOne(p *Planner, e *admission.Entry, probing bool) {
	objective, now := e.SLO, -ms
	if !probing {
		now = -2 * time.Second // which outlasts the probe
	}
	e.SLO = slo(time.Microsecond)
	var pair [2]*admission.Request
	arrive := func() {
		pair = [2]*admission.Request{{Entry: e}, {Entry: e}}
		p.Admission.Arrive(now, pair[0])
		p.Admission.Arrive(now, pair[1])
	}
	for range 3 {
		arrive()
		now += 100 * time.Microsecond
		p.Admission.Finish(now, pair[0])
		p.Admission.Finish(now, pair[1])
	}
	arrive()
	p.Advance(now + 100*time.Microsecond)
	p.Advance(0)
	p.Admission.Leave(0, pair[1])
	p.Admission.Leave(0, pair[0])
	p.Orders()
	if e.SLO = objective; e.Load().Limit != model.Some(1.0) {
		panic(fmt.Sprintf("the entry is not full: %+v", e.Load()))
	}
}

// rig is a planner with one entry, whose machines are given as NAME:CORES:SERVICES. Its methods return the orders that follow.
type rig struct {
	*testing.T
	*Planner
	entry    *admission.Entry
	steered  Steered
	requests []*admission.Request
}

func newRig(t *testing.T, config Config, machines ...string) *rig {
	config.Admission.Weights, config.Admission.Discipline, config.Admission.MaxWaiting, config.Grace = []float64{5, 3, 2}, admission.CarryOn, 3, 0.05
	d := &rig{T: t, Planner: New(config)}
	var c Cluster
	hosts := map[rune][]string{}
	for _, m := range machines {
		parts := strings.Split(m, ":")
		c.Machines = append(c.Machines, Machine{parts[0], Resources{CPU: model.Cores(parts[1][0] - '0'), Memory: 100}})
		for _, service := range parts[2] {
			hosts[service] = append(hosts[service], parts[0])
		}
	}
	for service, names := range hosts {
		c.Services = append(c.Services, Service{Name: string(service), Machines: names})
	}
	d.SetCluster(0, c)
	d.entry = d.Admission.NewEntry()
	d.entry.SLO, d.steered = slo(100*ms), Steered{"b": true}
	return d
}

func (d *rig) arrive(now time.Duration, k *Kind) []Order {
	r := &admission.Request{ID: uint64(len(d.requests)), Entry: d.entry, Route: k.Route}
	d.requests = append(d.requests, r)
	d.Track(r, k, d.steered)
	d.Admission.Arrive(now, r)
	return slices.Clone(d.Orders())
}

// ready calls the second stage of a request.
func (d *rig) ready(now time.Duration, r *admission.Request) []Order {
	d.Ready(now, r, 1)
	return d.Orders()
}

func (d *rig) finish(now time.Duration, r *admission.Request) []Order {
	d.Admission.Finish(now, r)
	return d.Orders()
}

func (d *rig) advance(now time.Duration) []Order {
	d.Advance(now)
	return d.Orders()
}

// want takes orders as "VERB REQUEST.STAGE MACHINE", with commas between.
func (d *rig) want(orders []Order, want string) {
	d.Helper()
	var got []string
	for _, o := range orders {
		verb := [...]string{"start", "filled-by-request", "filled-by-stage", "stretch"}[o.Verb]
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %d.%d %s", verb, o.Request.ID, o.Stage, o.Machine)))
	}
	if strings.Join(got, ", ") != want {
		d.Fatalf("got %q, want %q", got, want)
	}
}

func TestAStagePrefersItsCallersMachineAndThenAComplementaryOne(t *testing.T) {
	d := newRig(t, Config{Admission: queueOnly}, "m:4:ab", "n:4:bc", "o:4:bd")
	d.want(d.arrive(0, chain("ab")), "start 0.0 m")
	d.want(d.ready(10*ms, d.requests[0]), "start 0.1 m")
	d.want(d.finish(20*ms, d.requests[0]), "")

	d = newRig(t, Config{Admission: queueOnly}, "n:4:bc", "o:4:bd")
	needing := func(service string, need Resources) *Kind {
		k := chain(service)
		k.Stages[0].Need = need
		return k
	}
	d.arrive(0, needing("c", Resources{CPU: 2}))
	d.arrive(0, needing("d", Resources{Memory: 50}))
	d.want(d.arrive(0, needing("b", Resources{Memory: 30})), "start 2.0 n")
	d.want(d.arrive(0, needing("b", Resources{CPU: 1})), "start 3.0 o")
}

func TestACalledStageAvoidsAMachineWhoseStageHasOverrun(t *testing.T) {
	for form, want := range map[Form]string{{}: "start 1.1 n", {ByTimeline: true}: "start 1.1 m"} {
		d := newRig(t, Config{Form: form, Admission: queueOnly, Off: []Mechanism{DelaySlot, Stretch}}, "m:1:abc", "n:1:b")
		d.want(d.arrive(0, chain("c")), "start 0.0 m")
		d.want(d.arrive(50*ms, chain("ab")), "start 1.0 m")
		d.want(d.ready(60*ms, d.requests[1]), want)
	}
}

func TestTheP99IsReservedUnlessTheBandDecides(t *testing.T) {
	// With a slack of 25 ms, one core takes three stages of 10 ms, or two of 20 ms.
	for form, want := range map[Form]int{{}: 2, {ByBand: true}: 3} {
		d, k := newRig(t, Config{Form: form, Admission: queueOnly}, "m:1:a"), chain("a")
		k.Stages[0].P99 = 20 * ms
		for range 5 {
			d.arrive(0, k)
		}
		if got := d.entry.Load().InFlight; got != want {
			t.Errorf("%+v admits %d, want %d", form, got, want)
		}
	}
}

func TestOnlyAPlannerThatHoldsKeepsALateStagesCoreVacant(t *testing.T) {
	for form, want := range map[Form]model.Cores{{}: 0, Literal: 1} {
		d := newRig(t, Config{Form: form, Admission: queueOnly}, "m:4:ab")
		d.arrive(0, chain("ab"))
		early, late := d.Vacant(5*ms, "m").CPU, d.Vacant(12*ms, "m").CPU
		d.ready(12*ms, d.requests[0])
		if called := d.Vacant(12*ms, "m").CPU; early != 0 || late != want || called != 0 {
			t.Errorf("%+v: %v cores before it is due, %v when late and %v once called", form, early, late, called)
		}
	}
}

func TestARequestThatDoesNotFitIsPassedUntilItHasAged(t *testing.T) {
	d := newRig(t, Config{Admission: queueOnly}, "m:1:a", "n:9:c")
	long := chain("a")
	long.Stages[0].Time = time.Second
	d.want(d.arrive(0, long), "start 0.0 m")
	d.want(d.arrive(0, chain("ca")), "")
	d.want(append(d.arrive(ms, chain("c")), d.advance(5*ms)...), "start 2.0 n")
	d.want(append(d.arrive(30*ms, chain("c")), d.advance(35*ms)...), "")
	d.want(d.finish(40*ms, d.requests[0]), "start 1.0 n, start 3.0 n")
}

func TestTheHighestReorderRatioGoesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		volatility float64
		shortest   time.Duration
		off        Mechanism
		want       string
	}{
		"the longer wait":     {0.5, 10 * ms, "", "start 1.0 m"},
		"the more volatile":   {0.9, 10 * ms, "", "start 2.0 m"},
		"the shorter stage":   {0.5, 2 * ms, "", "start 2.0 m"},
		"the first, when off": {0.9, 2 * ms, Reorder, "start 1.0 m"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newRig(t, Config{Off: []Mechanism{c.off}}, "m:9:ac")
			limitToOne(d.Planner, d.entry, false)
			later := chain("c")
			later.Volatility, later.Stages[0].Time = c.volatility, c.shortest
			d.arrive(0, chain("a"))
			d.arrive(0, chain("a"))
			d.arrive(5*ms, later)
			d.want(d.finish(20*ms, d.requests[0]), c.want)
		})
	}
}

func TestALateStagesSlot(t *testing.T) {
	late := func(t *testing.T, off ...Mechanism) *rig {
		d := newRig(t, Config{Off: off}, "m:4:abc")
		limitToOne(d.Planner, d.entry, false)
		d.want(d.arrive(0, chain("ab")), "start 0.0 m")
		d.want(d.advance(15*ms), "")
		return d
	}
	t.Run("goes to a waiting request, once", func(t *testing.T) {
		d := late(t)
		d.want(d.arrive(15*ms, chain("ab")), "")
		d.want(d.arrive(15*ms, chain("ab")), "")
		d.want(d.advance(16*ms), "start 1.0 m, filled-by-request 0.1 m")
		d.want(d.advance(60*ms), "stretch 0.0 m, stretch 0.0 m")
		d.want(d.ready(61*ms, d.requests[0]), "start 0.1 m")
	})
	t.Run("or else to the running stage with the earliest deadline", func(t *testing.T) {
		d := late(t)
		orders := d.advance(16 * ms)
		if d.want(orders, "stretch 0.0 m"); orders[0].Cores != 1 || orders[0].Overdue != 6*ms || orders[0].Late.Service != "b" {
			t.Errorf("got %+v", orders[0])
		}
	})
	t.Run("unless those are off", func(t *testing.T) {
		d := late(t, DelaySlot)
		d.arrive(15*ms, chain("c"))
		d.want(d.advance(16*ms), "stretch 0.0 m")
		d.want(late(t, Stretch).advance(16*ms), "")
	})
	t.Run("or its calls go direct", func(t *testing.T) {
		d := newRig(t, Config{}, "m:4:abc")
		d.arrive(0, chain("ac"))
		d.want(d.advance(time.Second), "")
	})
	t.Run("or to another gateway", func(t *testing.T) {
		d := newRig(t, Config{}, "m:4:abc")
		d.PauseHealing(time.Minute)
		d.arrive(0, chain("ab"))
		d.want(d.advance(time.Second), "")
	})
	t.Run("goes to a ready stage first", func(t *testing.T) {
		d := newRig(t, Config{Form: Literal, Admission: queueOnly}, "m:2:a", "n:1:bc")
		first := chain("ab")
		first.Stages[1].Time = 20 * ms
		d.arrive(0, first)
		d.arrive(0, chain("ac"))
		d.want(d.ready(10*ms, d.requests[1]), "")
		d.want(d.advance(16*ms), "start 1.1 n, filled-by-stage 0.1 n")
	})
}

func TestAmongEqualDeadlinesTheMostSensitiveIsStretched(t *testing.T) {
	d := newRig(t, Config{Admission: queueOnly}, "m:4:a", "n:4:bc")
	for _, sensitivity := range []int{1, 3, 2} {
		k := chain("c")
		k.Stages[0].Sensitivity = sensitivity
		d.arrive(0, k)
	}
	d.arrive(0, chain("ab"))
	d.want(d.advance(16*ms), "stretch 1.0 n")
}

func TestTimeSpentWaitingIsNotReservedAsCPU(t *testing.T) {
	for used, want := range map[model.Cores]int{1: 3, 0.1: 30} {
		d := newRig(t, Config{Admission: queueOnly})
		measure := func(now time.Duration) {
			d.SetCluster(now, Cluster{[]Machine{{"m", Resources{CPU: 1}}}, []Service{{"a", []string{"m"}, model.Some(used)}}})
		}
		measure(0)
		for i := range 100 {
			d.arrive(0, chain("a"))
			d.Admission.Leave(0, d.requests[i])
		}
		measure(time.Second)
		for range 50 {
			d.arrive(time.Second, chain("a"))
		}
		if got := d.entry.Load().InFlight; got != want {
			t.Errorf("a service that used %v cores in a second of stages has %d in flight, want %d", used, got, want)
		}
	}
}

func TestACallTreeBecomesAGraphOfOwnWork(t *testing.T) {
	own := profile.Distribution{Samples: 9, Mean: 2, P50: 1, P99: 8}
	r := profile.Request{Route: "/", Band: profile.BandHigh, Stages: []profile.Stage{
		{Service: "front", Own: own, Calls: []int{1, 3, 4, 5}},
		{Service: "a", Own: own, Share: 0.5, Calls: []int{2}},
		{Service: "db", Own: own, Share: 1, Untraced: true},
		{Service: "b", Own: own, Share: 1, Reserve: 3},
		{Service: "log", Own: own, Share: 1, Async: true},
		{Service: "b", Own: own, Share: 1, After: []int{1, 3}},
	}}
	k, _ := KindOf(&r, 0, func(name string) (string, bool) { return "shop_" + name, true })
	var got []string
	for _, s := range k.Stages {
		got = append(got, fmt.Sprint(s.Service, s.After, s.Time))
	}
	want := []string{"shop_front[] 8ms", "shop_a[0] 4ms", "[1] 4ms", "shop_b[0] 3ms", "shop_log[0] 8ms", "shop_b[2 3] 8ms"}
	if !slices.Equal(got, want) || !k.Valid() || k.Cost() != 9*ms {
		t.Errorf("got %q at a cost of %v, want %q", got, k.Cost(), want)
	}
	if k.Stages[1].After = []int{1}; k.Valid() {
		t.Error("a stage that waits for itself passed")
	}
}
