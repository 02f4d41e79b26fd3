// Package failure works out which containers have been OOM-killed, are restarting or are down. A History holds Docker's events for
// one container, a KillTracker counts each OOM kill once, and a Review turns both into problems.
package failure

import (
	"slices"
	"time"

	"trimtab/model"
)

const (
	// ShownFor is how long a failure or an OOM kill stays in view.
	ShownFor = time.Hour
	// maxEvents bounds each list of a History.
	maxEvents = 64
	// stopTakes is the longest that a container is assumed to take from a stop signal to its exit.
	stopTakes = 5 * time.Minute
	// eventLag is how late Docker's event may come after what it reports.
	eventLag = 2 * time.Second
	// statusKilled is the exit status of a process that got SIGKILL.
	statusKilled = 137
)

// Phase is where a container is in its life.
type Phase int

// The phases.
const (
	Running Phase = iota
	Created
	Restarting
	Exited
	Removed
)

// History is the last hour of one container. Its methods replace its lists and
// never change them, so a copy is a snapshot.
type History struct {
	// Container is its latest description. One that was removed before it could be inspected has only names and labels.
	Container model.Container
	Phase     Phase
	Exits     []Exit
	OOMs      []OOM
	// ServiceStarted is when any container of its service last started. A start after a failure means that the service is no longer
	// down.
	ServiceStarted time.Time

	// started is when its latest run began, and stopAsked when that run was told to stop.
	started, stopAsked time.Time
	// unhealthy is set if it was Swarm that stopped the run, for failing its health check.
	unhealthy bool
}

// Exit is the end of one run of a container.
type Exit struct {
	Started, At time.Time
	Status      int
	// Requested is set if someone stopped the container.
	Requested bool
	// Unhealthy is set if Swarm stopped it for failing its health check.
	Unhealthy bool
}

// Failed reports whether the run ended with an error of its own accord.
func (e Exit) Failed() bool { return e.Status != 0 && !e.Requested || e.Unhealthy }

// OOM is a moment at which a container ran out of memory. Docker's notice of one is no proof of a kill:
// cgroup v1 also sends it to every container under a parent cgroup that ran out.
type OOM struct {
	// Started is when the run began in which it came.
	Started time.Time `json:"started"`
	At      time.Time `json:"at"`
	// Recovered is set if it comes from an inspection, which says only that there was one in that run.
	Recovered bool `json:"recovered,omitempty"`
}

// Start notes that a run began.
func (h *History) Start(at time.Time) { h.started, h.stopAsked, h.unhealthy = at, time.Time{}, false }

// Started returns when its latest run began.
func (h *History) Started() time.Time { return Later(h.started, h.Container.Started) }

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// AskStop notes that someone sent the container a signal to end it.
func (h *History) AskStop(at time.Time) {
	c := &h.Container
	h.stopAsked, h.unhealthy = at, h.unhealthy || c.SwarmTask && c.Unready && !c.Starting
}

// Stopping reports whether its present run has been told to stop.
func (h *History) Stopping(now time.Time) bool {
	return now.Sub(h.stopAsked) < stopTakes && !h.unhealthy
}

// Stop notes that `docker stop` has finished, and marks the last exit as requested. That covers a custom stop signal, and a stop
// between restarts, which sends no signal.
func (h *History) Stop() {
	if last, ok := h.LastExit(); ok && !h.started.After(last.At) && !h.unhealthy {
		last.Requested = true
		h.Exits = appendBounded(h.Exits[:len(h.Exits)-1], last)
	}
}

// Exit notes that a run ended.
func (h *History) Exit(at time.Time, status int) {
	h.Exits = appendBounded(h.Exits, Exit{h.started, at, status, h.Stopping(at), h.unhealthy})
}

// OOM notes Docker's event of that name. One kill can cause several in a row.
func (h *History) OOM(at time.Time) {
	if n := len(h.OOMs); n == 0 || !h.OOMs[n-1].Started.Equal(h.started) || at.Sub(h.OOMs[n-1].At) > time.Second {
		h.OOMs = appendBounded(h.OOMs, OOM{Started: h.started, At: at})
	}
}

// Recover fills in an exit that an inspection shows and whose events were missed, as when no agent ran.
// Whether it was requested is then known only by its status.
func (h *History) Recover(now time.Time, exit Exit, oomKilled bool) {
	last, _ := h.LastExit()
	if now.Sub(exit.At) < eventLag || !last.At.Before(exit.At.Add(-time.Second)) {
		return
	}
	const interrupted, terminated = 130, 143
	oomKilled = oomKilled && exit.Status == statusKilled
	exit.Requested = !oomKilled && slices.Contains([]int{interrupted, statusKilled, terminated}, exit.Status)
	h.Exits = appendBounded(h.Exits, exit)
	if oomKilled && !slices.ContainsFunc(h.OOMs, exit.explainedBy) {
		h.OOMs = appendBounded(h.OOMs, OOM{exit.Started, exit.At, true})
	}
}

// explainedBy reports whether the container ran out of memory as that run ended.
func (e Exit) explainedBy(o OOM) bool {
	return !o.At.Before(e.Started) && !o.Started.After(e.At) && o.At.Sub(e.At).Abs() < matchWithin
}

// LastExit returns the latest exit, if there is one.
func (h *History) LastExit() (Exit, bool) {
	if len(h.Exits) == 0 {
		return Exit{}, false
	}
	return h.Exits[len(h.Exits)-1], true
}

// MayStart reports whether the container is about to run, or would be started by hand once its memory allows.
func (h *History) MayStart() bool {
	last, _ := h.LastExit()
	return h.Phase == Created || h.Phase == Restarting ||
		h.Phase == Exited && last.Failed() && len(h.OOMs) > 0 && !h.Container.SwarmTask && !h.Container.OneOff && !h.Container.AutoRemove
}

// Matters reports whether the history is worth keeping: the container is about to run, or has failed or restarted in the last hour.
func (h *History) Matters(now time.Time) bool {
	return h.Phase == Created || h.Phase == Restarting ||
		slices.ContainsFunc(h.OOMs, func(o OOM) bool { return now.Sub(o.At) < ShownFor }) ||
		slices.ContainsFunc(h.Exits, func(e Exit) bool {
			return (e.Failed() || h.Phase == Running && !e.Requested) && now.Sub(e.At) < ShownFor
		})
}

func appendBounded[T any](list []T, v T) []T {
	return append(slices.Clip(list[max(len(list)+1-maxEvents, 0):]), v)
}
