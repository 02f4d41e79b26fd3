package memory

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/daily"
	"trimtab/model/internal/margin"
)

// outgrownStep is how much a peak must rise to be recorded, so that a creeping one does not change the policy every second.
const outgrownStep = 1.1

// NoteOutgrown returns a service's Outgrown record, updated from one container's report. A coordinator keeps the record for a week,
// as an agent does its own peaks.
func NoteOutgrown(now time.Time, known model.Outgrown, c *model.ContainerReport) model.Outgrown {
	declared, limited := c.Declared.Memory.Get()
	held := c.Usage.Or(model.Usage{}).Unreclaimable
	switch {
	case !c.Managed || !limited || len(c.Pinned) > 0 || held <= declared.Times(margin.GrowAbove):
	case known.Declared != c.Declared.Memory:
		return model.Outgrown{Declared: c.Declared.Memory, Held: held, At: now}
	case held > known.Held.Times(outgrownStep):
		known.Held, known.At = held, now
	case held.Times(outgrownStep) >= known.Held && now.Sub(known.At) > day:
		known.At = now
	}
	return known
}

// NoteKills returns a service's Outgrown record, updated from one host's OOM kills. It ignores a kill below the declared limit,
// which happened under an earlier spec.
func NoteKills(now time.Time, known model.Outgrown, declared model.Limit[model.Bytes], kills model.OOMKills) model.Outgrown {
	limit, own := kills.Limit.Get()
	switch {
	case !own || !declared.Limited() || limit < pageDown(declared.Or(0)) || Lapsed(now, model.Outgrown{At: kills.Last}):
	case known.Declared != declared:
		return model.Outgrown{Declared: declared, Killed: limit, At: now}
	case limit > known.Killed:
		known.Killed, known.At = limit, now
	}
	return known
}

// Lapsed reports whether o is too old to size by.
func Lapsed(now time.Time, o model.Outgrown) bool { return now.Sub(o.At) > (peakDays-1)*day }

// peak is the service's highest use of the week, on this host or another.
func (c *Container) peak() daily.Peak {
	peak := c.Peaks.week()
	if o := c.Policy.Outgrown; o.Declared == c.Info.Declared.Memory {
		peak.Raise(o.Held, o.Held)
	}
	return peak
}

// killedAt is the highest limit of the week that has killed a process of the service, on this host or another.
func (c *Container) killedAt() model.Bytes {
	if o := c.Policy.Outgrown; o.Declared == c.Info.Declared.Memory {
		return max(c.Killed, o.Killed)
	}
	return c.Killed
}

// afterKill is the limit to try after a kill. A kill shows only that the need is
// higher, and each guess that is too low costs another, so the limit doubles.
func afterKill(limit model.Bytes) model.Bytes { return (2 * limit).CeilMiB() }

// ToDeclare returns the memory limit that the container's service should declare, given the limit that killed.
func (c *Container) ToDeclare(killedAt model.Bytes) model.Bytes {
	return margin.GrownLimit(max(killedAt, c.peak().Unreclaimable))
}
