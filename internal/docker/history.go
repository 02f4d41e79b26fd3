package docker

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/events"

	"trimtab/model/failure"
)

const (
	// maxHistories bounds how many stopped containers are remembered. Those with the oldest last event are dropped
	// first.
	maxHistories = 1000
	// lateEvent is how long after a container's last event another may still come.
	lateEvent = 10 * time.Second
)

// histories holds the exits and OOM events of an engine's containers, which no inspection can show afterwards.
type histories struct {
	byID map[string]*history
	// through is the time of the latest event. resumed is its value when the stream was last opened, so a replayed
	// event that is no later than resumed has been seen already.
	through, resumed time.Time
}

// resume returns the time from which the engine is to replay its events. The engine keeps only the last 256.
func (hs *histories) resume(now time.Time) time.Time {
	hs.resumed = hs.through
	return now.Add(-failure.ShownFor)
}

type history struct {
	failure.History
	// inspected is nil until an inspection has answered. Events alone do not say what the container's memory limit was.
	inspected *description
	touched   time.Time
}

func (hs *histories) of(id string) *history {
	if hs.byID[id] == nil {
		hs.byID[id] = &history{touched: time.Now()}
	}
	return hs.byID[id]
}

func (hs *histories) noteEvent(m events.Message) {
	at, attributes := time.Unix(0, m.TimeNano), m.Actor.Attributes
	if at.After(hs.through) {
		hs.through = at
	} else if !at.After(hs.resumed) {
		return
	}
	h := hs.of(m.Actor.ID)
	if h.touched = time.Now(); h.Container.ID == "" {
		// An event carries the container's labels, in case it is gone before it is inspected.
		h.Container = identify(m.Actor.ID, attributes["name"], attributes)
	}
	switch m.Action {
	case events.ActionStart:
		h.Start(at)
	case events.ActionKill:
		signal, _ := strconv.Atoi(attributes["signal"])
		if slices.Contains([]syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL, syscall.SIGTERM}, syscall.Signal(signal)) {
			h.AskStop(at)
		}
	case events.ActionOOM:
		h.OOM(at)
	case events.ActionDie:
		status, _ := strconv.Atoi(attributes["exitCode"])
		h.Exit(at, status)
	case events.ActionStop:
		h.Stop()
	}
}

func (hs *histories) noteInspection(id string, d description) {
	h := hs.of(id)
	if h.Phase, h.inspected = d.phase, &d; d.phase != failure.Removed {
		h.Container = d.Container
	}
}

// unsettled lists the containers that were last seen running, or about to.
func (hs *histories) unsettled() (ids []string) {
	for id, h := range hs.byID {
		if h.Phase != failure.Exited && h.Phase != failure.Removed {
			ids = append(ids, id)
		}
	}
	return ids
}

// snapshot returns the histories that matter, by container id, and forgets those that never will again.
func (hs *histories) snapshot(now time.Time) (all []failure.History) {
	var stopped []string
	started := map[string]time.Time{}
	for _, h := range hs.byID {
		started[h.Container.Service] = failure.Later(started[h.Container.Service], h.Started())
	}
	for id, h := range hs.byID {
		h.ServiceStarted = failure.Later(h.ServiceStarted, started[h.Container.Service])
		if h.inspected == nil {
			continue
		}
		complete := h.History
		if exit := h.inspected.exit; !exit.At.IsZero() {
			complete.Recover(now, exit, h.inspected.oomKilled)
		}
		quiet := now.Sub(h.touched)
		matters := h.Container.ID != "" && complete.Matters(now) && (h.Phase != failure.Created || quiet < failure.ShownFor)
		if matters {
			all = append(all, complete)
		}
		// A stop is remembered too, or the next inspection would take its exit status for a failure.
		last, _ := h.LastExit()
		stoppedLately := h.Phase == failure.Exited && last.Status != 0 && now.Sub(last.At) < failure.ShownFor
		switch {
		case h.Phase == failure.Running:
		case !matters && !stoppedLately && quiet > lateEvent:
			delete(hs.byID, id)
		default:
			stopped = append(stopped, id)
		}
	}
	if excess := len(stopped) - maxHistories; excess > 0 {
		slices.SortFunc(stopped, func(a, b string) int { return hs.byID[a].touched.Compare(hs.byID[b].touched) })
		maps.DeleteFunc(hs.byID, func(id string, _ *history) bool { return slices.Contains(stopped[:excess], id) })
	}
	slices.SortFunc(all, func(a, b failure.History) int { return cmp.Compare(a.Container.ID, b.Container.ID) })
	return all
}
