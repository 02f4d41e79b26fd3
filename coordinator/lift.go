package coordinator

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// reportLag is well over the time in which an agent reports an update that it has seen.
const reportLag = 3 * time.Second

// lift is an order to one agent, to drop a pin that `docker update` made. Only agents keep such
// pins. The order names one pin, so it spares any later update, and it stands until that pin is
// no longer reported, however long its node is away.
type lift struct {
	model.UpdatePin
	service string
}

type serviceKnob struct {
	service string
	knob    model.Knob
}

// updatePins lists the pins of `docker update` on a node. It leaves out a pin that alone
// keeps its container's labels valid, since lifting that would unmanage the container.
func (n *node) updatePins() (pins []lift) {
	for c := range n.everyContainer() {
		for _, knob := range c.Pinned {
			if !holdsLabelsValid(c, knob) {
				pins = append(pins, lift{model.UpdatePin{Container: c.ID, Knob: knob, Since: c.PinnedSince[knob]}, c.Service})
			}
		}
	}
	return pins
}

func holdsLabelsValid(c *model.ContainerReport, pinned model.Knob) bool {
	return pinned == model.KnobMemory && !c.Labels.Admit(c.Declared)
}

func (n *node) isLifting(pin lift) bool {
	return slices.ContainsFunc(n.lifts, func(l lift) bool { return l.Same(pin.UpdatePin) })
}

// madeBefore reports whether the update behind a pin came before a time on the coordinator's clock.
// Only the pin's age is taken from the agent's clock, and any delay makes the pin seem newer.
func (n *node) madeBefore(pin lift, t time.Time) bool {
	return n.heard.Add(-max(n.Time.Sub(pin.Since), 0)).Before(t)
}

// liftUpdates orders the pins lifted that `docker update` had put on some knobs of a service
// when the order was given. It returns their knobs.
func (c *Coordinator) liftUpdates(given time.Time, service string, knobs []model.Knob) (held []model.Knob) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, knob := range knobs {
		c.liftedAt[serviceKnob{service, knob}] = given
	}
	for name, n := range c.nodes {
		n.lifts = slices.DeleteFunc(n.updatePins(), func(pin lift) bool {
			ordered := pin.service == service && slices.Contains(knobs, pin.Knob) && (pin.Since.IsZero() || n.madeBefore(pin, given))
			if ordered {
				held = append(held, pin.Knob)
			}
			return !ordered && !n.isLifting(pin)
		})
		c.nodes[name] = n
	}
	return held
}

// remainingLifts returns the orders that stand after a node's next report. Its caller holds mu.
func (c *Coordinator) remainingLifts(previous, next *node) []lift {
	now := next.heard
	maps.DeleteFunc(c.liftedAt, func(_ serviceKnob, at time.Time) bool { return now.Sub(at) > reportLag })
	return slices.DeleteFunc(next.updatePins(), func(pin lift) bool {
		if pin.Since.IsZero() {
			// Such a pin cannot be told from one that was made while its node was away.
			return !previous.isLifting(pin) || previous.gone(now)
		}
		// An update may come just before an order, and be reported just after.
		given, ordered := c.liftedAt[serviceKnob{pin.service, pin.Knob}]
		return !previous.isLifting(pin) && (!ordered || !next.madeBefore(pin, given))
	})
}

// addLifts puts a node's orders in its policy. Agents of earlier releases read only Unpin.
func (c *Coordinator) addLifts(policy *model.Policy, node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.nodes[node].lifts {
		p, listed := policy.Services[l.service]
		if !listed {
			p = c.catalog.services[l.service]
		}
		p.Lift, p.Unpin = append(p.Lift, l.UpdatePin), common(model.Knobs(), append(p.Unpin, l.Knob))
		policy.Services[l.service] = p
	}
}
