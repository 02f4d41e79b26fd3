package agent

import (
	"cmp"
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/failure"
	"trimtab/model/memory"
)

// report posts the whole present state to the coordinator and to /metrics.
func (a *Agent) report(now time.Time) {
	a.updateCeiling()
	r := &model.Report{
		Version: model.ExchangeVersion, Node: a.cfg.Node, Time: now, Mode: a.mode, Leaving: a.leaving,
		Epoch: a.policy.Epoch, Revision: a.policy.Revision, SwarmNode: a.swarmNode, Ceiling: a.ceiling, Addresses: a.snapshot.Addresses,
		Host: a.host.Facts, Room: a.room(now), Problems: a.hostProblems(), Pauses: a.localPauses.Active(now),
		AppliedPauses: a.appliedPauses(now), SpanCounts: a.spans.Receiver.Counts(),
		Containers: make([]model.ContainerReport, len(a.running)), OOMKills: a.state.Kills.Report(),
	}
	for i, p := range r.Pauses {
		r.Pauses[i].Pending = p.Restore && a.restorePending()
	}
	a.problemLog.logNew(now, "", r.Problems)
	running := make([]model.Container, len(a.running))
	for i, t := range a.running {
		running[i] = t.Info
	}
	review, seen := failure.NewReview(now, running, a.histories, &a.state.Kills), memory.Problems(now, a.host, a.memoryInput)
	all := a.forCPU(now)
	for i, t := range a.running {
		run := failure.Stopped{Container: t.Info, State: model.StateRunning}
		r.Containers[i] = a.describe(now, t, slices.Concat(review.Problems(run, t.ToDeclare), a.cpu.Problems(now, &all[i], all), seen[i]))
		r.Containers[i].Exit = review.LastExit(run)
		a.packets.describe(t, &r.Containers[i])
	}
	for _, s := range review.Stopped {
		t := cmp.Or(find(a.stopped, s.Container.ID), a.newStopped(s.Container))
		c := a.describe(now, t, review.Problems(s, t.ToDeclare))
		c.Exit = review.LastExit(s)
		r.Stopped = append(r.Stopped, model.StoppedContainer{ContainerReport: c, State: s.State, Exited: s.Exit.At})
	}
	a.problemLog.expire(now)
	a.outbox.Post(r)
}

// room returns the CPU and memory that the host has free, if its samples are fresh.
func (a *Agent) room(now time.Time) model.Optional[model.Room] {
	cores, measured := a.cpu.Room(now).Get()
	if memory, known := a.host.Room(now, a.memoryInput).Get(); measured && known {
		return model.Some(model.Room{CPU: cores, Memory: memory})
	}
	return model.Optional[model.Room]{}
}

// describe returns a container's part of the report, and logs its new problems. seen holds those that the controllers found.
func (a *Agent) describe(now time.Time, t *tracked, seen []model.Problem) model.ContainerReport {
	problems := problemList(append(t.problems(now), seen...))
	problems.add(model.ProblemDockerRecord, "Docker's record of its memory limit is not up to date, so a restart or an update may undo its growth: %v", a.syncError(t))
	a.problemLog.logNew(now, t.Info.Name, problems)
	var deployed time.Time
	if !t.Info.SwarmTask {
		deployed = t.Info.Created
	}
	return model.ContainerReport{
		ID: t.Info.ID, Name: t.Info.Name, Service: t.Info.Service, ShortName: t.Info.ShortName,
		Managed: a.manages(t), Labels: t.Labels, OwnLabels: t.Info.Labels, Declared: t.Info.Declared, Limits: t.Current,
		Heap: t.Info.Heap, HeapFollowsLimit: t.Info.HeapFollowsLimit, Writes: t.Info.Writes, Addresses: t.Info.Addresses,
		Published: t.Info.Published, Joins: t.Info.Joins, Agent: runsAgent(&t.Info),
		Starting: t.Starting(now), Unready: t.Info.Unready, HealthCheck: t.Info.HealthCheck, Deployed: deployed, Stopping: t.Info.Stopping,
		Usage: t.Usage(now), OOMKills: a.state.Kills.Of(t.Info.ID),
		Disk: t.disk.meter.Use(now), DiskCapped: t.diskCapped(),
		Pinned: t.Pinned, PinnedSince: a.state.pinnedSince(t.Info.ID), Pin: t.Policy.Pin,
		Paused: t.pause.Known() && t.Labels.Enable, Problems: problems,
	}
}

// appliedPauses lists the policy's pauses that have taken full effect. One with --restore has not until Docker's records
// are restored too.
func (a *Agent) appliedPauses(now time.Time) model.Pauses {
	pending := a.restorePending()
	return slices.DeleteFunc(a.policy.Pauses.Active(now), func(p model.Pause) bool { return p.Restore && pending })
}

// updateCeiling finds the CPU quota that all containers are under. Only a container's cgroup shows it, so a host with no
// containers keeps the last value.
func (a *Agent) updateCeiling() {
	first := true
	for _, t := range a.running {
		if t.group != nil && (first || a.ceiling.Below(t.Ceiling)) {
			a.ceiling, first = t.Ceiling, false
		}
	}
}
