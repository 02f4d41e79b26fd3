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
		now.Sub(c.Info.Started) < firstChoiceFor && (c.peak().Unreclaimable > declared || c.killedAt(now) >= pageDown(declared))
}

// ToRecord returns the memory limit that Docker should have on record, so that neither a restart nor a later
// `docker update` takes growth away. It is unknown while memory rises so fast that the update, which writes
// its value to the kernel too, could land after the container has passed that value.
func (c *Container) ToRecord() model.Optional[model.Bytes] {
	declared, limited := c.Info.Declared.Memory.Get()
	limit := max(c.Current.Memory.Or(0), declared)
	if !limited || c.detail.held+share(c.detail.growth, recordTakes.Seconds()) > limit {
		return model.Optional[model.Bytes]{}
	}
	return model.Some(limit)
}
