package admission

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"trimtab/model"
)

const (
	mixSLO = 2 * time.Second
	// learning is the start of a run, which is not judged.
	learning = 10 * time.Second
)

// shortAndLong has one request in ten cost 20 times as much as the rest.
func shortAndLong(short time.Duration) routeMix { return routeMix{{0.9, short}, {0.1, 20 * short}} }

var mixedServices = []struct {
	name string
	servers
	short time.Duration
}{
	{"2 × 4 workers that wait", servers{2, 4, 0}, 10 * ms},
	{"2 × 3 workers on a core each", servers{2, 3, 1}, 2 * ms},
	{"2 × 1 worker", servers{2, 1, 1}, 2 * ms},
	{"2 × every request on a core each", servers{2, everyRequest, 1}, 2 * ms},
	{"1 × every request on 4 cores", servers{1, everyRequest, 4}, 5 * ms},
}

func TestShortRequestsOvertakeLongOnesThatStayInsideTheSLO(t *testing.T) {
	for _, s := range mixedServices {
		visits := shortAndLong(s.short).visits(100, 0, 50*time.Second, 0.9*s.places())
		before, after := proxy{}.run(s.servers, mixSLO, visits), proxy{shortFirst: true}.run(s.servers, mixSLO, visits)
		if was, is := quantileOf(before, 0, learning, 0.99), quantileOf(after, 0, learning, 0.99); is > was*7/10 {
			t.Errorf("%s: the p99 of short requests went from %v to %v", s.name, was, is)
		}
		if short, long := quantileOf(after, 0, 0, 1), quantileOf(after, 1, 0, 1); max(short, long) > mixSLO {
			t.Errorf("%s: the slowest requests took %v and %v", s.name, short, long)
		}
	}
}

func TestNothingIsDeferredWhereThatWouldHelpNoOne(t *testing.T) {
	for name, c := range map[string]struct {
		servers
		mix  routeMix
		busy float64
	}{
		"one route":              {servers{2, 4, 0}, routeMix{{1, 30 * ms}}, 7.2},
		"routes of similar cost": {servers{2, everyRequest, 1}, routeMix{{0.5, 8 * ms}, {0.3, 12 * ms}, {0.2, 20 * ms}}, 1.8},
		"a rare health check":    {servers{2, 4, 0}, routeMix{{0.02, ms / 10}, {0.98, 50 * ms}}, 7.2},
		"workers to spare":       {servers{2, everyRequest, 0}, shortAndLong(10 * ms), 12},
	} {
		for seed := range uint64(3) {
			for _, v := range (proxy{shortFirst: true}).run(c.servers, mixSLO, c.mix.visits(100+seed, 0, 30*time.Second, c.busy)) {
				if v.admitted != v.arrived {
					t.Fatalf("%s, seed %d: a request of %v waited for %v", name, seed, v.mean, v.admitted-v.arrived)
				}
			}
		}
	}
}

func TestAMediumRequestDoesNotWaitForAFarLongerOne(t *testing.T) {
	s := servers{1, everyRequest, 1}
	visits := routeMix{{0.9, ms}, {0.09, 15 * ms}, {0.01, 300 * ms}}.visits(100, 0, time.Minute, 0.7)
	before, after := proxy{}.run(s, 5*time.Second, visits), proxy{shortFirst: true}.run(s, 5*time.Second, visits)
	if was, is := quantileOf(before, 1, 2*learning, 0.99), quantileOf(after, 1, 2*learning, 0.99); is > was {
		t.Errorf("its p99 went from %v to %v", was, is)
	}
}

// A slow database raises the latency and the number in flight together, which looks like a knee.
func TestASlowdownCostsLongRequestsNoSLOAndIsForgotten(t *testing.T) {
	const slows, forgotten = 20 * time.Second, 110 * time.Second
	for seed := range uint64(3) {
		visits := shortAndLong(10*ms).visits(100+seed, 0, slows, 3)
		visits = append(visits, shortAndLong(25*ms).visits(200+seed, slows, forgotten+learning, 7.5)...)
		after := proxy{shortFirst: true}.run(servers{2, everyRequest, 0}, mixSLO, visits)
		if long := quantileOf(after, 1, 0, 0.99); long > mixSLO || quantileOf(after, 0, 0, 1) == Never || quantileOf(after, 1, 0, 1) == Never {
			t.Errorf("seed %d: the p99 of long requests is %v, or a request was refused", seed, long)
		}
		if slices.ContainsFunc(after, func(v visit) bool { return v.at > forgotten && v.admitted != v.arrived }) {
			t.Errorf("seed %d: requests are still deferred", seed)
		}
	}
}

func TestAnOverloadOfMixedRoutesLosesNoGoodput(t *testing.T) {
	inTime := func(visits []visit) int {
		return len(slices.DeleteFunc(visits, func(v visit) bool { return v.took > mixSLO }))
	}
	for _, s := range []servers{{2, 4, 0}, {2, everyRequest, 1}} {
		mix := shortAndLong(10 * ms)
		visits := append(mix.visits(100, 0, 20*time.Second, 0.8*s.places()), mix.visits(101, 20*time.Second, 50*time.Second, 2*s.places())...)
		if was, is := inTime(proxy{}.run(s, mixSLO, visits)), inTime(proxy{shortFirst: true}.run(s, mixSLO, visits)); is < was*95/100 {
			t.Errorf("%+v: %d requests were in time, against %d in order of arrival", s, is, was)
		}
	}
}

// teachOneLongAtATime gives an entry a route "short" of 1 ms and a route "long" of 20 ms, of which a replica can take one.
func teachOneLongAtATime(e *Entry) {
	e.routes["short"], e.routes["long"] = &routeStats{mean: ms, cost: ms}, &routeStats{mean: 20 * ms, cost: 20 * ms}
	e.shortFirst.short.knee, e.shortFirst.long.knee = model.Some(1), model.Some(1)
	for range mixOver {
		e.shortFirst.mix.add(float64(ms))
	}
}

func TestWhenADeferredRequestGoesOn(t *testing.T) {
	const gold, silver = 0, 1
	// Each case begins with request 0, which is short and silver, and request 1, which is long, both in flight.
	for name, then := range map[string]func(d *rig){
		"as soon as another ends": func(d *rig) {
			d.want(d.arriveFor(0, silver, "long"), "")
			d.want(d.arriveFor(0, silver, "short"), "admit 3")
			d.want(d.Leave(ms, d.requests[0]), "")
			d.want(d.Leave(ms, d.requests[1]), "admit 2")
		},
		"or hangs": func(d *rig) {
			d.arriveFor(0, silver, "long")
			d.want(d.Exempt(ms, d.requests[1]), "admit 2")
		},
		"after half its slack at the latest": func(d *rig) {
			d.arriveFor(0, silver, "long")
			d.want(d.Advance(40*ms-1), "")
			d.want(d.Advance(d.Wake()), "admit 2")
		},
		"or after 16 times its own latency": func(d *rig) {
			d.entry.SLO = slo(time.Hour)
			d.arriveFor(0, silver, "long")
			d.want(d.Advance(320*ms-1), "")
			d.want(d.Advance(320*ms), "admit 2")
		},
		"sooner, if long requests do not slow each other": func(d *rig) {
			d.entry.shortFirst.long.knee = model.Optional[int]{}
			d.arriveFor(0, silver, "long")
			d.arriveFor(0, silver, "long")
			d.want(d.Advance(10*ms), "admit 2")
			d.want(d.Advance(20*ms), "admit 3")
		},
		"at once, to another replica": func(d *rig) {
			d.entry.Replicas = 2
			d.want(d.arriveFor(0, silver, "long"), "admit 2")
		},
		"at once, with no slack": func(d *rig) {
			d.entry.routes["long"].deviation = 30 * ms
			d.want(d.arriveFor(0, silver, "long"), "admit 2")
		},
		"at once, above the class of the short requests": func(d *rig) { d.want(d.arriveFor(0, gold, "long"), "admit 2") },
		"at once, when those have stopped":               func(d *rig) { d.want(d.arriveFor(shortsLast, silver, "long"), "admit 2") },
		"at once, when too many are deferred": func(d *rig) {
			for range d.config.MaxWaiting {
				d.want(d.arriveFor(0, silver, "long"), "")
			}
			d.want(d.arriveFor(0, silver, "long"), "admit 5")
		},
		"before later requests, when an overload begins": func(d *rig) {
			d.arriveFor(0, silver, "long")
			d.entry.limiter.limit = model.Some(3.0)
			d.want(d.arriveFor(ms, silver, "short"), "admit 2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newRig(t)
			d.config.ShortFirst = true
			teachOneLongAtATime(d.entry)
			d.want(d.arriveFor(0, silver, "short"), "admit 0")
			d.want(d.arriveFor(0, silver, "long"), "admit 1")
			then(d)
		})
	}
}

func TestAShortRequestAvoidsAReplicaWithALongOne(t *testing.T) {
	var p Pool
	p.Set([]Replica{{ID: "a", Machine: "m"}, {ID: "b", Machine: "n"}})
	busy := p.Take(0, (&Request{long: true}).Weight(), "", nil)
	for range longWeight {
		if p.Take(0, new(Request).Weight(), "", nil) == busy {
			t.Fatal("a short request joined the long one")
		}
	}
	if next := []*Replica{p.Take(0, 1, "", nil), p.Take(0, 1, "", nil)}; !slices.Contains(next, busy) {
		t.Error("the other replica gets every request, however many it has")
	}
}

// BenchmarkOrders prints the p99 of short and of long requests, in milliseconds, for the gateway and for
// three orders of a proxy's queue. Each order gets the maxconn that is best for its short requests.
func BenchmarkOrders(b *testing.B) {
	orders := []func(time.Duration, *visit) float64{
		nil,
		func(_ time.Duration, v *visit) float64 { return float64(v.mean) },
		func(now time.Duration, v *visit) float64 { return -float64(now-v.at) / float64(v.mean) },
	}
	for b.Loop() {
		fmt.Println("\n| Replicas | First come, first served | Shortest first | Reorder ratio | Trimtab |\n|---|---|---|---|---|")
		for _, s := range mixedServices {
			tails := func(p proxy) []int64 {
				var short, long []int64
				for seed := range uint64(3) {
					visits := p.run(s.servers, mixSLO, shortAndLong(s.short).visits(1+seed, 0, learning+2*time.Minute, 0.9*s.places()))
					short, long = append(short, quantileOf(visits, 0, learning, 0.99).Milliseconds()), append(long, quantileOf(visits, 1, learning, 0.99).Milliseconds())
				}
				slices.Sort(short)
				slices.Sort(long)
				return []int64{short[1], long[1]}
			}
			var cells [][]int64
			for _, rank := range orders {
				var sweep [][]int64
				for _, factor := range []int{1, 2, 4, 1000} {
					sweep = append(sweep, tails(proxy{maxConn: factor * int(s.places()) / s.replicas, rank: rank}))
				}
				cells = append(cells, slices.MinFunc(sweep, slices.Compare))
			}
			fmt.Print("| ", s.name)
			for _, cell := range append(cells, tails(proxy{shortFirst: true})) {
				fmt.Printf(" | %d, %d", cell[0], cell[1])
			}
			fmt.Println(" |")
		}
	}
}
