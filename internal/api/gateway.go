package api

import (
	"context"

	"trimtab/model/route"
)

const (
	// PathGateway takes a gateway's report, and answers with its routes.
	PathGateway = "/api/v1/gateway"
	// GatewayTokenFile holds a token that is good for PathGateway and for reading.
	// A gateway takes untrusted traffic, so it must not hold the admin token.
	GatewayTokenFile = "gateway.token"
	// DefaultGatewayAddr is where a gateway that runs on its own serves /metrics and /healthz.
	DefaultGatewayAddr = "127.0.0.1:7384"
)

// Gateway is a gateway's latest report.
type Gateway struct {
	route.Report
	// Share is its part of the capacity.
	Share float64 `json:"share"`
}

// Routes sends a gateway's report, and returns its routing table.
func (c Client) Routes(ctx context.Context, r route.Report) (route.Table, error) {
	return post[route.Table](ctx, c, PathGateway, r)
}
