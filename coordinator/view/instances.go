package view

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/slo"
)

// killShownFor is how long an OOM kill stays a problem of its service.
const killShownFor = time.Hour

// instance is a container that runs or should run, with the problems of its whole service.
type instance struct {
	model.StoppedContainer
	node *state.Node
	// removed is set if the container is known only from an OOM kill, which names little but its service.
	removed bool
}

// kill is a service's latest OOM kill.
type kill struct {
	model.OOMKills
	node *state.Node
	age  time.Duration
}

// killsOf returns, by service, the kills that are still problems. An age is worked out
// from the agent's clock alone, since the coordinator's may differ.
func killsOf(snap *state.Snapshot) map[string]kill {
	latest := map[string]kill{}
	for n := range snap.Live() {
		for _, k := range n.OOMKills {
			age := max(n.Time.Sub(k.Last), 0)
			if held, seen := latest[k.Service]; age < killShownFor && (!seen || age < held.age) {
				latest[k.Service] = kill{k, n, age}
			}
		}
	}
	return latest
}

func (k kill) problem() model.Problem {
	message := fmt.Sprintf("a process was killed for lack of memory %v ago on %s", k.age.Round(time.Second), k.node.Node)
	if limit, own := k.Limit.Get(); own {
		message += fmt.Sprintf(", at a limit of %v; `trimtab recommend` says what to declare", limit)
	}
	return model.Problem{Code: model.ProblemOOMKill, Message: message}
}

// instancesOf lists the running containers, then the stopped ones. A service whose kill is still
// a problem has at least one instance, so that the problem has somewhere to be shown.
func instancesOf(snap *state.Snapshot) []instance {
	var all []instance
	running := map[string]int{}
	for i := range snap.Nodes {
		n := &snap.Nodes[i]
		for _, c := range n.Containers {
			runState := model.StateRunning
			if n.Gone(snap.Now) {
				runState, c.Usage, c.Problems, c.Pinned, c.Paused = api.StateUnknown, model.Optional[model.Usage]{}, nil, nil, false
			} else {
				running[c.Service]++
			}
			all = append(all, instance{StoppedContainer: model.StoppedContainer{ContainerReport: c, State: runState}, node: n})
		}
	}
	for n := range snap.Live() {
		for _, c := range n.Stopped {
			if !snap.Replaced(n, &c, running[c.Service]) {
				all = append(all, instance{StoppedContainer: c, node: n})
			}
		}
	}

	kills := killsOf(snap)
	unshown := maps.Clone(kills)
	for i := range all {
		c := &all[i]
		if c.State == api.StateUnknown {
			continue
		}
		if k, killed := kills[c.Service]; killed {
			c.add(k.problem())
			delete(unshown, c.Service)
		}
		if c.State == model.StateRunning {
			addServiceProblems(snap, c)
		}
	}
	for _, service := range slices.Sorted(maps.Keys(unshown)) {
		all = append(all, unshown[service].instance())
	}
	return all
}

// instance makes up an instance for a killed container that has been removed.
func (k kill) instance() instance {
	c := model.ContainerReport{Name: k.Service, Service: k.Service, ShortName: k.Service, Problems: []model.Problem{k.problem()}}
	if limit, own := k.Limit.Get(); own {
		c.Declared.Memory, c.Limits.Memory = model.LimitOf(limit), model.LimitOf(limit)
	}
	return instance{model.StoppedContainer{ContainerReport: c, State: model.StateStopped}, k.node, true}
}

// addServiceProblems adds the problems that failing, unanswered or unmeasured requests show.
func addServiceProblems(snap *state.Snapshot, c *instance) {
	failed := func(r slo.Requests, whose string) {
		c.add(model.Problem{Code: model.ProblemErrors,
			Message: fmt.Sprintf("%d of %s %d requests failed in the last %.0f s", r.Failed, whose, r.Total, slo.Window.Seconds())})
	}
	switch m, own := snap.Services[c.Service], snap.Traffic[c.ID]; {
	case own.Stalled > 0:
		c.add(model.Problem{Code: model.ProblemErrors,
			Message: "it has stopped answering: requests have gone unanswered for " + model.Milliseconds(own.Stalled)})
	case own.Source == slo.Wire && own.Failing():
		failed(own.Requests, "its")
	case m.Failing() && m.Stalled == 0:
		failed(m.Requests, "its service's")
	case m.Unmeasured && !m.Observed.Known():
		c.add(model.Problem{Code: model.ProblemSLOUnmeasured,
			Message: "its SLO is not measured: " + diagnose.WhyUnmeasured(&c.ContainerReport, m.Measurement, snap.Strays)})
	}
}

// add adds a problem, unless the agent has reported one with that code. It copies the list, which the report shares.
func (c *instance) add(problem model.Problem) {
	if !slices.ContainsFunc(c.Problems, func(p model.Problem) bool { return p.Code == problem.Code }) {
		c.Problems = append(slices.Clip(c.Problems), problem)
	}
}
