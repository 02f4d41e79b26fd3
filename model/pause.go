package model

import (
	"slices"
	"time"
)

// Pause stops Trimtab from changing one service's limits, or every service's if Service is empty.
type Pause struct {
	// Service is a full service name, a short one or a container's name.
	Service string `json:"service"`
	// Restore puts the original limits back instead of freezing the present ones.
	Restore bool      `json:"restore"`
	Since   time.Time `json:"since"`
	// Until is unknown for a pause that lasts until it is resumed.
	Until Optional[time.Time] `json:"until"`
	// Pending is set, in a report only, on a local pause whose limits are not all back yet.
	Pending bool `json:"pending,omitzero"`
}

// Pauses holds at most one pause per service name. Its methods leave the
// receiver as it is.
type Pauses []Pause

// With adds p in place of any pause of the same service.
func (ps Pauses) With(p Pause) Pauses {
	return append(ps.without(func(q Pause) bool { return q.Service == p.Service }), p)
}

// Resume drops a service's pause, or every pause if service is empty.
func (ps Pauses) Resume(service string) Pauses {
	return ps.without(func(p Pause) bool { return service == "" || p.Service == service })
}

// Active drops the pauses that have run out.
func (ps Pauses) Active(now time.Time) Pauses {
	return ps.without(func(p Pause) bool { return p.over(now) })
}

// Covering returns the pause in force on a container that goes by these names.
// One that restores wins over one that freezes.
func (ps Pauses) Covering(now time.Time, names ...string) (pause Pause, paused bool) {
	for _, p := range ps {
		if !p.over(now) && (p.Service == "" || slices.Contains(names, p.Service)) && !pause.Restore {
			pause, paused = p, true
		}
	}
	return pause, paused
}

func (p Pause) over(now time.Time) bool {
	until, ends := p.Until.Get()
	return ends && !now.Before(until)
}

func (ps Pauses) without(drop func(Pause) bool) Pauses {
	return slices.DeleteFunc(slices.Clone(ps), drop)
}
