package api

import (
	"context"
	"net/http"
	"net/url"

	"trimtab/model/scaler"
)

// PathWindows is the route of Windows.
const PathWindows = "/api/v1/windows"

// Windows are the labelled ones that models learn from, the oldest first.
type Windows struct {
	// Features names each window's values.
	Features []string         `json:"features"`
	Windows  []scaler.Example `json:"windows"`
}

// Windows asks for those of one service, or of all if service is empty.
func (c Client) Windows(ctx context.Context, service string) (Windows, error) {
	return call[Windows](ctx, c, http.MethodGet, PathWindows+"?"+url.Values{"service": {service}}.Encode(), nil)
}
