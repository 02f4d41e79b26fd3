package placement

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// In each case one of web's two tasks is to go from a to b. Swarm's part is played at each order.
func TestFlights(t *testing.T) {
	start := func(node string, state TaskState) func(*Service) {
		return func(s *Service) {
			s.Tasks = append(s.Tasks, Task{ID: "new", Node: node, State: state, Wanted: state != Ended, Error: "why"})
			s.Tasks[0].Wanted = state != Running
		}
	}
	dropNew := func(s *Service) { s.Tasks[0].Wanted, s.Tasks[2].Wanted = true, false }
	for _, test := range []struct {
		name string
		// out is Swarm's answer to the first order, and later what happens 3 s after it.
		out, later     func(*Service)
		orders, result string
	}{
		{"it lands", start("b", Running), nil, "out[b] restore restore", "moved: the new task runs on b"},
		{"it is unhealthy", start("b", Ended), nil, "out[b] back[a] restore restore", "undone: the new task failed: why"},
		{"it never starts", start("", Starting), nil, "out[b] back[a] restore restore", "undone: no new task was running after 5 min: why"},
		{"it goes astray", start("c", Running), nil, "out[b] restore restore", "astray: Swarm put the new task on another node"},
		{"the old task is never stopped", start("b", Running), func(s *Service) { s.Tasks[0].Wanted = true }, "out[b] restore restore", "interrupted: the new task runs, but"},
		{"both run from the start", func(s *Service) { start("b", Running)(s); s.Tasks[0].Wanted = true }, nil, "out[b] restore restore", "interrupted: the new task runs, but"},
		{"it dies on probation", start("b", Running), func(s *Service) { s.Tasks[2].State = Ended }, "out[b] back[a] restore restore", "undone: the new task failed"},
		{"an update keeps the mark", start("b", Starting), func(s *Service) { s.Fingerprint = "v2" }, "out[b] restore restore", "interrupted"},
		{"a deploy replaces the spec", start("b", Starting), func(s *Service) { s.Fingerprint, s.Leg = "v2", "" }, "out[b]", "interrupted"},
		{"the service is removed", start("b", Starting), func(s *Service) { s.ID = "" }, "out[b]", "interrupted: the service was removed"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := Cluster{nodes(3), []Service{service("web", 0.3, "aa")}}
			s, now := &c.Services[0], time.Unix(1e9, 0).UTC()
			log := Log{}.Enqueue(now, slices.Repeat(Make(c, 1).Moves, 2), false).TakeOff(now, c)
			var orders []string
			for second := 0; log.Flight != nil; second++ {
				if second == 3 && test.later != nil {
					test.later(s)
				}
				// Each step is another coordinator's, which has only what was stored.
				stored, _ := json.Marshal(log)
				if log = (Log{}); json.Unmarshal(stored, &log) != nil || second > 1000 {
					t.Fatalf("stuck at %s", stored)
				}
				f, order := log.Flight.Next(now.Add(time.Duration(second)*time.Second), c.Find("web"))
				switch log = log.With(f); {
				case order.Restore:
					s.Leg, s.Traced, orders = "", s.Leg != "", append(orders, "restore")
				case order.Leg != "":
					s.Leg, orders = order.Leg, append(orders, fmt.Sprint(order.Leg, order.Nodes))
					map[Leg]func(*Service){Out: test.out, Back: dropNew}[order.Leg](s)
				}
			}
			r := log.Done[0]
			if got := strings.Join(orders, " "); got != test.orders || !strings.HasPrefix(fmt.Sprintf("%s: %s", r.Outcome, r.Result), test.result) {
				t.Errorf("got %q and %+v", got, r)
			}
			if goesOn := len(log.Queue) == 1; goesOn != (r.Outcome == Moved) {
				t.Errorf("after %s the queue is %+v", r.Outcome, log.Queue)
			}
		})
	}
}

func TestAMoveIsCheckedAgainBeforeItStarts(t *testing.T) {
	for want, change := range map[string]func(*Cluster){
		"paused":         func(c *Cluster) { c.Services[0].Braked = true },
		"rollout":        func(c *Cluster) { c.Services[0].RollingOut = true },
		"trimtab.enable": func(c *Cluster) { c.Services[0].Labels = nil },
		"be sent to b":   func(c *Cluster) { c.Nodes[1].Active = false },
		"runs on a":      func(c *Cluster) { c.Services[0] = service("web", 0.3, "cc") },
		"too long":       func(*Cluster) {},
		"to b":           func(c *Cluster) { c.Nodes[1].Others.Memory = c.Nodes[1].Size.Memory },
		"is gone":        func(c *Cluster) { c.Services = nil },
	} {
		c := Cluster{nodes(3), []Service{service("web", 0.3, "aa")}}
		log := Log{}.Enqueue(time.Time{}, Make(c, 1).Moves, want == "too long")
		change(&c)
		if log = log.TakeOff(time.Unix(1e9, 0), c); log.Busy() || !strings.Contains(log.Done[0].Result, want) || log.Within(time.Time{}) != 0 {
			t.Errorf("want it skipped for %q, and got %+v", want, log)
		}
	}
}

func TestAFlightTrustsNoTaskThatItDidNotSee(t *testing.T) {
	now, c := time.Unix(1e9, 0), Cluster{nodes(3), []Service{service("web", 0.3, "aac")}}
	f, s := *Log{}.Enqueue(now, Make(c, 1).Moves, false).TakeOff(now, c).Flight, &c.Services[0]
	s.Tasks[2] = Task{ID: "new", Node: "b", State: Running, Wanted: true}
	if before, order := f.Next(now, s); before.Outcome != Skipped || order.Leg != "" {
		t.Errorf("with a replica replaced before the first order: %+v, %+v", before, order)
	}
	s.Leg = Out
	f, _ = f.Next(now, s)
	if after, _ := f.Next(now.Add(time.Minute), s); after.Outcome != Astray {
		t.Errorf("with the wrong replica replaced: %+v", after)
	}
}

// One of web's two tasks on a is to go to b, and its task on c is to stay.
func TestOutdatedTasksHaltAutomaticMoves(t *testing.T) {
	for _, test := range []struct {
		name string
		// replaced is the task that Swarm takes, and restored what happens once the constraints are gone.
		replaced int
		restored func(*Service)
		halted   string
	}{
		{"all goes well", 0, func(*Service) {}, ""},
		{"Swarm takes the wrong task", 2, func(*Service) {}, "web"},
		{"Swarm takes the right one, and then the rest", 0, func(s *Service) { s.RollingOut = true }, "web"},
		{"the rollout is the operator's", 0, func(s *Service) { s.RollingOut, s.Fingerprint = true, "v2" }, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			now, c := time.Unix(1e9, 0), Cluster{nodes(3), []Service{service("web", 0.3, "aac")}}
			s := &c.Services[0]
			log := Log{}.Enqueue(now, slices.Repeat(Make(c, 1).Moves, 2), false).TakeOff(now, c)
			for ; log.Flight != nil; now = now.Add(time.Second) {
				f, order := log.Flight.Next(now, s)
				switch log = log.With(f); {
				case order.Leg != "":
					s.Leg, s.RollingOut, s.Tasks[test.replaced].Wanted = order.Leg, true, false
					s.Tasks = append(s.Tasks, Task{ID: "new", Node: "b", State: Running, Wanted: true})
				case order.Restore && s.Leg != "":
					s.Leg, s.Traced, s.RollingOut = "", true, false
					test.restored(s)
				case order.Restore:
					s.Traced = false
				}
			}
			r, halts := log.Done[0], test.halted != ""
			if log.Halted != test.halted || r.Outdated != halts || strings.Contains(r.Result, "outdated") != halts || log.Busy() == halts {
				t.Fatalf("got %+v", log)
			}

			other := Cluster{nodes(3), []Service{service("api", 0.3, "aa")}}
			other.Services[0].Labels["trimtab.placement"] = "auto"
			if _, due := (&Unattended{Now: now, Log: log}).Next(other); due == halts {
				t.Errorf("an automatic move of another service is due: %v", due)
			}
			if _, due := (&Unattended{Now: now, Log: log.Enqueue(now, nil, false)}).Next(other); !due {
				t.Error("applying an empty plan did not end the halt")
			}
		})
	}
}

// Swarm replaces one task and then waits for ever, unless it is told to replace all.
func TestAnUndoBringsBackEveryEvictedTask(t *testing.T) {
	for evicted, want := range map[int]bool{1: false, 3: true} {
		now, c := time.Unix(1e9, 0), Cluster{nodes(2), []Service{service("web", 0.3, "aaa")}}
		f, s := *Log{}.Enqueue(now, Make(c, 1).Moves, false).TakeOff(now, c).Flight, &c.Services[0]
		s.Leg, s.Tasks = Out, append(s.Tasks, Task{ID: "failed", Node: "b", State: Ended})
		for i := range evicted {
			s.Tasks[i].Wanted = false
			s.Tasks = append(s.Tasks, Task{ID: fmt.Sprint("new", i), Node: "b", State: Running, Wanted: true})
		}
		if _, order := f.Next(now, s); order.Leg != Back || order.All != want {
			t.Errorf("with %d tasks on b: %+v", evicted, order)
		}
	}
}

func TestAMoveWaitsForASlowTaskBesideItsOwn(t *testing.T) {
	now, c := time.Unix(1e9, 0), Cluster{nodes(2), []Service{service("web", 0.3, "aaa")}}
	f, s := *Log{}.Enqueue(now, Make(c, 1).Moves, false).TakeOff(now, c).Flight, &c.Services[0]
	s.Leg, s.Tasks[0].Wanted = Out, false
	s.Tasks = append(s.Tasks, Task{ID: "quick", Node: "b", State: Running, Wanted: true}, Task{ID: "slow", Node: "b", State: Starting, Wanted: true})
	f, _ = f.Next(now, s)
	for after, want := range map[time.Duration]Outcome{2 * restWithin: "", startWithin + time.Second: Interrupted} {
		if got, _ := f.Next(now.Add(after), s); got.Outcome != want {
			t.Errorf("after %v: %+v", after, got)
		}
	}
}
