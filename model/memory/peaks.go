package memory

import (
	"time"

	"trimtab/model"
	"trimtab/model/internal/daily"
	"trimtab/model/internal/stats"
)

const (
	day = 24 * time.Hour
	// peakDays keeps today and the seven whole days before it.
	peakDays = 8
)

// Peaks is the most memory that any container of a service has used, day by
// day. It is stored as JSON, so that a restart or a redeploy forgets nothing.
type Peaks struct {
	// Watched is the time covered by samples. Time without an agent is not.
	Watched time.Duration `json:"watched"`
	Last    time.Time     `json:"last"`
	Days    []daily.Peak  `json:"days"`
}

func (p *Peaks) observe(at time.Time, d model.Detail) {
	p.Watched += stats.Covered(p.Last, at, 2*idleDetailEvery)
	p.Last = at
	daily.Today(&p.Days, at, peakDays).Raise(d.WorkingSet, d.Unreclaimable)
}

// week returns the highest of the days that are kept.
func (p *Peaks) week() daily.Peak {
	if p == nil {
		return daily.Peak{}
	}
	return daily.Highest(p.Days)
}
