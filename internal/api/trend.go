package api

import (
	"time"

	"trimtab/model/trend"
)

// PathTrend is the route of a Trend.
const PathTrend = "/api/v1/trend"

// Trend is one service over time, or with no Service the sum of the managed containers that declare a limit.
type Trend struct {
	Service string `json:"service"`
	// Now is by the coordinator's clock, as the points are.
	Now         time.Time `json:"now"`
	StepSeconds float64   `json:"step_seconds"`
	// Points are the oldest first. A step with no reading has none.
	Points []trend.Point `json:"points"`
}
