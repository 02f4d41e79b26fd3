package placement

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// site simulates a whole Swarm, a second at a time, while a consolidation runs. Each service has a swarm of its own.
type site struct {
	Cluster
	t        failer
	services []*swarm
	log      Log
	when     Conditions
	second   int
	// unattended is set while no coordinator runs. With forgetful, the coordinator dies between storing a step and taking it.
	unattended, forgetful bool
}

func newSite(t failer, c Cluster, tolerate int) *site {
	w := &site{Cluster: c, t: t, when: Conditions{Now: time.Unix(1e9, 0).UTC()}}
	for i := range c.Services {
		s := &c.Services[i]
		w.services = append(w.services, &swarm{
			Service: s, t: t, cluster: c, startAfter: 3, age: map[string]int{}, placedBy: map[string]Order{}, leastHealthy: s.Replicas,
		})
	}
	plan := Consolidate(c, tolerate)
	var err error
	if w.log.Consolidation, err = plan.Begin(c, w.when); err != nil {
		t.Fatalf("%v", err)
	}
	return w
}

// run gives each step to another coordinator, which has only what was stored.
func (w *site) run(disturb func(*site)) *Consolidation {
	for ; w.log.Busy(); w.second, w.when.Now = w.second+1, w.when.Now.Add(time.Second) {
		disturb(w)
		w.reconcile()
		stored, _ := json.Marshal(w.log)
		if w.log = (Log{}); json.Unmarshal(stored, &w.log) != nil || w.second > 3000 {
			w.t.Fatalf("stuck at %s", stored)
		}
		if !w.unattended {
			w.step()
		}
	}
	for _, s := range w.services {
		if s.Override != "" || s.OverrideInRollback || !s.Global && len(s.slots()) != s.Replicas {
			w.t.Fatalf("it leaves %+v", *s.Service)
		}
	}
	return w.log.Consolidation
}

func (w *site) reconcile() {
	for _, s := range w.services {
		if !s.Global {
			s.reconcile()
		}
	}
}

func (w *site) step() {
	if w.log = w.log.Guard(w.when); w.log.Migration != nil {
		s := w.services[slices.IndexFunc(w.services, func(s *swarm) bool { return s.ID == w.log.Migration.ServiceID })]
		next, order := w.log.Migration.Next(w.when.Now, s.Service)
		if w.log = w.log.With(next); (order.Restore || order.Override != "") && !w.forgetful {
			s.apply(order)
			s.reconcile()
		}
		return
	}
	var orders []NodeOrder
	if w.log, orders = w.log.Consolidate(w.Cluster, w.when); w.forgetful {
		return
	}
	for _, o := range orders {
		busy := slices.ContainsFunc(w.services, func(s *swarm) bool { return !s.Global && slices.Contains(s.hosts(), o.Node.ID) })
		if o.Standing != Untouched && o.Node.manager() || o.Standing == Drained && busy {
			w.t.Fatalf("%s was %s too soon", o.Node.ID, o.Standing)
		}
		if o.Standing != Untouched || o.Node.Standing != Overruled {
			o.Node.Active = o.Standing == Untouched
		}
		o.Node.Standing = o.Standing
	}
}

// String reads like "web:aab api:c, d drained".
func (w *site) String() string {
	var tasks, parts []string
	for _, s := range w.services {
		tasks = append(tasks, s.Name+":"+strings.Join(slices.Sorted(slices.Values(s.hosts())), ""))
	}
	parts = append(parts, strings.Join(tasks, " "))
	for _, n := range w.Nodes {
		if !n.Active || n.Standing != Untouched {
			parts = append(parts, n.ID+" "+cmp.Or(string(n.Standing), "inactive"))
		}
	}
	return strings.Join(parts, ", ")
}

// when returns a disturbance that happens the first time that a test passes.
func when(due func(*site) bool, disturb func(*site)) func(*site) {
	done := false
	return func(w *site) {
		if !done && due(w) {
			done = true
			disturb(w)
		}
	}
}

func emptied(w *site) bool { return w.log.Consolidation.Stage == StageWatching }

func draining(w *site) bool { return w.log.Consolidation.Stage == StageDraining }

func afterMoves(n int) func(*site) bool {
	return func(w *site) bool { return len(w.log.Done) == n && w.log.Migration == nil }
}

// In each case c and d are to be given up, which takes four moves.
func TestConsolidations(t *testing.T) {
	const before, drained = "web:abcd api:bc cron:d", "web:aabb api:ab cron:a, c drained, d drained"
	suffer := func(w *site) { w.when.Suffering = "web is slow" }
	for _, test := range []struct {
		name       string
		disturb    func(*site)
		end, after string
	}{
		{"it succeeds", func(*site) {}, "drained: ", drained},
		{"an SLO suffers between moves", when(afterMoves(2), suffer), "reversed: web is slow", before},
		{"an SLO suffers as a new task starts", when(func(w *site) bool {
			return len(w.log.Done) == 1 && w.log.Migration != nil && w.log.Migration.Phase == PhaseWatching
		}, suffer), "reversed: web is slow", before},
		{"an SLO suffers once the nodes are empty", when(emptied, suffer), "reversed: web is slow", before},
		{"a task cannot go back", when(emptied, func(w *site) { suffer(w); w.services[2].sickOn = "d" }),
			"reversed: web is slow; 1 of the moves could not be taken back", "web:abcd api:bc cron:a"},
		{"a pause", when(afterMoves(1), func(w *site) { w.when.Paused = true }), "stopped: Trimtab was paused", "web:abcd api:ab cron:d"},
		{"a pause of one service", when(afterMoves(1), func(w *site) { w.Services[2].Paused = true }), "stopped: cron is paused", "web:abcd api:ab cron:d"},
		{"the operator takes a node back", when(afterMoves(1), func(w *site) { w.Nodes[3].Active, w.Nodes[3].Standing = true, Overruled }),
			"stopped: the availability of d was changed meanwhile", "web:abcd api:ab cron:d"},
		{"the operator drains a node", when(emptied, func(w *site) { w.Nodes[3].Standing = Overruled }),
			"stopped: the availability of d was changed meanwhile", "web:aabb api:ab cron:a, d inactive"},
		{"a node is promoted", when(emptied, func(w *site) { w.Nodes[3].Role = "manager" }), "stopped: d has become a manager", "web:aabb api:ab cron:a"},
		{"a new task is unhealthy", when(afterMoves(0), func(w *site) { w.services[1].sickOn = "a" }),
			"stopped: the move of api from c was undone: the new task failed: unhealthy", before},
		{"a service is scaled", when(afterMoves(1), func(w *site) { w.Services[2].Replicas, w.Services[2].Fingerprint = 2, "v2" }),
			"drained: ", "web:aabb api:ab cron:ab, c drained, d drained"},
		{"a service outgrows the other nodes", when(emptied, func(w *site) { w.Services[0].Replicas = 8 }),
			"stopped: the other nodes no longer have enough room", "web:aaaabbbb api:ab cron:a"},
		{"a plain container appears", when(emptied, func(w *site) { w.Nodes[3].Plain = []string{"backup"} }),
			"stopped: d is held: backup: it is a plain container, which Swarm cannot move", "web:aabb api:ab cron:a"},
		{"an SLO cannot be watched", when(emptied, func(w *site) { w.Services[2].Labels["trimtab.slo"], w.services[2].silent = "1s", "a" }),
			"stopped: the SLO of cron cannot be watched, since no agent reports one of its tasks", "web:aabb api:ab cron:a"},
		{"a task that has moved keeps failing", when(emptied, func(w *site) {
			cron := w.services[2]
			cron.startAfter = 1e6
			cron.fail(&cron.Tasks[slices.IndexFunc(cron.Tasks, Task.live)])
		}), "stopped: not all tasks of cron are running", "web:aabb api:ab cron:a"},
		{"a node is lost just before the drain", when(draining, func(w *site) { w.Nodes[1].Active = false }),
			"stopped: the other nodes no longer have enough room", "web:aabb api:ab cron:a, b inactive"},
		{"a plain container appears once one node is drained", when(draining, func(w *site) {
			w.Nodes[2].Standing, w.Nodes[3].Plain = Drained, []string{"backup"}
		}), "stopped: d is held: backup: it is a plain container, which Swarm cannot move", "web:aabb api:ab cron:a"},
		{"a task appears just before the drain", when(draining, func(w *site) {
			w.Services[2].Tasks[slices.IndexFunc(w.Services[2].Tasks, Task.live)].Node = "d"
		}), "drained: ", drained},
		{"a deploy waits for a cordoned node", when(emptied, func(w *site) { w.Services = append(w.Services, pendingFor("d")) }),
			"stopped: d is held: new: it has a pending task, which may need this node", "web:aabb api:ab cron:a"},
		{"a rollout is waited for", func(w *site) { w.Services[2].RollingOut = w.second < 100 }, "drained: ", drained},
		{"no coordinator runs for long", func(w *site) { w.unattended = w.second > 20 && w.second < 2000 }, "drained: ", drained},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newSite(t, shop(), 1)
			if r := w.run(test.disturb); string(r.Stage)+": "+r.Reason != test.end || w.String() != test.after || r.Made != nil {
				t.Errorf("it ends as %q, %q, with %v", r.Stage, r.Reason, w)
			}
		})
	}
}

func TestADrainIsTakenBackIfAnSLOSuffersWithoutTheGlobalTasks(t *testing.T) {
	c := shop()
	c.Services = append(c.Services, global("edge", "abcd"))
	w := newSite(t, c, 2)
	r := w.run(when(func(w *site) bool { return w.Nodes[3].Standing == Drained }, func(w *site) { w.when.Suffering = "edge is slow" }))
	if r.Stage != StageReversed || w.String() != "web:abcd api:bc cron:d edge:abcd" {
		t.Errorf("it ends as %+v, with %v", r, w)
	}
}

func TestNoNodeIsDrainedBeforeThisCoordinatorHasMeasuredAWholeWindow(t *testing.T) {
	w := newSite(t, shop(), 1)
	w.run(when(func(w *site) bool {
		return emptied(w) && w.when.Now.Sub(w.log.Consolidation.Since) > soak-3*time.Second
	}, func(w *site) { w.when.MeasuredSince = w.when.Now }))
	if watched := w.when.Now.Sub(w.when.MeasuredSince); watched < soak || watched > 2*soak {
		t.Errorf("it ended %v after the restart", watched)
	}
}

func TestAConsolidationDoesNotBeginUnderAPauseOrAMiss(t *testing.T) {
	plan := Consolidate(shop(), 1)
	for want, when := range map[string]Conditions{"paused": {Paused: true}, "slow": {Suffering: "web is slow"}} {
		if _, err := plan.Begin(shop(), when); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal for %q, and got %v", want, err)
		}
	}
}

func TestAConsolidationIsAllOrNothingWhateverDies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := Cluster{Nodes: nodes(4)}
		c.Nodes[0].Role = "manager"
		for i, on := range rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("abcd")), 1, 5, -1), 1, 2).Draw(t, "on") {
			c.Services = append(c.Services, service([]string{"web", "api"}[i], 0.05, on))
		}
		w := newSite(t, c, rapid.IntRange(0, 2).Draw(t, "tolerate"))
		seconds := rapid.SliceOf(rapid.IntRange(0, 120))
		deaths, elections := seconds.Draw(t, "deaths"), seconds.Draw(t, "elections")
		away, miss := rapid.IntRange(0, 120).Draw(t, "away"), rapid.IntRange(-200, 120).Draw(t, "miss")
		r := w.run(func(w *site) {
			w.forgetful, w.unattended = slices.Contains(deaths, w.second), w.second >= away && w.second < away+20
			if w.second == miss {
				w.when.Suffering = "web is slow"
			}
			for _, s := range w.services {
				if slices.Contains(elections, w.second) {
					s.elect()
				}
			}
		})
		for _, n := range w.Nodes {
			if drained := r.Stage == StageDrained && r.empties(n.ID); n.Active == drained || n.Standing != map[bool]Standing{true: Drained}[drained] {
				t.Fatalf("it ends as %+v, with %v", r, w)
			}
		}
		if miss < 0 && r.Stage != StageDrained || miss >= 0 && miss < 30 && r.Stage != StageReversed {
			t.Fatalf("it ends as %+v after %+v", r, w.log.Done)
		}
		for _, s := range w.services {
			if s.leastHealthy < s.Replicas-1 {
				t.Fatalf("%s was down to %d healthy replicas", s.Name, s.leastHealthy)
			}
		}
	})
}

func TestWhenADrainedNodeIsNeededAgain(t *testing.T) {
	pending := func(s *Service) { s.Tasks = append(s.Tasks, Task{Wanted: true}) }
	for _, test := range []struct {
		name     string
		tolerate int
		change   func(*Cluster)
		starved  []string
		want     string
	}{
		{"not while all fits", 1, func(*Cluster) {}, nil, ""},
		{"not for a little more demand", 1, func(c *Cluster) { c.Nodes[0].Others = Flat(Resources{CPU: 0.05}) }, nil, ""},
		{"for much more", 1, func(c *Cluster) { c.Nodes[0].Others = Flat(Resources{CPU: 0.2}) }, nil, "the active nodes no longer have room to lose 1"},
		{"for a lost node", 1, func(c *Cluster) { c.Nodes[1].Active = false }, nil, "the active nodes no longer have room to lose 1"},
		{"not for a silent agent", 1, func(c *Cluster) { c.Nodes[1].Watched = false }, nil, ""},
		{"for full nodes", 0, func(c *Cluster) { c.Services[0] = service("web", 0.95/2, "aabb") }, nil, "b is 95% full at its peak, and no other node has room"},
		{"not for one full node", 0, func(c *Cluster) { c.Nodes[0].Others = Flat(Resources{CPU: 0.6}) }, nil, ""},
		{"for a task with no node", 0, func(c *Cluster) {
			pending(&c.Services[0])
			c.Services[0].Rules.MaxPerNode = 2
		}, nil, "no active node can take a task of web"},
		{"not for a task that is about to get one", 0, func(c *Cluster) { pending(&c.Services[0]) }, nil, ""},
		{"for a miss on a full node", 0, func(*Cluster) {}, []string{"web"}, "web misses its SLO on a full node"},
		{"not if the service could not run there", 0, func(c *Cluster) { c.Services[0].Rules.Constraints = []string{"node.id!=c"} }, []string{"web"}, ""},
		{"not once the operator has it back", 0, func(c *Cluster) { c.Nodes[2].Standing = Overruled }, []string{"web"}, ""},
	} {
		c := Cluster{nodes(3), []Service{service("web", 0.2, "aabb")}}
		c.Nodes[2].Active, c.Nodes[2].Watched, c.Nodes[2].Standing = false, false, Drained
		test.change(&c)
		got, needed := Log{Consolidation: &Consolidation{Tolerate: test.tolerate}}.NeededAgain(c, test.starved)
		if got.Reason != test.want || needed != (got.Node == "c") {
			t.Errorf("%s: got %+v", test.name, got)
		}
	}
}
