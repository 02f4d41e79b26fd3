package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"trimtab/agent/journal"
	"trimtab/cgroupctl"
	"trimtab/model"
	"trimtab/model/memory"
	"trimtab/model/slo"
)

// tracked is one run of a container, with all that the agent keeps about it.
type tracked struct {
	memory.Container
	labelErrors []model.LabelError

	// group is nil, and groupErr says why, while its cgroup is not open.
	group     *cgroupctl.Group
	groupErr  error
	sampler   sampler
	sampleErr error
	disk      diskState
	pairing   slo.Balance

	// record is nil for a container that this agent may never have written to.
	record *journal.Record
	pause  model.Optional[model.Pause]

	attempts        map[model.Knob]attempt
	failureLoggedAt time.Time
	// releaseAt is when to try again to restore the knobs that Trimtab no longer controls. released counts those knobs,
	// and unrestored says which could not be restored.
	releaseAt  time.Time
	released   int
	unrestored []model.Problem
	// verified and verifyAt are when Current was last compared with the kernel, and when it next will be. drifted lists
	// the knobs that differed.
	verified, verifyAt time.Time
	drifted            []model.Knob

	// firstChoice is set while its processes are the OOM killer's first choice.
	firstChoice bool
	scoredAt    time.Time
	scoreErr    error
	// killsRead is the time of the latest sample whose OOM kills have been counted.
	killsRead time.Time
	// needsDetail asks for the kill counter to be read with the next sample.
	needsDetail bool
	endedAt     time.Time
	// decision is a stopped container's new memory limit, until syncMemory passes it to Docker.
	decision *model.Decision
}

// wantsOriginals reports whether the container is to have all its original limits, being unlabelled or paused with --restore.
func (t *tracked) wantsOriginals() bool { return !t.Labels.Enable || t.pause.Or(model.Pause{}).Restore }

func (a *Agent) manages(t *tracked) bool {
	return t.Labels.Enable && (t.group != nil || t.Stopped && a.mode != model.ModeWatch)
}

// closeGroup closes a container's cgroup and stats stream. Closing can mean waiting for systemd, so it runs in the background.
func (a *Agent) closeGroup(t *tracked) {
	t.sampler.stop()
	if group, name := t.group, t.Info.Name; group != nil {
		a.background.Go(func() {
			if err := group.Close(); err != nil {
				a.log.Warn("closing a container's cgroup", "container", name, "error", err)
			}
		})
	}
	t.group = nil
}

// all lists the running containers, and then those that may start.
func (a *Agent) all() []*tracked { return slices.Concat(a.running, a.stopped) }

// find looks among the running containers and those that may start.
func (a *Agent) find(id string) *tracked { return cmp.Or(find(a.running, id), find(a.stopped, id)) }

func find(list []*tracked, id string) *tracked {
	if i := slices.IndexFunc(list, func(t *tracked) bool { return t.Info.ID == id }); i >= 0 {
		return list[i]
	}
	return nil
}

func (a *Agent) newTracked(c model.Container) *tracked {
	t := &tracked{sampler: cgroupSampler{}, attempts: map[model.Knob]attempt{}}
	t.Info, t.Policy, t.Pinned = c, a.policy.For(c.Service), a.state.pins(c.ID)
	t.Current, t.LosesDevices = journal.DeclaredLimits(a.host.Facts, c.Declared), c.HookDevices && a.rewritesDevices
	return t
}

// open opens a container's cgroup. If that is out of reach, it samples the container through Docker's stats API instead.
func (a *Agent) open(ctx context.Context, t *tracked) {
	if a.mode != model.ModeWatch {
		t.groupErr = a.openGroup(t)
	}
	switch {
	case t.group != nil && a.cfg.StatsSource != SourceDocker:
		t.sampler.stop()
		t.sampler = cgroupSampler{}
	case t.sampler.readsCgroup():
		t.sampler = a.startStream(ctx, t.Info.ID)
	}
}

// openGroup reads the limits in force, and takes the original ones from the journal if an earlier agent left an entry.
func (a *Agent) openGroup(t *tracked) error {
	group, err := a.cgroups.Open(t.Info.PID, t.Info.ID)
	if err != nil {
		return err
	}
	record, knobs := a.journal.Adopt(a.host.Facts, t.Info), cgroupctl.FileKnobs
	if record != nil && record.Shaped {
		knobs = model.Knobs()
	}
	found, err := group.ReadAll(slices.Concat(knobs, []model.Knob{model.KnobDisk}))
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
		a.acceptUpdate(t, journal.ChangedKnobs(record.Declared, t.Info.Declared)) // an update that was made while no agent ran
	case a.journal.Growth(t.Info.ID) != nil: // Docker started it with the grown limit
		t.Original = found.With(model.KnobMemory, journal.DeclaredLimits(a.host.Facts, t.Info.Declared))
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

// discardLeftovers runs before a container's first journal entry. It keeps the limits left by an agent whose journal is
// lost from being recorded as the originals.
func (a *Agent) discardLeftovers(t *tracked) {
	declared := journal.DeclaredLimits(a.host.Facts, t.Info.Declared)
	knobs := journal.Leftovers(a.host.Facts, t.Original, t.Info.Declared, t.Labels.Class)
	// Operators also set I/O limits without Docker. So those count as leftovers only on a batch container that an agent
	// has left in the idle class.
	if limits, known := t.Info.DiskLimits.Get(); known && limits != t.Original.Disk && t.Original.Weight.Idle && t.Labels.Class == model.Batch {
		knobs, declared.Disk = append(knobs, model.KnobDisk), limits
	}
	for _, k := range knobs {
		a.log.Warn("a limit is not as declared and is in no journal, so the declared one counts as the original",
			"container", t.Info.Name, "knob", k, "found", t.Original.Describe(k), "declared", declared.Describe(k))
		t.Original = t.Original.With(k, declared)
	}
}

// relabel works out the labels in force. For a running container, it saves them as its service's last valid labels.
func (a *Agent) relabel(now time.Time, t *tracked) {
	raw := a.readLabels(t)
	if t.Stopped || !t.Labels.Enable {
		return
	}
	if len(t.labelErrors) == 0 {
		a.state.keepLabels(now, t.Info.Service, raw)
	}
	if t.Peaks == nil && !slices.Contains(t.Pinned, model.KnobMemory) {
		t.Peaks = a.state.peaks(now, t.Info.Service, t.Info.Declared.Memory)
	}
}

// readLabels parses the container's labels, overridden by those in the policy. If one is invalid, a service that was
// managed keeps its last valid labels, and any other stays unmanaged.
func (a *Agent) readLabels(t *tracked) model.RawLabels {
	declared := t.Info.Declared
	if slices.Contains(t.Pinned, model.KnobMemory) {
		declared.Memory = model.Limit[model.Bytes]{} // the operator may go past the labels
	}
	raw := t.Info.Labels.Overlay(t.Policy.Labels)
	labels, errs := model.ParseLabels(raw, declared)
	if labels.Enable && len(errs) > 0 {
		last, stale := model.ParseLabels(a.state.lastLabels(t.Info.Service), declared)
		labels.Enable = false
		if last.Enable && len(stale) == 0 {
			labels = last
		}
	}
	t.Labels, t.labelErrors = labels, errs
	return raw
}
