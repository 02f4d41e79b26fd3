package view

import (
	"slices"
	"time"

	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/internal/api"
)

// History lists past changes. A service that no longer runs is still found, by its
// full name or a container's.
func (v *Views) History(q api.HistoryQuery) (api.History, error) {
	snap := v.State.Snapshot()
	name := q.Service
	var unknown error
	if name != "" {
		var target api.Target
		if target, unknown = find(snap, name); unknown == nil {
			name = target.Name
		}
	}
	var since time.Time
	if q.Since > 0 {
		since = snap.Now.Add(-q.Since)
	}
	records := v.latest(name, since, min(q.Limit, store.MaxHistory)+1)
	if len(records) == 0 && unknown != nil {
		return api.History{}, unknown
	}
	return api.History{Actions: describeLast(records, q.Limit), More: len(records) > q.Limit, Skipped: v.Store.Lost(store.History)}, nil
}

// latest returns the last records of a service or container, the oldest first.
func (v *Views) latest(name string, since time.Time, limit int) []state.Record {
	// Records are in the order of their arrival, but carry their nodes' clocks, so the search
	// goes on for a minute past since.
	giveUp := since.Add(-time.Minute)
	var records []state.Record
	all := v.Store.Records()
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

func describeLast(records []state.Record, n int) []api.Action {
	actions := []api.Action{}
	for _, r := range records[max(len(records)-n, 0):] {
		actions = append(actions, api.Action{Action: r.Action, Node: r.Node, Summary: r.String()})
	}
	return actions
}
