package sizing

import (
	"time"

	"trimtab/model"
)

const (
	// firstChoiceFor keeps a container that hovers around its declared limit from changing rank on every tick.
	firstChoiceFor = 5 * time.Second
	// recordTakes is a generous bound on a `docker update`.
	recordTakes = 2 * time.Second
	// recordAfter is how long a fast rise must be over, since one starved tick can look like its end.
	recordAfter = 500 * time.Millisecond
)

// grown reports whether the memory limit in force is above the declared one.
func (c *Container) grown() bool { return c.Info.Declared.Memory.Below(c.Current.Memory) }

// FirstChoice reports whether the OOM killer should take this container before any other. That is so
// while it holds more than its declared memory: without Trimtab it would be dead, and its neighbours alive.
// Inside its declared memory it has the same claim as they do. A start can outrun the samples, so there
// the service's past decides.
func (c *Container) FirstChoice(now time.Time) bool {
	if !c.grown() {
		return false
	}
	declared := c.Info.Declared.Memory.Or(0)
	return c.heldSoon() > declared || now.Sub(c.pastDeclaredAt) < firstChoiceFor ||
		now.Sub(c.Info.Started) < firstChoiceFor && (c.peak().Unreclaimable > declared || c.killedAt() >= pageDown(declared))
}

// ToRecord returns the memory limit that Docker should have on record, so that neither a restart nor a later
// `docker update` takes growth away. It is unknown as a container starts, and while memory rises so fast that
// the update, which writes its value to the kernel too, could land after the container has passed that value.
func (c *Container) ToRecord(now time.Time) model.Optional[model.Bytes] {
	declared, limited := c.Info.Declared.Memory.Get()
	limit := max(c.Current.Memory.Or(0), declared)
	if !limited || now.Sub(c.racingAt) < recordAfter || !c.Stopped && now.Sub(c.Info.Started) < 2*recordAfter {
		return model.Optional[model.Bytes]{}
	}
	return model.Some(limit)
}

// observeGrowth notes what the latest Detail says of the declared limit and the one in force.
func (c *Container) observeGrowth(at time.Time) {
	if c.Info.Declared.Memory.Below(model.LimitOf(c.heldSoon())) {
		c.pastDeclaredAt = at
	}
	if c.Current.Memory.Below(model.LimitOf(c.detail.held + share(c.detail.growth, recordTakes.Seconds()))) {
		c.racingAt = at
	}
}
