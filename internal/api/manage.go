package api

import (
	"context"

	"trimtab/model/manage"
)

// The routes that set a service's labels.
const (
	PathManage   = "/api/v1/manage"
	PathUnmanage = "/api/v1/unmanage"
)

// ManageRequest sets and unsets labels of a service.
type ManageRequest struct {
	Service string `json:"service"`
	manage.Edit
}

// UnmanageRequest unsets all labels that were set on a service, and stops managing it.
type UnmanageRequest struct {
	Service string `json:"service"`
}

// ServiceLabels lists a service's labels, each with its source.
type ServiceLabels struct {
	Service string         `json:"service"`
	Labels  []manage.Label `json:"labels"`
}

// Managed answers a ManageRequest or an UnmanageRequest.
type Managed struct {
	ServiceLabels
	// ShortName is the service's name in its Compose or stack file. Swarm is set if its labels go under deploy there.
	ShortName string `json:"short_name"`
	Swarm     bool   `json:"swarm"`
	// Enabled is set if the labels now opt the service in.
	Enabled bool `json:"enabled"`
	Receipt
	Warnings []string `json:"warnings"`
}

// Manage sets labels that win over a service's own.
func (c Client) Manage(ctx context.Context, r ManageRequest) (Managed, error) {
	return post[Managed](ctx, c, PathManage+confirmed, r)
}

// Unmanage stops managing a service, which gets its original limits back.
func (c Client) Unmanage(ctx context.Context, r UnmanageRequest) (Managed, error) {
	return post[Managed](ctx, c, PathUnmanage+confirmed, r)
}
