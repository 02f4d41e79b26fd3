package failure

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"trimtab/model"
)

const (
	// A replica is in a restart loop after loopExits exits within loopWithin, until it has run for loopOver.
	loopExits  = 3
	loopWithin = 10 * time.Minute
	loopOver   = time.Minute
	// maxStopped bounds the rows of one host. The latest exits are kept.
	maxStopped = 200
)

// Review is the state of one host's failures at one instant.
type Review struct {
	now     time.Time
	tracker *KillTracker
	// exits holds each replica's recent exits that nobody asked for.
	exits map[string][]Exit
	// Stopped lists the containers that should be running and are not, the latest exit first.
	Stopped []Stopped
}

// Stopped is a container that has a row in the status although it does not run.
type Stopped struct {
	Container model.Container
	State     model.RunState
	Exit      Exit
}

// NewReview sums up the histories. A failed container is left out once its service has started another here.
func NewReview(now time.Time, running []model.Container, histories []History, tracker *KillTracker) Review {
	r := Review{now: now, tracker: tracker, exits: map[string][]Exit{}}
	listed, isRunning := map[string]bool{}, map[string]bool{}
	for i := range running {
		listed[running[i].Service], isRunning[running[i].ID] = true, true
	}
	for i := range histories {
		h := &histories[i]
		for j, e := range h.Exits {
			restarted := j < len(h.Exits)-1 || h.Phase == Running || h.Phase == Restarting
			if (e.Failed() && h.Container.SwarmTask || restarted && !e.Requested) && now.Sub(e.At) < loopWithin {
				r.exits[replica(&h.Container)] = append(r.exits[replica(&h.Container)], e)
			}
		}
	}

	for i := range histories {
		h := &histories[i]
		exit, exited := h.LastExit()
		switch service := h.Container.Service; {
		case isRunning[h.Container.ID]:
		case h.Phase == Restarting:
			r.Stopped, listed[service] = append(r.Stopped, Stopped{h.Container, model.StateRestarting, exit}), true
		case exited && h.down(exit) && now.Sub(exit.At) < ShownFor && !h.ServiceStarted.After(exit.At):
			r.Stopped, listed[service] = append(r.Stopped, Stopped{h.Container, model.StateDown, exit}), true
		}
	}
	for name, s := range tracker.Services {
		if !listed[name] && now.Sub(s.Last) < ShownFor {
			c := model.Container{ID: s.ID, Name: s.Name, Service: name, ShortName: s.ShortName, Labels: s.Labels, Declared: s.Declared}
			r.Stopped = append(r.Stopped, Stopped{c, model.StateStopped, Exit{At: s.Last}})
		}
	}
	slices.SortFunc(r.Stopped, func(a, b Stopped) int {
		return cmp.Or(b.Exit.At.Compare(a.Exit.At), cmp.Compare(a.Container.ID, b.Container.ID))
	})
	r.Stopped = r.Stopped[:min(len(r.Stopped), maxStopped)]
	return r
}

// replica names what is started again after an exit: the container, or a Swarm task's slot, as in "web.2".
func replica(c *model.Container) string {
	if at := strings.LastIndexByte(c.Name, '.'); c.SwarmTask && at > 0 {
		return c.Name[:at]
	}
	return c.ID
}

// down reports whether the exit left a service down. A failed container that someone has removed counts as dealt with.
func (h *History) down(exit Exit) bool {
	return exit.Failed() && !h.Container.OneOff && (h.Phase == Exited || h.Phase == Removed && h.Container.AutoRemove)
}

// Problems lists the failures of a container's service. Advised is the memory limit that the service should declare after a kill.
func (r Review) Problems(s Stopped, advised func(killedAt model.Bytes) model.Bytes) (problems []model.Problem) {
	add := func(code model.ProblemCode, message string) {
		problems = append(problems, model.Problem{Code: code, Message: message})
	}
	c := &s.Container
	if kills := r.tracker.Services[c.Service]; kills != nil && r.now.Sub(kills.Last) < ShownFor {
		add(model.ProblemOOMKill, r.describeKills(c, kills, advised))
	}

	exits, latest := r.exits[replica(c)], r.latestExit(s)
	switch {
	case len(exits) >= loopExits && r.now.Sub(latest.At) < loopOver, len(exits) > 1 && s.State == model.StateRestarting:
		add(model.ProblemRestartLoop, fmt.Sprintf("has exited %d times in %.0f minutes, last %s; see `docker logs`", len(exits), loopWithin.Minutes(), r.describeExit(latest)))
	case s.State == model.StateRestarting && !latest.At.IsZero():
		add(model.ProblemRestartLoop, fmt.Sprintf("exited %s, and Docker is restarting it; see `docker logs`", r.describeExit(latest)))
	case s.State == model.StateRestarting:
		add(model.ProblemRestartLoop, "Docker is restarting it; see `docker logs`")
	}
	switch {
	case s.State == model.StateDown:
		add(model.ProblemDown, fmt.Sprintf("exited %s, and has not been started again", r.describeExit(s.Exit)))
	case s.State == model.StateRunning && c.Unhealthy && !c.Stopping && !c.OneOff && !c.SwarmTask: // Swarm replaces an unhealthy task
		add(model.ProblemDown, "runs, but fails its health check")
	}
	return problems
}

func (r Review) latestExit(s Stopped) Exit {
	return slices.MaxFunc(append([]Exit{s.Exit}, r.exits[replica(&s.Container)]...), func(a, b Exit) int { return a.At.Compare(b.At) })
}

// LastExit says how a replica's latest recent run ended, as in "with status 1". It is empty if none ended of its own accord.
func (r Review) LastExit(s Stopped) string {
	if exit := r.latestExit(s); !exit.At.IsZero() && s.State != model.StateStopped {
		return exit.how()
	}
	return ""
}

func (r Review) describeKills(c *model.Container, kills *Service, advised func(model.Bytes) model.Bytes) string {
	whose := "a process"
	if kills.ID != c.ID {
		whose += " of " + kills.Name
	}
	text := fmt.Sprintf("%s was killed for lack of memory %s", whose, r.ago(kills.Last))
	if kills.Count > 1 {
		text += fmt.Sprintf(" (%d kills in all)", kills.Count)
	}
	limit, own := kills.Limit.Get()
	switch {
	case !own && c.Declared.Memory.Limited():
		return text + ", when the host or a parent cgroup ran out"
	case !own:
		return text
	case c.Declared.Memory.Or(0) >= advised(limit):
		return fmt.Sprintf("%s, at a limit of %v", text, limit)
	}
	return fmt.Sprintf("%s, at a limit of %v; declare at least %v", text, limit, advised(limit))
}

func (r Review) describeExit(e Exit) string { return e.how() + " " + r.ago(e.At) }

func (e Exit) how() string {
	if e.Unhealthy {
		return "after failing its health check"
	}
	return fmt.Sprintf("with status %d", e.Status)
}

func (r Review) ago(t time.Time) string {
	return max(r.now.Sub(t), 0).Round(time.Second).String() + " ago"
}
