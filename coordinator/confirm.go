package coordinator

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
)

const confirmEvery = 50 * time.Millisecond

// order serves a change that agents have to carry out. Once the change is made, confirm
// fills in how far they have come, and may wait for as long as the request's ?wait= allows.
func order[Request, Answer any](apply func(Request) (Answer, error), confirm func(context.Context, *Answer)) http.HandlerFunc {
	return answer(func(r *http.Request) (result Answer, _ error) {
		wait, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("wait"), "0"))
		if err != nil || wait < 0 {
			return result, badRequest("wait: want a time with its unit, such as 5s")
		}
		request, err := readChange[Request](r)
		if err != nil {
			return result, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), min(wait, api.ConfirmWait))
		defer cancel()
		if result, err = apply(request); err == nil {
			confirm(ctx, &result)
		}
		return result, err
	})
}

// awaitAgents waits until ctx ends, or done holds for the latest report of every live node.
// A gone node is not waited for, but is named if its last report does not pass.
func (c *Coordinator) awaitAgents(ctx context.Context, done func(*node) bool) api.Receipt {
	for {
		nodes, now := c.allNodes(), time.Now()
		unconfirmed, waiting := []string{}, len(nodes) == 0
		for i := range nodes {
			if n := &nodes[i]; !done(n) {
				unconfirmed, waiting = append(unconfirmed, n.Node), waiting || !n.gone(now)
			}
		}
		if !waiting || !sleep(ctx, confirmEvery) {
			unconfirmed = append(unconfirmed, c.unheard(nodes)...)
			slices.Sort(unconfirmed)
			return api.Receipt{Applied: len(nodes) > 0 && len(unconfirmed) == 0, Unconfirmed: unconfirmed}
		}
	}
}

// unheard lists the agents that gossip, and are not among the nodes that have reported.
func (c *Coordinator) unheard(nodes []node) (names []string) {
	if c.member == nil {
		return nil
	}
	for _, m := range c.status().Cluster.Members {
		if m.Role == string(gossip.Agent) && !slices.ContainsFunc(nodes, func(n node) bool { return n.Node == m.Node }) {
			names = append(names, m.Node)
		}
	}
	return names
}
