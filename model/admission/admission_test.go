package admission

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

const ms = time.Millisecond

func slo(target time.Duration) model.Optional[model.SLO] {
	return model.Some(model.SLO{Quantile: 0.99, Target: target})
}

// rig is a controller with one entry.
type rig struct {
	*testing.T
	*Controller
	entry    *Entry
	requests []*Request
}

func newRig(t *testing.T) *rig {
	d := &rig{T: t, Controller: New(Config{Weights: []float64{5, 3, 2}, Discipline: CarryOn, MaxWaiting: 3})}
	d.entry = d.NewEntry()
	d.entry.SLO = slo(100 * ms)
	return d
}

func (d *rig) arrive(now time.Duration, class int) []Decision { return d.arriveFor(now, class, "") }

func (d *rig) arriveFor(now time.Duration, class int, route string) []Decision {
	d.requests = append(d.requests, &Request{ID: uint64(len(d.requests)), Entry: d.entry, Class: class, Route: route})
	return d.Arrive(now, d.requests[len(d.requests)-1])
}

// want takes decisions as "VERDICT REQUEST", with commas between.
func (d *rig) want(decisions []Decision, want string) {
	d.Helper()
	var got []string
	for _, o := range decisions {
		got = append(got, fmt.Sprint([...]string{"admit", "shed", "overflow"}[o.Verdict], " ", o.Request.ID))
	}
	if strings.Join(got, ", ") != want {
		d.Fatalf("got %q, want %q", got, want)
	}
}

func TestQueuesAreBoundedByClassAndByTheSLO(t *testing.T) {
	d := newRig(t)
	d.arrive(0, 2)
	d.Finish(40*ms, d.requests[0])
	d.entry.limiter.limit = model.Some(1.0)
	for range 4 {
		d.arrive(40*ms, 2)
	}
	d.want(d.arrive(40*ms, 2), "overflow 5")
	d.want(d.arrive(50*ms, 0), "")
	d.want(d.Leave(50*ms, d.requests[2]), "")
	d.want(d.arrive(50*ms, 2), "")
	// Requests take 40 ms, so they may wait for 60.
	if wake := d.Wake(); wake != 100*ms {
		t.Fatalf("wakes at %v", wake)
	}
	d.want(d.Advance(100*ms), "shed 3, shed 4")
	d.want(d.Leave(101*ms, d.requests[1]), "admit 6")
}

func TestSlowRequestsThatComeOneAtATimeSetNoLimit(t *testing.T) {
	for slow := range 1 << 12 {
		d, now := newRig(t), time.Duration(0)
		for i := range 12 {
			d.arrive(now, 0)
			now += time.Duration(20+slow>>i&1*300) * ms
			if d.Finish(now, d.requests[i]); d.entry.Load().Limit.Known() {
				t.Fatalf("limited after request %d of %012b", i, slow)
			}
		}
	}
}

func TestAFloodThatGetsNoAnswerIsStopped(t *testing.T) {
	for usual, stopped := range map[time.Duration]bool{5 * ms: true, 60 * ms: false} {
		d := newRig(t)
		for i := range leastSamples {
			d.arrive(time.Duration(i)*usual, 0)
			d.Finish(time.Duration(i+1)*usual, d.requests[i])
		}
		for i := range 60 {
			d.arrive(time.Second+time.Duration(i)*ms, 0)
		}
		if load := d.entry.Load(); stopped != (load.InFlight < 50) {
			t.Errorf("after 60 ms, a service that takes %v has %+v", usual, load)
		}
	}
}

func TestAReplicaIsChosenByLoadPlanAndHealth(t *testing.T) {
	var p Pool
	replicas := []Replica{{Addr: netip.MustParseAddrPort("10.0.0.1:80"), Machine: "m"}, {Addr: netip.MustParseAddrPort("10.0.0.2:80"), Machine: "n"}}
	p.Set(replicas)
	taken := map[string]int{}
	for range 10 {
		taken[p.Take(0, 1, "m", nil).Machine]++
	}
	if taken["m"] != 6 {
		t.Errorf("took %v, want a lead of 2 for the planned machine", taken)
	}
	dead := p.Take(0, 1, "", nil)
	dead.Done(0, 1, Unreachable)
	p.Set(replicas)
	live := p.Take(ms, 1, "n", nil)
	if live == dead || p.Take(ms, 1, "", []*Replica{live}) != dead || p.Take(ms, 1, "", []*Replica{live, dead}) != nil || p.Take(ejectFor, 1, "", nil) != dead {
		t.Error("a replica that could not be reached must be the last resort, for a time")
	}
}

func TestEachRequestIsDecidedOnceAndLeavesNoCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := New(Config{Weights: []float64{5, 3, 2}, MaxWaiting: 3, ShortFirst: true, Discipline: rapid.SampledFrom([]Discipline{CarryOn, Priority, FIFO}).Draw(t, "discipline")})
		e := c.NewEntry()
		e.SLO = slo(100 * ms)
		teachOneLongAtATime(e)
		if rapid.Bool().Draw(t, "limited") {
			if e.limiter.limit = model.Some(2.0); rapid.Bool().Draw(t, "probing") {
				e.limiter.probe = new(probe)
			}
		}
		var now time.Duration
		var all, decided []*Request
		apply := func(decisions []Decision) {
			for _, d := range decisions {
				if slices.Contains(decided, d.Request) || (d.Verdict == Admit) != (d.Request.state == admitted) {
					t.Fatalf("request %d was decided twice, or both admitted and refused", d.Request.ID)
				}
				decided = append(decided, d.Request)
			}
		}
		for id := range uint64(rapid.IntRange(50, 300).Draw(t, "steps")) {
			op := rapid.IntRange(0, 9).Draw(t, "op")
			if op < 4 || len(all) == 0 {
				all = append(all, &Request{ID: id, Entry: e, Class: op % 3, Cost: time.Duration(op) * ms, Route: []string{"short", "long"}[op%2]})
				apply(c.Arrive(now, all[len(all)-1]))
				continue
			}
			switch r := all[max(len(all)-rapid.IntRange(1, 12).Draw(t, "request"), 0)]; {
			case op == 4:
				apply(c.Leave(now, r))
			case op == 5:
				apply(c.Exempt(now, r))
			case op == 6 && r.state == admitted:
				c.AdmitBeside(now, r, true)
				apply(c.Advance(now))
			case op == 7:
				apply(c.Finish(now, r))
			default:
				now += time.Duration(rapid.IntRange(0, 60).Draw(t, "ms")) * ms
				apply(c.Advance(now))
				if slices.ContainsFunc(all, func(r *Request) bool { return r.state == deferred && now-r.arrived >= r.SLO/2 }) {
					t.Fatal("a request is still deferred after half its SLO")
				}
			}
		}
		for _, r := range all {
			apply(c.Leave(now, r))
		}
		if e.inFlight != 0 || e.exempt != 0 || e.admissions != 0 || e.Open() != 0 || e.shortFirst.inFlight != 0 || c.Wake() != Never {
			t.Fatalf("the entry still has %+v", e)
		}
	})
}
