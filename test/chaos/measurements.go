package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model/slo"
)

// ask reads a route of the API on the first node. No answer may hold a secret.
func ask[Answer any](ctx context.Context, c *campaign, path string) (answer Answer, _ error) {
	client := c.Nodes[0].HTTP()
	defer client.CloseIdleConnections()
	response, err := get(ctx, client, "http://"+api.DefaultAddr+path)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return answer, errors.Join(fmt.Errorf("get %s: %s: %.200s", path, response.Status, body), err)
	}
	c.checkSecrets("the answer to "+path, string(body))
	err = json.Unmarshal(body, &answer)
	return answer, err
}

// packetsTimed sends requests to the neighbour on each node, which has no labels and no spans, and demands that they are measured.
func (c *campaign) packetsTimed(ctx context.Context) error {
	for _, n := range c.Nodes {
		for _, s := range c.checker.running(n, neighbour) {
			client := n.HTTP()
			err := load.Get(client, "http://"+s.IP+ports[neighbour]+"/healthz")(ctx, 0)
			if client.CloseIdleConnections(); err != nil {
				return err
			}
		}
	}
	status, err := ask[api.Status](ctx, c, api.PathStatus)
	if err != nil {
		return err
	}
	for _, n := range c.Nodes {
		if !slices.ContainsFunc(status.Containers, func(row api.Container) bool {
			return row.Node == n.Hostname && row.Name == neighbour && row.Traffic.Or(api.Traffic{}).Source == slo.Wire
		}) {
			return fmt.Errorf("the status shows no requests to %s on %s", neighbour, n.Hostname)
		}
	}
	return nil
}

// trendsGrow demands a new point in a service's chart.
func (c *campaign) trendsGrow(ctx context.Context) error {
	chart, err := ask[api.Trend](ctx, c, api.PathTrend+"?service=chaos_web&since=30s")
	if err == nil && len(chart.Points) == 0 {
		err = errors.New("the chart of chaos_web has no point in the last 30 s")
	}
	return err
}
