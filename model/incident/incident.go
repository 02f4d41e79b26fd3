// Package incident turns what is wrong from moment to moment into records that have a beginning and an end.
package incident

import (
	"time"

	"trimtab/model"
)

// Kind is the stable name of what went wrong.
type Kind string

// The kinds.
const (
	SLOMiss     Kind = "slo-miss"
	Errors      Kind = "errors"
	OOMKill     Kind = "oom-kill"
	RestartLoop Kind = "restart-loop"
	Down        Kind = "down"
	Leak        Kind = "leak"
	NodeGone    Kind = "node-gone"
	Shedding    Kind = "shedding"
)

// Stage is how much of an incident has been announced to the receivers of notifications.
type Stage int

// The stages, in order.
const (
	Unannounced Stage = iota
	BeginningAnnounced
	EndAnnounced
)

// Incident is one stretch of trouble of one kind, in one service or on one node.
type Incident struct {
	// ID is unique in the cluster, and stays the same across restarts and failovers.
	ID uint64 `json:"id"`
	// Service is empty for a node that is gone, and Node is then its name.
	Service string    `json:"service"`
	Node    string    `json:"node,omitempty"`
	Kind    Kind      `json:"kind"`
	Began   time.Time `json:"began"`
	// Ended is unknown while the incident lasts.
	Ended model.Optional[time.Time] `json:"ended"`
	Cause model.Cause               `json:"cause"`
	// Culprit is the neighbour that took the CPU or the disk, or the callee that was slow.
	Culprit string `json:"culprit"`
	// Summary tells the whole incident so far in a few sentences, and begins with the name of the service or node.
	Summary string `json:"summary"`
	// CausedBy is the incident of a callee that explains this one, or zero.
	CausedBy  uint64 `json:"caused_by,omitempty"`
	Announced Stage  `json:"announced,omitempty"`
}
