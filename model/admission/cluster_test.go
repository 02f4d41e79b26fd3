package admission

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

// This file simulates replicas behind a proxy, for requests of several routes.

// servers describes a service. Each replica works on at most workers requests, oldest first, and shares its cores among them.
// With no cores its requests only wait, as for a database.
type servers struct{ replicas, workers, cores int }

const everyRequest = math.MaxInt

// places is how many requests the service can work on at full speed.
func (s servers) places() float64 {
	return float64(s.replicas * min(s.workers, cmp.Or(s.cores, s.workers)))
}

// routeMix gives the share of requests that have each mean cost.
type routeMix []struct {
	share float64
	cost  time.Duration
}

// visit is one request. It has work left to do, and took is Never until it has been answered.
type visit struct {
	Request
	route          int
	at, mean, took time.Duration
	work           float64
	replica        *Replica
}

// visits returns Poisson arrivals that keep some places busy on average, with lognormal costs.
func (m routeMix) visits(seed uint64, from, to time.Duration, busy float64) (all []visit) {
	const spread = 0.5
	random, mean := rand.New(rand.NewPCG(seed, 2)), 0.0
	for _, r := range m {
		mean += r.share * float64(r.cost)
	}
	for at := from; at < to; at += time.Duration(random.ExpFloat64() * mean / busy) {
		route := 0
		for x := random.Float64(); route < len(m)-1 && x > m[route].share; route++ {
			x -= m[route].share
		}
		all = append(all, visit{
			Request: Request{Route: fmt.Sprint("GET /", route)}, route: route, at: at, mean: m[route].cost, took: Never,
			work: float64(m[route].cost) * math.Exp(spread*random.NormFloat64()-spread*spread/2),
		})
	}
	return all
}

// proxy is the gateway, or with maxConn a proxy that has been told how many requests to give a replica.
type proxy struct {
	shortFirst bool
	maxConn    int
	// rank orders the queue under maxConn, the lowest first.
	rank func(now time.Duration, v *visit) float64
}

// run returns a copy of the visits, with the time that each took.
func (p proxy) run(s servers, objective time.Duration, visits []visit) []visit {
	visits = slices.Clone(visits)
	c := New(Config{Weights: []float64{5, 3, 2}, Discipline: CarryOn, MaxWaiting: 1000, ShortFirst: p.shortFirst})
	e := c.NewEntry()
	if e.Replicas = s.replicas; p.maxConn == 0 {
		e.SLO = slo(objective)
	}
	var (
		pool     Pool
		replicas []Replica
		now      time.Duration
		queue    []*visit
		inFlight int
		at       = make([][]*visit, s.replicas)
	)
	for i := range s.replicas {
		replicas = append(replicas, Replica{Addr: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i))})
	}
	pool.Set(replicas)
	apply := func(decisions []Decision) {
		for _, d := range decisions {
			if d.Verdict == Admit {
				queue = append(queue, &visits[d.Request.ID])
			}
		}
		for ; len(queue) > 0 && (p.maxConn == 0 || inFlight < p.maxConn*s.replicas); inFlight++ {
			v := queue[0]
			if p.rank != nil {
				v = slices.MinFunc(queue, func(a, b *visit) int { return cmp.Compare(p.rank(now, a), p.rank(now, b)) })
			}
			queue = slices.DeleteFunc(queue, func(other *visit) bool { return other == v })
			v.replica = pool.Take(now, v.Weight(), "", nil)
			at[v.replica.Addr.Port()] = append(at[v.replica.Addr.Port()], v)
		}
	}
	working := func(replica int) (_ []*visit, speed float64) {
		n := min(len(at[replica]), s.workers)
		return at[replica][:n], min(1, float64(cmp.Or(s.cores, n))/float64(n))
	}
	for next := 0; ; {
		then, ends := c.Wake(), (*visit)(nil)
		if next < len(visits) {
			then = min(then, visits[next].at)
		}
		for replica := range at {
			active, speed := working(replica)
			for _, v := range active {
				if end := now + time.Duration(v.work/speed); end < then {
					then, ends = end, v
				}
			}
		}
		if then == Never {
			return visits
		}
		then = max(then, now)
		for replica := range at {
			active, speed := working(replica)
			for _, v := range active {
				v.work -= speed * float64(then-now)
			}
		}
		switch now = then; {
		case ends != nil:
			on := &at[ends.replica.Addr.Port()]
			*on = slices.DeleteFunc(*on, func(v *visit) bool { return v == ends })
			ends.took, inFlight = now-ends.at, inFlight-1
			ends.replica.Done(now, ends.Weight(), Healthy)
			apply(c.Finish(now, &ends.Request))
		case next < len(visits) && visits[next].at == now:
			visits[next].ID, visits[next].Entry = uint64(next), e
			apply(c.Arrive(now, &visits[next].Request))
			next++
		default:
			apply(c.Advance(now))
		}
	}
}

// quantileOf covers the visits of one route that came from a time on. A refused one took Never.
func quantileOf(visits []visit, route int, from time.Duration, q float64) time.Duration {
	var took []time.Duration
	for i := range visits {
		if v := &visits[i]; v.route == route && v.at >= from {
			took = append(took, v.took)
		}
	}
	slices.Sort(took)
	return took[int(q*float64(len(took)-1))]
}
