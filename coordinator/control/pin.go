package control

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

// Pin fixes a service's CPU quota, memory limit or both.
func (c *Commands) Pin(request api.Pin) (api.Pinned, error) {
	if request.Service == "" || len(request.Knobs()) == 0 {
		return api.Pinned{}, api.BadRequest(`name a service and a limit, as in {"service": "web", "cpu": 0.5, "memory": 268435456}`)
	}
	if cpu, set := request.CPU.Get(); set {
		// systemd keeps no finer quota.
		request.CPU = model.Some(model.Cores(math.Round(float64(cpu)*100) / 100))
	}
	target, err := c.Views.Find(request.Service)
	if err != nil {
		return api.Pinned{}, err
	}
	request.Service = target.Service
	asked, live := time.Now(), c.State.LiveNodes()
	if err := cmp.Or(checkLift(live, request.Service, request.Knobs()), checkPin(live, request, c.Usage)); err != nil {
		return api.Pinned{}, err
	}

	answer, full := api.Pinned{Pin: request}, false
	answer.Warnings, err = c.Committer.Commit(func(s *state.Durable) {
		earlier, known := s.Pins[request.Service]
		if full = !known && len(s.Pins) >= c.MaxServices; !full {
			answer.Pin.Pin = request.Over(earlier)
			s.SetPin(request.Service, answer.Pin.Pin)
		}
	})
	if err != nil {
		return api.Pinned{}, err
	}
	if full {
		return api.Pinned{}, api.Conflict("the limit is %d pins; unpin some, or raise --max-services", c.MaxServices)
	}
	// A knob can be pinned here or by `docker update`, and the later of the two wins.
	c.State.LiftUpdates(asked, request.Service, request.Knobs())
	if request.Memory.Known() {
		answer.Warnings = append(answer.Warnings, c.memoryRisks(live, request.Service, advice.Freeze{At: request.Memory})...)
	}
	c.Log.Info("pinned through the API", "service", request.Service, "pin", answer.Pin.String())
	return answer, nil
}

// ConfirmPin waits until the service's containers are at the pin, and says which are not.
func (c *Commands) ConfirmPin(ctx context.Context, answer *api.Pinned) {
	pin := answer.Pin
	differs := func(c *model.ContainerReport) bool {
		return c.Service == pin.Service && c.Managed && !atPin(c.Limits, pin.Pin)
	}
	answer.Receipt = c.awaitAgents(ctx, func(n *state.Node) bool {
		return !slices.ContainsFunc(n.Containers, func(c model.ContainerReport) bool {
			return c.Service == pin.Service && c.Pin != pin.Pin || differs(&c) && !c.Paused && n.Mode != model.ModeDryRun
		})
	})
	for _, n := range c.State.LiveNodes() {
		for i := range n.Containers {
			container, why := &n.Containers[i], "; `trimtab explain "+pin.Service+"` says why"
			switch {
			case !differs(container) || container.Pin != pin.Pin:
				continue
			case container.Paused:
				why = ", since it is paused"
			case n.Mode == model.ModeDryRun:
				why = ", since this is a dry run"
			}
			answer.Applied = false
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("%s still has cpu %v and memory %v%s", container.Name, container.Limits.CPU, container.Limits.Memory, why))
		}
	}
}

// atPin reports whether limits equal a pin, allowing for the kernel's rounding.
func atPin(limits model.Limits, pin model.Pin) bool {
	cpu, memory := limits.CPU.Or(0), limits.Memory.Or(0)
	cpuOff, memoryOff := pin.CPU.Or(cpu)-cpu, pin.Memory.Or(memory)-memory
	return max(cpuOff, -cpuOff) < 0.005 && max(memoryOff, -memoryOff) < model.MiB
}

// checkLift refuses a change that would lift a pin of `docker update` that cannot be lifted.
func checkLift(live []state.Node, service string, knobs []model.Knob) error {
	for c := range state.ContainersOn(live) {
		if c.Service == service && slices.ContainsFunc(common(knobs, c.Pinned), func(k model.Knob) bool { return !state.Liftable(c, k) }) {
			return api.Conflict("`docker update` gave %s %v, which is above its trimtab.memory.max; update it to less, or recreate it with a higher label", c.Name, c.Declared.Memory)
		}
	}
	return nil
}

// checkPin refuses a pin that is outside a container's range, or that could get it OOM-killed.
func checkPin(live []state.Node, pin api.Pin, usage *learn.Usage) error {
	reported, managed := false, false
	for c, n := range state.ContainersOn(live) {
		if c.Service != pin.Service {
			continue
		}
		if reported = true; !c.Managed {
			continue
		}
		managed = true
		if err := cmp.Or(pin.CheckRange(c.Labels, c.Declared, n.Host), pin.CheckCut(c.Limits.Memory, usage.SafeMemory(c))); err != nil {
			return api.Conflict("cannot pin %s: %v", c.Name, err)
		}
	}
	if !reported {
		return api.Conflict("cannot pin %s: the agents of its nodes have stopped reporting, so the pin cannot be checked", pin.Service)
	}
	if !managed {
		return api.Conflict("cannot pin %s: it is not managed; `trimtab explain %[1]s` says why", pin.Service)
	}
	return nil
}

// Unpin lifts a service's pins, those of Pin, of `docker update` and of `docker service scale`.
func (c *Commands) Unpin(request api.UnpinRequest) (api.Unpinned, error) {
	all, knobs := append(model.Knobs(), api.KnobReplicas), request.Knobs
	if len(knobs) == 0 {
		knobs = all
	}
	if request.Service == "" || slices.ContainsFunc(knobs, func(k model.Knob) bool { return !slices.Contains(all, k) }) {
		return api.Unpinned{}, api.BadRequest(`name a service, and perhaps some of its knobs, as in {"service": "web", "knobs": ["cpu", "memory"]}`)
	}
	// A pin can outlive its service.
	service := request.Service
	scaled := slices.ContainsFunc(c.Scaling.Replicas(), func(r api.Replicas) bool { return r.Service == service })
	if _, pinned := c.State.Durable().Pins[service]; !pinned && !scaled {
		target, err := c.Views.Find(service)
		if err != nil {
			return api.Unpinned{}, err
		}
		service = target.Service
	}
	if err := checkLift(c.State.LiveNodes(), service, knobs); err != nil {
		return api.Unpinned{}, err
	}

	asked := time.Now()
	var pinned []model.Knob
	warnings, err := c.Committer.Commit(func(s *state.Durable) {
		pinned = s.Pins[service].Knobs()
		s.SetPin(service, s.Pins[service].Without(knobs))
	})
	if err != nil {
		return api.Unpinned{}, err
	}
	held := slices.Concat(pinned, c.State.LiftUpdates(asked, service, knobs))
	answer := api.Unpinned{Service: service, Lifted: api.List(common(knobs, held)), Warnings: warnings}
	if slices.Contains(knobs, api.KnobReplicas) {
		if pinned, err := c.Scaling.UnpinReplicas(service); err != nil {
			return api.Unpinned{}, err
		} else if pinned {
			answer.Lifted = append(answer.Lifted, api.KnobReplicas)
		}
	}
	if len(answer.Lifted) > 0 {
		c.Log.Info("unpinned through the API", "service", service, "knobs", answer.Lifted)
	}
	return answer, nil
}

// ConfirmUnpin waits until no node reports the lifted pins.
func (c *Commands) ConfirmUnpin(ctx context.Context, answer *api.Unpinned) {
	answer.Receipt = c.awaitAgents(ctx, func(n *state.Node) bool {
		return !slices.ContainsFunc(n.Lifts, func(l state.Lift) bool { return l.Service == answer.Service && slices.Contains(answer.Lifted, l.Knob) }) &&
			!slices.ContainsFunc(n.Containers, func(c model.ContainerReport) bool {
				return c.Service == answer.Service && len(common(c.Pin.Knobs(), answer.Lifted)) > 0
			})
	})
}

// common returns the knobs that are in both lists, in their usual order.
func common(a, b []model.Knob) []model.Knob {
	return slices.DeleteFunc(model.Knobs(), func(k model.Knob) bool { return !slices.Contains(a, k) || !slices.Contains(b, k) })
}
