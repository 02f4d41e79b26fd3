package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"trimtab/cgroupctl"
	"trimtab/model"
)

// Restoration is the result of putting one container's limits back.
type Restoration struct {
	Name, Service string
	Actions       []model.Action
	// Problems says what remains, and why.
	Problems []model.Problem
}

// LogProblems logs what could not be restored. It returns an error for the problems that `trimtab restore` could still fix.
func (r Restoration) LogProblems(log *slog.Logger) (failed error) {
	for _, p := range r.Problems {
		log.Warn(p.Message, "container", r.Name, "problem", p.Code)
		if p.Code != model.ProblemOutgrown && p.Code != model.ProblemDockerRecord {
			failed = errors.Join(failed, fmt.Errorf("%s: %s; run `trimtab restore`", r.Name, p.Message))
		}
	}
	return failed
}

// Job describes how to restore one container.
type Job struct {
	Entry
	// Knobs lists the knobs to restore, and Reason is logged with each write.
	Knobs  []model.Knob
	Reason string
	dryRun bool
	// declared holds the limits that Docker declares now, if it could be asked.
	declared model.Optional[model.Declared]
	// Needs is memory that the container may not hold at this instant, but soon will again. Its limit is not cut below that.
	Needs model.Optional[model.Bytes]
	// engineErr is why Docker could not be asked.
	engineErr error
	// LosesDevices is set if a change of the memory limit would take the container's GPU away.
	LosesDevices bool
}

// RestoreKnobs sets the job's knobs to their original values. It relies only on the kernel and the entry, so it works at
// whatever point an earlier agent was killed.
func (job Job) RestoreKnobs(g *cgroupctl.Group) Restoration {
	r := Restoration{Name: job.Name, Service: job.Service}
	for _, k := range job.Knobs {
		if !job.allows(k) {
			continue
		}
		found, err := g.Read(k)
		d := model.Decision{
			Container: job.ID, Knob: k, From: found, To: model.Limits{}.With(k, job.Original),
			Rule: model.RuleRestore, Cause: model.CauseNone, Reason: job.Reason,
		}
		outcome, cut := model.OutcomeApplied, d.To.Memory.Below(d.From.Memory)
		switch needs := job.Needs.Or(0); {
		case err != nil:
		case cut && d.To.Memory.Or(0) < needs:
			err = &cgroupctl.OutgrownError{Needs: needs}
		case job.dryRun:
			outcome = model.OutcomeDryRun
			if cut {
				err = g.CheckMemory(d.To.Memory)
			}
		default:
			// The knob is written even if it seems to have its original value: shaping that is half set up reads as
			// none, and systemd may hold another memory limit than the kernel does.
			d.To, err = g.WriteAndRead(k, d.To)
		}

		var outgrown *cgroupctl.OutgrownError
		switch {
		case errors.Is(err, cgroupctl.ErrGone):
			return r
		case errors.As(err, &outgrown):
			r.Problems = append(r.Problems, problem(model.ProblemOutgrown,
				"needs %v, declares %v: its memory limit stays at %v; raise the declared limit", outgrown.Needs, job.Original.Memory, found.Memory))
		case err != nil:
			r.Problems = append(r.Problems, problem(model.ProblemWriteFailed, "restore %s: %v", k, err))
		case d.From != d.To:
			r.Actions = append(r.Actions, job.Action(time.Now(), d, outcome))
		}
	}
	return r
}

// Run opens the container's cgroup, and restores its knobs and its OOM score. A container that has stopped or restarted
// since has nothing to restore.
func (job Job) Run(host *cgroupctl.Host) Restoration {
	r := Restoration{Name: job.Name, Service: job.Service}
	g, err := host.Open(job.PID, job.ID)
	if err == nil {
		if d, ok := job.declared.Get(); ok {
			job.Original = Rebase(host.Facts(), g, job.Original, d, ChangedKnobs(job.Declared, d))
		}
		r = job.RestoreKnobs(g)
		err = errors.Join(job.restoreOOMScore(g), g.Close())
	}
	if err != nil && !errors.Is(err, cgroupctl.ErrGone) {
		r.Problems = append(r.Problems, problem(model.ProblemWriteFailed, "%v", err))
	}
	return r
}

// restoreOOMScore leaves a container that keeps a grown limit as the OOM killer's
// first choice, since no agent will be there to see it pass its declared memory.
func (job Job) restoreOOMScore(g *cgroupctl.Group) error {
	found, err := g.Read(model.KnobMemory)
	switch {
	case err != nil || job.dryRun:
		return err
	case job.declared.Or(job.Declared).Memory.Below(found.Memory):
		return g.MakeFirstChoice()
	case g.FirstChoice():
		return g.EndFirstChoice(job.OOMScoreAdj)
	}
	return nil
}

// Finished reports whether the entry can be dropped after this result. An entry that shows a `docker update` which no
// agent has seen stays, so that the next agent pins what was updated.
func (job Job) Finished(r Restoration) bool {
	remains := slices.ContainsFunc(r.Problems, func(p model.Problem) bool { return p.Code != model.ProblemDockerRecord })
	return !remains && job.declared.Or(job.Declared) == job.Declared
}
