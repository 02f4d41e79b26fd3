package vmlp

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/admission"
)

func anyKind(t *rapid.T, route string) *Kind {
	k := &Kind{Route: route, Volatility: rapid.Float64Range(0, 1).Draw(t, "volatility")}
	for i := range rapid.IntRange(1, 6).Draw(t, "stages") {
		s := Stage{
			Service: rapid.SampledFrom([]string{"a", "b", "c", ""}).Draw(t, "service"), Time: time.Duration(rapid.IntRange(1, 40).Draw(t, "ms")) * ms,
			Need: Resources{CPU: model.Cores(rapid.Float64Range(0.1, 3).Draw(t, "cpu")), Memory: model.Bytes(rapid.IntRange(0, 120).Draw(t, "memory"))},
		}
		s.P99 = time.Duration(rapid.IntRange(0, 80).Draw(t, "p99")) * ms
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
	*Planner
	now      time.Duration
	open     map[*admission.Request]*progress
	machines []*machine
}

type progress struct {
	kind                   *Kind
	called, started, ended [6]bool
}

// apply takes admission's decisions, and then the planner's orders.
func (w *world) apply(decisions []admission.Decision) {
	for _, d := range decisions {
		if p := w.open[d.Request]; p == nil || p.started[0] {
			w.Fatalf("request %d was decided twice", d.Request.ID)
		}
		if d.Verdict != admission.Admit {
			delete(w.open, d.Request)
		}
	}
	for _, o := range w.Orders() {
		p := w.open[o.Request]
		switch {
		case p == nil:
			w.Fatalf("order %d is for request %d, which is over", o.Verb, o.Request.ID)
		case o.Verb == Start && (p.started[o.Stage] || !p.called[o.Stage]):
			w.Fatalf("stage %d of request %d started twice, or before its parents had ended", o.Stage, o.Request.ID)
		case o.Verb == Start:
			p.started[o.Stage] = true
		case o.Verb == Stretched && (!p.started[o.Stage] || p.ended[o.Stage]):
			w.Fatalf("a stretch of a stage that does not run")
		}
	}
}

// step takes a request one stage further, if it can go on.
func (w *world) step(r *admission.Request) {
	p, stages := w.open[r], []Stage{{}}
	if p.kind != nil {
		stages = p.kind.Stages
	}
	for i, s := range stages {
		switch {
		case p.started[i] && !p.ended[i]:
			p.ended[i] = true
			w.End(w.now, r, i)
			w.apply(nil)
			return
		case !p.called[i] && !slices.ContainsFunc(s.After, func(j int) bool { return !p.ended[j] }):
			p.called[i] = true
			w.Ready(w.now, r, i)
			if w.apply(nil); !w.config.Form.Hold && !p.started[i] {
				w.Fatalf("an inner call was made to wait")
			}
			return
		}
	}
	if !slices.Contains(p.ended[:len(stages)], false) {
		delete(w.open, r)
		w.apply(w.Admission.Finish(w.now, r))
	}
}

func (w *world) pass(d time.Duration) {
	until := w.now + d
	for wakes := 0; w.Wake() <= until; wakes++ {
		w.now = max(w.now, w.Wake())
		if w.apply(w.Advance(w.now)); wakes > 10_000 {
			w.Fatalf("it would wake for ever at %v", w.now)
		}
	}
	w.now = until
}

func (w *world) requests() []*admission.Request {
	return slices.SortedFunc(maps.Keys(w.open), func(a, b *admission.Request) int { return int(a.ID) - int(b.ID) })
}

// check holds each timeline to the sum of its reservations, and that to the machine's size.
func (w *world) check() {
	var reserved []*visit
	for _, r := range w.plans {
		for i := range r.visits {
			if v := &r.visits[i]; v.reserved {
				if reserved = append(reserved, v); !r.active {
					w.Fatalf("request %d waits, and yet holds a reservation", r.ID)
				}
			}
		}
	}
	for _, m := range w.machines {
		var instants []time.Duration
		for _, s := range m.timeline {
			instants = append(instants, s.at)
		}
		for _, v := range reserved {
			instants = append(instants, v.reservation.from)
		}
		for _, at := range instants {
			var sum shares
			for _, v := range reserved {
				if v.machine == m && v.reservation.from <= at && at < v.reservation.to {
					sum = sum.plus(v.reservation.shares, 1)
				}
			}
			if has := m.timeline.before(m.timeline.after(at)); has != sum || sum.fullest() > whole {
				w.Fatalf("machine %s at %v: its timeline has %v and its reservations %v, of %d", m.Name, at, has, sum, whole)
			}
		}
	}
}

func (w *world) recluster() {
	w.SetCluster(w.now, anyCluster(w.T))
	for _, m := range w.Planner.machines {
		if !slices.Contains(w.machines, m) {
			w.machines = append(w.machines, m)
		}
	}
}

func TestNothingIsOverReservedLostOrLeftBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{T: t, open: map[*admission.Request]*progress{}, Planner: New(Config{
			Admission: admission.Config{
				Weights: []float64{5, 3, 2}, MaxWaiting: 6, QueueOnly: rapid.Bool().Draw(t, "queue only"),
				Discipline: rapid.SampledFrom([]admission.Discipline{admission.CarryOn, admission.PaperCarryOn, admission.Weighted, admission.Priority, admission.FIFO}).Draw(t, "discipline"),
			},
			Grace: 0.05, Form: rapid.Make[Form]().Draw(t, "form"), Off: rapid.SliceOfN(rapid.SampledFrom(Mechanisms()), 0, 2).Draw(t, "off"),
		})}
		w.recluster()
		kinds, entries := []*Kind{anyKind(t, "/x"), anyKind(t, "/y"), nil}, []*admission.Entry{w.Admission.NewEntry(), w.Admission.NewEntry()}
		for _, e := range entries {
			if e.SLO = slo(100 * ms); !w.config.Admission.QueueOnly && rapid.Bool().Draw(t, "full") {
				limitToOne(w.Planner, e, rapid.Bool().Draw(t, "probing"))
			}
		}
		steered, byCost := Steered{}, rapid.Bool().Draw(t, "by cost")
		for id := range uint64(rapid.IntRange(50, 300).Draw(t, "steps")) {
			switch op, open := rapid.IntRange(0, 39).Draw(t, "op"), w.requests(); {
			case op == 39:
				w.recluster()
			case op < 12 || len(open) == 0:
				r := &admission.Request{ID: id, Entry: rapid.SampledFrom(entries).Draw(t, "entry"), Class: op % 3}
				kind := rapid.SampledFrom(kinds).Draw(t, "kind")
				if w.open[r] = (&progress{kind: kind, called: [6]bool{true}}); kind != nil {
					if r.Route = kind.Route; byCost {
						r.Cost = kind.Cost()
					}
					w.Track(r, kind, steered)
				}
				w.apply(w.Admission.Arrive(w.now, r))
			case op < 18:
				w.pass(time.Duration(rapid.IntRange(0, 60).Draw(t, "ms")) * ms)
			case op < 20:
				r := open[rapid.IntRange(0, len(open)-1).Draw(t, "leaves")]
				delete(w.open, r)
				w.apply(w.Admission.Leave(w.now, r))
			case op == 20:
				w.apply(w.Admission.Exempt(w.now, open[0]))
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
			if len(m.timeline)+len(m.held)+len(m.running) > 0 || m.load != [3]int64{} {
				t.Fatalf("machine %s still has %+v", m.Name, m)
			}
		}
		for _, e := range entries {
			if e.Open() != 0 || len(w.plans) != 0 || w.Wake() != admission.Never {
				t.Fatalf("an entry still has %+v", e)
			}
		}
	})
}
