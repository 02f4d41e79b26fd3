package journal

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"trimtab/agent/statefile"
	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
)

const (
	// engineWait keeps a hung engine from holding up a restore.
	engineWait = 5 * time.Second
	// maxParallelJobs bounds the containers whose cgroups are restored at once.
	maxParallelJobs = 32
	// updateWait bounds all the updates of one restore.
	updateWait = 30 * time.Second
)

// Restore puts back the limits of one service or container, or of all if service is empty, while no agent runs.
// It drops each entry that it has finished with. A dry run changes nothing.
func (j *Journal) Restore(ctx context.Context, host *cgroupctl.Host, service string, dryRun bool) []Restoration {
	if !dryRun {
		statefile.RemoveUnfinished(j.dir)
	}
	containers, engineErr := RunningContainers(ctx)
	for _, id := range j.IDs() {
		j.claimGrowth(id) // a copy for a container with no entry here may belong to an agent with another state directory
	}

	var all []Restoration
	var jobs []Job
	for _, id := range j.AllIDs() {
		job, found := j.Plan(host.Facts(), id, func() ([]model.Container, error) { return containers, engineErr })
		if found && service != "" && !slices.Contains([]string{job.Service, job.ShortName, job.Name}, service) {
			continue
		}
		job.Reason, job.dryRun = "the original value, from the journal"+job.Reason, dryRun
		if problems := j.unreadable(id, engineErr); len(problems) > 0 {
			all = append(all, Restoration{Name: id, Problems: problems})
		} else if !found && !dryRun {
			j.Drop(id) // corrupt, and its container is gone
		}
		if found {
			jobs = append(jobs, job)
		}
		if j.lost[id] != nil && !dryRun {
			j.dropGrowth(id, true)
		}
	}
	for i, r := range j.RunAll(ctx, host, jobs) {
		record := j.records[jobs[i].ID]
		if jobs[i].Finished(r) && !dryRun {
			j.Drop(jobs[i].ID)
		}
		if record != nil && record.Rebuilt != nil {
			r.Problems = append(r.Problems, *record.Rebuilt)
		}
		if len(r.Actions)+len(r.Problems) > 0 {
			all = append(all, r)
		}
	}
	return all
}

// unreadable lists a container's files that can be neither read nor rebuilt.
func (j *Journal) unreadable(id string, engineErr error) (problems []model.Problem) {
	if engineErr != nil && j.corrupt[id] != nil {
		problems = append(problems, problem(model.ProblemState, "%v, and it cannot be rebuilt without Docker: %v", j.corrupt[id], engineErr))
	}
	if j.lost[id] != nil {
		problems = append(problems, problem(model.ProblemState, lostGrowth, j.lost[id]))
	}
	return problems
}

// Orphans returns the restore jobs that are due for entries whose containers are not in use. An entry is first
// returned by the second call that finds it unused, so that a container which is stopping has time to finish.
func (j *Journal) Orphans(now time.Time, inUse func(id string) bool) (jobs []Job) {
	for _, id := range slices.DeleteFunc(j.IDs(), inUse) {
		switch r := j.records[id]; {
		case r == nil:
			j.Drop(id) // corrupt, and its container is gone
		case r.restoreAt.IsZero():
			r.restoreAt = now
		case now.After(r.restoreAt):
			r.restoreAt = now.Add(retryAfter)
			jobs = append(jobs, Job{Entry: r.Entry, Knobs: model.Knobs(), Reason: "Docker no longer lists it"})
		}
	}
	return jobs
}

// Plan returns the job that restores a container which no agent tracks, or false if the journal holds nothing readable
// for it. The job's Reason is empty or a remark in brackets, to which the caller prefixes its own.
func (j *Journal) Plan(host model.Host, id string, running func() ([]model.Container, error)) (job Job, found bool) {
	containers, engineErr := running()
	job = Job{Knobs: model.Knobs(), engineErr: engineErr}
	if engineErr != nil {
		job.Reason = " (Docker could not be asked about a later docker update)"
	}
	grown := j.growths[id]
	if at := slices.IndexFunc(containers, func(c model.Container) bool { return c.ID == id }); at >= 0 {
		c := containers[at]
		if grown != nil {
			c, _ = grown.asDeclared(c)
		}
		job.LosesDevices = c.HookDevices && grown == nil
		if r := j.Adopt(host, c); r != nil {
			job.Entry, job.declared = r.Entry, model.Some(c.Declared)
			job.OOMScoreAdj = c.OOMScoreAdj
			return job, true
		}
		if grown != nil { // Docker has started it again, with the grown limit
			job.Entry, job.Knobs = declaredEntry(host, c), []model.Knob{model.KnobMemory}
			return job, true
		}
	}
	switch r := j.records[id]; {
	case r != nil:
		job.Entry = r.Entry
	case grown != nil:
		job.Entry = Entry{ID: id, Name: grown.Name, Service: grown.Service, ShortName: grown.ShortName}
	default:
		return job, false
	}
	return job, true
}

// RunAll runs the jobs in parallel, since each may have to wait for systemd or Docker. It restores all the kernel's
// limits before any of Docker's records, so that a hung engine delays none of them.
func (j *Journal) RunAll(ctx context.Context, host *cgroupctl.Host, jobs []Job) []Restoration {
	results := make([]Restoration, len(jobs))
	each := func(limit int, step func(Job, *Restoration)) {
		var workers errgroup.Group
		workers.SetLimit(limit)
		for i, job := range jobs {
			workers.Go(func() error { step(job, &results[i]); return nil })
		}
		_ = workers.Wait() // each step reports in its result
	}
	each(maxParallelJobs, func(job Job, r *Restoration) { *r = job.Run(host) })

	ctx, cancel := context.WithTimeout(ctx, updateWait)
	defer cancel()
	var engine *docker.Engine
	connect := sync.OnceValues(func() (_ *docker.Engine, err error) {
		ctx, cancel := context.WithTimeout(ctx, engineWait)
		defer cancel()
		engine, err = docker.Connect(ctx)
		return engine, err
	})
	each(maxDockerCalls, func(job Job, r *Restoration) { j.restoreRecord(ctx, host, connect, job, r) })
	if engine != nil {
		_ = engine.Close()
	}
	return results
}

// restoreRecord puts the declared memory limit back in Docker's record. If the container has outgrown that limit and
// keeps a higher one, it makes sure that Docker has the higher one instead.
func (j *Journal) restoreRecord(ctx context.Context, host *cgroupctl.Host, connect func() (*docker.Engine, error), job Job, r *Restoration) {
	recorded := j.growths[job.ID] != nil
	// An update that a killed agent had sent may have landed since the limit was put back, and must not pass for an outgrown limit.
	if recorded && !job.dryRun && len(r.Problems) == 0 {
		job.Knobs = []model.Knob{model.KnobMemory}
		again := job.Run(host)
		r.Actions, r.Problems = append(r.Actions, again.Actions...), again.Problems
	}
	job.Declared = job.declared.Or(job.Declared)
	g := newGrowth(job.Entry)
	if recorded {
		g = j.growths[job.ID].Growth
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
	if upToDate || !recorded && (!job.Declared.Memory.Limited() || job.LosesDevices) {
		return
	}

	outcome := model.OutcomeDryRun
	var engine *docker.Engine
	if err == nil {
		engine, err = connect()
	}
	if err == nil && !job.dryRun {
		outcome, err = model.OutcomeApplied, j.store.update(ctx, engine, group, g.with(limit), new(atomic.Bool))
	}
	switch {
	case errors.Is(err, docker.ErrRemoved):
	case errors.Is(err, docker.ErrChanged): // the operator's update stands
		j.store.remove(job.ID)
	case err != nil && !outgrown:
		r.Problems = append(r.Problems, problem(model.ProblemDockerRecord,
			"Docker keeps a memory limit of %v on record, and %v is declared: %v; run `trimtab restore` once Docker answers", slices.Max(g.Recorded), g.Declared, err))
	case err != nil:
		r.Problems = append(r.Problems, problem(model.ProblemDockerRecord,
			"Docker does not have its memory limit of %v on record, so a restart or an update may kill it: %v; run `trimtab restore` once Docker answers", limit, err))
	default:
		d := model.Decision{Container: job.ID, Rule: model.RuleRecord, Cause: model.CauseNone, Reason: describeRecord(limit, g.Declared)}
		r.Actions = append(r.Actions, job.Action(time.Now(), d, outcome))
	}
}

// RunningContainers asks Docker for its running containers, on a new connection. It gives up after 5 seconds.
func RunningContainers(ctx context.Context) ([]model.Container, error) {
	ctx, cancel := context.WithTimeout(ctx, engineWait)
	defer cancel()
	engine, err := docker.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	return engine.Containers(ctx)
}
