package control

import (
	"context"
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

const (
	maxPauses = 2000
	// maxPauseTime keeps the end of a pause well inside what time.Duration holds.
	maxPauseTime = 10 * 365 * 24 * time.Hour
)

// Pause stops agents from changing the limits of a service or container, or of all.
func (c *Commands) Pause(request api.PauseRequest) (api.Paused, error) {
	if request.Seconds < 0 || request.Seconds > maxPauseTime.Seconds() {
		return api.Paused{}, api.BadRequest("a pause lasts from 0 seconds, which is until it is resumed, to ten years")
	}
	var err error
	if request.Service, err = c.pauseName(request.Service); err != nil {
		return api.Paused{}, err
	}
	pause, full := request.Pause(time.Now()), false
	warnings, err := c.changePauses(func(pauses model.Pauses) model.Pauses {
		with := pauses.With(pause)
		// A pause of everything is never refused.
		if full = len(with) > maxPauses && pause.Service != ""; full {
			return pauses
		}
		return with
	})
	if err != nil {
		return api.Paused{}, err
	}
	if full {
		return api.Paused{}, api.Conflict("the limit is %d pauses; resume some, or pause everything at once", maxPauses)
	}
	c.Log.Info("paused through the API", "service", pause.Service, "restore", pause.Restore, "seconds", request.Seconds)
	warnings = append(warnings, c.memoryRisks(c.State.LiveNodes(), pause.Service, advice.Freeze{Restore: pause.Restore})...)
	return api.Paused{Pause: api.Pause{Pause: pause}, Warnings: warnings}, nil
}

// PauseRisks returns the warnings that a pause would bring, on one node or on all, and pauses nothing.
func (c *Commands) PauseRisks(name, node string, restore bool) (api.PauseRisks, error) {
	name, err := c.pauseName(name)
	if err != nil {
		return api.PauseRisks{}, err
	}
	nodes := slices.DeleteFunc(c.State.LiveNodes(), func(n state.Node) bool { return node != "" && n.Node != node })
	return api.PauseRisks{Warnings: api.List(c.memoryRisks(nodes, name, advice.Freeze{Restore: restore}))}, nil
}

// pauseName returns the name that a pause of a service or container is kept under.
func (c *Commands) pauseName(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	target, err := c.Views.Find(name)
	return target.Name, err
}

// ConfirmPause waits for the nodes that run what was paused, and adds what they could not put back.
func (c *Commands) ConfirmPause(ctx context.Context, answer *api.Paused) {
	pause := answer.Pause
	covered := func(c *model.ContainerReport) bool { return covers(pause.Service, c) }
	answer.Receipt = c.awaitAgents(ctx, func(n *state.Node) bool {
		concerned := pause.Service == "" || slices.ContainsFunc(slices.Collect(n.AllContainers()), covered)
		return !concerned || applies(n, pause) || len(model.Pauses{pause.Pause}.Active(time.Now())) == 0
	})
	if !answer.Applied && len(answer.Unconfirmed) == 0 {
		answer.Warnings = append(answer.Warnings, "no agent has reported yet")
	}
	if !pause.Restore {
		return
	}
	for container, n := range state.ContainersOn(c.State.LiveNodes()) {
		if covered(container) && applies(n, pause) {
			answer.Warnings = append(answer.Warnings, api.NotRestored(container.Name, container.Problems)...)
		}
	}
}

// ConfirmResume waits until no node has the lifted pauses in force.
func (c *Commands) ConfirmResume(ctx context.Context, answer *api.Resumed) {
	answer.Receipt = c.awaitAgents(ctx, func(n *state.Node) bool {
		return !slices.ContainsFunc(answer.Lifted, func(p api.Pause) bool { return applies(n, p) })
	})
}

// applies reports whether a node's agent has a pause in force.
func applies(n *state.Node, pause api.Pause) bool {
	return slices.ContainsFunc(n.AppliedPauses, func(p model.Pause) bool { return pause.Same(api.Pause{Pause: p}) })
}

// Resume lifts the pauses of a service or container, or all, and lists the pauses that still cover it.
func (c *Commands) Resume(request api.ResumeRequest) (api.Resumed, error) {
	status := c.Views.Status()
	names := status.PauseNames(request.Service)
	answer := api.Resumed{Lifted: []api.Pause{}}
	warnings, err := c.changePauses(func(pauses model.Pauses) model.Pauses {
		return slices.DeleteFunc(pauses, func(p model.Pause) bool {
			lift := request.Service == "" || slices.Contains(names, p.Service)
			if lift {
				answer.Lifted = append(answer.Lifted, api.Pause{Pause: p})
			}
			return lift
		})
	})
	if err != nil {
		return api.Resumed{}, err
	}
	answer.Warnings, answer.Remaining = warnings, c.Views.Status().Holding(request.Service)
	if len(answer.Lifted) > 0 {
		c.Log.Info("resumed through the API", "service", request.Service)
	} else if request.Service != "" && len(answer.Remaining) == 0 {
		if _, err := status.Find(request.Service); err != nil {
			return api.Resumed{}, err
		}
	}
	return answer, nil
}

// changePauses hands change a copy of the pauses in force.
func (c *Commands) changePauses(change func(model.Pauses) model.Pauses) (warnings []string, err error) {
	return c.Committer.Commit(func(s *state.Durable) { s.Pauses = change(s.Pauses.Active(time.Now())) })
}
