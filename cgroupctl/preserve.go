package cgroupctl

import "trimtab/model"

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
		if err := g.note(model.KnobMemory); err != nil {
			return err
		}
	}
	err := g.preserve(update)
	if g.scope != nil {
		g.scope.recordAgain()
	}
	return err
}

// preserve releases the mutex to run a request that rewrites the cgroup. The
// caller notes the memory limit, which a reload of systemd may just have reverted.
func (g *Group) preserve(request func() error) error {
	// During another such request, the files may not hold what is in force.
	if g.keep.rewrites == 0 {
		if err := g.note(model.KnobCPU, model.KnobWeight, model.KnobCPUSet, model.KnobDisk); err != nil {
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
		s.putBack()
	}
	return err
}

func (g *Group) note(knobs ...model.Knob) error {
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
