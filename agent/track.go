package agent

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/latency"
	"trimtab/model/sizing"
)

// tracked is one run of a container, and the agent's dealings with it.
type tracked struct {
	sizing.Container
	labelErrors []model.LabelError

	// group is nil, and groupErr says why, while its cgroup is not open.
	group    *cgroupctl.Group
	groupErr error
	// stream is nil while it is sampled through its cgroup.
	stream    *statsStream
	sampleErr error
	disk      diskState
	pairing   latency.Balance

	// record is nil for a container that this agent may never have written to.
	record *record
	pause  model.Optional[model.Pause]

	attempts     map[model.Knob]attempt
	complainedAt time.Time
	// releaseAt is when to try again to give back what Trimtab no longer governs.
	releaseAt time.Time
	released  int // how many knobs that is
	remains   []model.Problem
	// verified and verifyAt are when Current was last compared with the kernel and
	// when it next will be. drifted is what differed.
	verified, verifyAt time.Time
	drifted            []model.Knob

	// firstChoice is set while its processes are the OOM killer's first choice.
	firstChoice bool
	scoredAt    time.Time
	scoreErr    error
	// killsRead is the time of the latest sample whose OOM kills are counted. NeedsDetail asks for another.
	killsRead   time.Time
	needsDetail bool
	endedAt     time.Time
	// decision is a stopped container's, on its way to Docker.
	decision *model.Decision
}

// givenBack reports whether the container is to have all its original limits.
func (t *tracked) givenBack() bool { return !t.Labels.Enable || t.pause.Or(model.Pause{}).Restore }

func (a *Agent) manages(t *tracked) bool {
	return t.Labels.Enable && (t.group != nil || t.Stopped && a.cgroups != nil)
}

// letGo releases what is held open for a container. That can mean waiting for
// systemd, so it happens off the loop.
func (a *Agent) letGo(t *tracked) {
	t.stream.stop()
	if group, name := t.group, t.Info.Name; group != nil {
		a.background.Go(func() {
			if err := group.Close(); err != nil {
				a.log.Warn("letting go of a container", "container", name, "error", err)
			}
		})
	}
	t.group, t.stream = nil, nil
}

// find looks among the running containers and those that may start.
func (a *Agent) find(id string) *tracked { return cmp.Or(find(a.tracked, id), find(a.stopped, id)) }

func find(list []*tracked, id string) *tracked {
	if i := slices.IndexFunc(list, func(t *tracked) bool { return t.Info.ID == id }); i >= 0 {
		return list[i]
	}
	return nil
}

// reconcile brings the tracked containers in line with Docker's whole state.
func (a *Agent) reconcile(ctx context.Context, now time.Time, s docker.Snapshot) {
	a.snapshot = s
	if a.local {
		a.spans.follow(s.Bridges)
	}

	before := make(map[string]*tracked, len(a.tracked))
	for _, t := range a.tracked {
		before[t.Info.ID] = t
	}
	a.tracked = nil
	for _, c := range s.Containers {
		c, overruled := a.takeInspection(c)
		t, known := before[c.ID]
		if known && t.Info.PID == c.PID && t.Info.Started.Equal(c.Started) {
			delete(before, c.ID)
			a.update(now, t, c)
		} else {
			t = a.track(ctx, now, c)
		}
		// An update back to the declared limit shows only in that Docker no longer has the grown one.
		if overruled {
			a.honourUpdate(t, []model.Knob{model.KnobMemory})
			a.relabel(now, t)
		}
		a.tracked = append(a.tracked, t)
	}
	for id, gone := range before {
		a.letGo(gone) // its journal entry is left to sweepJournal
		a.ended[id], gone.endedAt = gone, now
	}
	a.followPackets()
	a.trackStopped(now, s.Histories)
	a.listSized(now)
}

// awaitedFor is how long the declared memory of a container with a restart policy stays reserved
// after it has gone, as it does for a moment when it or the engine restarts.
const awaitedFor = 2 * time.Minute

// listSized lists the containers for sizing, the running ones first.
func (a *Agent) listSized(now time.Time) {
	a.sized = nil
	for _, t := range slices.Concat(a.tracked, a.stopped) {
		a.sized = append(a.sized, &t.Container)
	}
	for id, t := range a.ended {
		replaced := func(other *tracked) bool {
			return other.Info.Service == t.Info.Service && other.Info.Started.After(t.endedAt)
		}
		if t.Info.Restarts && now.Sub(t.endedAt) < awaitedFor && a.find(id) == nil && !slices.ContainsFunc(a.tracked, replaced) {
			a.sized = append(a.sized, &sizing.Container{Info: t.Info, Ancestors: t.Ancestors, Stopped: true})
		}
	}
}

// spread keeps containers' chores from all falling on one tick.
var spread = maphash.MakeSeed()

func (a *Agent) newTracked(c model.Container) *tracked {
	t := &tracked{attempts: map[model.Knob]attempt{}}
	t.Info, t.Policy, t.Pinned = c, a.policy.For(c.Service), a.learned.pins(c.ID)
	t.Current, t.LosesDevices = declaredLimits(a.host.Facts, c.Declared), c.HookDevices && a.rewritesDevices
	return t
}

func (a *Agent) track(ctx context.Context, now time.Time, c model.Container) *tracked {
	t := a.newTracked(c)
	t.verifyAt = now.Add(time.Duration(maphash.String(spread, c.ID) % uint64(verifyEvery)))
	a.open(ctx, t)
	a.relabel(now, t)
	return t
}

// open finds a container's cgroup, what is in force there, and what an earlier
// agent recorded of it. The stats API stands in for a cgroup out of reach.
func (a *Agent) open(ctx context.Context, t *tracked) {
	if a.cgroups != nil {
		t.groupErr = a.openGroup(t)
	}
	switch streamed := t.group == nil || a.cfg.StatsSource == SourceDocker; {
	case streamed && t.stream == nil:
		t.stream = a.startStream(ctx, t.Info.ID)
	case !streamed:
		t.stream.stop()
		t.stream = nil
	}
}

func (a *Agent) openGroup(t *tracked) error {
	group, err := a.cgroups.Open(t.Info.PID, t.Info.ID)
	if err != nil {
		return err
	}
	record, knobs := a.journal.adopt(a.host.Facts, t.Info), cgroupKnobs
	if record != nil && record.Shaped {
		knobs = model.Knobs()
	}
	found, err := readKnobs(group, slices.Concat(knobs, []model.Knob{model.KnobDisk}))
	if err := cmp.Or(err, group.Shadowed()); err != nil {
		_ = group.Close()
		return err
	}
	t.group, t.record, t.Ceiling = group, record, group.Ceiling()
	t.Current, t.Original = found, found
	switch {
	case record != nil:
		t.Original, t.firstChoice = record.Original, group.FirstChoice()
		if !record.Capped {
			t.Original.Disk = found.Disk
		}
		a.honourUpdate(t, changedKnobs(record.Declared, t.Info.Declared)) // one made while no agent ran
	case a.journal.growths[t.Info.ID] != nil: // Docker started it with the grown limit
		t.Original = found.With(model.KnobMemory, declaredLimits(a.host.Facts, t.Info.Declared))
		t.firstChoice = group.FirstChoice()
	}
	t.Ancestors = group.MemoryAncestors()
	a.ancestors[t.Info.CgroupParent] = t.Ancestors
	if a.mode == model.ModeEnforce && record != nil && found.Memory != t.Original.Memory && !t.LosesDevices {
		// The last agent may have died before systemd heard of this limit.
		t.attempts[model.KnobMemory] = attempt{at: time.Now(), err: group.Write(model.KnobMemory, found)}
	}
	return nil
}

// distrustFound keeps an earlier agent's writes from being journalled as the
// originals, to be "restored" one day.
func (a *Agent) distrustFound(t *tracked) {
	declared := declaredLimits(a.host.Facts, t.Info.Declared)
	knobs := leftovers(a.host.Facts, t.Original, t.Info.Declared, t.Labels.Class)
	// Operators set I/O limits behind Docker's back too, so those are suspect only where an agent has left its idle class.
	if limits, known := t.Info.DiskLimits.Get(); known && limits != t.Original.Disk && t.Original.Weight.Idle && t.Labels.Class == model.Batch {
		knobs, declared.Disk = append(knobs, model.KnobDisk), limits
	}
	for _, k := range knobs {
		a.log.Warn("a limit is not as declared and is in no journal, so the declared one counts as the original",
			"container", t.Info.Name, "knob", k, "found", t.Original.Describe(k), "declared", declared.Describe(k))
		t.Original = t.Original.With(k, declared)
	}
}

// update takes in what Docker now says of a container that is already tracked.
func (a *Agent) update(now time.Time, t *tracked, c model.Container) {
	before := t.Info.Declared
	c.Heap = t.Info.Heap // a runtime sizes its heap once, from the limit that it started with
	t.Info = c
	a.honourUpdate(t, changedKnobs(before, c.Declared))
	a.relabel(now, t)
}

// relabel works out the labels in force, and has a running container's service remember them.
func (a *Agent) relabel(now time.Time, t *tracked) {
	raw := a.readLabels(t)
	if t.Stopped || !t.Labels.Enable {
		return
	}
	if len(t.labelErrors) == 0 {
		a.learned.keepLabels(now, t.Info.Service, raw)
	}
	if t.Peaks == nil && !slices.Contains(t.Pinned, model.KnobMemory) {
		t.Peaks = a.learned.peaks(now, t.Info.Service, t.Info.Declared.Memory)
	}
}

// readLabels parses the container's labels under its service's. With a bad one, a
// service that was managed keeps its last valid labels and any other stays unmanaged.
func (a *Agent) readLabels(t *tracked) model.RawLabels {
	declared := t.Info.Declared
	if slices.Contains(t.Pinned, model.KnobMemory) {
		declared.Memory = model.Limit[model.Bytes]{} // the operator may go past the labels
	}
	raw := t.Info.Labels.Overlay(t.Policy.Labels)
	labels, errs := model.ParseLabels(raw, declared)
	if labels.Enable && len(errs) > 0 {
		last, stale := model.ParseLabels(a.learned.lastLabels(t.Info.Service), declared)
		labels.Enable = false
		if last.Enable && len(stale) == 0 {
			labels = last
		}
	}
	t.Labels, t.labelErrors = labels, errs
	return raw
}
