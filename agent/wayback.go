package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	restoreAtOnce = 32
	// recordWait bounds all the updates of one restore.
	recordWait = 30 * time.Second
)

// wayBack plans the restoration of a container that no agent follows. It reports false if the
// journal holds nothing readable for it. The job's reason has only a remark, to follow the caller's.
func (j *journal) wayBack(host model.Host, id string, running func() ([]model.Container, error)) (job restoring, found bool) {
	containers, engineErr := running()
	job = restoring{knobs: model.Knobs(), engineErr: engineErr}
	if engineErr != nil {
		job.reason = " (Docker could not be asked about a later docker update)"
	}
	grown := j.growths[id]
	if at := slices.IndexFunc(containers, func(c model.Container) bool { return c.ID == id }); at >= 0 {
		c := containers[at]
		if grown != nil {
			c, _ = grown.asDeclared(c)
		}
		job.losesDevices = c.HookDevices && grown == nil
		if r := j.adopt(host, c); r != nil {
			job.entry, job.declared = r.entry, model.Some(c.Declared)
			job.OOMScoreAdj = c.OOMScoreAdj
			return job, true
		}
		if grown != nil { // Docker has started it again, with the grown limit
			job.entry, job.knobs = declaredEntry(host, c), []model.Knob{model.KnobMemory}
			return job, true
		}
	}
	switch r := j.records[id]; {
	case r != nil:
		job.entry = r.entry
	case grown != nil:
		job.entry = entry{ID: id, Name: grown.Name, Service: grown.Service, ShortName: grown.ShortName}
	default:
		return job, false
	}
	return job, true
}

// restore runs the jobs side by side, since each may have to wait for systemd or Docker.
// The kernel's limits all come first, so that a hung engine holds none of them up.
func (j *journal) restore(ctx context.Context, host *cgroupctl.Host, jobs []restoring) []Restoration {
	results := make([]Restoration, len(jobs))
	each := func(limit int, step func(restoring, *Restoration)) {
		var workers errgroup.Group
		workers.SetLimit(limit)
		for i, job := range jobs {
			workers.Go(func() error { step(job, &results[i]); return nil })
		}
		_ = workers.Wait() // each step reports in its result
	}
	each(restoreAtOnce, func(job restoring, r *Restoration) { *r = job.run(host) })

	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	var engine *docker.Engine
	connect := sync.OnceValues(func() (_ *docker.Engine, err error) {
		ctx, cancel := context.WithTimeout(ctx, engineWait)
		defer cancel()
		engine, err = docker.Connect(ctx)
		return engine, err
	})
	each(recordAtOnce, func(job restoring, r *Restoration) { j.restoreRecord(ctx, host, connect, job, r) })
	if engine != nil {
		_ = engine.Close()
	}
	return results
}

// restoreRecord puts Docker's record of the memory limit back. Where the limit is
// outgrown and stays, it sees to it that Docker has the grown one instead.
func (j *journal) restoreRecord(ctx context.Context, host *cgroupctl.Host, connect func() (*docker.Engine, error), job restoring, r *Restoration) {
	job.Declared = job.declared.Or(job.Declared)
	g, recorded := newGrowth(job.entry), j.growths[job.ID] != nil
	if recorded {
		g = j.growths[job.ID].growth
	}
	limit := g.Declared
	group, err := host.Open(job.PID, job.ID)
	if err == nil {
		defer group.Close()
		var found model.Limits
		found, err = group.Read(model.KnobMemory)
		if !job.dryRun || slices.ContainsFunc(r.Problems, func(p model.Problem) bool { return p.Code == model.ProblemOutgrown }) {
			limit = max(limit, found.Memory.Or(0))
		}
	}
	if errors.Is(err, cgroupctl.ErrGone) {
		group, err = nil, job.engineErr // only Docker can tell that no later run has begun
	}
	outgrown := limit != g.Declared
	upToDate := slices.Equal(g.Recorded, []model.Bytes{limit}) && (outgrown || !recorded)
	if upToDate || !recorded && (!job.Declared.Memory.Limited() || job.losesDevices) {
		return
	}

	outcome := model.OutcomeDryRun
	var engine *docker.Engine
	if err == nil {
		engine, err = connect()
	}
	if err == nil && !job.dryRun {
		outcome, err = model.OutcomeApplied, j.store.record(ctx, engine, group, g.with(limit), new(atomic.Bool))
	}
	switch {
	case errors.Is(err, docker.ErrRemoved):
	case errors.Is(err, docker.ErrChanged): // the operator's update stands
		j.store.remove(job.ID)
	case err != nil && !outgrown:
		r.Problems = append(r.Problems, model.Problem{Code: model.ProblemDockerRecord, Message: fmt.Sprintf(
			"Docker keeps a memory limit of %v on record, and %v is declared: %v; run `trimtab restore` once Docker answers", slices.Max(g.Recorded), g.Declared, err)})
	case err != nil:
		r.Problems = append(r.Problems, model.Problem{Code: model.ProblemDockerRecord, Message: fmt.Sprintf(
			"Docker does not have its memory limit of %v on record, so a restart or an update may kill it: %v; run `trimtab restore` once Docker answers", limit, err)})
	default:
		d := model.Decision{Container: job.ID, Rule: model.RuleRecord, Cause: model.CauseNone, Reason: describeRecord(limit, g.Declared)}
		r.Actions = append(r.Actions, newAction(time.Now(), job.entry, d, outcome, nil))
	}
}
