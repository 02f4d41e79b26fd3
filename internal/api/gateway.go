package api

import (
	"context"

	"trimtab/model/route"
)

const (
	// PathGateway takes a gateway's report, and answers with its routes.
	PathGateway = "/api/v1/gateway"
	// GatewayTokenFile holds a token that is good for PathGateway and for reading. A gateway faces strangers, and must not hold the admin's.
	GatewayTokenFile = "gateway.token"
	// DefaultGatewayAddr is where a gateway that runs on its own serves /metrics and /healthz.
	DefaultGatewayAddr = "127.0.0.1:7384"
)

// Gateway is one that reports.
type Gateway struct {
	route.Report
	// Share is its part of the capacity.
	Share float64 `json:"share"`
}

// Routes makes a gateway's exchange.
func (c Client) Routes(ctx context.Context, r route.Report) (route.Table, error) {
	return post[route.Table](ctx, c, PathGateway, r)
}
