package coordinator

import (
	"slices"
	"time"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/scaler"
)

// news returns the actions of a report that go in the history. An agent repeats those whose answer was lost.
func (n *node) news(report *model.Report) (records []record) {
	last := n.lastAction
	had := slices.IndexFunc(report.Actions, func(a model.Action) bool { return a.Time.Equal(last.Time) && a.Decision == last.Decision })
	for _, action := range report.Actions[had+1:] {
		n.lastAction = action
		records = append(records, record{action, report.Node})
	}
	return records
}

// history answers a query. A service that no longer runs is still found, by its
// full name or a container's.
func (c *Coordinator) history(q api.HistoryQuery) (api.History, error) {
	v := c.view()
	name := q.Service
	var unknown error
	if name != "" {
		var target api.Target
		if target, unknown = v.status().Find(name); unknown == nil {
			name = target.Name
		}
	}
	var since time.Time
	if q.Since > 0 {
		since = v.now.Add(-q.Since)
	}
	records := c.latest(name, since, min(q.Limit, maxHistory)+1)
	if len(records) == 0 && unknown != nil {
		return api.History{}, unknown
	}
	return api.History{Actions: describeLast(records, q.Limit), More: len(records) > q.Limit, Skipped: c.store.losses.total(historyBucket)}, nil
}

// latest returns the last records of a service or container, the oldest first.
func (c *Coordinator) latest(name string, since time.Time, limit int) []record {
	// Records are in the order of their arrival, and nodes' clocks differ.
	giveUp := since.Add(-time.Minute)
	var records []record
	all := c.store.records()
	for i := len(all) - 1; i >= 0 && len(records) < limit; i-- {
		r := &all[i]
		if r.Time.Before(giveUp) {
			break
		}
		if (name == "" || r.Service == name || r.Name == name) && !r.Time.Before(since) {
			records = append(records, *r)
		}
	}
	slices.Reverse(records)
	return records
}

func describeLast(records []record, n int) []api.Action {
	actions := []api.Action{}
	for _, r := range records[max(len(records)-n, 0):] {
		actions = append(actions, api.Action{Action: r.Action, Node: r.Node, Summary: r.String()})
	}
	return actions
}

// fullName returns the name as it is, with the error, if no running service has it: it may be that of one that has gone.
func (c *Coordinator) fullName(name string) (string, error) {
	target, unknown := c.view().status().Find(name)
	if unknown != nil {
		return name, unknown
	}
	return target.Service, nil
}

// windows finds a service that no longer runs by its full name, as history does.
func (c *Coordinator) windows(name string) (api.Windows, error) {
	all := c.scaling.history()
	if name != "" {
		name, unknown := c.fullName(name)
		if all = slices.DeleteFunc(all, func(e scaler.Example) bool { return e.Service != name }); len(all) == 0 && unknown != nil {
			return api.Windows{}, unknown
		}
	}
	return api.Windows{Features: scaler.Features(), Windows: api.List(all)}, nil
}
