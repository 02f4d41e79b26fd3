package sizing

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/daily"
	"trimtab/model/internal/margin"
)

// outgrownStep keeps a peak that creeps from being news each second.
const outgrownStep = 1.1

// NoteOutgrown returns what is known of a service's outgrown memory after one more
// of its containers. Like an agent's own peaks, that is forgotten after a week.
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

// NoteKills returns what is known of a service's outgrown memory after one host's count of its
// OOM kills. A kill below the declared limit happened under an earlier spec, and says nothing of this one.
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
