package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// PathPauseRisks is the route that says what a pause would put at risk, and changes nothing.
const PathPauseRisks = "/api/v1/pause/risks"

// PauseRisks names the containers that a pause may get OOM-killed, one in each warning.
type PauseRisks struct {
	Warnings []string `json:"warnings"`
}

// PauseRisks asks about a pause, on one node or on all if node is empty.
func (c Client) PauseRisks(ctx context.Context, r PauseRequest, node string) (PauseRisks, error) {
	query := url.Values{"service": {r.Service}, "restore": {strconv.FormatBool(r.Restore)}, "node": {node}}
	return call[PauseRisks](ctx, c, http.MethodGet, PathPauseRisks+"?"+query.Encode(), nil)
}
