package schedule

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
)

func anyKind(t *rapid.T, route string) *Kind {
	k := &Kind{Route: route, Volatility: rapid.Float64Range(0, 1).Draw(t, "volatility")}
	for i := range rapid.IntRange(1, 6).Draw(t, "stages") {
		s := Stage{
			Service: rapid.SampledFrom([]string{"a", "b", "c", ""}).Draw(t, "service"), Time: time.Duration(rapid.IntRange(1, 40).Draw(t, "ms")) * ms,
			Need: Resources{CPU: model.Cores(rapid.Float64Range(0.1, 3).Draw(t, "cpu")), Memory: model.Bytes(rapid.IntRange(0, 120).Draw(t, "memory"))},
		}
		if s.Mean = s.Time; i > 0 {
			s.After = rapid.SliceOfNDistinct(rapid.IntRange(0, i-1), 1, min(i, 2), rapid.ID).Draw(t, "after")
		}
		k.Stages = append(k.Stages, s)
	}
	return k
}

func anyCluster(t *rapid.T) (c Cluster) {
	var names []string
	for i := range rapid.IntRange(1, 3).Draw(t, "machines") {
		names = append(names, strconv.Itoa(i))
		c.Machines = append(c.Machines, Machine{names[i], Resources{CPU: model.Cores(rapid.Float64Range(0.5, 4).Draw(t, "cores")), Memory: 100}})
	}
	for _, service := range []string{"a", "b", "c"} {
		c.Services = append(c.Services, Service{Name: service, Machines: rapid.SliceOfDistinct(rapid.SampledFrom(names), rapid.ID).Draw(t, "hosts")})
	}
	return c
}

// world is an application that does as it is told, at any pace.
type world struct {
	*rapid.T
	*Scheduler
	now      time.Duration
	open     map[*Request]*progress
	machines []*machine
}

type progress struct{ called, started, ended [6]bool }

func (w *world) obey(orders []Order) {
	for _, o := range orders {
		p := w.open[o.Request]
		switch {
		case p == nil:
			w.Fatalf("order %d is for request %d, which is over", o.Verb, o.Request.ID)
		case o.Verb == Shed || o.Verb == Overflow:
			if delete(w.open, o.Request); p.started[0] || o.Request.state != over {
				w.Fatalf("request %d was both let in and refused", o.Request.ID)
			}
		case o.Verb == Start && (p.started[o.Stage] || !p.called[o.Stage]):
			w.Fatalf("stage %d of request %d started twice, or before its parents had ended", o.Stage, o.Request.ID)
		case o.Verb == Start:
			p.started[o.Stage] = true
		case o.Verb == Lend && (!p.started[o.Stage] || p.ended[o.Stage]):
			w.Fatalf("a loan to a stage that does not run")
		}
	}
}

// step takes a request one stage further, if it can go on.
func (w *world) step(r *Request) {
	p, stages := w.open[r], []Stage{{}}
	if r.Kind != nil {
		stages = r.Kind.Stages
	}
	for i, s := range stages {
		switch {
		case p.started[i] && !p.ended[i]:
			p.ended[i] = true
			w.obey(w.End(w.now, r, i))
			return
		case !p.called[i] && !slices.ContainsFunc(s.After, func(j int) bool { return !p.ended[j] }):
			p.called[i] = true
			if w.obey(w.Ready(w.now, r, i)); !w.config.Hold && !p.started[i] {
				w.Fatalf("an inner call was made to wait")
			}
			return
		}
	}
	if !slices.Contains(p.ended[:len(stages)], false) {
		delete(w.open, r)
		w.obey(w.Finish(w.now, r))
	}
}

func (w *world) pass(d time.Duration) {
	until := w.now + d
	for wakes := 0; w.Wake() <= until; wakes++ {
		w.now = max(w.now, w.Wake())
		if w.obey(w.Advance(w.now)); wakes > 10_000 {
			w.Fatalf("it would wake for ever at %v", w.now)
		}
	}
	w.now = until
}

func (w *world) requests() []*Request {
	return slices.SortedFunc(maps.Keys(w.open), func(a, b *Request) int { return int(a.ID) - int(b.ID) })
}

// check holds each timeline to the sum of its bookings, and that to the machine's size.
func (w *world) check() {
	var booked []*visit
	for r := range w.open {
		for i := range r.visits {
			if v := &r.visits[i]; v.booked {
				if booked = append(booked, v); r.state != admitted {
					w.Fatalf("request %d waits, and yet holds a booking", r.ID)
				}
			}
		}
	}
	for _, m := range w.machines {
		var instants []time.Duration
		for _, s := range m.timeline {
			instants = append(instants, s.at)
		}
		for _, v := range booked {
			instants = append(instants, v.booking.from)
		}
		for _, at := range instants {
			var sum shares
			for _, v := range booked {
				if v.machine == m && v.booking.from <= at && at < v.booking.to {
					sum = sum.plus(v.booking.shares, 1)
				}
			}
			if has := m.timeline.before(m.timeline.after(at)); has != sum || sum.fullest() > whole {
				w.Fatalf("machine %s at %v: its timeline has %v and its bookings %v, of %d", m.Name, at, has, sum, whole)
			}
		}
	}
}

func (w *world) recluster() {
	w.SetCluster(w.now, anyCluster(w.T))
	for _, m := range w.Scheduler.machines {
		if !slices.Contains(w.machines, m) {
			w.machines = append(w.machines, m)
		}
	}
}

func TestNothingIsOverbookedLostOrLeftBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{T: t, open: map[*Request]*progress{}, Scheduler: New(Config{
			Weights: []float64{5, 3, 2}, MaxWaiting: 6, Grace: 0.05, Hold: rapid.Bool().Draw(t, "hold"), ByCost: rapid.Bool().Draw(t, "by cost"),
			Discipline: rapid.SampledFrom([]Discipline{CarryOn, PaperCarryOn, Weighted, Priority, FIFO}).Draw(t, "discipline"),
			Off:        rapid.SliceOfN(rapid.SampledFrom([]Mechanism{Window, Window, Shedding, Reorder, Timelines, DelaySlot, Stretch}), 0, 3).Draw(t, "off"),
		})}
		w.recluster()
		kinds, entries := []*Kind{anyKind(t, "/x"), anyKind(t, "/y"), nil}, []*Entry{w.NewEntry(), w.NewEntry()}
		for _, e := range entries {
			if e.SLO = slo(100 * ms); rapid.Bool().Draw(t, "full") {
				if e.window.limit = model.Some(2.0); w.on(Window) && rapid.Bool().Draw(t, "probing") {
					e.window.probe = new(probe)
				}
			}
		}
		for id := range uint64(rapid.IntRange(50, 300).Draw(t, "steps")) {
			switch op, open := rapid.IntRange(0, 39).Draw(t, "op"), w.requests(); {
			case op == 39:
				w.recluster()
			case op < 12 || len(open) == 0:
				r := &Request{ID: id, Entry: rapid.SampledFrom(entries).Draw(t, "entry"), Class: op % 3, Kind: rapid.SampledFrom(kinds).Draw(t, "kind")}
				w.open[r] = &progress{called: [6]bool{true}}
				w.obey(w.Arrive(w.now, r))
			case op < 18:
				w.pass(time.Duration(rapid.IntRange(0, 60).Draw(t, "ms")) * ms)
			case op < 20:
				r := open[rapid.IntRange(0, len(open)-1).Draw(t, "leaves")]
				delete(w.open, r)
				w.obey(w.Leave(w.now, r))
			case op == 20:
				w.obey(w.Overstay(w.now, open[0]))
			default:
				w.step(open[rapid.IntRange(0, len(open)-1).Draw(t, "goes on")])
			}
			w.check()
		}

		for round := 0; len(w.open) > 0; round++ {
			if w.pass(20 * ms); round > 10_000 {
				t.Fatalf("%d requests never ended", len(w.open))
			}
			for _, r := range w.requests() {
				if w.open[r] != nil {
					w.step(r)
				}
			}
		}
		for _, m := range w.machines {
			if len(m.timeline)+len(m.held)+len(m.running) > 0 {
				t.Fatalf("machine %s still has %+v", m.Name, m)
			}
		}
		for _, e := range entries {
			if e.inHand != 0 || e.lent != 0 || e.admissions != 0 || e.waiting != 0 || w.Wake() != Never {
				t.Fatalf("an entry still has %+v", e)
			}
		}
	})
}
