package cgroupctl

import (
	"slices"
	"strings"

	"trimtab/model"
)

// inForce is what a cgroup must hold again once systemd or the container's
// runtime has rewritten it from its own records. The group's mutex guards it.
type inForce struct {
	limits   model.Limits
	settings []setting
	// rewrites counts the requests under way that rewrite the cgroup.
	rewrites int
}

// rewrittenKnobs are those that systemd and runc rewrite, the most urgent first.
func rewrittenKnobs() []model.Knob {
	return []model.Knob{model.KnobMemory, model.KnobCPU, model.KnobWeight, model.KnobCPUSet, model.KnobDisk}
}

// Preserve runs an update by the container's runtime, and then puts back every
// limit and setting that was in force, or that Write has set meanwhile. Updating
// one limit makes runc 1.2 and systemd write the others as they were declared.
// Unlike the other methods, it may be called from any goroutine.
func (g *Group) Preserve(update func() error) error {
	g.mu.Lock()
	if g.alive() != nil { // also after Close
		g.mu.Unlock()
		return update()
	}
	defer g.mu.Unlock()
	if g.keep.rewrites == 0 && !g.scope.recording() {
		if err := g.remember(model.KnobMemory); err != nil {
			return err
		}
	}
	err := g.preserve(update)
	if g.scope != nil {
		g.scope.recordAgain()
	}
	return err
}

// preserve runs a request that rewrites the cgroup, with the mutex released, and then puts back what was in force. It
// does not read the memory limit itself, since a reload of systemd may just have reverted that: the caller sets it in g.keep.
func (g *Group) preserve(request func() error) error {
	// During another such request, the files may not hold what is in force.
	if g.keep.rewrites == 0 {
		if err := g.remember(model.KnobCPU, model.KnobWeight, model.KnobCPUSet, model.KnobDisk); err != nil {
			return err
		}
		if g.scope != nil {
			g.keep.settings = g.readSettings()
		}
	}
	g.keep.rewrites++
	g.mu.Unlock()
	err := request()
	g.mu.Lock()
	g.keep.rewrites--
	for _, k := range rewrittenKnobs() {
		_ = g.write(k, g.keep.limits) // what cannot be put back is drift, which the next Read shows
	}
	for _, s := range g.keep.settings {
		s.restore()
	}
	return err
}

// remember reads knobs into g.keep, to be put back after a rewrite.
func (g *Group) remember(knobs ...model.Knob) error {
	for _, k := range knobs {
		now, err := g.read(k)
		if err != nil {
			return err
		}
		g.keep.limits = g.keep.limits.With(k, now)
	}
	return nil
}

// writeAndKeep writes a knob so that no rewrite under way undoes it.
func (g *Group) writeAndKeep(k model.Knob, to model.Limits) error {
	err := g.write(k, to)
	if err == nil || isAbsent(err) {
		to.Memory, to.Swap = wholePages(to.Memory), wholePages(to.Swap)
		g.keep.limits = g.keep.limits.With(k, to)
	}
	return err
}

// setting is the content of a cgroup file that Trimtab never changes, but that
// systemd resets to its own idea whenever it applies a scope's properties.
// `docker run --blkio-weight`, for example, does not reach systemd.
type setting struct {
	dir        *dir
	name, text string
}

// settingFiles lists such files by controller. A default comes before the file
// of weights by device, since writing the default clears those. systemd leaves
// throttles by device alone, unless it set them itself.
func (h *Host) settingFiles() map[controller][]string {
	if h.v2 {
		return map[controller][]string{unified: {
			"io.weight", "io.bfq.weight", "pids.max", "cpuset.mems",
			"memory.min", "memory.low", "memory.high", "memory.oom.group", "memory.zswap.max", "memory.zswap.writeback",
		}}
	}
	return map[controller][]string{
		blkio:   {"blkio.weight", "blkio.weight_device", "blkio.bfq.weight", "blkio.bfq.weight_device"},
		devices: {deviceList},
		pids:    {"pids.max"},
	}
}

const deviceList = "devices.list"

// readSettings leaves out the files that this kernel lacks.
func (g *Group) readSettings() (settings []setting) {
	for c, names := range g.host.settingFiles() {
		for _, name := range names {
			if text, err := g.dirs[c].read(name); err == nil {
				settings = append(settings, setting{g.dirs[c], name, text})
			}
		}
	}
	return settings
}

// restore writes the lines that the file has lost. The kernel takes one line a write.
func (s setting) restore() {
	target := s.name
	if target == deviceList {
		target = "devices.allow"
	}
	for line := range strings.SplitSeq(s.text, "\n") {
		// The file is read each time, since writing one line can clear the next.
		if now, err := s.dir.read(s.name); err == nil && now != s.text && !slices.Contains(strings.Split(now, "\n"), line) {
			_ = s.dir.write(target, line) // the kernel held it a moment ago, so only a device or a cgroup that is gone refuses
		}
	}
}
