// Package incident turns what is wrong from moment to moment into records that have a beginning and an end.
//
// A [Detector] (detector.go) opens and ends them. It takes its evidence from requests (requests.go), from containers
// (failures.go) and from nodes and gateways (cluster.go). It keeps them in a [Log] (log.go), and summary.go puts each into words.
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

// Kinds lists every kind.
func Kinds() []Kind {
	return []Kind{SLOMiss, Errors, OOMKill, RestartLoop, Down, Leak, NodeGone, Shedding}
}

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

	// Seen is when the trouble was last seen. An incident ends at that time, once it has been over for a while.
	Seen   time.Time `json:"seen"`
	Ending Ending    `json:"ending,omitempty"`
	// Relapses counts how often the trouble came back soon after it had ended.
	Relapses int `json:"relapses,omitempty"`
	// Host is the node on which a service's trouble was last seen. SwarmNode is the id in Swarm of that node, or of one that is gone.
	Host      string `json:"host,omitempty"`
	SwarmNode string `json:"swarm_node,omitempty"`
	Impact    Impact `json:"impact,omitzero"`
	// Throttled is set if the cause is the service's own CPU limit.
	Throttled bool   `json:"throttled,omitempty"`
	Deploy    Deploy `json:"deploy,omitzero"`
	// Managed is set if Trimtab may change the service's limits.
	Managed bool `json:"managed"`
	// Actions holds the first of each kind of change that Trimtab made for it. Helped is unknown without one, and until its effect shows.
	Actions []Action             `json:"actions,omitempty"`
	Helped  model.Optional[bool] `json:"helped"`
}

// Ending is the evidence on which an incident ends.
type Ending string

// The endings.
const (
	Recovered Ending = "recovered"
	// Stopped is a service that was stopped or removed, or a node that was drained or removed.
	Stopped Ending = "stopped"
	// Idle is a service that gets no more requests.
	Idle Ending = "idle"
	// Unknown is trouble of which there is no more news.
	Unknown Ending = "unknown"
)

// Impact is how bad an incident was. Each kind fills in only some fields.
type Impact struct {
	// WorstMS and LatestMS are latencies at Percentile, each of one window. A service has either a TargetMS, from its SLO, or a UsualMS.
	Percentile string  `json:"percentile,omitempty"`
	WorstMS    float64 `json:"worst_ms,omitempty"`
	LatestMS   float64 `json:"latest_ms,omitempty"`
	TargetMS   float64 `json:"target_ms,omitempty"`
	UsualMS    float64 `json:"usual_ms,omitempty"`
	// Failed is how many of the Requests in the bad windows failed. Stalled is set if the service stopped answering.
	Requests int  `json:"requests,omitempty"`
	Failed   int  `json:"failed,omitempty"`
	Stalled  bool `json:"stalled,omitempty"`
	// Kills counts OOM kills. The latest was on KillNode, under MemoryLimit if that was the container's own. It was at
	// LastKill by that node's clock, and at KillTime by the coordinator's.
	Kills       int64       `json:"kills,omitempty"`
	LastKill    time.Time   `json:"last_kill,omitzero"`
	KillNode    string      `json:"kill_node,omitempty"`
	KillTime    time.Time   `json:"kill_time,omitzero"`
	MemoryLimit model.Bytes `json:"memory_limit,omitempty"`
	// State is down, restarting or unhealthy if a container was last seen so, or else Unstarted. Running counts the service's other containers at that time.
	State   model.RunState `json:"state,omitempty"`
	Running int            `json:"running,omitempty"`
	// Detail is the agent's account of an exit or a leak.
	Detail string `json:"detail,omitempty"`
	// Shed is the most requests that gateways refused within 30 s.
	Shed int `json:"shed,omitempty"`
	// Containers is how many a node ran when it was last heard.
	Containers int `json:"containers,omitempty"`
}

// Outage reports whether the incident lasts, and no container of its service ran when it was last seen.
func (i *Incident) Outage() bool {
	return i.Open() && i.Impact.Running == 0 && (i.Impact.State == model.StateDown || i.Impact.State == Unstarted)
}

// Unstarted is the state of a Swarm service of which no task starts.
const Unstarted model.RunState = "unstarted"

// Deploy is a deploy, shortly before an incident, of its service or of its culprit.
type Deploy struct {
	Service string    `json:"service"`
	Time    time.Time `json:"time"`
}

// Open reports whether the incident still lasts.
func (i *Incident) Open() bool { return !i.Ended.Known() }

// Duration is how long the trouble has been seen.
func (i *Incident) Duration() time.Duration { return max(i.Seen.Sub(i.Began), 0) }

// Stage is the stage up to which the incident can be announced.
func (i *Incident) Stage() Stage {
	if i.Open() {
		return BeginningAnnounced
	}
	return EndAnnounced
}

// stamp returns a time as it is stored, so that a record equals its decoded copy.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
