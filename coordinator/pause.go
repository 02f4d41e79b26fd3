package coordinator

import (
	"context"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

const (
	maxPauses = 2000
	// maxPauseTime keeps the end of a pause well inside what time.Duration holds.
	maxPauseTime = 10 * 365 * 24 * time.Hour
)

func (c *Coordinator) pause(request api.PauseRequest) (api.Paused, error) {
	if request.Seconds < 0 || request.Seconds > maxPauseTime.Seconds() {
		return api.Paused{}, badRequest("a pause lasts from 0 seconds, which is until it is resumed, to ten years")
	}
	var err error
	if request.Service, err = c.pauseName(request.Service); err != nil {
		return api.Paused{}, err
	}
	pause, full := request.Pause(time.Now()), false
	warnings, err := c.changePauses(func(pauses model.Pauses) model.Pauses {
		with := pauses.With(pause)
		// The brake on everything is never refused.
		if full = len(with) > maxPauses && pause.Service != ""; full {
			return pauses
		}
		return with
	})
	if err != nil {
		return api.Paused{}, err
	}
	if full {
		return api.Paused{}, conflict("the limit is %d pauses; resume some, or pause everything at once", maxPauses)
	}
	c.log.Info("paused through the API", "service", pause.Service, "restore", pause.Restore, "seconds", request.Seconds)
	warnings = append(warnings, c.memoryRisks(c.liveNodes(), pause.Service, advice.Freeze{Restore: pause.Restore})...)
	return api.Paused{Pause: api.Pause{Pause: pause}, Warnings: warnings}, nil
}

// pauseName returns the name that a pause of a service or container is kept under.
func (c *Coordinator) pauseName(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	target, err := c.view().status().Find(name)
	return target.Name, err
}

// confirmPause waits for the nodes that run what was paused, and adds what they could not put back.
func (c *Coordinator) confirmPause(ctx context.Context, answer *api.Paused) {
	pause := answer.Pause
	covered := func(c *model.ContainerReport) bool { return goesBy(c, pause.Service) }
	answer.Receipt = c.awaitAgents(ctx, func(n *node) bool {
		concerned := pause.Service == "" || slices.ContainsFunc(slices.Collect(n.everyContainer()), covered)
		return !concerned || n.obeys(pause) || len(model.Pauses{pause.Pause}.Active(time.Now())) == 0
	})
	if !answer.Applied && len(answer.Unconfirmed) == 0 {
		answer.Warnings = append(answer.Warnings, "no agent has reported yet")
	}
	if !pause.Restore {
		return
	}
	for container, n := range containersOn(c.liveNodes()) {
		if covered(container) && n.obeys(pause) {
			answer.Warnings = append(answer.Warnings, api.NotRestored(container.Name, container.Problems)...)
		}
	}
}

func (c *Coordinator) confirmResume(ctx context.Context, answer *api.Resumed) {
	answer.Receipt = c.awaitAgents(ctx, func(n *node) bool { return !slices.ContainsFunc(answer.Lifted, n.obeys) })
}

func (n *node) obeys(pause api.Pause) bool {
	return slices.ContainsFunc(n.AppliedPauses, func(p model.Pause) bool { return pause.Same(api.Pause{Pause: p}) })
}

func (c *Coordinator) resume(request api.ResumeRequest) (api.Resumed, error) {
	status := c.view().status()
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
	answer.Warnings, answer.Remaining = warnings, c.view().status().Holding(request.Service)
	if len(answer.Lifted) > 0 {
		c.log.Info("resumed through the API", "service", request.Service)
	} else if request.Service != "" && len(answer.Remaining) == 0 {
		if _, err := status.Find(request.Service); err != nil {
			return api.Resumed{}, err
		}
	}
	return answer, nil
}

// changePauses hands change a copy of the pauses in force.
func (c *Coordinator) changePauses(change func(model.Pauses) model.Pauses) (warnings []string, err error) {
	return c.changeState(func(s *state) { s.Pauses = change(s.Pauses.Active(time.Now())) })
}
