package state

import (
	"maps"
	"slices"
	"time"

	"trimtab/model"
)

// reportLag is well over the time that an agent takes to report a `docker update` that it has seen.
const reportLag = 3 * time.Second

// Lift tells one agent to drop a pin that `docker update` made. Only agents keep such pins.
// A lift names one pin, so it spares any later update. It stays in the node's policy until
// the node no longer reports that pin, however long the node is away.
type Lift struct {
	model.UpdatePin
	Service string
}

type serviceKnob struct {
	service string
	knob    model.Knob
}

// Liftable reports whether the pin that `docker update` put on a knob can be lifted. A memory limit
// above trimtab.memory.max is valid only while it is pinned, so lifting that would unmanage the container.
func Liftable(c *model.ContainerReport, pinned model.Knob) bool {
	return pinned != model.KnobMemory || c.Labels.ValidFor(c.Declared)
}

// liftablePins lists the pins of `docker update` on a node, each as the lift that would drop it.
func (n *Node) liftablePins() (pins []Lift) {
	for c := range n.AllContainers() {
		for _, knob := range c.Pinned {
			if Liftable(c, knob) {
				pins = append(pins, Lift{model.UpdatePin{Container: c.ID, Knob: knob, Since: c.PinnedSince[knob]}, c.Service})
			}
		}
	}
	return pins
}

func (n *Node) isLifting(pin Lift) bool {
	return slices.ContainsFunc(n.Lifts, func(l Lift) bool { return l.Same(pin.UpdatePin) })
}

// madeBefore reports whether the update behind a pin came before a time on the coordinator's clock.
// Only the pin's age is taken from the agent's clock, and any delay makes the pin seem newer.
func (n *Node) madeBefore(pin Lift, t time.Time) bool {
	return n.Heard.Add(-max(n.Time.Sub(pin.Since), 0)).Before(t)
}

// LiftUpdates has agents drop the pins that `docker update` had put on some knobs of a
// service by the time that the operator asked. It returns the knobs that had such a pin.
func (s *State) LiftUpdates(asked time.Time, service string, knobs []model.Knob) (lifted []model.Knob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, knob := range knobs {
		s.liftedAt[serviceKnob{service, knob}] = asked
	}
	for name, n := range s.nodes {
		n.Lifts = slices.DeleteFunc(n.liftablePins(), func(pin Lift) bool {
			covered := pin.Service == service && slices.Contains(knobs, pin.Knob) && (pin.Since.IsZero() || n.madeBefore(pin, asked))
			if covered {
				lifted = append(lifted, pin.Knob)
			}
			return !covered && !n.isLifting(pin)
		})
		s.nodes[name] = n
	}
	return lifted
}

// remainingLifts returns the lifts that are still due after a node's next report. The caller holds mu.
func (s *State) remainingLifts(previous, next *Node) []Lift {
	now := next.Heard
	maps.DeleteFunc(s.liftedAt, func(_ serviceKnob, at time.Time) bool { return now.Sub(at) > reportLag })
	return slices.DeleteFunc(next.liftablePins(), func(pin Lift) bool {
		if pin.Since.IsZero() {
			// A pin with no time cannot be told from one that was made while its node was away.
			return !previous.isLifting(pin) || previous.Gone(now)
		}
		// An update may come just before an unpin, and be reported just after.
		asked, recent := s.liftedAt[serviceKnob{pin.Service, pin.Knob}]
		return !previous.isLifting(pin) && (!recent || !next.madeBefore(pin, asked))
	})
}
