// Package recommend gathers what `trimtab recommend` prints: the daemon's advice, and in a Swarm the nodes that can be given up.
package recommend

import (
	"context"
	"errors"
	"net/http"

	"trimtab/internal/api"
	"trimtab/model/placement"
)

// Result is the advice, with the plan of a consolidation if there is one.
type Result struct {
	api.Recommendation
	// Consolidation is nil for advice on one service, and where no coordinator places tasks.
	Consolidation *placement.ConsolidationPlan `json:"consolidation"`
	Warnings      []string                     `json:"warnings"`
}

// Ask asks about one service, or about all and their nodes if service is empty. The plan has a route of its own, because it may take
// seconds, and the dashboard asks for the advice often. If only the plan fails, that is a warning.
func Ask(ctx context.Context, client api.Client, service string) (Result, error) {
	advice, err := client.Recommend(ctx, service)
	result := Result{Recommendation: advice, Warnings: []string{}}
	if err != nil || service != "" {
		return result, err
	}
	plan, err := client.PlanConsolidation(ctx, placement.DefaultTolerate)
	switch refusal, refused := errors.AsType[*api.Error](err); {
	case err == nil:
		result.Consolidation = &plan.ConsolidationPlan
	case refused && refusal.Status == http.StatusConflict: // there is no Swarm to plan for
	default:
		result.Warnings = append(result.Warnings, "cannot tell which nodes are spare: "+err.Error())
	}
	return result, nil
}
