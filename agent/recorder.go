package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	// recordAtOnce bounds the updates under way, so that many containers growing together do not swamp Docker.
	recordAtOnce = 4
	firstRetry   = 100 * time.Millisecond
	// lookUpEvery is how often Docker is asked whether a stopped container still exists.
	lookUpEvery = time.Minute
)

// recording is a growth, and how far Docker has come in taking its latest limit.
// A restart, a reload of systemd and any `docker update` under runc 1.2 write the
// limit on Docker's record to the kernel, which would kill a container that has outgrown it.
type recording struct {
	growth
	// busy is set while a call to Docker is under way, and done once the latest update has succeeded.
	busy, done bool
	// inspected is the limit that Docker was last seen to have.
	inspected model.Bytes
	// overruled is set if the operator has changed the limit during an update.
	overruled bool
	// outdated calls off an update that has not been sent yet, once the kernel has a higher limit.
	outdated *atomic.Bool
	askedAt  time.Time

	failures int
	err      error
	retryAt  time.Time
	// decision is behind the latest limit of a stopped container, for which the update is the only write.
	decision *model.Decision
}

// recorded is the outcome of one call to Docker.
type recorded struct {
	id     string
	lookUp bool
	err    error
}

// confirmed reports whether Docker has the latest limit. An inspection may be
// older than the update, so the call's success alone does not rule out the limits before it.
func (r *recording) confirmed() bool { return r.done && r.inspected == r.latest() }

// takeInspection compares Docker's memory limit with the journal. It returns c with the limit that
// was declared. If the operator has replaced a recorded limit, it ends the growth and reports that, once.
func (a *Agent) takeInspection(c model.Container) (declared model.Container, overruled bool) {
	r := a.journal.growthOf(c.ID)
	if r == nil || r.overruled {
		return c, false
	}
	declared, ours := r.asDeclared(c)
	r.inspected, r.overruled = c.Declared.Memory.Or(0), !ours
	a.settleRecording(r)
	return declared, !ours
}

// settleRecording forgets the limits that Docker can no longer show, and a growth that is over.
func (a *Agent) settleRecording(r *recording) {
	switch {
	case r.busy:
	case r.overruled, r.confirmed() && r.latest() == r.Declared:
		a.journal.dropGrowth(r.ID, a.mode == model.ModeEnforce)
	case r.confirmed():
		r.Recorded = []model.Bytes{r.latest()}
	}
}

// recordMemory keeps Docker's record of each memory limit in step with the kernel's.
func (a *Agent) recordMemory(ctx context.Context, now time.Time) {
	if a.mode != model.ModeEnforce || a.snapshot.Err != nil {
		return
	}
	for _, t := range slices.Concat(a.tracked, a.stopped) {
		r := a.journal.growths[t.Info.ID]
		governed := t.Active && !slices.Contains(t.Pinned, model.KnobMemory)
		reachable := (t.group != nil || t.Stopped) && !t.LosesDevices
		if !reachable || r == nil && !governed {
			continue
		}
		if r != nil && r.outdated != nil && !t.Stopped && t.Current.Memory.Or(0) > r.latest() {
			r.outdated.Store(true)
		}
		limit, known := t.ToRecord(now).Get()
		if t.Stopped && t.givenBack() {
			limit = t.Info.Declared.Memory.Or(0)
		}
		switch {
		case !known, r == nil && limit == t.Info.Declared.Memory.Or(0):
			continue
		case r == nil:
			r = &recording{growth: newGrowth(t.entry()), inspected: t.Info.Declared.Memory.Or(0)}
			a.journal.growths[r.ID] = r
		// A run that began during an update has a lower limit for a moment, which is no cut to follow.
		case limit < r.latest() && !t.givenBack() && now.Sub(r.askedAt) < retryAfter:
			continue
		}
		if t.decision != nil {
			r.decision, t.decision = t.decision, nil
		}
		a.record(ctx, now, r, t.group, limit)
	}
}

// recordStopped looks after the growth of containers that have been stopped, which stays for their next start.
func (a *Agent) recordStopped(ctx context.Context, now time.Time) {
	if a.mode != model.ModeEnforce || a.snapshot.Err != nil {
		return
	}
	for id, r := range a.journal.growths {
		if a.find(id) != nil || slices.Contains(a.snapshot.Undescribed, id) {
			continue
		}
		switch pause, _ := a.pauseOf(now, r.Service, r.ShortName, r.Name).Get(); {
		case pause.Restore || r.latest() == r.Declared:
			a.record(ctx, now, r, nil, r.Declared)
		case now.Sub(r.askedAt) >= lookUpEvery && a.history(id) == nil:
			a.askDocker(now, r, func() recorded {
				_, err := a.engine.Container(ctx, id)
				return recorded{id, true, err}
			})
		}
	}
}

// record starts an update, unless Docker has the limit or cannot be asked yet.
func (a *Agent) record(ctx context.Context, now time.Time, r *recording, group *cgroupctl.Group, limit model.Bytes) {
	settled := r.done && r.latest() == limit && (r.confirmed() || now.Sub(r.askedAt) < retryAfter)
	if settled || r.overruled || now.Before(r.retryAt) {
		return
	}
	next, store, outdated := r.with(limit), a.journal.store, new(atomic.Bool)
	started := a.askDocker(now, r, func() recorded {
		// A stop gives the update time to land, or it could land after the way back.
		ctx, cancel := outlast(ctx, engineWait)
		defer cancel()
		return recorded{next.ID, false, store.record(ctx, a.engine, group, next, outdated)}
	})
	if started {
		r.growth, r.done, r.outdated = next, false, outdated
	}
}

func (a *Agent) askDocker(now time.Time, r *recording, call func() recorded) (started bool) {
	if r.busy || a.recording >= recordAtOnce {
		return false
	}
	r.busy, r.askedAt = true, now
	a.recording++
	a.background.Go(func() { a.recorded <- call() })
	return true
}

// outlast returns a context that ends some time after its parent.
func outlast(parent context.Context, grace time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}

func (a *Agent) takeRecorded(now time.Time, outcome recorded) {
	r := a.journal.growths[outcome.id]
	a.recording--
	r.busy = false
	switch {
	case errors.Is(outcome.err, docker.ErrRemoved):
		a.journal.dropGrowth(r.ID, true)
		return
	case outcome.lookUp:
	case errors.Is(outcome.err, docker.ErrChanged) && !a.follows(r.ID) && !r.outdated.Load():
		r.overruled = true
		a.pinByUpdate(now, model.Container{ID: r.ID, Name: r.Name}, []model.Knob{model.KnobMemory})
	case outcome.err != nil:
		r.err, r.retryAt = outcome.err, now.Add(min(firstRetry<<min(r.failures, 10), retryAfter))
		r.failures++
		a.engine.Refresh(r.ID)
	default:
		r.done, r.err, r.failures = true, nil, 0
		if !a.follows(r.ID) {
			r.inspected = r.latest()
		}
		if d := r.decision; d != nil && d.To.Memory.Or(0) == r.latest() {
			a.announce(newAction(now, entry{Name: r.Name, Service: r.Service}, *d, model.OutcomeApplied, nil))
		}
		r.decision = nil
		a.log.Info(describeRecord(r.latest(), r.Declared), "container", r.Name, "rule", model.RuleRecord, "outcome", model.OutcomeApplied)
		a.engine.Refresh(r.ID)
	}
	a.settleRecording(r)
}

// follows reports whether inspections of a container reach the agent.
func (a *Agent) follows(id string) bool {
	return a.find(id) != nil || a.history(id) != nil || slices.Contains(a.snapshot.Undescribed, id)
}

func describeRecord(limit, declared model.Bytes) string {
	if limit == declared {
		return fmt.Sprintf("Docker has the declared memory limit of %v on record again", declared)
	}
	return fmt.Sprintf("Docker has a memory limit of %v on record, so that a restart or an update keeps it; %v is declared", limit, declared)
}

// recordProblem says why Docker's record of a container's memory limit lags behind, if it does.
func (a *Agent) recordProblem(t *tracked) error {
	r, onRecord := a.journal.growths[t.Info.ID], t.Info.Declared.Memory
	if r != nil {
		onRecord = model.LimitOf(r.Recorded[0])
	}
	switch {
	case a.snapshot.Err != nil && a.mode == model.ModeEnforce && t.record != nil && onRecord.Below(t.Current.Memory):
		return errors.New("it does not answer")
	case r != nil && r.failures >= 3:
		return r.err
	}
	return nil
}

// recordsPending reports whether a declared limit is on its way back to Docker.
func (a *Agent) recordsPending() bool {
	for _, r := range a.journal.growths {
		if !r.done && r.failures < 3 && a.snapshot.Err == nil && a.mode == model.ModeEnforce && r.latest() == r.Declared {
			return true
		}
	}
	return false
}
