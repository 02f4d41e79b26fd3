package agent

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

// logProblems logs what remains as an agent stops, and returns what `trimtab restore` could still mend.
func (r Restoration) logProblems(log *slog.Logger) (failed error) {
	for _, p := range r.Problems {
		log.Warn(p.Message, "container", r.Name, "problem", p.Code)
		if p.Code != model.ProblemOutgrown && p.Code != model.ProblemDockerRecord {
			failed = errors.Join(failed, fmt.Errorf("%s: %s; run `trimtab restore`", r.Name, p.Message))
		}
	}
	return failed
}

// restoring is one container's way back.
type restoring struct {
	entry
	knobs  []model.Knob
	reason string
	dryRun bool
	// declared is what Docker says now, if it could be asked.
	declared model.Optional[model.Declared]
	// needs is memory that it may not hold at this instant, but soon will again.
	needs model.Optional[model.Bytes]
	// engineErr is why Docker could not be asked, and losesDevices is as in sizing.
	engineErr    error
	losesDevices bool
}

// putBack sets knobs to their original values. It goes by the kernel and the
// entry alone, so it is right wherever a killed agent left off.
func (job restoring) putBack(g *cgroupctl.Group, knobs []model.Knob) Restoration {
	r := Restoration{Name: job.Name, Service: job.Service}
	for _, k := range knobs {
		if !job.allows(k) {
			continue
		}
		found, err := g.Read(k)
		d := model.Decision{
			Container: job.ID, Knob: k, From: found, To: only(k, job.Original),
			Rule: model.RuleRestore, Cause: model.CauseNone, Reason: job.reason,
		}
		outcome, cut := model.OutcomeApplied, d.To.Memory.Below(d.From.Memory)
		switch needs := job.needs.Or(0); {
		case err != nil:
		case cut && d.To.Memory.Or(0) < needs:
			err = &cgroupctl.OutgrownError{Needs: needs}
		case job.dryRun:
			if outcome = model.OutcomeDryRun; cut {
				err = g.CheckMemory(d.To.Memory)
			}
		default:
			// Also where nothing seems to differ: shaping that is half set up reads as
			// none, and systemd may hold another memory limit than the kernel does.
			d.To, err = write(g, d)
		}

		var outgrown *cgroupctl.OutgrownError
		switch {
		case errors.Is(err, cgroupctl.ErrGone):
			return r
		case errors.As(err, &outgrown):
			r.Problems = append(r.Problems, model.Problem{Code: model.ProblemOutgrown, Message: fmt.Sprintf(
				"needs %v, declares %v: its memory limit stays at %v; raise the declared limit", outgrown.Needs, job.Original.Memory, found.Memory)})
		case err != nil:
			r.Problems = append(r.Problems, model.Problem{Code: model.ProblemWriteFailed, Message: fmt.Sprintf("restore %s: %v", k, err)})
		case d.From != d.To:
			r.Actions = append(r.Actions, newAction(time.Now(), job.entry, d, outcome, nil))
		}
	}
	return r
}

// run restores the whole container. One that has stopped or restarted since has
// nothing to put back.
func (job restoring) run(host *cgroupctl.Host) Restoration {
	r := Restoration{Name: job.Name, Service: job.Service}
	g, err := host.Open(job.PID, job.ID)
	if err == nil {
		if d, ok := job.declared.Get(); ok {
			job.Original = rebase(host.Facts(), g, job.Original, d, changedKnobs(job.Declared, d))
		}
		r = job.putBack(g, job.knobs)
		err = errors.Join(job.putBackOOMScore(g), g.Close())
	}
	if err != nil && !errors.Is(err, cgroupctl.ErrGone) {
		r.Problems = append(r.Problems, model.Problem{Code: model.ProblemWriteFailed, Message: err.Error()})
	}
	return r
}

// putBackOOMScore leaves a container that keeps a grown limit as the OOM killer's
// first choice, since no agent will be there to see it pass its declared memory.
func (job restoring) putBackOOMScore(g *cgroupctl.Group) error {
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

// finished reports whether the run's entry can go. One that shows an update which no
// agent has seen stays, for the next agent to pin.
func (job restoring) finished(r Restoration) bool {
	remains := slices.ContainsFunc(r.Problems, func(p model.Problem) bool { return p.Code != model.ProblemDockerRecord })
	return !remains && job.declared.Or(job.Declared) == job.Declared
}
