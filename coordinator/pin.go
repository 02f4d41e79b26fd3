package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/advice"
)

func (c *Coordinator) pin(request api.Pin) (api.Pinned, error) {
	if request.Service == "" || len(request.Knobs()) == 0 {
		return api.Pinned{}, badRequest(`name a service and a limit, as in {"service": "web", "cpu": 0.5, "memory": 268435456}`)
	}
	if cpu, set := request.CPU.Get(); set {
		// systemd keeps no finer quota.
		request.CPU = model.Some(model.Cores(math.Round(float64(cpu)*100) / 100))
	}
	target, err := c.view().status().Find(request.Service)
	if err != nil {
		return api.Pinned{}, err
	}
	request.Service = target.Service
	given, live := time.Now(), c.liveNodes()
	if err := cmp.Or(checkLift(live, request.Service, request.Knobs()), checkPin(live, request, c.ledger)); err != nil {
		return api.Pinned{}, err
	}

	answer, full := api.Pinned{Pin: request}, false
	answer.Warnings, err = c.changeState(func(s *state) {
		earlier, known := s.Pins[request.Service]
		if full = !known && len(s.Pins) >= c.maxServices; !full {
			answer.Pin.Pin = request.Over(earlier)
			s.setPin(request.Service, answer.Pin.Pin)
		}
	})
	if err != nil {
		return api.Pinned{}, err
	}
	if full {
		return api.Pinned{}, conflict("the limit is %d pins; unpin some, or raise --max-services", c.maxServices)
	}
	// Of an operator's two ways to pin a knob, the later wins.
	c.liftUpdates(given, request.Service, request.Knobs())
	if request.Memory.Known() {
		answer.Warnings = append(answer.Warnings, c.memoryRisks(live, request.Service, advice.Freeze{At: request.Memory})...)
	}
	c.log.Info("pinned through the API", "service", request.Service, "pin", answer.Pin.String())
	return answer, nil
}

// confirmPin waits until the service's containers are at the pin, and says which are not.
func (c *Coordinator) confirmPin(ctx context.Context, answer *api.Pinned) {
	pin := answer.Pin
	differs := func(c *model.ContainerReport) bool {
		return c.Service == pin.Service && c.Managed && !atPin(c.Limits, pin.Pin)
	}
	answer.Receipt = c.awaitAgents(ctx, func(n *node) bool {
		return !slices.ContainsFunc(n.Containers, func(c model.ContainerReport) bool {
			return c.Service == pin.Service && c.Pin != pin.Pin || differs(&c) && !c.Paused && n.Mode != model.ModeDryRun
		})
	})
	for _, n := range c.liveNodes() {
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

// atPin allows for the kernel's rounding.
func atPin(limits model.Limits, pin model.Pin) bool {
	cpu, memory := limits.CPU.Or(0), limits.Memory.Or(0)
	cpuOff, memoryOff := pin.CPU.Or(cpu)-cpu, pin.Memory.Or(memory)-memory
	return max(cpuOff, -cpuOff) < 0.005 && max(memoryOff, -memoryOff) < model.MiB
}

// checkLift refuses to lift an update whose pin alone keeps the labels valid.
func checkLift(live []node, service string, knobs []model.Knob) error {
	for c := range containersOn(live) {
		if c.Service == service && slices.ContainsFunc(common(knobs, c.Pinned), func(k model.Knob) bool { return holdsLabelsValid(c, k) }) {
			return conflict("`docker update` gave %s %v, which is above its trimtab.memory.max; update it to less, or recreate it with a higher label", c.Name, c.Declared.Memory)
		}
	}
	return nil
}

func checkPin(live []node, pin api.Pin, ledger *ledger) error {
	reported, managed := false, false
	for c, n := range containersOn(live) {
		if c.Service != pin.Service {
			continue
		}
		if reported = true; !c.Managed {
			continue
		}
		managed = true
		if err := cmp.Or(pin.CheckRange(c.Labels, c.Declared, n.Host), pin.CheckCut(c.Limits.Memory, ledger.safeMemory(c))); err != nil {
			return conflict("cannot pin %s: %v", c.Name, err)
		}
	}
	if !reported {
		return conflict("cannot pin %s: the agents of its nodes have stopped reporting, so the pin cannot be checked", pin.Service)
	}
	if !managed {
		return conflict("cannot pin %s: it is not managed; `trimtab explain %[1]s` says why", pin.Service)
	}
	return nil
}

func (c *Coordinator) unpin(request api.UnpinRequest) (api.Unpinned, error) {
	knobs := request.Knobs
	if len(knobs) == 0 {
		knobs = model.Knobs()
	}
	if request.Service == "" || slices.ContainsFunc(knobs, func(k model.Knob) bool { return !slices.Contains(model.Knobs(), k) }) {
		return api.Unpinned{}, badRequest(`name a service, and perhaps some of its knobs, as in {"service": "web", "knobs": ["cpu", "memory"]}`)
	}
	// A pin can outlive its service.
	v, service := c.view(), request.Service
	if _, pinned := v.state.Pins[service]; !pinned {
		target, err := v.status().Find(service)
		if err != nil {
			return api.Unpinned{}, err
		}
		service = target.Service
	}
	if err := checkLift(c.liveNodes(), service, knobs); err != nil {
		return api.Unpinned{}, err
	}

	given := time.Now()
	var pinned []model.Knob
	warnings, err := c.changeState(func(s *state) {
		pinned = s.Pins[service].Knobs()
		s.setPin(service, s.Pins[service].Without(knobs))
	})
	if err != nil {
		return api.Unpinned{}, err
	}
	held := slices.Concat(pinned, c.liftUpdates(given, service, knobs))
	answer := api.Unpinned{Service: service, Lifted: api.List(common(knobs, held)), Warnings: warnings}
	if len(answer.Lifted) > 0 {
		c.log.Info("unpinned through the API", "service", service, "knobs", answer.Lifted)
	}
	return answer, nil
}

func (c *Coordinator) confirmUnpin(ctx context.Context, answer *api.Unpinned) {
	answer.Receipt = c.awaitAgents(ctx, func(n *node) bool {
		return !slices.ContainsFunc(n.lifts, func(l lift) bool { return l.service == answer.Service && slices.Contains(answer.Lifted, l.Knob) }) &&
			!slices.ContainsFunc(n.Containers, func(c model.ContainerReport) bool {
				return c.Service == answer.Service && len(common(c.Pin.Knobs(), answer.Lifted)) > 0
			})
	})
}

// setPin replaces the map, which views and the store read without a lock.
func (s *state) setPin(service string, pin model.Pin) {
	pins := map[string]model.Pin{}
	maps.Copy(pins, s.Pins)
	if pins[service] = pin; pin == (model.Pin{}) {
		delete(pins, service)
	}
	s.Pins = pins
}

func common(a, b []model.Knob) []model.Knob {
	return slices.DeleteFunc(model.Knobs(), func(k model.Knob) bool { return !slices.Contains(a, k) || !slices.Contains(b, k) })
}
