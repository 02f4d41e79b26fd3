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
		troubled[d.checkExits(s, name, v)] = true
		troubled[d.checkLeak(s, name, v)] = true
	}
	for k, w := range d.watches {
		if k.service != "" && !troubled[w] {
			d.checkRelief(s, w)
		}
	}
}

// checkKills returns the watch of a kill that no incident has yet, or nil. The next two methods do the same for their trouble.
func (d *Detector) checkKills(s *survey, name string, v *deployment) *watch {
	k, known := key{service: name, kind: OOMKill}, d.services[name]
	added := max(v.kills-known.kills.Or(v.kills), 1)
	known.kills = model.Some(v.kills)
	if v.kill.node == nil {
		return nil
	}
	at, last := v.kill.node.local(v.kill.Last), stamp(v.kill.Last)
	if s.now.Sub(at) >= failure.ShownFor {
		return nil
	}
	if recorded := d.latest(k); recorded != nil && !last.After(recorded.Impact.LastKill) {
		return nil
	}
	w := d.trouble(k, at, at, opensAfter)
	w.Cause, w.Host = model.CauseMemory, v.kill.node.Node
	w.Managed = slices.ContainsFunc(slices.Concat(v.running, v.stopped), func(c instance) bool { return c.Managed })
	w.Impact.Kills, w.Impact.LastKill, w.Impact.MemoryLimit = w.Impact.Kills+added, last, v.kill.Limit.Or(0)
	return w
}

func (d *Detector) checkExits(s *survey, name string, v *deployment) *watch {
	c, kind := v.failed(d.services[name].whole)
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
	w.Host, w.Managed, w.exited = c.node.Node, w.Managed || c.Managed, c.exited
	w.Impact.State, w.Impact.Running, w.Impact.Detail = model.StateRestarting, 0, clip(c.Exit)
	if kind == Down {
		w.Impact.State, w.Impact.Running = model.StateDown, len(v.running)
		// A task that fails again and again is down most of the time, but is about to count as a restart loop.
		if w.Kind == Down {
			w.score = min(w.score, s.now.Sub(c.exited))
		}
	}
	return w
}

// failed returns a container that is in a restart loop, or else the latest that is down. The kind is empty if there is neither.
func (v *deployment) failed(whole time.Time) (found instance, kind Kind) {
	for _, c := range slices.Concat(v.running, v.stopped) {
		switch {
		case c.state != "" && c.exited.Before(whole.Add(-reportLag)):
			// Swarm has replaced it, perhaps on another node.
		case problem(c.Problems, model.ProblemRestartLoop) != "":
			return c, RestartLoop
		case c.state == model.StateDown && !v.whole() && c.exited.After(found.exited):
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
	// A replica that stays down while others run explains only the moments after its exit.
	if cause.Impact.State == model.StateDown && cause.Impact.Running > 0 {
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
	case running && !byContainers:
		w.Host = v.running[0].node.Node // requests and gateways say whether it is over
	case running && w.unlisted() && len(v.running) <= w.Impact.Running && !v.whole():
		d.relieve(w.key(), s.span, Unknown) // the other replicas ran all along
	case running && (s.watched[w.Host] || v.whole()):
		d.relieve(w.key(), s.span, Recovered)
	case running || !s.watched[w.Host]:
		// Nothing is known of the container that had the trouble.
	case w.unlisted():
		d.presume(s, w)
	default:
		d.relieve(w.key(), s.span, Stopped)
	}
}

// unlisted reports whether a container that was down may be missing from the reports only because an agent lists it for
// no more than an hour. After a restart, the incident's beginning stands in for the container's exit.
func (w *watch) unlisted() bool {
	return w.Impact.State == model.StateDown && w.relief != Recovered && w.Seen.Sub(cmp.Or(w.exited, w.Began)) > failure.ShownFor-time.Minute
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxDetail, text) }
