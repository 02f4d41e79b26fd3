package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Route is the way that a consolidation has moved a task.
type Route struct {
	ServiceID string `json:"service_id"`
	FromID    string `json:"from_id"`
	ToID      string `json:"to_id"`
	// Failures counts the moves back that have failed.
	Failures int `json:"failures,omitempty"`
}

func (r *Consolidation) soaked(when Conditions) bool {
	return when.Now.Sub(r.Since) >= soak && when.Now.Sub(when.MeasuredSince) >= soak
}

// mayDrain reports whether the nodes are still empty and spare, and this coordinator would know of a missed SLO.
func (r *Consolidation) mayDrain(c Cluster, when Conditions) bool {
	moves, err := r.replan(c)
	return err == nil && len(moves) == 0 && when.Now.Sub(when.MeasuredSince) >= soak
}

// empty returns the next move off the nodes. Once there is none, it watches the SLOs for a while, and goes on to drain.
func (r *Consolidation) empty(c Cluster, when Conditions) []Move {
	moves, err := r.replan(c)
	switch {
	case errors.Is(err, errPaused), err != nil && r.blockedFor(when.Now) > patience:
		r.enter(when.Now, StageStopping, err.Error())
	case err != nil:
		r.Reason = cmp.Or(r.Reason, err.Error())
	case len(moves) > 0:
		r.Stage, r.Reason, r.Blocked = StageEmptying, "", time.Time{}
		return []Move{moves[0].evacuation()}
	case r.Stage == StageEmptying || !r.Blocked.IsZero():
		r.enter(when.Now, StageWatching, "")
	case r.soaked(when):
		r.enter(when.Now, StageDraining, "")
	}
	return nil
}

// blockedFor notes that the consolidation cannot go on, and returns how long that has been so.
func (r *Consolidation) blockedFor(now time.Time) time.Duration {
	if r.Blocked.IsZero() {
		r.Blocked = now
	}
	return now.Sub(r.Blocked)
}

var errPaused = errors.New("is paused")

// replan returns the moves that are left to make, or says why the nodes cannot be given up now.
func (r *Consolidation) replan(c Cluster) ([]transfer, error) {
	p := newPacking(c, Cordoned, r.Tolerate, full)
	for _, h := range p.hosts {
		h.leaving = r.empties(h.ID)
	}
	for _, task := range p.displaced() {
		if task.Paused {
			return nil, fmt.Errorf("%s %w", task.Name, errPaused)
		}
	}
	holds, _ := p.holds()
	for _, h := range p.hosts {
		if h.leaving && holds[h] != nil {
			return nil, fmt.Errorf("%s is held: %v", h.Hostname, holds[h][0])
		}
	}
	if why := c.blindSpot(); why != "" {
		return nil, errors.New(why)
	}
	// A service that is down shows no latency at all.
	for _, t := range p.workloads {
		moved := slices.ContainsFunc(r.Made, func(made Route) bool { return made.ServiceID == t.ID })
		if t.Fixed == "" && !t.steady() && (moved || t.labels().SLO.Known()) {
			return nil, fmt.Errorf("not all tasks of %s are running", t.Name)
		}
	}
	moves, found := p.evacuate(attemptWork)
	switch {
	case found:
		return moves, nil
	case !p.allMeasured():
		return nil, errors.New("not all of the other nodes have been watched for a minute")
	}
	return nil, errors.New("the other nodes no longer have enough room")
}

// after returns the consolidation with the end of one of its moves noted.
func (r Consolidation) after(m Record) *Consolidation {
	r.Made = slices.Clone(r.Made)
	reversed := slices.IndexFunc(r.Made, func(made Route) bool {
		return m.Cause == CauseReversal && made.retried() && made.ServiceID == m.ServiceID && made.FromID == m.ToID && made.ToID == m.FromID
	})
	switch {
	case reversed >= 0 && m.Outcome == Moved:
		r.Made = slices.Delete(r.Made, reversed, reversed+1)
	case reversed >= 0:
		r.Made[reversed].Failures++
	case m.Outcome == Moved:
		r.Made, r.Failures = append(r.Made, Route{ServiceID: m.ServiceID, FromID: m.FromID, ToID: m.ToID}), 0
	case r.advancing():
		// A task that was unhealthy on its new node would be so again. The other failures come of races.
		if r.Failures++; r.Failures >= mostFailures || m.Outcome == Undone || m.Outdated {
			r.enter(m.Ended, StageStopping, fmt.Sprintf("the move of %s from %s was %s: %s", m.Service, m.From, m.Outcome, m.Result))
		}
	}
	return &r
}

func (r Route) retried() bool { return r.Failures < mostFailures }

// reverse returns the move that takes a task back, the latest first. It ends the consolidation once no more can go back.
func (r *Consolidation) reverse(c Cluster, now time.Time) []Move {
	b := newLayout(c)
	// A task whose service or node is gone has nothing to go back to.
	r.Made = slices.DeleteFunc(slices.Clone(r.Made), func(made Route) bool { return c.Find(made.ServiceID) == nil || b.byID[made.FromID] == nil })
	for _, made := range slices.Backward(r.Made) {
		if back, err := b.recheck(Move{ServiceID: made.ServiceID, FromID: made.ToID, ToID: made.FromID}); err == nil && made.retried() {
			r.Blocked = time.Time{}
			return []Move{back.move(CauseReversal, r.Reason)}
		}
	}
	switch {
	case len(r.Made) == 0:
		r.enter(now, StageReversed, r.Reason)
	case !slices.ContainsFunc(r.Made, Route.retried) || r.blockedFor(now) > reversalPatience:
		r.enter(now, StageReversed, fmt.Sprintf("%s; %d of the moves could not be taken back", r.Reason, len(r.Made)))
	}
	return nil
}
