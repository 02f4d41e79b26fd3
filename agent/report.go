package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/model/sizing"
)

// hostProblems are the standing conditions that belong to no one container.
type hostProblems struct {
	// lasting ones hold for as long as the agent runs.
	lasting               []model.Problem
	policy, brake, sample error
}

// report posts the whole present state to the coordinator and to /metrics.
func (a *Agent) report(now time.Time) {
	a.noteCeiling()
	r := &model.Report{
		Version: model.ExchangeVersion, Node: a.cfg.Node, Time: now, Mode: a.mode,
		Epoch: a.policy.Epoch, Revision: a.policy.Revision, SwarmNode: a.swarmNode, Ceiling: a.ceiling,
		Host: a.host.Facts, Room: a.host.Room(now, a.sized), Problems: a.hostProblems(), Pauses: a.brake.Active(now),
		AppliedPauses: a.policy.Pauses.Active(now), SpanCounts: a.spans.receiver.Counts(),
		Containers: make([]model.ContainerReport, len(a.tracked)),
	}
	a.announcer.tell(now, "", r.Problems)
	for i, seen := range sizing.Problems(now, a.host, a.sized) {
		t := a.tracked[i]
		r.Containers[i] = model.ContainerReport{
			ID: t.Info.ID, Name: t.Info.Name, Service: t.Info.Service, ShortName: t.Info.ShortName,
			Managed: t.managed(), Labels: t.Labels, Declared: t.Info.Declared, Limits: t.Current,
			Heap: t.Info.Heap, Writes: t.Info.Writes, Starting: t.Starting(now), Unready: t.Info.Unready, HealthCheck: t.Info.HealthCheck, Addresses: t.Info.Addresses,
			Usage: t.Usage(now), Pinned: t.Pinned, PinnedSince: a.learned.pinnedSince(t.Info.ID),
			Pin: t.Policy.Pin, Paused: t.pause.Known() && t.Labels.Enable,
			Problems: append(t.problems(now), seen...),
		}
		a.announcer.tell(now, t.Info.Name, r.Containers[i].Problems)
	}
	a.announcer.expire(now)
	a.outbox.post(r)
}

// noteCeiling finds the quota that all containers are under. A host that has
// emptied keeps the last, since only a container's cgroup shows it.
func (a *Agent) noteCeiling() {
	first := true
	for _, t := range a.tracked {
		if t.group != nil && (first || a.ceiling.Below(t.Ceiling)) {
			a.ceiling, first = t.Ceiling, false
		}
	}
}

func (a *Agent) hostProblems() []model.Problem {
	ps := problemList(slices.Clone(a.standing.lasting))
	ps.add(model.ProblemEngine, "%v; managing the containers last seen", a.snapshot.Err)
	ps.add(model.ProblemNoSamples, "read the host's load: %v; nothing is lent and no memory grows", a.standing.sample)
	ps.add(model.ProblemStalePolicy, "%v", a.standing.policy)
	ps.add(model.ProblemStalePolicy, "reach the coordinator: %v; keeping its last policy", a.outbox.err())
	ps.add(model.ProblemState, "%v", a.standing.brake)
	ps.add(model.ProblemState, "save what was learned: %v", a.learned.saveErr)
	for _, id := range slices.Sorted(maps.Keys(a.journal.corrupt)) {
		ps.add(model.ProblemState, "%v", a.journal.corrupt[id])
	}
	return append(ps, a.spans.problems()...)
}

// problems lists what the agent itself has run into with a container.
func (t *tracked) problems(now time.Time) []model.Problem {
	ps := problemList(slices.Clone(t.remains))
	outcome := "it stays unmanaged"
	if t.Labels.Enable {
		outcome = "its service's last valid labels stay in force"
	}
	for _, err := range t.labelErrors {
		ps.add(model.ProblemBadLabel, "%v ("+outcome+")", err)
	}
	ps.add(model.ProblemNoSamples, "%v", t.sampleErr)
	// A container that has only just exited is no cause for alarm.
	if t.Labels.Enable && (!errors.Is(t.groupErr, cgroupctl.ErrGone) || t.Usage(now).Known()) {
		ps.add(model.ProblemCannotEnforce, "cannot reach its cgroup: %v; an agent in a container needs the host's PID namespace and /sys/fs/cgroup", t.groupErr)
	}
	if t.record != nil {
		format := "not changed until its journal entry can be written: %v"
		if t.record.covers() {
			format = "update its journal entry: %v"
		}
		ps.add(model.ProblemState, format, t.record.err)
		if t.record.rebuilt != nil {
			ps = append(ps, *t.record.rebuilt)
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

// add words err, if there is one, with a format that has one %v.
func (ps *problemList) add(code model.ProblemCode, format string, err error) {
	if err != nil {
		*ps = append(*ps, model.Problem{Code: code, Message: fmt.Sprintf(format, err)})
	}
}
