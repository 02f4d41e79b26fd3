package memory

import (
	"time"

	"trimtab/model"
)

const (
	// firstChoiceFor keeps a container that hovers around its declared limit from changing rank on every tick.
	firstChoiceFor = 5 * time.Second
	// recordTakes bounds a `docker update` on an overloaded host. It usually takes 50 ms.
	recordTakes = 10 * time.Second
	// recordAfter is how long a rise must have been over, since a few ticks without CPU can look like its end.
	recordAfter = time.Second
)

// grown reports whether the memory limit in force is above the declared one.
func (c *Container) grown() bool { return c.Info.Declared.Memory.Below(c.Current.Memory) }

// FirstChoice reports whether the OOM killer should take this container before any other. That is so while it holds more than its
// declared memory: without Trimtab it would be dead, and its neighbours alive. In its first 5 s memory can rise faster than it is
// sampled, so its service's past peaks decide.
func (c *Container) FirstChoice(now time.Time) bool {
	if !c.grown() {
		return false
	}
	declared := c.Info.Declared.Memory.Or(0)
	return c.heldSoon() > declared || now.Sub(c.pastDeclaredAt) < firstChoiceFor ||
		now.Sub(c.Info.Started) < firstChoiceFor && (c.peak().Unreclaimable > declared || c.killedAt() >= pageDown(declared))
}

// ToRecord returns the memory limit that Docker should have on record, so that neither a restart nor a later
// `docker update` takes growth away. The update writes its value to the kernel too, and would kill a container
// that had passed that value by then. So the limit is unknown while memory rises, unless it can rise no further.
func (c *Container) ToRecord(now time.Time) model.Optional[model.Bytes] {
	declared, limited := c.Info.Declared.Memory.Get()
	limit := max(c.Current.Memory.Or(0), declared)
	r, _ := c.memoryRange()
	rising := !c.Stopped && (now.Sub(c.rise.at) < recordAfter || now.Sub(c.Info.Started) < recordAfter)
	if !limited || rising && limit < pageDown(r.Max) {
		return model.Optional[model.Bytes]{}
	}
	return model.Some(limit)
}

// rise follows the most memory that a container has held under its present limit.
// A heap that fills and empties again makes no new highs, so it does not count as rising.
type rise struct {
	high   model.Bytes
	highAt time.Time
	// at is when the limit was last raised, or the highs last came fast enough to reach it during an update.
	at time.Time
}

// observeGrowth notes whether the latest Detail is past the declared limit, and whether memory is still rising.
func (c *Container) observeGrowth(at time.Time) {
	if c.Info.Declared.Memory.Below(model.LimitOf(c.heldSoon())) {
		c.pastDeclaredAt = at
	}
	held, r := c.detail.held, &c.rise
	if held <= r.high {
		return
	}
	if c.Current.Memory.Below(model.LimitOf(held + perSecond(held-r.high, at.Sub(r.highAt)).Times(recordTakes.Seconds()))) {
		r.at = at
	}
	r.high, r.highAt = held, at
}

func (c *Container) noteMemoryLimit(now time.Time, d model.Decision) {
	c.rise.high, c.rise.highAt = c.detail.held, now
	if d.From.Memory.Below(d.To.Memory) {
		c.rise.at = now
	}
}
