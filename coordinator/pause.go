package coordinator

import (
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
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
	v := c.view()
	if request.Service != "" {
		target, err := v.status().Find(request.Service)
		if err != nil {
			return api.Paused{}, err
		}
		request.Service = target.Name
	}
	pause, full := request.Pause(v.now), false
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
	return api.Paused{Pause: api.Pause{Pause: pause}, Warnings: warnings}, nil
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
