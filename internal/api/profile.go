package api

import (
	"context"
	"net/http"

	"trimtab/model/profile"
)

// PathProfile is the route of a Profile.
const PathProfile = "/api/v1/profile"

// Profile is what the daemon has learned from traces. It can be read as a
// profile file. Its totals are since the daemon started; its requests outlast that.
type Profile struct {
	profile.Profile
	// CriticalPaths has, for each request, the indexes of the stages on its critical path.
	CriticalPaths [][]int `json:"critical_paths"`
	Traces        int64   `json:"traces"`
	// The rest count spans: those learned from, and those that were not.
	Spans      int64 `json:"spans"`
	Rejected   int64 `json:"rejected"`
	Duplicates int64 `json:"duplicates"`
	Late       int64 `json:"late"`
}

// Profile asks for the request types that have been learned.
func (c Client) Profile(ctx context.Context) (Profile, error) {
	return call[Profile](ctx, c, http.MethodGet, PathProfile, nil)
}
