package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/model/incident"
	"trimtab/test/testbed"
)

// Docker sends a container's oom event on a path of its own, so it may come a little after the die event.
const oomBefore, oomAfter = 5 * time.Second, time.Second

// event is one of Docker's oom, kill or die events.
type event struct {
	Action string
	Actor  struct {
		ID         string
		Attributes map[string]string
	}
	TimeNano int64
}

// kill is the death of a container for lack of memory.
type kill struct {
	container, service string
	at                 time.Time
}

// killsIn finds the deaths by SIGKILL that Docker did not send, and that have an oom event near them.
// An oom event alone is no kill: on cgroup v1, every container under a full parent gets one.
func killsIn(events []event) (kills []kill) {
	ooms, signalled := map[string][]int64{}, map[string]bool{}
	for _, e := range events {
		if e.Action == "oom" {
			ooms[e.Actor.ID] = append(ooms[e.Actor.ID], e.TimeNano)
		}
	}
	for _, e := range events {
		id, attributes := e.Actor.ID, e.Actor.Attributes
		near := func(oom int64) bool { return oom > e.TimeNano-int64(oomBefore) && oom < e.TimeNano+int64(oomAfter) }
		if e.Action == "die" && attributes["exitCode"] == "137" && !signalled[id] && slices.ContainsFunc(ooms[id], near) {
			kills = append(kills, kill{attributes["name"], serviceOf(attributes["name"], attributes), time.Unix(0, e.TimeNano)})
		}
		if e.Action != "oom" {
			signalled[id] = e.Action == "kill"
		}
	}
	return kills
}

// followEvents keeps a node's events, and asks for those that it missed whenever it connects again.
func (c *checker) followEvents(ctx context.Context, n *testbed.Node) {
	engine, since := engineClient(n), time.Now().UnixNano()
	engine.Timeout = 0
	filters := url.QueryEscape(`{"type":["container"],"event":["oom","kill","die"]}`)
	for ok := true; ok; ok = load.Sleep(ctx, readEvery) == nil {
		response, err := get(ctx, engine, fmt.Sprintf("http://docker/events?since=%d.%09d&filters=%s", since/1e9, since%1e9, filters))
		if err != nil {
			continue
		}
		for stream := json.NewDecoder(response.Body); ; {
			var e event
			if stream.Decode(&e) != nil {
				break
			}
			since = max(since, e.TimeNano+1)
			c.record(n, e)
		}
		response.Body.Close()
	}
}

func get(ctx context.Context, client *http.Client, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	return client.Do(request)
}

// record keeps an event, and judges the kills that it completes.
func (c *checker) record(n *testbed.Node, e event) {
	c.mu.Lock()
	c.events[n] = append(c.events[n], e)
	c.mu.Unlock()
	for _, k := range c.kills(n) {
		c.killed(n, k.container, k.service, "Docker's events say so")
	}
}

// killed allows the kill only of a container that the campaign takes past its declared memory and Trimtab's reach.
func (c *checker) killed(n *testbed.Node, container, service, evidence string) {
	if !slices.Contains(overreaching, service) {
		c.violate("OOM kill inside its limit", container+" on "+n.Hostname, evidence)
	}
}

func (c *checker) kills(n *testbed.Node) []kill {
	c.mu.Lock()
	defer c.mu.Unlock()
	return killsIn(c.events[n])
}

// witness is what Trimtab says of one node's kills, and since when it could have seen them.
type witness struct {
	node    string
	rows    []api.Container
	metrics string
	// agentStarted and engineStarted are when the present agent was started and the present dockerd was ready.
	agentStarted, engineStarted time.Time
}

// unreported names a kill that status or the agent's counter lacks. The counter starts again with the
// agent, so it need only hold the kills since then. A kill is lost once dockerd and the agent have both restarted.
func (w witness) unreported(kills []kill) error {
	counted := map[string]int{}
	for _, k := range kills {
		if w.lost(k) {
			continue
		}
		if !slices.ContainsFunc(w.rows, func(r api.Container) bool {
			return r.Node == w.node && r.Name == k.container && r.Has(model.ProblemOOMKill)
		}) {
			return fmt.Errorf("status has no oom-kill for %s on %s, which was killed at %s", k.container, w.node, k.at.Format(time.TimeOnly))
		}
		if k.at.After(w.agentStarted) && k.at.After(w.engineStarted) {
			counted[k.container]++
		}
	}
	for container, want := range counted {
		// A container outside Swarm is a service of its own.
		got, series := 0, regexp.MustCompile(`(?m)^trimtab_service_oom_kills_total\{.*\bservice="`+regexp.QuoteMeta(container)+`".*\} (\d+)$`)
		if found := series.FindStringSubmatch(w.metrics); found != nil {
			got, _ = strconv.Atoi(found[1])
		}
		if got < want {
			return fmt.Errorf("the agent on %s counts %d kills of %s, and Docker has shown %d since it started", w.node, got, container, want)
		}
	}
	return nil
}

func (w witness) lost(k kill) bool {
	return k.at.Before(w.agentStarted) && k.at.Before(w.engineStarted)
}

// unrecorded names a kill whose container has no incident. A container outside Swarm is a service of its own.
func (w witness) unrecorded(kills []kill, incidents []incident.Incident) error {
	for _, k := range kills {
		if !w.lost(k) && !slices.ContainsFunc(incidents, func(i incident.Incident) bool { return i.Service == k.container && i.Kind == incident.OOMKill }) {
			return fmt.Errorf("%s on %s has no incident, and was killed at %s", k.container, w.node, k.at.Format(time.TimeOnly))
		}
	}
	return nil
}

// invented names the services that have an oom-kill, although they never ask for more than they may have.
func invented(rows []api.Container, kills []kill) (services []string) {
	for _, r := range rows {
		service := kindOf(r.Service)
		if r.Has(model.ProblemOOMKill) && !slices.Contains(overreaching, service) && !slices.ContainsFunc(kills, func(k kill) bool { return k.service == service }) {
			services = append(services, r.Service)
		}
	}
	return services
}

// killsReported returns a check of the kills since the last one was made. Those of a restart loop go on meanwhile.
func (c *campaign) killsReported() func(context.Context) error {
	due := map[*testbed.Node][]kill{}
	for _, n := range c.Nodes {
		// A container that the campaign has removed has no row.
		due[n] = slices.DeleteFunc(c.checker.kills(n), func(k kill) bool { return k.at.Before(c.killsChecked) || c.removed[k.container] })
	}
	c.killsChecked = time.Now()
	return func(ctx context.Context) error {
		status, err := c.Nodes[0].Settled(ctx, c.Nodes...)
		if err != nil {
			return err
		}
		recorded, err := ask[api.Incidents](ctx, c, api.PathIncidents)
		if err != nil {
			return err
		}
		var all []kill
		for _, n := range c.Nodes {
			metrics, err := agentMetrics(ctx, n)
			if err != nil {
				return err
			}
			w := witness{n.Hostname, status.Containers, metrics, c.agentStarted[n], c.engineStarted[n]}
			if err := w.unreported(due[n]); err != nil {
				return err
			}
			if err := w.unrecorded(due[n], recorded.Incidents); err != nil {
				return err
			}
			all = append(all, c.checker.kills(n)...)
		}
		for _, service := range invented(status.Containers, all) {
			c.checker.violate("OOM kill invented", service, "status has the problem, and Docker showed no kill")
		}
		return nil
	}
}

func agentMetrics(ctx context.Context, n *testbed.Node) (string, error) {
	client := n.HTTP()
	defer client.CloseIdleConnections()
	response, err := get(ctx, client, "http://"+api.DefaultAgentAddr+"/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}
