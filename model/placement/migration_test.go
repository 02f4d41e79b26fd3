package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// once returns a disturbance that happens the first time that the spec has this override.
func once(o Override, disturb func(*swarm)) func(*swarm) {
	done := false
	return func(w *swarm) {
		if !done && w.Override == o {
			done = true
			disturb(w)
		}
	}
}

// In each case one of web's tasks is to go from a to b.
func TestMigrations(t *testing.T) {
	const plain, released, undone = "check out restore restore", "check out release restore restore", "check out back restore restore"
	sick := func(w *swarm) { w.sickOn = "b" }
	for _, test := range []struct {
		name, on              string
		disturb               func(*swarm)
		orders, result, after string
		// lost is how far the healthy replicas fall under the count.
		lost int
	}{
		{"it lands", "aaa", nil, plain, "moved: the new task runs on b", "aab", 0},
		{"a singleton lands", "a", nil, released, "moved", "b", 0},
		{"it leaves a node that is not the fullest", "acc", nil, released, "moved", "bcc", 0},
		{"the leader changes all the time", "aaaa", (*swarm).elect, plain, "moved", "aaab", 0},
		{"the leader changes as two tasks are excluded", "aacc", once(ExcludeSource, (*swarm).elect), released, "moved", "abcc", 1},
		{"it is unhealthy", "aa", sick, undone, "undone: the new task failed: unhealthy", "aa", 0},
		{"it is unhealthy beside a replica", "aaab", sick, undone, "undone: the new task failed", "aaab", 0},
		{"it never starts", "aa", once(Check, func(w *swarm) { w.startAfter = 1e6 }), undone, "undone: no new task was running after 5 min", "aa", 0},
		{"it goes astray", "aac", once(Check, func(w *swarm) { w.closed = "b" }), undone, "astray: Swarm put the new task on another node", "aac", 0},
		{"it dies on probation", "aa", func(w *swarm) {
			if t := &w.Tasks[len(w.Tasks)-1]; t.Node == "b" && t.State == Running && w.age[t.ID] > w.startAfter+3 {
				w.fail(t)
			}
		}, undone, "undone: the new task failed", "aa", 0},
		{"an agent falls silent", "aac", once(AddReplica, func(w *swarm) { w.silent = "c" }), undone, "undone: the new task runs, but", "aac", 0},
		{"its tasks are outdated", "aac", once("", func(w *swarm) { w.outdated = true }), "check revert", "skipped: any update", "aac", 0},
		{"it is paused during the check", "aa", once(Check, func(w *swarm) { w.Paused = true }), "check restore restore", "skipped", "aa", 0},
		{"an update keeps the mark", "aa", once(AddReplica, func(w *swarm) { w.Fingerprint = "v2" }), "check out back restore", "interrupted", "aa", 0},
		{"an update sets the raised count", "aa", once(AddReplica, func(w *swarm) { w.Replicas, w.Surged = 3, false }), "check out restore restore",
			"interrupted: the service was meanwhile updated to 3 replicas", "aab", 0},
		{"a deploy replaces the spec", "aa", once(AddReplica, func(w *swarm) { w.apply(Order{Restore: true}); w.Fingerprint, w.OverrideInRollback = "v2", false }), "check out", "interrupted", "ab", 1},
		{"the service is removed", "aa", once(AddReplica, func(w *swarm) { w.ID = "" }), "check out", "interrupted: the service was removed", "aab", 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := Cluster{nodes(3), []Service{service("web", 0.1, test.on)}}
			w := newSwarm(t, c, Move{ServiceID: "web", From: "a", FromID: "a", To: "b", ToID: "b"})
			r := w.run(test.disturb)
			after := strings.Join(slices.Sorted(slices.Values(w.hosts())), "")
			if got := strings.Join(w.orders, " "); got != test.orders || !strings.HasPrefix(fmt.Sprintf("%s: %s", r.Outcome, r.Result), test.result) ||
				after != test.after || len(test.on)-w.leastHealthy != test.lost || r.Outdated != w.outdated {
				t.Errorf("got %q and %+v, with tasks on %s, of which at least %d were healthy", got, r, after, w.leastHealthy)
			}
			if goesOn := len(w.log.Queue) == 1; goesOn != (r.Outcome == Moved) {
				t.Errorf("after %s the queue is %+v", r.Outcome, w.log.Queue)
			}
		})
	}
}

func TestAMoveNeverCostsMoreThanOneHealthyReplica(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		on := rapid.StringOfN(rapid.RuneFrom([]rune("aabc")), 1, 9, -1).Draw(t, "on")
		c := Cluster{nodes(4), []Service{service("web", 0, on)}}
		var possible []Move
		for _, to := range c.Nodes {
			for _, from := range on {
				if m := (Move{ServiceID: "web", FromID: string(from), ToID: to.ID}); canMake(c, m) {
					possible = append(possible, m)
				}
			}
		}
		w := newSwarm(t, c, rapid.SampledFrom(possible).Draw(t, "move"))
		w.startAfter = rapid.IntRange(1, 20).Draw(t, "start")
		if rapid.Bool().Draw(t, "sick") {
			w.sickOn = w.log.Migration.ToID
		}
		elections := rapid.SliceOf(rapid.IntRange(0, 60)).Draw(t, "elections")
		away, back := rapid.IntRange(0, 60).Draw(t, "away"), rapid.IntRange(0, 120).Draw(t, "back")
		// A replica that fails by itself while the new task starts must not cost a second one.
		crash := rapid.IntRange(-5, w.startAfter).Draw(t, "crash")
		w.run(func(w *swarm) {
			if slices.Contains(elections, w.second) {
				w.elect()
			}
			if w.unattended = w.second >= away && w.second < back; w.Override == AddReplica {
				if crash--; crash == 0 {
					w.fail(&w.Tasks[0])
				}
			}
		})
		if w.leastHealthy < len(on)-1 || w.Override != "" || w.OverrideInRollback || len(w.slots()) != len(on) {
			t.Fatalf("after %v only %d were healthy, and it ends as %+v", w.orders, w.leastHealthy, *w.Service)
		}
	})
}

func TestASurgeIsNotTakenBackAtTheCostOfAHealthyReplica(t *testing.T) {
	s := service("web", 0, "aaab")
	s.Replicas, s.Override, s.Surged = 3, AddReplica, true
	s.Tasks[3].State, s.Tasks[0].Health = Starting, Failing
	if order := s.Cleanup(); order.Restore {
		t.Error("with two of four tasks unhealthy, Swarm was let choose one to stop")
	}
	if s.Tasks[3].Node = ""; !s.Cleanup().Restore {
		t.Error("a task with no node was not taken back")
	}
}

func TestAMoveIsCheckedAgainBeforeItStarts(t *testing.T) {
	for want, change := range map[string]func(*Cluster){
		"paused":         func(c *Cluster) { c.Services[0].Paused = true },
		"rollout":        func(c *Cluster) { c.Services[0].RollingOut = true },
		"trimtab.enable": func(c *Cluster) { c.Services[0].Labels = nil },
		"be sent to b":   func(c *Cluster) { c.Nodes[1].Active = false },
		"runs on a":      func(c *Cluster) { c.Services[0] = service("web", 0.3, "cc") },
		"no-healthcheck": func(c *Cluster) { c.Services[0].Tasks[1].Health = Unchecked },
		"as healthy":     func(c *Cluster) { c.Services[0].Tasks[1].Health = Failing },
		"too long":       func(*Cluster) {},
		"to b":           func(c *Cluster) { c.Nodes[1].Others.Memory = c.Nodes[1].Size.Memory },
		"is gone":        func(c *Cluster) { c.Services = nil },
	} {
		c := Cluster{nodes(3), []Service{service("web", 0.3, "aa")}}
		log := Log{}.Enqueue(time.Time{}, Make(c, 1).Moves, want == "too long")
		change(&c)
		if log = log.Start(time.Unix(1e9, 0), c); log.Busy() || !strings.Contains(log.Done[0].Result, want) || log.Within(time.Time{}) != 0 {
			t.Errorf("want it skipped for %q, and got %+v", want, log)
		}
	}
}
