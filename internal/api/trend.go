package api

import (
	"time"

	"trimtab/model"
	"trimtab/model/trend"
)

// The routes of a Trend and of Attainments. Both take a range, as since or as from and to.
const (
	PathTrend      = "/api/v1/trend"
	PathAttainment = "/api/v1/attainment"
)

// Trend is one service over time, or with no Service the sum of the managed containers that declare a limit.
type Trend struct {
	Service string `json:"service"`
	// Now is by the coordinator's clock, as the range and the points are.
	Now         time.Time `json:"now"`
	From        time.Time `json:"from"`
	To          time.Time `json:"to"`
	StepSeconds float64   `json:"step_seconds"`
	// Attainment is unknown if the service had no SLO in the range.
	Attainment model.Optional[trend.Attainment] `json:"attainment"`
	// Points are in order, the oldest first. A step with no reading has none.
	Points []trend.Point `json:"points"`
}

// Attainments lists the services that had an SLO in a range, in order of name.
type Attainments struct {
	From     time.Time    `json:"from"`
	To       time.Time    `json:"to"`
	Services []Attainment `json:"services"`
}

// Attainment is how well one service met its SLO.
type Attainment struct {
	Service string `json:"service"`
	trend.Attainment
}
