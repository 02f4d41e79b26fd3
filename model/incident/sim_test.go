package incident

import (
	"encoding/json"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/diagnose"
	"trimtab/model/placement"
	"trimtab/model/route"
	"trimtab/model/slo"
)

const windowLength = 5 * time.Second

// tb is what testing.T and rapid.T have in common.
type tb interface {
	Helper()
	Fatalf(format string, args ...any)
}

// sim is a cluster of one host with one CPU, which reports each second. The real diagnosis judges its windows.
type sim struct {
	*Detector
	t    tb
	now  time.Time
	apps []*app
	// cluster holds all but the host's own node, which is node.
	cluster Cluster
	node    Node
	// While silent is set, the host sends no report.
	silent  bool
	host    *diagnose.Host
	tallies map[string]*diagnose.Tally
}

// app is a service of one container. A test sets what it does.
type app struct {
	model.ContainerReport
	state  model.RunState
	exited time.Time
	// Of its rate of requests a second, failing end at once in an error, and the others take latency.
	rate, failing int
	latency       time.Duration
	cpu           model.Cores
	cpuWait       float64
	// waitsOn is the callee that packets would blame.
	waitsOn string
}

// removed is the state of an app that its agent does not list.
const removed model.RunState = "removed"

func newSim(t tb) *sim {
	s := &sim{Detector: NewDetector(nil), t: t, now: time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)}
	s.node.Report = &model.Report{Node: "one"}
	s.Act()
	s.newWindow()
	return s
}

// add starts a service that answers in 10 ms, and has no labels.
func (s *sim) add(name string) *app {
	a := &app{state: model.StateRunning, rate: 20, latency: 10 * time.Millisecond, cpu: 0.1}
	a.ID, a.Name, a.Service = name, name, name
	s.apps = append(s.apps, a)
	return a
}

func (a *app) withSLO() *app {
	a.Managed, a.Labels.SLO = true, model.Some(model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond})
	return a
}

// starve has a neighbour take a service's CPU, until the result is called.
func (s *sim) starve(a, by *app) (relieve func()) {
	a.latency, a.cpuWait, by.cpu = 840*time.Millisecond, 0.6, 0.9
	return func() { a.latency, a.cpuWait, by.cpu = 10*time.Millisecond, 0, 0.1 }
}

func (s *sim) crash(a *app) { a.state, a.exited, a.Exit = model.StateDown, s.now, "with status 1" }

func (s *sim) kill(a *app) {
	kills := model.OOMKills{Service: a.Service, Count: 1, Last: s.now, Limit: model.Some(64 * model.MiB)}
	if len(s.node.OOMKills) > 0 {
		kills.Count += s.node.OOMKills[0].Count
	}
	s.node.OOMKills = []model.OOMKills{kills}
}

func (a *app) has(code model.ProblemCode, message string) {
	a.Problems = []model.Problem{{Code: code, Message: message}}
}

func (s *sim) raiseWeight(a *app, outcome model.Outcome) {
	s.ObserveAction(s.now, model.Action{Service: a.Service, Outcome: outcome, Decision: model.Decision{
		Knob: model.KnobWeight, Rule: model.RuleStretch, From: model.Limits{Weight: model.Weight{Shares: 100}}, To: model.Limits{Weight: model.Weight{Shares: 800}},
	}})
}

func (s *sim) shed(a *app, requests int) {
	s.cluster.Gateways = []route.Report{{Queues: []route.Queue{{Service: a.Service, Shed: requests}}}}
}

func (s *sim) inSwarm(a *app, replicas int) *placement.Service {
	s.cluster.Services = []placement.Service{{Spec: placement.Spec{Name: a.Service, Replicas: replicas}}}
	return &s.cluster.Services[0]
}

func (s *sim) newWindow() {
	s.host, s.tallies = &diagnose.Host{CPUs: "0"}, map[string]*diagnose.Tally{}
}

func (s *sim) run(d time.Duration) {
	for range d / time.Second {
		if s.now = s.now.Add(time.Second); !s.silent {
			s.report()
		}
		if s.now.Truncate(windowLength).Equal(s.now) {
			s.closeWindow()
		}
		c := s.cluster
		if s.node.Gone = s.now.Sub(s.node.Heard) >= 10*time.Second; !s.node.Heard.IsZero() {
			c.Nodes = append(slices.Clip(c.Nodes), s.node)
		}
		s.Step(s.now, c)
	}
}

func (s *sim) report() {
	r := *s.node.Report
	r.Time, r.Containers, r.Stopped = s.now, nil, nil
	for _, a := range s.apps {
		switch a.state {
		case removed:
		case model.StateRunning:
			r.Containers = append(r.Containers, a.ContainerReport)
			s.sample(a)
		default:
			r.Stopped = append(r.Stopped, model.StoppedContainer{ContainerReport: a.ContainerReport, State: a.state, Exited: a.exited})
		}
	}
	s.node = Node{Report: &r, Heard: s.now}
}

func (s *sim) sample(a *app) {
	if s.tallies[a.Name] == nil {
		s.tallies[a.Name] = diagnose.NewTally()
	}
	s.tallies[a.Name].AddSample(s.host, new(a.ContainerReport), model.Usage{CPU: a.cpu, CPUPressure: model.Some(a.cpuWait)})
	bin := func(d time.Duration, count int) model.Histogram {
		if count <= 0 {
			return nil
		}
		return model.Histogram{{Duration: d, Count: count}}
	}
	timings := model.Timings{Succeeded: bin(a.latency, a.rate-a.failing), Failed: bin(time.Millisecond, min(a.failing, a.rate))}
	s.tallies[a.Name].AddReading(slo.Reading{Container: a.ID, Ports: []model.PortTimings{{Port: 80, Timings: timings}}})
}

func (s *sim) closeWindow() {
	var inputs []diagnose.Input
	for _, a := range s.apps {
		if t := s.tallies[a.Name]; t != nil {
			inputs = append(inputs, diagnose.Input{Name: a.Name, Tally: t, Eligible: t.Replicas})
		}
	}
	s.ObserveRound(diagnose.NewRound(s.now, windowLength, callGraph{s}, inputs))
	s.newWindow()
}

// restart replaces the coordinator with one that has only what was stored, and has heard from no node.
func (s *sim) restart() {
	s.Detector, s.node.Heard = NewDetector(throughJSON(s.t, s.all())), time.Time{}
	s.Act()
}

// failOver replaces the coordinator with one that has only what was shared.
func (s *sim) failOver() {
	shared := throughJSON(s.t, s.Shared(s.now, nil))
	s.Detector = NewDetector(nil)
	s.Follow(shared)
	s.Act()
}

func throughJSON(t tb, incidents []Incident) (decoded []Incident) {
	data, err := json.Marshal(incidents)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return decoded
}

func (s *sim) all() []Incident { return s.Select(func(*Incident) bool { return true }) }

// announce does what a notifier does, and returns what it would send.
func (s *sim) announce() []Incident {
	news, stages := s.Unannounced(s.now), map[uint64]Stage{}
	for _, i := range news {
		stages[i.ID] = i.Stage()
	}
	s.Announce(stages)
	return news
}

// callGraph knows only which callee each app waits on.
type callGraph struct{ *sim }

func (callGraph) Service(string) (string, bool)              { return "", false }
func (callGraph) Share(string) model.Optional[model.Latency] { return model.Optional[model.Latency]{} }
func (callGraph) Callees(string) []string                    { return nil }

func (callGraph) WaitShare(string, model.SLO) model.Optional[float64] {
	return model.Optional[float64]{}
}

func (g callGraph) Bottleneck(service string, _ model.SLO) (calls.Bottleneck, bool) {
	a := g.apps[slices.IndexFunc(g.apps, func(a *app) bool { return a.Name == service })]
	return calls.Bottleneck{Callee: a.waitsOn, Share: 1, Direct: true}, a.waitsOn != ""
}
