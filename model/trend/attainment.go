package trend

import (
	"trimtab/model"
	"trimtab/model/slo"
)

// Verdict is how a service stands against its own SLO at one time.
type Verdict uint8

// The verdicts.
const (
	NoSLO Verdict = iota
	Met
	Missed
	// Unmeasured is for a service that is idle, cannot be timed, or has too few requests to tell.
	Unmeasured
)

// Judge returns the verdict on a running service. Failing requests are a miss, however quickly they fail.
func Judge(objective model.Optional[model.SLO], m slo.Measurement) Verdict {
	target, set := objective.Get()
	observed, known := m.Observed.Get()
	switch {
	case !set:
		return NoSLO
	case m.Misses(target) || m.Failing():
		return Missed
	case known && observed <= target.Target:
		return Met
	default:
		return Unmeasured
	}
}

// tally counts samples by their verdict.
type tally struct{ met, missed, unmeasured uint32 }

func (t tally) plus(other tally) tally {
	return tally{t.met + other.met, t.missed + other.missed, t.unmeasured + other.unmeasured}
}

func (v Verdict) tally() tally {
	return [...]tally{NoSLO: {}, Met: {met: 1}, Missed: {missed: 1}, Unmeasured: {unmeasured: 1}}[v]
}

// Attainment is how long a service met its SLO, whichever SLO it had at the time.
type Attainment struct {
	// Share is the time met, as a share of the time met or missed. It is unknown if nothing was measured.
	Share             model.Optional[float64] `json:"share"`
	MetSeconds        float64                 `json:"met_seconds"`
	MissedSeconds     float64                 `json:"missed_seconds"`
	UnmeasuredSeconds float64                 `json:"unmeasured_seconds"`
}

func (t tally) attainment() Attainment {
	seconds := func(samples uint32) float64 { return float64(samples) * Every.Seconds() }
	a := Attainment{MetSeconds: seconds(t.met), MissedSeconds: seconds(t.missed), UnmeasuredSeconds: seconds(t.unmeasured)}
	if measured := a.MetSeconds + a.MissedSeconds; measured > 0 {
		a.Share = model.Some(a.MetSeconds / measured)
	}
	return a
}
