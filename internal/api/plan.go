package api

import (
	"context"
	"net/url"
	"strconv"

	"trimtab/model/placement"
)

// The routes of placement.
const (
	PathPlan     = "/api/v1/plan"
	PathApply    = "/api/v1/plan/apply"
	PathFirst    = "/api/v1/plan/first"
	PathMoves    = "/api/v1/moves"
	PathRollback = "/api/v1/rollback"
)

// A plan has DefaultMoves at most, unless it is asked for up to MaxMoves.
const (
	DefaultMoves = 10
	MaxMoves     = 100
)

// Plan is the moves that are due, beside those that have been ordered.
type Plan struct {
	placement.Plan
	Log Moves `json:"log"`
}

// Moves is the log of the moves that have been ordered, the oldest first.
type Moves struct {
	Waiting []placement.Record `json:"waiting"`
	// Current is the move that is under way, or nil.
	Current *placement.Migration `json:"flight"`
	Done    []placement.Record   `json:"done"`
	// Consolidation is the one that is running, or else the latest. It is nil if there has been none.
	Consolidation *placement.Consolidation `json:"consolidation"`
}

// ApplyRequest orders the moves that are due. A zero Limit is DefaultMoves.
type ApplyRequest struct {
	Limit int `json:"limit"`
}

// FirstRequest asks where a stack's services should start, by their full names.
type FirstRequest struct {
	Services []placement.Spec `json:"services"`
}

// Rollback is a request for the rollback target that a move overwrote, and its answer.
type Rollback struct {
	Service string `json:"service"`
}

// Plan asks for at most limit moves.
func (c Client) Plan(ctx context.Context, limit int) (Plan, error) {
	return get[Plan](ctx, c, PathPlan, url.Values{"limit": {strconv.Itoa(limit)}})
}

// Apply returns once the moves are ordered. They are then the log's waiting ones.
func (c Client) Apply(ctx context.Context, r ApplyRequest) (Plan, error) {
	return post[Plan](ctx, c, PathApply, r)
}

// Moves asks how the ordered moves are doing.
func (c Client) Moves(ctx context.Context) (Moves, error) {
	return get[Moves](ctx, c, PathMoves, nil)
}

// First asks where a stack's services should start.
func (c Client) First(ctx context.Context, r FirstRequest) (placement.Initial, error) {
	return post[placement.Initial](ctx, c, PathFirst, r)
}

// RollBack returns once Swarm has the saved spec.
func (c Client) RollBack(ctx context.Context, r Rollback) (Rollback, error) {
	return post[Rollback](ctx, c, PathRollback, r)
}
