package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/model/failure"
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
		Epoch: a.policy.Epoch, Revision: a.policy.Revision, SwarmNode: a.swarmNode, Ceiling: a.ceiling, Addresses: a.snapshot.Addresses,
		Host: a.host.Facts, Room: a.room(now), Problems: a.hostProblems(), Pauses: a.brake.Active(now),
		AppliedPauses: a.appliedPauses(now), SpanCounts: a.spans.receiver.Counts(),
		Containers: make([]model.ContainerReport, len(a.tracked)), OOMKills: a.learned.Kills.Report(),
	}
	for i, p := range r.Pauses {
		r.Pauses[i].Pending = p.Restore && a.recordsPending()
	}
	a.announcer.tell(now, "", r.Problems)
	running := make([]model.Container, len(a.tracked))
	for i, t := range a.tracked {
		running[i] = t.Info
	}
	review, seen := failure.NewReview(now, running, a.histories, &a.learned.Kills), sizing.Problems(now, a.host, a.sized)
	all := a.forCPU(now)
	for i, t := range a.tracked {
		failures := review.Problems(failure.Stopped{Container: t.Info, State: model.StateRunning}, t.ToDeclare)
		r.Containers[i] = a.describe(now, t, slices.Concat(failures, a.cpu.Problems(now, &all[i], all), seen[i]))
		a.packets.describe(t, &r.Containers[i])
	}
	for _, s := range review.Stopped {
		t := cmp.Or(find(a.stopped, s.Container.ID), a.describeStopped(s.Container))
		r.Stopped = append(r.Stopped, model.StoppedContainer{ContainerReport: a.describe(now, t, review.Problems(s, t.ToDeclare)), State: s.State, Exited: s.Exit.At})
	}
	a.announcer.expire(now)
	a.outbox.post(r)
}

// room is what the host has left, if its samples are fresh.
func (a *Agent) room(now time.Time) model.Optional[model.Room] {
	cores, measured := a.cpu.Room(now).Get()
	if memory, known := a.host.Room(now, a.sized).Get(); measured && known {
		return model.Some(model.Room{CPU: cores, Memory: memory})
	}
	return model.Optional[model.Room]{}
}

// describe also logs the container's new problems.
func (a *Agent) describe(now time.Time, t *tracked, seen []model.Problem) model.ContainerReport {
	problems := problemList(append(t.problems(now), seen...))
	problems.add(model.ProblemDockerRecord, "Docker's record of its memory limit is not up to date, so a restart or an update may undo its growth: %v", a.recordProblem(t))
	a.announcer.tell(now, t.Info.Name, problems)
	return model.ContainerReport{
		ID: t.Info.ID, Name: t.Info.Name, Service: t.Info.Service, ShortName: t.Info.ShortName,
		Managed: a.manages(t), Labels: t.Labels, Declared: t.Info.Declared, Limits: t.Current,
		Heap: t.Info.Heap, HeapFollowsLimit: t.Info.HeapFollowsLimit, Writes: t.Info.Writes, Addresses: t.Info.Addresses,
		Published: t.Info.Published, Joins: t.Info.Joins,
		Starting: t.Starting(now), Unready: t.Info.Unready, HealthCheck: t.Info.HealthCheck,
		Usage: t.Usage(now), OOMKills: a.learned.Kills.Of(t.Info.ID),
		Disk: t.disk.meter.Use(now), DiskCapped: t.diskCapped(),
		Pinned: t.Pinned, PinnedSince: a.learned.pinnedSince(t.Info.ID), Pin: t.Policy.Pin,
		Paused: t.pause.Known() && t.Labels.Enable, Problems: problems,
	}
}

// appliedPauses leaves out those that restore while a declared limit is on its way back to Docker.
func (a *Agent) appliedPauses(now time.Time) model.Pauses {
	pending := a.recordsPending()
	return slices.DeleteFunc(a.policy.Pauses.Active(now), func(p model.Pause) bool { return p.Restore && pending })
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
	ps.add(model.ProblemPackets, "%v", a.packets.problem())
	ps.add(model.ProblemReadingsDropped, "%v", a.outbox.readingLoss())
	ps.add(model.ProblemState, "%v", a.standing.brake)
	ps.add(model.ProblemState, "save what was learned: %v", a.learned.saveErr)
	for _, id := range slices.Sorted(maps.Keys(a.journal.corrupt)) {
		ps.add(model.ProblemState, "%v", a.journal.corrupt[id])
	}
	for _, id := range slices.Sorted(maps.Keys(a.journal.lost)) {
		ps.add(model.ProblemState, lostGrowth, a.journal.lost[id])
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
	ps.add(model.ProblemWriteFailed, "%v", t.scoreErr)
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
