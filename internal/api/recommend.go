package api

import (
	"context"
	"net/http"
	"net/url"

	"trimtab/model"
	"trimtab/model/advice"
)

// PathRecommend is the route of a Recommendation.
const PathRecommend = "/api/v1/recommend"

// Recommendation is the limits and reservations that services should declare.
type Recommendation struct {
	Services []advice.Service `json:"services"`
	Saved    Saved            `json:"saved"`
}

// Saved is how far the declared limits would fall in all. It is negative if they would rise.
type Saved struct {
	CPU    model.Cores `json:"cpu"`
	Memory model.Bytes `json:"memory"`
}

// Recommend asks for advice on one service, or on all if service is empty.
func (c Client) Recommend(ctx context.Context, service string) (Recommendation, error) {
	return call[Recommendation](ctx, c, http.MethodGet, PathRecommend+"?"+url.Values{"service": {service}}.Encode(), nil)
}
