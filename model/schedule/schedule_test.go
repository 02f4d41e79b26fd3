package schedule

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"trimtab/model"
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

// desk is a scheduler with one entry, whose machines are given as NAME:CORES:SERVICES.
type desk struct {
	*testing.T
	*Scheduler
	entry    *Entry
	requests []*Request
}

func newDesk(t *testing.T, config Config, machines ...string) *desk {
	config.Weights, config.Discipline, config.MaxWaiting, config.Grace = []float64{5, 3, 2}, CarryOn, 3, 0.05
	d := &desk{T: t, Scheduler: New(config)}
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
	d.entry = d.NewEntry()
	d.entry.SLO, d.entry.steered = slo(100*ms), map[string]bool{"b": true}
	return d
}

func (d *desk) arrive(now time.Duration, k *Kind, class int) []Order {
	d.requests = append(d.requests, &Request{ID: uint64(len(d.requests)), Entry: d.entry, Kind: k, Class: class})
	return d.Arrive(now, d.requests[len(d.requests)-1])
}

// want takes orders as "VERB REQUEST.STAGE MACHINE", with commas between.
func (d *desk) want(orders []Order, want string) {
	d.Helper()
	var got []string
	for _, o := range orders {
		verb := [...]string{"start", "shed", "overflow", "filled-by-request", "filled-by-stage", "lend"}[o.Verb]
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %d.%d %s", verb, o.Request.ID, o.Stage, o.Machine)))
	}
	if strings.Join(got, ", ") != want {
		d.Fatalf("got %q, want %q", got, want)
	}
}

var byTimelines = []Mechanism{Window, Shedding}

func TestAStagePrefersItsCallersMachineAndThenAComplementaryOne(t *testing.T) {
	d := newDesk(t, Config{Off: byTimelines}, "m:4:ab", "n:4:bc", "o:4:bd")
	d.want(d.arrive(0, chain("ab"), 0), "start 0.0 m")
	d.want(d.Ready(10*ms, d.requests[0], 1), "start 0.1 m")
	d.want(d.Finish(20*ms, d.requests[0]), "")

	d = newDesk(t, Config{Off: byTimelines}, "n:4:bc", "o:4:bd")
	needing := func(service string, need Resources) *Kind {
		k := chain(service)
		k.Stages[0].Need = need
		return k
	}
	d.arrive(0, needing("c", Resources{CPU: 2}), 0)
	d.arrive(0, needing("d", Resources{Memory: 50}), 0)
	d.want(d.arrive(0, needing("b", Resources{Memory: 30}), 0), "start 2.0 n")
	d.want(d.arrive(0, needing("b", Resources{CPU: 1}), 0), "start 3.0 o")
}

func TestARequestThatDoesNotFitIsPassedUntilItHasAged(t *testing.T) {
	d := newDesk(t, Config{Off: byTimelines}, "m:1:a", "n:9:c")
	long := chain("a")
	long.Stages[0].Time = time.Second
	d.want(d.arrive(0, long, 0), "start 0.0 m")
	d.want(d.arrive(0, chain("ca"), 0), "")
	d.want(append(d.arrive(ms, chain("c"), 0), d.Advance(5*ms)...), "start 2.0 n")
	d.want(append(d.arrive(30*ms, chain("c"), 0), d.Advance(35*ms)...), "")
	d.want(d.Finish(40*ms, d.requests[0]), "start 1.0 n, start 3.0 n")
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
			d := newDesk(t, Config{Off: []Mechanism{c.off}}, "m:9:ac")
			d.entry.window.limit = model.Some(1.0)
			later := chain("c")
			later.Volatility, later.Stages[0].Time = c.volatility, c.shortest
			d.arrive(0, chain("a"), 0)
			d.arrive(0, chain("a"), 0)
			d.arrive(5*ms, later, 0)
			d.want(d.Finish(20*ms, d.requests[0]), c.want)
		})
	}
}

func TestQueuesAreBoundedByClassAndByTheSLO(t *testing.T) {
	d := newDesk(t, Config{})
	d.arrive(0, nil, 2)
	d.Finish(40*ms, d.requests[0])
	d.entry.window.limit = model.Some(1.0)
	for range 4 {
		d.arrive(40*ms, nil, 2)
	}
	d.want(d.arrive(40*ms, nil, 2), "overflow 5.0")
	d.want(d.arrive(50*ms, nil, 0), "")
	d.want(d.Leave(50*ms, d.requests[2]), "")
	d.want(d.arrive(50*ms, nil, 2), "")
	// Requests take 40 ms, so they may wait for 60.
	if wake := d.Wake(); wake != 100*ms {
		t.Fatalf("wakes at %v", wake)
	}
	d.want(d.Advance(100*ms), "shed 3.0, shed 4.0")
	d.want(d.Leave(101*ms, d.requests[1]), "start 6.0")
}

func TestSlowRequestsThatComeOneAtATimeSetNoLimit(t *testing.T) {
	for slow := range 1 << 12 {
		d, now := newDesk(t, Config{}), time.Duration(0)
		for i := range 12 {
			d.arrive(now, nil, 0)
			now += time.Duration(20+slow>>i&1*300) * ms
			if d.Finish(now, d.requests[i]); d.entry.Load().Limit.Known() {
				t.Fatalf("limited after request %d of %012b", i, slow)
			}
		}
	}
}

func TestAFloodThatGetsNoAnswerIsStopped(t *testing.T) {
	for usual, stopped := range map[time.Duration]bool{5 * ms: true, 60 * ms: false} {
		d := newDesk(t, Config{})
		for i := range leastSamples {
			d.arrive(time.Duration(i)*usual, nil, 0)
			d.Finish(time.Duration(i+1)*usual, d.requests[i])
		}
		for i := range 60 {
			d.arrive(time.Second+time.Duration(i)*ms, nil, 0)
		}
		if load := d.entry.Load(); stopped != (load.InHand < 50) {
			t.Errorf("after 60 ms, a service that takes %v has %+v", usual, load)
		}
	}
}

func TestALateStagesSlot(t *testing.T) {
	late := func(t *testing.T, off ...Mechanism) *desk {
		d := newDesk(t, Config{Off: off}, "m:4:abc")
		d.entry.window.limit = model.Some(1.0)
		d.want(d.arrive(0, chain("ab"), 0), "start 0.0 m")
		d.want(d.Advance(15*ms), "")
		return d
	}
	t.Run("goes to a waiting request, once", func(t *testing.T) {
		d := late(t)
		d.want(d.arrive(15*ms, chain("ab"), 0), "")
		d.want(d.arrive(15*ms, chain("ab"), 0), "")
		d.want(d.Advance(16*ms), "start 1.0 m, filled-by-request 0.1 m")
		d.want(d.Advance(60*ms), "lend 0.0 m, lend 0.0 m")
		d.want(d.Ready(61*ms, d.requests[0], 1), "start 0.1 m")
	})
	t.Run("or else to the running stage with the earliest deadline", func(t *testing.T) {
		d := late(t)
		orders := d.Advance(16 * ms)
		if d.want(orders, "lend 0.0 m"); orders[0].Cores != 1 || orders[0].Overdue != 6*ms || orders[0].Late.Service != "b" {
			t.Errorf("got %+v", orders[0])
		}
	})
	t.Run("unless those are off", func(t *testing.T) {
		d := late(t, DelaySlot)
		d.arrive(15*ms, chain("c"), 0)
		d.want(d.Advance(16*ms), "lend 0.0 m")
		d.want(late(t, Stretch).Advance(16*ms), "")
	})
	t.Run("or its calls go direct", func(t *testing.T) {
		d := newDesk(t, Config{}, "m:4:abc")
		d.arrive(0, chain("ac"), 0)
		d.want(d.Advance(time.Second), "")
	})
	t.Run("or to another gateway", func(t *testing.T) {
		d := newDesk(t, Config{}, "m:4:abc")
		d.Blind(time.Minute)
		d.arrive(0, chain("ab"), 0)
		d.want(d.Advance(time.Second), "")
	})
	t.Run("goes to a ready stage first", func(t *testing.T) {
		d := newDesk(t, Config{Hold: true, Off: byTimelines}, "m:2:a", "n:1:bc")
		first := chain("ab")
		first.Stages[1].Time = 20 * ms
		d.arrive(0, first, 0)
		d.arrive(0, chain("ac"), 0)
		d.want(d.Ready(10*ms, d.requests[1], 1), "")
		d.want(d.Advance(16*ms), "start 1.1 n, filled-by-stage 0.1 n")
	})
}

func TestAmongEqualDeadlinesTheMostSensitiveIsStretched(t *testing.T) {
	d := newDesk(t, Config{Off: byTimelines}, "m:4:a", "n:4:bc")
	for _, sensitivity := range []int{1, 3, 2} {
		k := chain("c")
		k.Stages[0].Sensitivity = sensitivity
		d.arrive(0, k, 0)
	}
	d.arrive(0, chain("ab"), 0)
	d.want(d.Advance(16*ms), "lend 1.0 n")
}

func TestTimeSpentWaitingIsNotBookedAsCPU(t *testing.T) {
	for used, want := range map[model.Cores]int{1: 3, 0.1: 30} {
		d := newDesk(t, Config{Off: byTimelines})
		measure := func(now time.Duration) {
			d.SetCluster(now, Cluster{[]Machine{{"m", Resources{CPU: 1}}}, []Service{{"a", []string{"m"}, model.Some(used)}}})
		}
		measure(0)
		for i := range 100 {
			d.arrive(0, chain("a"), 0)
			d.Leave(0, d.requests[i])
		}
		measure(time.Second)
		for range 50 {
			d.arrive(time.Second, chain("a"), 0)
		}
		if got := d.entry.Load().InHand; got != want {
			t.Errorf("a service that used %v cores in a second of stages has %d in hand, want %d", used, got, want)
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
	k := KindOf(&r, 0, func(name string) (string, bool) { return "shop_" + name, true })
	var got []string
	for _, s := range k.Stages {
		got = append(got, fmt.Sprint(s.Service, s.After, s.Time))
	}
	want := []string{"shop_front[] 8ms", "shop_a[0] 4ms", "[1] 4ms", "shop_b[0] 3ms", "shop_log[0] 8ms", "shop_b[2 3] 8ms"}
	if !slices.Equal(got, want) || !k.Sound() || k.Cost() != 9*ms {
		t.Errorf("got %q at a cost of %v, want %q", got, k.Cost(), want)
	}
	if k.Stages[1].After = []int{1}; k.Sound() {
		t.Error("a stage that waits for itself passed")
	}
}

func TestAReplicaIsChosenByLoadPlanAndHealth(t *testing.T) {
	var p Pool
	replicas := []Replica{{Addr: netip.MustParseAddrPort("10.0.0.1:80"), Machine: "m"}, {Addr: netip.MustParseAddrPort("10.0.0.2:80"), Machine: "n"}}
	p.Set(replicas)
	taken := map[string]int{}
	for range 10 {
		taken[p.Take(0, "m", nil).Machine]++
	}
	if taken["m"] != 6 {
		t.Errorf("took %v, want a lead of 2 for the planned machine", taken)
	}
	dead := p.Take(0, "", nil)
	dead.Done(0, Unreachable)
	p.Set(replicas)
	live := p.Take(ms, "n", nil)
	if live == dead || p.Take(ms, "", []*Replica{live}) != dead || p.Take(ms, "", []*Replica{live, dead}) != nil || p.Take(shunFor, "", nil) != dead {
		t.Error("a replica that could not be reached must be the last resort, for a time")
	}
}
