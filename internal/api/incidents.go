package api

import (
	"context"
	"net/url"
	"time"

	"trimtab/model/incident"
)

// PathIncidents is the route of Incidents.
const PathIncidents = "/api/v1/incidents"

// Incidents holds those that fit a query, the oldest first.
type Incidents struct {
	Incidents []incident.Incident `json:"incidents"`
}

// Incidents asks for those of a service or node, or for all if the name is empty. Unless since is zero, it leaves out those that ended longer ago.
func (c Client) Incidents(ctx context.Context, name string, since time.Duration) (Incidents, error) {
	return get[Incidents](ctx, c, PathIncidents, url.Values{"service": {name}, "since": {since.String()}})
}
