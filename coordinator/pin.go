package coordinator

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"trimtab/internal/api"
	"trimtab/model"
)

func (c *Coordinator) pin(request api.Pin) (api.Pinned, error) {
	if request.Service == "" || len(request.Knobs()) == 0 {
		return api.Pinned{}, badRequest(`name a service and a limit, as in {"service": "web", "cpu": 0.5, "memory": 268435456}`)
	}
	if cpu, set := request.CPU.Get(); set {
		// systemd keeps no finer quota.
		request.CPU = model.Some(model.Cores(math.Round(float64(cpu)*100) / 100))
	}
	v := c.view()
	target, err := v.status().Find(request.Service)
	if err != nil {
		return api.Pinned{}, err
	}
	request.Service = target.Service
	if err := cmp.Or(v.checkLift(request.Service, request.Knobs()), v.checkPin(request, c.ledger)); err != nil {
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
	c.lift(request.Service, request.Knobs())
	c.log.Info("pinned through the API", "service", request.Service, "pin", answer.Pin.String())
	return answer, nil
}

// containersOf yields a service's containers, each with its host.
func containersOf(service string, nodes iter.Seq[node]) iter.Seq2[*model.ContainerReport, model.Host] {
	return func(yield func(*model.ContainerReport, model.Host) bool) {
		for n := range nodes {
			for i := range n.Containers {
				if c := &n.Containers[i]; c.Service == service && !yield(c, n.Host) {
					return
				}
			}
		}
	}
}

// checkLift refuses to lift an update whose pin alone keeps the labels valid.
func (v view) checkLift(service string, knobs []model.Knob) error {
	for c := range containersOf(service, slices.Values(v.nodes)) {
		if slices.Contains(common(knobs, c.Pinned), model.KnobMemory) && !c.Labels.Admit(c.Declared) {
			return conflict("`docker update` gave %s %v, which is above its trimtab.memory.max; update it to less, or recreate it with a higher label", c.Name, c.Declared.Memory)
		}
	}
	return nil
}

func (v view) checkPin(pin api.Pin, ledger *ledger) error {
	managed := false
	for c, host := range containersOf(pin.Service, slices.Values(v.nodes)) {
		if !c.Managed {
			continue
		}
		managed = true
		if err := cmp.Or(pin.CheckRange(c.Labels, c.Declared, host), pin.CheckCut(c.Limits.Memory, ledger.safeMemory(c))); err != nil {
			return conflict("cannot pin %s: %v", c.Name, err)
		}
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
	if err := v.checkLift(service, knobs); err != nil {
		return api.Unpinned{}, err
	}

	var pinned []model.Knob
	warnings, err := c.changeState(func(s *state) {
		pinned = s.Pins[service].Knobs()
		s.setPin(service, s.Pins[service].Without(knobs))
	})
	if err != nil {
		return api.Unpinned{}, err
	}
	held := slices.Concat(pinned, c.lift(service, knobs))
	answer := api.Unpinned{Service: service, Lifted: api.List(common(knobs, held)), Warnings: warnings}
	if len(answer.Lifted) > 0 {
		c.log.Info("unpinned through the API", "service", service, "knobs", answer.Lifted)
	}
	return answer, nil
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

// updated lists the knobs that `docker update` holds on a service's containers.
func (c *Coordinator) updated(service string) (knobs []model.Knob) {
	for container := range containersOf(service, maps.Values(c.nodes)) {
		knobs = append(knobs, container.Pinned...)
	}
	return knobs
}

// lift is liftUpdates under the lock. It returns all the knobs that updates held.
func (c *Coordinator) lift(service string, knobs []model.Knob) []model.Knob {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.liftUpdates(service, knobs)
	return c.updated(service)
}

// liftUpdates asks agents to drop pins that `docker update` made, which only they
// keep. The order ends as soon as none is reported, so that it spares later updates.
func (c *Coordinator) liftUpdates(service string, knobs []model.Knob) {
	if c.lifting[service] = common(slices.Concat(c.lifting[service], knobs), c.updated(service)); len(c.lifting[service]) == 0 {
		delete(c.lifting, service)
	}
}

func common(a, b []model.Knob) []model.Knob {
	return slices.DeleteFunc(model.Knobs(), func(k model.Knob) bool { return !slices.Contains(a, k) || !slices.Contains(b, k) })
}
