package triage

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/incident"
	"trimtab/model/route"
	"trimtab/model/slo"
)

var now = time.Unix(1e9, 0)

// shop has no labels, and nothing wrong: api calls db, and backup answers no requests.
type shop struct {
	Input
	api, db, backup *Service
}

func newShop() *shop {
	service := func(name string, rate float64, p99 time.Duration) Service {
		s := Service{Name: name, Containers: []Container{{Node: "n1", State: model.StateRunning,
			ContainerReport: model.ContainerReport{Name: name + "-1", Usage: model.Some(model.Usage{CPU: 0.1})}}}}
		if rate > 0 {
			s.Traffic = slo.Traffic{Rate: rate, P99: model.Some(p99)}
		}
		return s
	}
	s := &shop{Input: Input{Now: now, Nodes: []Node{{Name: "n1"}},
		Services:   []Service{service("api", 20, 120*time.Millisecond), service("backup", 0, 0), service("db", 5, 3*time.Millisecond)},
		SuggestSLO: func(*Service) model.Optional[time.Duration] { return model.Some(200 * time.Millisecond) },
	}}
	s.api, s.backup, s.db = &s.Services[0], &s.Services[1], &s.Services[2]
	return s
}

func (s *Service) first() *Container { return &s.Containers[0] }

func (s *Service) suffer(codes ...model.ProblemCode) {
	for _, code := range codes {
		s.first().Problems = append(s.first().Problems, model.Problem{Code: code, Message: "<" + string(code) + ">"})
	}
}

func (s *Service) starve(culprit string) {
	s.Trouble = &diagnose.Diagnosis{Trouble: true, Cause: model.CauseCPU, Culprit: culprit, Grounds: "<waits>", Reason: "<waits>; p99 63 ms against 50 ms"}
}

func (s *Service) miss() {
	objective := model.SLO{Quantile: 0.99, Target: 50 * time.Millisecond}
	s.first().Labels.SLO, s.Latency = model.Some(objective), model.Some(model.Latency{SLO: objective, Observed: 120 * time.Millisecond})
}

func (s *shop) openMiss(usualMS float64) {
	s.Incidents = append(s.Incidents, incident.Incident{Service: "api", Kind: incident.SLOMiss, Seen: now, Summary: "<summary>",
		Cause: model.CauseCPU, Culprit: "db", Impact: incident.Impact{UsualMS: usualMS}})
}

func noSuggestion(*Service) model.Optional[time.Duration] { return model.Optional[time.Duration]{} }

func TestAssess(t *testing.T) {
	const healthy = "ok | Nothing is slow or dying | the slowest is api, at a p99 of 120 ms | "
	for name, c := range map[string]struct {
		change func(*shop)
		want   []string
	}{
		"a healthy host is told to give its busiest service an SLO": {func(*shop) {}, []string{healthy + "trimtab manage api slo=200ms"}},
		"or else to make a heavy job give way": {
			func(s *shop) { s.SuggestSLO, s.backup.first().Usage = noSuggestion, model.Some(model.Usage{CPU: 1}) },
			[]string{healthy + "trimtab manage backup class=batch"},
		},
		"but not Trimtab itself": {
			func(s *shop) {
				s.SuggestSLO, s.backup.first().Usage, s.backup.first().Agent = noSuggestion, model.Some(model.Usage{CPU: 1}), true
			},
			[]string{healthy + "trimtab recommend"},
		},
		"an agent that cannot enforce is not told to manage": {
			func(s *shop) { s.api.first().WatchOnly, s.db.first().WatchOnly = true, true },
			[]string{healthy + "trimtab recommend"},
		},
		"no requests are not a pass": {
			func(s *shop) { s.api.Traffic, s.db.Traffic = slo.Traffic{}, slo.Traffic{} },
			[]string{"unknown | Nothing is dying, but no latency is known | no service has answered a request in the last 30 s | trimtab recommend"},
		},
		"a neighbour with no requests may wait": {
			func(s *shop) { s.api.starve("backup"); s.backup.starve("api") },
			[]string{"warning | api is short of CPU, at a p99 of 120 ms | <waits> | trimtab manage backup class=batch"},
		},
		"Trimtab's own container may not": {
			func(s *shop) { s.SuggestSLO, s.backup.first().Agent = noSuggestion, true; s.api.starve("backup") },
			[]string{"warning | api is short of CPU, at a p99 of 120 ms | <waits> | trimtab manage api class=gold"},
		},
		"one whose requests are unknown may not, and an SLO learned in the shortage is of no use": {
			func(s *shop) { s.api.starve("backup"); s.backup.first().Unmeasured = "TLS" },
			[]string{"warning | api is short of CPU, at a p99 of 120 ms | <waits> | trimtab manage api class=gold"},
		},
		"an incident knows what was usual": {
			func(s *shop) { s.openMiss(20) },
			[]string{"warning | api is much slower than usual, at a p99 of 120 ms | <summary> | trimtab manage api slo=60ms"},
		},
		"a container that runs and is down fails its health check": {
			func(s *shop) { s.api.suffer(model.ProblemDown) },
			[]string{"critical | api is unhealthy | <down> | docker inspect -f '{{json .State.Health}}' api-1"},
		},
		"a service whose tasks never start has no container": {
			func(s *shop) {
				s.Incidents = []incident.Incident{{Service: "mail", Began: now.Add(-3 * time.Minute), Seen: now, Impact: incident.Impact{State: incident.Unstarted}}}
			},
			[]string{"critical | mail is down | Swarm has run none of its tasks for 3 min | docker service ps --no-trunc mail"},
		},
		"a new miss is a warning, with one latency": {
			func(s *shop) { s.api.miss(); s.api.starve("db") },
			[]string{"warning | api misses its SLO: p99 120 ms against 50 ms | <waits> | trimtab manage api"},
		},
		"a miss that lasts is critical, and leads to the callee": {
			func(s *shop) {
				s.api.miss()
				s.openMiss(0)
				s.api.Trouble = &diagnose.Diagnosis{Cause: model.CauseDownstream, Callee: "db", Grounds: "<waits>"}
			},
			[]string{"critical | api misses its SLO: p99 120 ms against 50 ms | <waits> | trimtab explain db"},
		},
		"a miss that has stopped is not, though its incident is open": {
			func(s *shop) { s.api.miss(); s.openMiss(0); s.api.Latency = model.Optional[model.Latency]{} },
			[]string{healthy + "trimtab manage db slo=200ms"},
		},
		"what dies comes before what is slow": {
			func(s *shop) { s.api.starve("backup"); s.db.suffer(model.ProblemBadLabel, model.ProblemRestartLoop) },
			[]string{
				"critical | db keeps restarting | <restart-loop> | docker logs --tail 50 db-1",
				"warning | api is short of CPU, at a p99 of 120 ms | <waits> | trimtab manage backup class=batch",
			},
		},
		"a kill explains a restart loop": {
			func(s *shop) {
				s.db.suffer(model.ProblemOOMKill, model.ProblemRestartLoop)
				s.db.first().Limits.Memory = model.LimitOf(64 * model.MiB)
			},
			[]string{"critical | db keeps restarting | <restart-loop>; <oom-kill> | trimtab manage db"},
		},
		"one Swarm task is down": {
			func(s *shop) {
				s.db.InSwarm, s.db.Containers = true, append(s.db.Containers, s.db.Containers[0])
				s.db.first().State = model.StateDown
				s.db.suffer(model.ProblemDown)
			},
			[]string{"critical | db has a replica that is down | <down> | docker service logs --tail 50 db"},
		},
		"a ceiling is doubled": {
			func(s *shop) {
				s.db.first().Managed, s.db.first().Limits.Memory = true, model.LimitOf(64*model.MiB)
				s.db.suffer(model.ProblemMemoryCeiling)
			},
			[]string{"warning | db is short of memory | <memory-ceiling> | trimtab manage db memory.max=128m"},
		},
		"batch work is meant to wait": {
			func(s *shop) {
				s.backup.first().Managed, s.backup.first().Labels.Class = true, model.Batch
				s.backup.suffer(model.ProblemHostCPU, model.ProblemIOPressure)
			},
			[]string{healthy + "trimtab manage api slo=200ms"},
		},
		"a code of a newer agent is a warning, and leaves the verdict": {
			func(s *shop) { s.Nodes[0].Problems = []model.Problem{{Code: "new", Message: "<new>"}} },
			[]string{"warning | Trimtab on n1 has the problem new | <new> | trimtab doctor", healthy + "trimtab manage api slo=200ms"},
		},
		"shedding is critical": {
			func(s *shop) { s.Problems = []model.Problem{{Code: route.ProblemShedding, Message: "api is full"}} },
			[]string{"critical | Trimtab sheds requests at the gateway | api is full | trimtab recommend"},
		},
		"a lost node is critical even once it is forgotten, and one that was stopped or is back is not": {
			func(s *shop) {
				s.Nodes = append(s.Nodes, Node{Name: "n2", Silent: model.Some(3 * time.Minute)})
				s.Incidents = []incident.Incident{{Kind: incident.NodeGone, Node: "n1"}, {Kind: incident.NodeGone, Node: "n3", Began: now.Add(-2 * time.Hour)}}
			},
			[]string{
				"critical | The node n3 is gone | its agent last reported 2 h ago, so nothing is known of its containers | trimtab doctor",
				"warning | The node n2 does not report | its agent last reported 3 min ago, so nothing is known of its containers | trimtab doctor",
			},
		},
		"a service that failed last night is still not well": {
			func(s *shop) {
				s.Incidents = []incident.Incident{{Kind: incident.Down, Service: "mail", Began: now.Add(-5 * time.Hour), Seen: now, Summary: "<down>",
					Impact: incident.Impact{State: model.StateDown}}}
			},
			[]string{"warning | mail has not run since it failed | <down> | trimtab incidents mail"},
		},
		"last night is mentioned": {
			func(s *shop) {
				s.Incidents = []incident.Incident{
					{Summary: "<long>", Ended: model.Some(now.Add(-5 * time.Hour))}, {Summary: "<short>", Ended: model.Some(now.Add(-6 * time.Hour))},
				}
			},
			[]string{healthy + "trimtab manage api slo=200ms", "info | 2 incidents ended in the last 24 h, the latest 5 h ago | <long> | trimtab incidents"},
		},
	} {
		s := newShop()
		c.change(s)
		var got []string
		for _, f := range Assess(s.Input) {
			got = append(got, strings.Join([]string{string(f.Severity), f.What, f.Why, f.Command}, " | "))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", name, got, c.want)
		}
	}
}

func TestNothingCriticalIsHiddenAndNothingUnknownIsOK(t *testing.T) {
	var codes []model.ProblemCode
	for code := range meanings {
		codes = append(codes, code)
	}
	slices.Sort(codes)
	rapid.Check(t, func(t *rapid.T) {
		s, critical, doubtful := newShop(), false, false
		rarely := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }
		for i := range s.Services {
			service := &s.Services[i]
			for _, code := range rapid.SliceOfN(rapid.SampledFrom(codes), 0, 2).Draw(t, "codes") {
				service.suffer(code)
				critical, doubtful = critical || meanings[code].severity == Critical, doubtful || meanings[code].harm
			}
			if rarely("untimed") {
				service.first().Unmeasured, doubtful = "TLS", true
			}
			if rarely("unsampled") {
				service.first().Usage, doubtful = model.Optional[model.Usage]{}, true
			}
			if rarely("missing") {
				service.miss()
				doubtful = true
			}
			if rarely("starved") {
				service.starve(rapid.SampledFrom([]string{"", "backup", "gone"}).Draw(t, "culprit"))
			}
		}
		all := Assess(s.Input)
		ok := slices.ContainsFunc(all, func(f Finding) bool { return f.Severity == OK })
		incomplete := slices.ContainsFunc(all, func(f Finding) bool { return f.What == "" || f.Why == "" || f.Advice == "" || f.Command == "" })
		if (all[0].Severity == Critical) != critical || ok && (critical || doubtful) || incomplete {
			t.Fatalf("%+v", all)
		}
	})
}
