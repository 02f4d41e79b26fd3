package api

import (
	"context"
	"net/url"
	"strconv"

	"trimtab/model"
	"trimtab/model/placement"
)

// The routes of consolidation.
const (
	PathConsolidation = "/api/v1/plan/consolidation"
	PathConsolidate   = "/api/v1/plan/consolidate"
)

// MaxTolerate bounds the nodes that a consolidation leaves room to lose.
const MaxTolerate = 100

// ConsolidationPlan is the nodes that can be given up, beside what has been ordered.
type ConsolidationPlan struct {
	placement.ConsolidationPlan
	Log Moves `json:"log"`
}

// ConsolidateRequest orders those nodes emptied and drained.
type ConsolidateRequest struct {
	// Tolerate is placement.DefaultTolerate if it is left out.
	Tolerate model.Optional[int] `json:"tolerate"`
	// Force accepts a short observation.
	Force bool `json:"force"`
}

// PlanConsolidation asks which nodes can be given up, with room to lose so many more.
func (c Client) PlanConsolidation(ctx context.Context, tolerate int) (ConsolidationPlan, error) {
	return get[ConsolidationPlan](ctx, c, PathConsolidation, url.Values{"tolerate": {strconv.Itoa(tolerate)}})
}

// Consolidate returns once the consolidation is ordered. It is then the log's, unless the plan drains no node.
func (c Client) Consolidate(ctx context.Context, r ConsolidateRequest) (ConsolidationPlan, error) {
	return post[ConsolidationPlan](ctx, c, PathConsolidate, r)
}
