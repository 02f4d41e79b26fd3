package api

import (
	"context"
	"net/http"
	"net/url"

	"trimtab/model/calls"
)

// PathGraph is the route of a Graph. It takes a service in its query.
const PathGraph = "/api/v1/graph"

// Graph is the service map: who has called whom in the last 30 s, by their packets.
type Graph struct {
	Edges []calls.Edge `json:"edges"`
}

// Graph asks for the calls from and to one service, or for all calls if service is empty.
func (c Client) Graph(ctx context.Context, service string) (Graph, error) {
	return call[Graph](ctx, c, http.MethodGet, PathGraph+"?"+url.Values{"service": {service}}.Encode(), nil)
}
