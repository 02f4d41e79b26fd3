package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"trimtab/model"
)

// Held is a service that no move is planned for.
type Held struct {
	Service string `json:"service"`
	Reason  string `json:"reason"`
}

// obstacle says why no task of a service can move now, whatever its labels allow.
func (t *tenant) obstacle() string {
	switch {
	case t.Fixed != "":
		return t.Fixed
	case t.Storage == LocalVolume:
		return "its data is in a local volume"
	case t.unreadable != nil:
		return t.unreadable.Error()
	case t.Leg != "" || t.Traced:
		return "a move is under way"
	case t.RollingOut:
		return "it is in a rollout"
	case !t.steady():
		return "not all of its tasks are running"
	case t.Braked:
		return "it is paused, or its agent is in a dry run"
	}
	// Any update of the service would replace such a task.
	if at := slices.IndexFunc(t.hosts, func(h *host) bool { return !t.suits(h.Node) }); at >= 0 {
		return fmt.Sprintf("its task on %s does not meet its own constraints", t.hosts[at].Hostname)
	}
	if at := slices.IndexFunc(t.hosts, func(h *host) bool { return !h.Watched }); at >= 0 {
		return fmt.Sprintf("no agent reports from %s", t.hosts[at].Hostname)
	}
	if !t.Load.Known() {
		return "it has not been watched for a minute yet"
	}
	return ""
}

// labels treats a service with a bad label as one with none.
func (s *Service) labels() model.Labels {
	labels, errs := model.ParseLabels(s.TaskLabels.Overlay(s.Labels), s.Declared)
	if len(errs) > 0 {
		return model.Labels{}
	}
	return labels
}

// lacks names the labels that a service needs before it may be moved.
func (s *Service) lacks() string {
	labels := s.labels()
	singleton, mounts := s.Replicas == 1, s.Storage == Mounts
	var allow string
	switch {
	case (!singleton || labels.MoveSingleton) && (!mounts || labels.MoveMounts):
	case singleton && mounts:
		allow = "trimtab.placement.allow=singleton,mounts"
	case singleton:
		allow = "trimtab.placement.allow=singleton"
	default:
		allow = "trimtab.placement.allow=mounts"
	}
	switch {
	case labels.Enable:
		return allow
	case allow == "":
		return "trimtab.enable=true"
	}
	return "trimtab.enable=true and " + allow
}

// Automatic reports whether a service's labels ask for moves that nobody has approved.
func (s *Service) Automatic() bool { return s.labels().AutoPlacement }

// Unattended holds what restrains the moves that nobody has approved.
type Unattended struct {
	Now time.Time
	// Settle is how long a service is left alone after a deploy, and after a move that failed.
	Settle time.Duration
	Log    Log
}

func (u *Unattended) allows(s *Service) bool {
	since := u.Log.deployed(s)
	for _, r := range u.Log.Done {
		if r.ServiceID == s.ID && r.Outcome != Moved && r.Ended.After(since) {
			since = r.Ended
		}
	}
	return s.Automatic() && u.Log.Halted == "" && u.Now.Sub(since) >= cmp.Or(u.Settle, defaultSettle)
}

// defaultSettle is the usual Unattended.Settle.
const defaultSettle = 24 * time.Hour
