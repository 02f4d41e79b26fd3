package api

import (
	"context"
	"net/url"

	"trimtab/model"
	"trimtab/model/advice"
	"trimtab/model/calls"
	"trimtab/model/profile"
	"trimtab/model/scaler"
)

// PathRecommend is the route of a Recommendation.
const PathRecommend = "/api/v1/recommend"

// Recommendation is the limits and reservations that services should declare, and what is most worth doing.
type Recommendation struct {
	// Suggestions begins with those that free hardware.
	Suggestions []advice.Suggestion `json:"suggestions"`
	Services    []advice.Service    `json:"services"`
	Saved       Saved               `json:"saved"`
}

// Saved is how far the declared limits would fall in all. It is negative if they would rise.
type Saved struct {
	CPU    model.Cores `json:"cpu"`
	Memory model.Bytes `json:"memory"`
}

// Recommend asks for advice on one service, or on all if service is empty.
func (c Client) Recommend(ctx context.Context, service string) (Recommendation, error) {
	return get[Recommendation](ctx, c, PathRecommend, url.Values{"service": {service}})
}

// PathGraph is the route of a Graph. It takes a service in its query.
const PathGraph = "/api/v1/graph"

// Graph is the service map: who has called whom in the last 30 s, by their packets.
type Graph struct {
	Edges []calls.Edge `json:"edges"`
}

// Graph asks for the calls from and to one service, or for all calls if service is empty.
func (c Client) Graph(ctx context.Context, service string) (Graph, error) {
	return get[Graph](ctx, c, PathGraph, url.Values{"service": {service}})
}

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
	return get[Profile](ctx, c, PathProfile, nil)
}

// PathWindows is the route of Windows.
const PathWindows = "/api/v1/windows"

// Windows are the labelled time windows that models learn from, the oldest first.
type Windows struct {
	// Features names each window's values.
	Features []string         `json:"features"`
	Windows  []scaler.Example `json:"windows"`
}

// Windows asks for the windows of one service, or of all if service is empty.
func (c Client) Windows(ctx context.Context, service string) (Windows, error) {
	return get[Windows](ctx, c, PathWindows, url.Values{"service": {service}})
}
