package incident

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"trimtab/model"
	"trimtab/model/placement"
	"trimtab/model/replicas"
)

const second, minute = time.Second, time.Minute

// story is something that happens to api and backup, which have been well for a minute, and the incidents that it leaves.
type story struct {
	name   string
	happen func(s *sim, api, backup *app)
	want   []string
}

func tell(t *testing.T, stories []story) {
	t.Helper()
	for _, test := range stories {
		t.Run(test.name, func(t *testing.T) {
			s := newSim(t)
			api, backup := s.add("api"), s.add("backup")
			s.run(minute)
			test.happen(s, api, backup)
			var got []string
			for _, i := range s.all() {
				state := map[bool]string{true: "open", false: "over"}[i.Open()]
				got = append(got, fmt.Sprintf("%s %s | %s", state, i.Kind, i.Summary))
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got  %q\nwant %q", got, test.want)
			}
		})
	}
}

func TestSlowServices(t *testing.T) {
	tell(t, []story{
		{"a miss that a raise ends", func(s *sim, api, backup *app) {
			relieve := s.starve(api.withSLO(), backup)
			s.run(110 * second)
			s.raiseWeight(api, model.OutcomeApplied)
			s.run(10 * second)
			relieve()
			api.latency = 150 * time.Millisecond
			s.run(minute)
		}, []string{"over slo-miss | api: p99 841 ms against 200 ms for 2 min. Cause: CPU, taken by backup. Raised its weight; now 151 ms."}},
		{"a raise that does not help", func(s *sim, api, backup *app) {
			s.starve(api.withSLO(), backup)
			s.raiseWeight(api, model.OutcomeApplied)
			s.run(minute)
		}, []string{"open slo-miss | api: p99 841 ms against 200 ms for 60 s. Cause: CPU, taken by backup. Raised its weight, which was not enough; now 841 ms."}},
		{"replicas that Trimtab adds, after an operator has added some", func(s *sim, api, _ *app) {
			service := s.inSwarm(api.withSLO(), 1)
			api.latency = 840 * time.Millisecond
			s.run(20 * second)
			service.Replicas = 2
			s.run(minute)
			service.Replicas, service.Mark = 3, model.Some(replicas.Mark{Count: 3})
			s.run(10 * second)
			api.latency = 150 * time.Millisecond
			s.run(minute)
		}, []string{"over slo-miss | api: p99 841 ms against 200 ms for 2 min. No shortage or slow callee was seen. Raised its count of replicas; now 151 ms."}},
		{"a miss of 15 s in a dry run", func(s *sim, api, backup *app) {
			s.starve(api.withSLO(), backup)
			s.raiseWeight(api, model.OutcomeDryRun)
			s.run(15 * second)
		}, []string{"open slo-miss | api: p99 841 ms against 200 ms for 15 s. Cause: CPU, taken by backup. Outside a dry run, would have raised its weight; now 841 ms."}},
		{"a miss after a deploy, with no shortage", func(s *sim, api, _ *app) {
			api.withSLO().Deployed = s.now
			s.run(40 * second)
			api.latency = 840 * time.Millisecond
			s.run(20 * second)
		}, []string{"open slo-miss | api: p99 841 ms against 200 ms for 20 s. No shortage or slow callee was seen. Began 40 s after a deploy."}},
		{"a slow moment each half minute", func(s *sim, api, backup *app) {
			for range 20 {
				relieve := s.starve(api.withSLO(), backup)
				s.run(2 * second)
				relieve()
				s.run(28 * second)
			}
		}, nil},
		{"no labels, and a neighbour that Swarm has just rolled out", func(s *sim, api, backup *app) {
			s.inSwarm(backup, 1).RolledOut = s.now.Add(-3 * second)
			s.starve(api, backup)
			s.run(20 * second)
		}, []string{"open slo-miss | api: p99 841 ms against its usual 9.9 ms for 20 s. Cause: CPU, taken by backup. " +
			"Began 3 s after backup was deployed. To protect it, `trimtab manage` it with slo=40ms."}},
		{"no labels, and a neighbour that builds up soon after the start", func(s *sim, api, backup *app) {
			api.Managed = true
			for _, ms := range []time.Duration{20, 35, 45} {
				s.starve(api, backup)
				api.latency = ms * time.Millisecond
				s.run(2 * minute)
			}
		}, []string{"open slo-miss | api: p99 45 ms against its usual 9.9 ms for 2 min. Cause: CPU, taken by backup."}},
		{"no labels, and slow with no evidence", func(s *sim, api, _ *app) {
			api.latency = second
			s.run(10 * minute)
		}, nil},
		{"no labels, and starved but only a little slower", func(s *sim, api, backup *app) {
			s.starve(api, backup)
			api.latency = 35 * time.Millisecond
			s.run(10 * minute)
		}, nil},
		{"batch work that gives way", func(s *sim, api, backup *app) {
			api.Labels.Class = model.Batch
			s.starve(api, backup)
			s.run(10 * minute)
		}, nil},
		{"a long miss does not become usual", func(s *sim, api, backup *app) {
			api.Managed = true
			s.starve(api, backup)
			s.run(minute)
			s.restart()
			s.run(29 * minute)
		}, []string{"open slo-miss | api: p99 841 ms against its usual 9.9 ms for 30 min. Cause: CPU, taken by backup."}},
		{"the requests cease", func(s *sim, api, backup *app) {
			s.starve(api.withSLO(), backup)
			s.run(20 * second)
			api.rate = 0
			s.run(3 * minute)
		}, []string{"over slo-miss | api: p99 841 ms against 200 ms for 20 s. Cause: CPU, taken by backup. No requests have been seen since."}},
		{"errors", func(s *sim, api, _ *app) {
			api.failing = 8
			s.run(30 * second)
			api.failing = 0
			s.run(minute)
		}, []string{"over errors | api: 40% of requests failed for 30 s. No shortage or slow callee was seen. Requests succeed again."}},
		{"a few errors count only against an SLO", func(s *sim, api, backup *app) {
			api.rate, api.failing, backup.rate, backup.failing = 100, 3, 100, 3
			api.withSLO()
			s.run(20 * second)
		}, []string{"open errors | api: 3% of requests failed for 20 s. No shortage or slow callee was seen."}},
		{"errors of a service and its caller in a slow deploy", func(s *sim, api, caller *app) {
			api.Stopping, api.failing, caller.failing, caller.waitsOn = true, 20, 20, "api"
			s.run(minute)
			api.Stopping, api.state = false, removed
			s.run(5 * second)
			api.Starting, api.state = true, model.StateRunning
			s.run(20 * second)
			api.failing, caller.failing = 0, 0
			s.run(minute)
		}, nil},
		{"shedding", func(s *sim, api, backup *app) {
			s.shed(backup, leastShed-1)
			s.run(minute)
			s.shed(api, 120)
			s.run(31 * second)
			s.shed(api, 0)
			s.run(minute)
		}, []string{"over shedding | api: full for 30 s, so the gateway refused up to 120 requests in 30 s. Requests succeed again."}},
	})
}

func TestDyingContainers(t *testing.T) {
	tell(t, []story{
		{"a kill, its outage and its errors are one", func(s *sim, api, _ *app) {
			s.kill(api)
			s.crash(api)
			s.run(40 * second)
			api.state, api.failing = model.StateRunning, 20
			s.run(20 * second)
			api.failing = 0
			s.run(10 * minute)
		}, []string{"over oom-kill | api: killed for lack of memory, at its limit of 64 MiB, and down for 40 s. It is running now."}},
		{"a loop of kills is one", func(s *sim, api, _ *app) {
			api.has(model.ProblemRestartLoop, "has exited")
			for range 30 {
				s.kill(api)
				s.run(10 * second)
			}
		}, []string{"open oom-kill | api: killed for lack of memory 30 times, at its limit of 64 MiB, and restarting for 5 min. See `trimtab recommend` for a limit."}},
		{"a kill is not recorded again after a restart", func(s *sim, api, _ *app) {
			s.kill(api)
			s.run(2 * minute)
			s.restart()
			s.run(2 * minute)
		}, []string{"over oom-kill | api: killed for lack of memory, at its limit of 64 MiB. It is running now."}},
		{"errors that outlast a kill", func(s *sim, api, _ *app) {
			s.kill(api)
			api.failing = 20
			s.run(2 * minute)
		}, []string{
			"over oom-kill | api: killed for lack of memory, at its limit of 64 MiB. It is running now.",
			"open errors | api: 100% of requests failed for 2 min. No shortage or slow callee was seen.",
		}},
		{"a crash, and the container's removal", func(s *sim, api, _ *app) {
			s.crash(api)
			s.run(5 * minute)
			api.state = removed
			s.run(minute)
		}, []string{"over down | api: down for 5 min. It exited with status 1. It has been stopped."}},
		{"a crash that the agent has forgotten", func(s *sim, api, _ *app) {
			s.crash(api)
			s.run(time.Hour)
			api.state = removed
			s.run(2 * time.Hour)
		}, []string{"open down | api: down for 3 h. It exited with status 1."}},
		{"a replica's crash that the agent has forgotten", func(s *sim, api, other *app) {
			other.Service = "api"
			s.crash(api)
			s.run(time.Hour)
			api.state = removed
			s.run(2 * minute)
		}, []string{"over down | api: a replica was down for 60 min, with 1 still running. It exited with status 1. Nothing more is known."}},
		{"a miss long after a replica's crash", func(s *sim, api, _ *app) {
			twin := s.add("api-2")
			twin.Service = "api"
			s.crash(twin)
			s.run(10 * minute)
			api.withSLO().latency = 840 * time.Millisecond
			s.run(20 * second)
		}, []string{
			"open down | api: a replica was down for 10 min, with 1 still running. It exited with status 1.",
			"open slo-miss | api: p99 841 ms against 200 ms for 20 s. No shortage or slow callee was seen.",
		}},
		{"an hourly job that fails once", func(s *sim, job, _ *app) {
			s.crash(job)
			s.run(time.Hour)
			job.state = model.StateRunning
			s.run(5 * second)
			job.state = removed
			s.run(2 * minute)
		}, []string{"over down | api: down for 60 min. It exited with status 1. It is running now."}},
		{"a job that fails for hours, and is removed", func(s *sim, job, _ *app) {
			for range 3 {
				s.crash(job)
				s.run(30 * minute)
			}
			job.state = removed
			s.run(minute)
		}, []string{"over down | api: down for 90 min. It exited with status 1. It has been stopped."}},
		{"a crash that Swarm mends at once", func(s *sim, api, _ *app) {
			s.crash(api)
			s.run(6 * second)
			api.state = model.StateRunning
			s.run(minute)
		}, nil},
		{"a restart loop, whose tasks are down between runs", func(s *sim, api, _ *app) {
			for range 2 {
				s.crash(api)
				s.run(10 * second)
			}
			api.has(model.ProblemRestartLoop, "has exited")
			s.run(100 * second)
		}, []string{"open restart-loop | api: restarted again and again for 2 min. It last exited with status 1."}},
		{"a rolling deploy, long after Swarm replaced a failed task", func(s *sim, api, _ *app) {
			s.inSwarm(api, 1)
			failed := s.add("api.1")
			failed.Service = "api"
			s.crash(failed)
			s.run(5 * minute)
			api.state = removed
			s.run(minute)
		}, nil},
		{"a deliberate stop", func(s *sim, api, _ *app) {
			api.withSLO().state = removed
			s.run(10 * minute)
		}, nil},
		{"a leak, which a new agent takes five minutes to see again", func(s *sim, api, _ *app) {
			for range 2 {
				api.has(model.ProblemLeak, "memory has grown by 5 MiB a minute")
				s.run(minute)
				api.Problems = nil
				s.run(6 * minute)
			}
		}, []string{"open leak | api: memory has grown by 5 MiB a minute."}},
	})
}

func TestOutagesWithoutAnExit(t *testing.T) {
	unstarted := func(s *sim, a *app) *placement.Service {
		service := s.inSwarm(a, 1)
		a.state, service.Replicated, service.Unstarted = removed, true, true
		return service
	}
	tell(t, []story{
		{"a health check that fails for hours", func(s *sim, api, _ *app) {
			api.has(model.ProblemDown, "fails")
			s.run(2 * time.Hour)
			api.Problems = nil
			s.run(minute)
		}, []string{"over down | api: failed its health check for 120 min. It is healthy now."}},
		{"one that fails for a moment", func(s *sim, api, _ *app) {
			api.has(model.ProblemDown, "fails")
			s.run(10 * second)
			api.Problems = nil
			s.run(minute)
		}, nil},
		{"one that fails in one replica", func(s *sim, api, twin *app) {
			twin.Service = "api"
			api.has(model.ProblemDown, "fails")
			s.run(31 * second)
		}, []string{"open down | api: a replica failed its health check for 30 s, with 1 still passing."}},
		{"one that always fails hides no other trouble", func(s *sim, api, _ *app) {
			api.has(model.ProblemDown, "fails")
			s.run(10 * minute)
			s.kill(api)
			s.run(2 * minute)
			api.withSLO().latency = 840 * time.Millisecond
			s.run(20 * second)
		}, []string{
			"open down | api: failed its health check for 12 min.",
			"over oom-kill | api: killed for lack of memory, at its limit of 64 MiB. It is running now.",
			"open slo-miss | api: p99 841 ms against 200 ms for 20 s. No shortage or slow callee was seen.",
		}},
		{"one that fails after a kill", func(s *sim, api, _ *app) {
			s.kill(api)
			s.run(30 * second)
			api.has(model.ProblemDown, "fails")
			s.run(5 * minute)
		}, []string{"open oom-kill | api: killed for lack of memory, at its limit of 64 MiB, and unhealthy for 6 min. See `trimtab recommend` for a limit."}},
		{"an image that takes a while to pull", func(s *sim, api, _ *app) {
			service := unstarted(s, api)
			s.run(2 * minute)
			api.state = model.StateRunning
			s.run(10 * minute)
			service.Unstarted = false
			s.run(minute)
		}, nil},
		{"a task that never starts, through a restart", func(s *sim, api, _ *app) {
			unstarted(s, api)
			s.run(5 * minute)
			s.restart()
			s.run(5 * minute)
		}, []string{"open down | api: down for 10 min. Swarm ran none of its tasks. See `docker service ps --no-trunc` for the reason."}},
		{"one that starts at last, on a node with no agent", func(s *sim, api, _ *app) {
			service := unstarted(s, api)
			s.run(5 * minute)
			service.Unstarted = false
			s.run(minute)
		}, []string{"over down | api: down for 5 min. Swarm ran none of its tasks. It is running now."}},
		{"one whose service is removed", func(s *sim, api, _ *app) {
			unstarted(s, api)
			s.run(5 * minute)
			s.cluster.Services = nil
			s.run(minute)
		}, []string{"over down | api: down for 5 min. Swarm ran none of its tasks. It has been stopped."}},
	})
}

func TestAGlobalServiceThatFailsOnOneNode(t *testing.T) {
	fail := func(s *sim, task, other *app) *placement.Service {
		service := s.inSwarm(task, 0)
		service.Global, other.Service = true, task.Service
		s.crash(task)
		s.run(5 * minute)
		return service
	}
	const summary = "api: a replica was down for 5 min, with 1 still running. It exited with status 1."
	tell(t, []story{
		{"stays down", func(s *sim, task, other *app) { fail(s, task, other) }, []string{"open down | " + summary}},
		{"until it is updated", func(s *sim, task, other *app) {
			fail(s, task, other).Deployed = s.now
			s.run(minute)
		}, []string{"over down | " + summary + " It is running now."}},
		{"or its node is drained", func(s *sim, task, other *app) {
			fail(s, task, other)
			s.node.SwarmNode, s.cluster.SwarmNodes = "id", []placement.Node{{ID: "id", Drained: true}}
			s.run(minute)
		}, []string{"over down | " + summary + " It is running now."}},
		{"or removed, with its agent", func(s *sim, task, other *app) {
			s.node.SwarmNode = "id"
			fail(s, task, other)
			s.node.Node, s.node.SwarmNode, s.apps, s.cluster.SwarmNodes = "two", "other", []*app{other}, []placement.Node{{ID: "other"}}
			s.run(minute)
		}, []string{"over down | " + summary + " It is running now."}},
	})
}

func TestSilentNodes(t *testing.T) {
	inSwarm := func(s *sim) *placement.Node {
		s.node.SwarmNode, s.cluster.SwarmNodes = "id", []placement.Node{{ID: "id"}, {ID: "other"}}
		return &s.cluster.SwarmNodes[0]
	}
	silence := func(s *sim, d time.Duration) {
		s.silent = true
		s.run(d)
	}
	tell(t, []story{
		{"a node that is lost, and comes back", func(s *sim, _, _ *app) {
			inSwarm(s)
			silence(s, minute)
			s.restart()
			s.run(9 * minute)
			s.silent = false
			s.run(minute)
		}, []string{"over node-gone | one: the node sent no report for 10 min. It ran 2 containers. It reports again."}},
		{"a node that is lost, and then drained", func(s *sim, _, _ *app) {
			node := inSwarm(s)
			silence(s, minute)
			node.Drained = true
			s.run(minute)
		}, []string{"over node-gone | one: the node sent no report for 60 s. It ran 2 containers. It has been taken out of service."}},
		{"an agent that restarts", func(s *sim, _, _ *app) { silence(s, 15*second) }, nil},
		{"an agent that stops in good order", func(s *sim, _, _ *app) {
			s.node.Leaving = true
			silence(s, 10*minute)
		}, nil},
		{"a node that was drained", func(s *sim, _, _ *app) {
			inSwarm(s).Drained = true
			silence(s, 10*minute)
		}, nil},
		{"a node that was removed", func(s *sim, _, _ *app) {
			inSwarm(s).ID = "another"
			silence(s, 10*minute)
		}, nil},
		{"a coordinator that was suspended", func(s *sim, _, _ *app) {
			s.now = s.now.Add(minute)
			silence(s, 5*second)
		}, nil},
		{"silence ends no incident", func(s *sim, api, backup *app) {
			s.starve(api.withSLO(), backup)
			s.crash(s.add("job"))
			s.run(20 * second)
			s.node.Leaving = true
			silence(s, time.Hour)
		}, []string{
			"open slo-miss | api: p99 841 ms against 200 ms for 20 s. Cause: CPU, taken by backup.",
			"open down | job: down for 29 s. It exited with status 1.",
		}},
		{"an engine that does not answer ends no incident", func(s *sim, api, _ *app) {
			s.crash(api)
			s.run(20 * second)
			s.node.Problems, api.state = []model.Problem{{Code: model.ProblemEngine, Message: "no answer"}}, removed
			s.run(10 * minute)
		}, []string{"open down | api: down for 20 s. It exited with status 1."}},
	})
}

func TestAnOldFailingHealthCheckSilencesNoCaller(t *testing.T) {
	s := newSim(t)
	web, db := s.add("web"), s.add("db")
	db.has(model.ProblemDown, "fails")
	s.run(10 * minute)
	s.announce()
	web.waitsOn, web.failing = "db", 20
	s.run(2 * minute)
	if !slices.ContainsFunc(s.announce(), func(i Incident) bool { return i.Service == "web" }) {
		t.Errorf("got %+v", s.all())
	}
}

func TestACallersTroublePointsToItsCalleesAndMakesNoMessageOfItsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		harm func(s *sim, web, db *app)
		kind Kind
	}{
		"a starved callee": {func(s *sim, web, db *app) {
			s.starve(db, s.add("backup"))
			web.latency = second
		}, SLOMiss},
		"a killed callee": {func(s *sim, web, db *app) {
			s.kill(db)
			s.crash(db)
			web.failing = 20
		}, OOMKill},
		"a callee whose crash takes longer to count": {func(s *sim, web, db *app) {
			s.run(3 * second)
			s.crash(db)
			web.failing = 20
		}, Down},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t)
			web, db := s.add("web"), s.add("db")
			s.run(minute)
			web.waitsOn = "db"
			test.harm(s, web, db)
			messages := 0
			for range 120 {
				if s.run(second); len(s.announce()) > 0 {
					messages++
				}
			}
			of := func(service string) []Incident {
				return s.Select(func(i *Incident) bool { return i.Service == service })
			}
			callee, caller := of("db"), of("web")
			if messages != 1 || len(callee) != 1 || len(caller) != 1 || callee[0].Kind != test.kind || caller[0].CausedBy != callee[0].ID || caller[0].Culprit != "db" {
				t.Fatalf("got %d messages for %+v", messages, s.all())
			}

			t.Log("trouble that outlasts the callee's is the caller's own")
			db.state, db.latency, db.cpuWait, web.failing = model.StateRunning, time.Millisecond, 0, 20
			s.run(2 * minute)
			if !slices.ContainsFunc(s.announce(), func(i Incident) bool { return i.Service == "web" && i.Open() && i.CausedBy == 0 }) {
				t.Errorf("got %+v", s.all())
			}
		})
	}
}

func TestAnotherCauseSoonAfterIsAnotherIncident(t *testing.T) {
	s := newSim(t)
	api := s.add("api").withSLO()
	for _, name := range []string{"backup", "build"} {
		relieve := s.starve(api, s.add(name))
		s.run(30 * second)
		relieve()
		s.run(90 * second)
	}
	if all := s.all(); len(all) != 2 || all[0].Culprit != "backup" || all[1].Culprit != "build" {
		t.Errorf("got %+v", all)
	}
}
