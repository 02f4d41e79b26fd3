package incident

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/failure"
)

const (
	// reportLag is how late a report may show an exit.
	reportLag = 3 * time.Second
	// startsWithin is how long Swarm may take to start a service's first task, which may need its image pulled.
	startsWithin = 2 * time.Minute
	// slowestReport is when an agent gives up on a report.
	slowestReport = 5 * time.Second
	// maxDetail bounds an agent's text in a record, in characters.
	maxDetail = 160
)

// failureKinds are the ways in which containers die. A kill often leads to the other two, so a service has one incident for all three.
var failureKinds = []Kind{OOMKill, RestartLoop, Down}

// checkContainers finds kills, crashes and leaks. Agents report no container that was stopped on purpose.
func (d *Detector) checkContainers(s *survey) {
	troubled := map[*watch]bool{}
	for name, v := range s.services {
		troubled[d.checkKills(s, name, v)] = true
		if w := d.checkExits(s, name, v); w != nil {
			troubled[w] = true
		} else {
			troubled[d.checkHealth(s, name, v)] = true
			troubled[d.checkStart(s, name)] = true
		}
		troubled[d.checkLeak(s, name, v)] = true
	}
	for k, w := range d.watches {
		if k.service != "" && !troubled[w] {
			d.checkRelief(s, w)
		}
	}
}

// checkKills returns the watch of a kill that no incident has yet, or nil. The other checks do the same for their trouble.
func (d *Detector) checkKills(s *survey, name string, v *deployment) *watch {
	k, known := key{service: name, kind: OOMKill}, d.services[name]
	added := v.kills - known.kills.Or(v.kills)
	known.kills = model.Some(v.kills)
	if v.kill.node == nil || s.now.Sub(v.kill.at) >= failure.ShownFor {
		return nil
	}
	if recorded := d.latest(k); recorded != nil && !v.kill.follows(&recorded.Impact, added > 0) {
		return nil
	}
	w := d.trouble(k, v.kill.at, v.kill.at, opensAfter)
	w.Cause, w.Host, w.SwarmNode = model.CauseMemory, v.kill.node.Node, v.kill.node.SwarmNode
	w.Managed = slices.ContainsFunc(slices.Concat(v.running, v.stopped), func(c instance) bool { return c.Managed })
	w.Impact.Kills, w.Impact.MemoryLimit = w.Impact.Kills+max(added, 1), v.kill.Limit.Or(0)
	w.Impact.KillNode, w.Impact.LastKill, w.Impact.KillTime = v.kill.node.Node, stamp(v.kill.Last), stamp(v.kill.at)
	return w
}

// follows reports whether a kill came after the one that is recorded. One node's clock orders its own kills exactly. Kills on
// two nodes are ordered by the coordinator's clock, which a slow report shifts, so they must be well apart unless the count has risen.
func (k kill) follows(recorded *Impact, countRose bool) bool {
	if recorded.KillNode == k.node.Node {
		return stamp(k.Last).After(recorded.LastKill)
	}
	later := k.at.Sub(recorded.KillTime)
	return later > slowestReport || later > 0 && countRose
}

func (d *Detector) checkExits(s *survey, name string, v *deployment) *watch {
	c, kind := s.failed(v, d.services[name].whole)
	if kind == "" {
		return nil
	}
	k, began := key{service: name, kind: kind}, s.now
	if c.state == model.StateDown {
		began = c.exited
	}
	// The trouble goes to the watch that the service has, and one that is not open yet takes the kind that is now seen.
	if w := d.failure(name); w != nil && w.ID == 0 && w.Kind != OOMKill {
		delete(d.watches, w.key())
		w.Kind, d.watches[k] = kind, w
	} else if w != nil {
		k = w.key()
	}
	w := d.trouble(k, began, s.now, s.span)
	w.Host, w.SwarmNode, w.Managed, w.exited = c.node.Node, c.node.SwarmNode, w.Managed || c.Managed, c.exited
	w.Impact.State, w.Impact.Running, w.Impact.Detail = model.StateRestarting, 0, clip(c.Exit)
	if kind == Down {
		w.Impact.State, w.Impact.Running, w.Impact.TargetMS = model.StateDown, len(v.running), targetOf(c.Labels)
		// A task that fails again and again is down most of the time, but is about to count as a restart loop.
		if w.Kind == Down {
			w.score = min(w.score, s.now.Sub(c.exited))
		}
	}
	return w
}

// checkHealth finds containers that run, but fail their health check.
func (d *Detector) checkHealth(s *survey, name string, v *deployment) *watch {
	unhealthy := slices.DeleteFunc(slices.Clone(v.running), func(c instance) bool { return problem(c.Problems, model.ProblemDown) == "" })
	if len(unhealthy) == 0 {
		return nil
	}
	w := d.trouble(d.outage(name), s.now, s.now, s.span)
	w.Host, w.Managed = unhealthy[0].node.Node, w.Managed || unhealthy[0].Managed
	w.Impact.State, w.Impact.Running, w.Impact.Detail = model.StateUnhealthy, len(v.running)-len(unhealthy), ""
	return w
}

// checkStart finds a Swarm service of which no task starts, as when its image is missing or no node suits it.
func (d *Detector) checkStart(s *survey, name string) *watch {
	since := d.services[name].unstarted
	if since.IsZero() || s.now.Sub(since) < startsWithin && d.failure(name) == nil {
		return nil
	}
	w := d.trouble(d.outage(name), since, s.now, s.span)
	w.Impact.State, w.Impact.Running, w.Impact.Detail = Unstarted, 0, ""
	if v := s.services[name]; v != nil && v.swarm != nil {
		labels, _ := v.swarm.ParseLabels()
		w.Impact.TargetMS = targetOf(labels)
	}
	return w
}

func targetOf(labels model.Labels) float64 { return milliseconds(labels.SLO.Or(model.SLO{}).Target) }

// outage names the watch for a service that is down with no exit. That is a kill's or a crash's, if that came first.
func (d *Detector) outage(service string) key {
	k := key{service: service, kind: Down}
	if earlier := d.failure(service); earlier != nil && d.watches[k] == nil {
		return earlier.key()
	}
	return k
}

// failed returns a container that is in a restart loop, or else the latest that is down. The kind is empty if there is neither.
func (s *survey) failed(v *deployment, whole time.Time) (found instance, kind Kind) {
	for _, c := range slices.Concat(v.running, v.stopped) {
		switch {
		case c.state != "" && c.exited.Before(whole.Add(-reportLag)):
			// Swarm has replaced it, perhaps on another node.
		case c.state != "" && v.swarm != nil && v.swarm.Global && s.retired(c.node.Node, c.node.SwarmNode):
			// Its node is no longer meant to have a task.
		case problem(c.Problems, model.ProblemRestartLoop) != "":
			return c, RestartLoop
		case c.state == model.StateDown && !v.replaced(c) && c.exited.After(found.exited):
			found, kind = c, Down
		}
	}
	return found, kind
}

// failure returns a service's watch of a kill or a crash, or nil.
func (d *Detector) failure(service string) *watch {
	for _, kind := range failureKinds {
		if w := d.watches[key{service: service, kind: kind}]; w != nil {
			return w
		}
	}
	return nil
}

// followsFailure reports whether trouble is only what follows from its service's kill or crash. If it outlasts that, it opens then.
func (d *Detector) followsFailure(w *watch) bool {
	cause := d.failure(w.Service)
	if cause == nil || cause == w || w.Kind == Leak || w.Kind == Shedding {
		return false
	}
	last := cause.Seen
	// A replica that stays down while others run explains only the moments after its exit. So does a failing health check, since
	// the check itself may be what is broken.
	if cause.Impact.State == model.StateDown && cause.Impact.Running > 0 || cause.Impact.State == model.StateUnhealthy {
		last = cmp.Or(cause.exited, cause.Began)
	}
	if w.Seen.Sub(last) < endsAfter/2 {
		w.score = min(w.score, opensAfter/3)
		return true
	}
	return false
}

func (d *Detector) checkLeak(s *survey, name string, v *deployment) *watch {
	for _, c := range v.running {
		if text := problem(c.Problems, model.ProblemLeak); text != "" {
			w := d.trouble(key{service: name, kind: Leak}, s.now, s.now, s.span)
			w.Cause, w.Host, w.Managed, w.Impact.Detail = model.CauseMemory, c.node.Node, c.Managed, clip(text)
			return w
		}
	}
	return nil
}

// checkRelief looks at a service's watch for which no container shows trouble now.
func (d *Detector) checkRelief(s *survey, w *watch) {
	v := s.services[w.Service]
	running, byContainers := v != nil && len(v.running) > 0, w.Kind == Leak || slices.Contains(failureKinds, w.Kind)
	switch cause := d.failure(w.Service); {
	case slices.Contains(failureKinds, w.Kind) && cause != w && cause.calm == 0:
		// The service still fails, and a later kill has taken over.
	case byContainers && w.Impact.State == Unstarted:
		d.checkStarted(s, w, v)
	case running && !byContainers:
		w.Host = v.running[0].node.Node // requests and gateways say whether it is over
	case running && w.unlisted() && len(v.running) <= w.Impact.Running && !v.whole():
		d.relieve(w.key(), s.span, Unknown) // the other replicas ran all along
	case running && (s.watched[w.Host] || v.whole() || v.swarm != nil && v.swarm.Global && s.retired(w.Host, w.SwarmNode)):
		d.relieve(w.key(), s.span, Recovered)
	case running || !s.watched[w.Host]:
		// Nothing is known of the container that had the trouble.
	case w.unlisted():
		d.presume(s, w)
	default:
		d.relieve(w.key(), s.span, Stopped)
	}
}

// checkStarted goes by what Swarm says, since the service's tasks may run on nodes that have no agent.
func (d *Detector) checkStarted(s *survey, w *watch, v *deployment) {
	switch {
	case v == nil || v.swarm == nil || v.swarm.Replicated && v.swarm.Replicas == 0:
		d.relieve(w.key(), s.span, Stopped)
	case !v.swarm.Unstarted:
		d.relieve(w.key(), s.span, Recovered)
	}
}

// unlisted reports whether a container that was down may be missing from the reports only because an agent lists it for
// no more than an hour. After a restart, the incident's beginning stands in for the container's exit.
func (w *watch) unlisted() bool {
	return w.Impact.State == model.StateDown && w.relief != Recovered && w.Seen.Sub(cmp.Or(w.exited, w.Began)) > failure.ShownFor-time.Minute
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxDetail, text) }
