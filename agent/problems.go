package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// hostErrors holds the problems that belong to no one container.
type hostErrors struct {
	// permanent problems last for as long as the agent runs.
	permanent []model.Problem
	// These are the errors of the latest policy, reading of pauses.json and host sample.
	policy, pauses, sample error
}

func (a *Agent) hostProblems() []model.Problem {
	ps := problemList(slices.Clone(a.hostErrs.permanent))
	ps.add(model.ProblemEngine, "%v; managing the containers last seen", a.snapshot.Err)
	ps.add(model.ProblemNoSamples, "read the host's load: %v; no quota is raised and no memory grows", a.hostErrs.sample)
	ps.add(model.ProblemStalePolicy, "%v", a.hostErrs.policy)
	ps.add(model.ProblemStalePolicy, "reach the coordinator: %v; keeping its last policy", a.outbox.Err())
	ps.add(model.ProblemPackets, "%v", a.packets.problem())
	ps.add(model.ProblemReadingsDropped, "%v", a.outbox.ReadingLoss())
	ps.add(model.ProblemState, "%v", a.hostErrs.pauses)
	ps.add(model.ProblemState, "save the agent's state: %v", a.state.saveErr)
	return slices.Concat([]model.Problem(ps), a.journal.Problems(), a.spans.Problems())
}

// problems lists the agent's own failures with a container, such as a bad label or a write that was refused.
func (t *tracked) problems(now time.Time) []model.Problem {
	ps := problemList(slices.Clone(t.unrestored))
	outcome := "it stays unmanaged"
	if t.Labels.Enable {
		outcome = "its service's last valid labels stay in force"
	}
	for _, err := range t.labelErrors {
		ps.add(model.ProblemBadLabel, "%v ("+outcome+")", err)
	}
	ps.add(model.ProblemNoSamples, "%v", t.sampleErr)
	ps.add(model.ProblemWriteFailed, "%v", t.scoreErr)
	// A container that has only just exited is no cause for alarm.
	if t.Labels.Enable && (!errors.Is(t.groupErr, cgroupctl.ErrGone) || t.Usage(now).Known()) {
		ps.add(model.ProblemCannotEnforce, "cannot reach its cgroup: %v; an agent in a container needs the host's PID namespace and /sys/fs/cgroup", t.groupErr)
	}
	if t.record != nil {
		format := "not changed until its journal entry can be written: %v"
		if t.record.Covers() {
			format = "update its journal entry: %v"
		}
		ps.add(model.ProblemState, format, t.record.Err)
		if t.record.Rebuilt != nil {
			ps = append(ps, *t.record.Rebuilt)
		}
	}
	for _, k := range model.Knobs() {
		if try := t.attempts[k]; try.err != nil && now.Sub(try.at) < 2*retryAfter {
			ps.add(model.ProblemWriteFailed, "%v", try.err)
		}
	}
	return ps
}

type problemList []model.Problem

// add appends a problem unless err is nil. format must have one %v, for err.
func (ps *problemList) add(code model.ProblemCode, format string, err error) {
	if err != nil {
		*ps = append(*ps, model.Problem{Code: code, Message: fmt.Sprintf(format, err)})
	}
}

// quietFor is how long a problem must be absent before it is logged as new.
const quietFor = time.Minute

// problemLog logs each problem once, when it appears.
type problemLog struct {
	log  *slog.Logger
	seen map[problemKey]time.Time
}

// problemKey identifies a problem without its message, whose figures change. nth tells several problems of one code apart.
type problemKey struct {
	container string
	code      model.ProblemCode
	nth       int
}

func (l *problemLog) logNew(now time.Time, container string, problems []model.Problem) {
	for _, p := range problems {
		// Throttling is only a declared limit doing its job, and recordKills logs each OOM kill.
		if p.Code == model.ProblemThrottled || p.Code == model.ProblemOOMKill {
			continue
		}
		key := problemKey{container: container, code: p.Code}
		for l.seen[key].Equal(now) {
			key.nth++
		}
		switch _, known := l.seen[key]; {
		case known:
		case container == "":
			l.log.Warn(p.Message, "problem", p.Code)
		default:
			l.log.Warn(p.Message, "container", container, "problem", p.Code)
		}
		l.seen[key] = now
	}
}

func (l *problemLog) expire(now time.Time) {
	maps.DeleteFunc(l.seen, func(_ problemKey, at time.Time) bool { return now.Sub(at) > quietFor })
}
