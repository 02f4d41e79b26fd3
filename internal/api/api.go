// Package api is the daemon's HTTP API as both ends see it: the routes, the
// JSON values and a client. Outside scripts rely on the field names, so fields
// may be added but never changed. A list is never null.
package api

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/headroom"
	"trimtab/model/scaler"
	"trimtab/model/slo"
	"trimtab/model/triage"
)

// Where a daemon listens unless told otherwise. An agent that runs on its own has the second.
const (
	DefaultAddr      = "127.0.0.1:7380"
	DefaultAgentAddr = "127.0.0.1:7381"
)

// The routes.
const (
	PathStatus  = "/api/v1/status"
	PathHistory = "/api/v1/history"
	PathExplain = "/api/v1/explain"
	PathPause   = "/api/v1/pause"
	PathResume  = "/api/v1/resume"
)

// The files in the state directory that hold the tokens.
const (
	AdminTokenFile = "admin.token"
	ReadTokenFile  = "read.token"
)

// Status is the present state of everything.
type Status struct {
	// Findings say whether anything is slow or dying, why, and what to do. There is at least one, and the most urgent is first.
	Findings []triage.Finding `json:"findings"`

	Nodes      []Node      `json:"nodes"`
	Spans      Spans       `json:"spans"`
	Containers []Container `json:"containers"`
	Pauses     []Pause     `json:"pauses"`
	Pins       []Pin       `json:"pins"`
	// Labels has an entry for each service on which `trimtab manage` has set any.
	Labels   []ServiceLabels `json:"labels"`
	Replicas []Replicas      `json:"replicas"`
	// Problems are the coordinator's own; nodes and containers carry theirs.
	Problems []model.Problem `json:"problems"`
	Gateways []Gateway       `json:"gateways"`
	// Cluster is nil under `trimtab up`.
	Cluster *Cluster `json:"cluster,omitempty"`
}

// Cluster lists the gossip members, and says which coordinator acts.
type Cluster struct {
	// Acting is the node of the coordinator that acts, or empty if a standby has answered.
	Acting string `json:"acting"`
	// Epoch and Revision are those of the present policy.
	Epoch    uint64   `json:"epoch"`
	Revision uint64   `json:"revision"`
	Members  []Member `json:"members"`
	// Sampling is the share of traces that agents send whole.
	Sampling float64 `json:"sampling"`
}

// Member is a live agent or coordinator.
type Member struct {
	Node    string `json:"node"`
	Role    string `json:"role"`
	Address string `json:"address"`
	// Keys are the ids of the cluster keys that the member accepts. It encrypts with the first.
	Keys []string `json:"keys"`
}

// NodeState says whether a node's agent still reports.
type NodeState string

// The node states.
const (
	NodeAlive NodeState = "alive"
	NodeGone  NodeState = "gone"
)

// Node is one host.
type Node struct {
	Name       string          `json:"name"`
	State      NodeState       `json:"state"`
	Mode       model.Mode      `json:"mode"`
	LastReport time.Time       `json:"last_report"`
	Host       model.Host      `json:"host"`
	Problems   []model.Problem `json:"problems"`
	// Epoch and Revision identify the last policy that its agent has acknowledged.
	Epoch    uint64 `json:"epoch"`
	Revision uint64 `json:"revision"`

	CPU NodeCPU `json:"cpu"`
	// Headroom is unknown without a measured SLO, or enough recent load.
	Headroom model.Optional[headroom.Estimate] `json:"headroom"`
}

// NodeCPU is what a host's containers used over the last 30 s, and what they could have.
type NodeCPU struct {
	Used     model.Optional[model.Cores] `json:"used"`
	Capacity model.Optional[model.Cores] `json:"capacity"`
}

// Spans sums up the intake of spans on all nodes.
type Spans struct {
	model.SpanCounts
	Unmatched []Unmatched `json:"unmatched"`
}

// Unmatched is a service name in recent spans that fits no service.
type Unmatched struct {
	Name  string `json:"name"`
	Spans int64  `json:"spans"`
}

// StateUnknown is the state of a container whose node is gone.
const StateUnknown model.RunState = "unknown"

// Container is one that runs, is restarting, or in the last hour failed or had an OOM kill.
type Container struct {
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	Node      string         `json:"node"`
	Service   string         `json:"service"`
	ShortName string         `json:"short_name"`
	Managed   bool           `json:"managed"`
	Paused    bool           `json:"paused"`
	Class     model.Class    `json:"class"`
	State     model.RunState `json:"state"`

	CPU    Resource[model.Cores] `json:"cpu"`
	Memory Resource[model.Bytes] `json:"memory"`
	// Disk is nil where the agent cannot read the container's cgroup.
	Disk *Disk `json:"disk"`
	// Throttled is the share of the last second's periods that ran out of quota.
	Throttled model.Optional[float64] `json:"throttled"`
	// Latency is the whole service's, and unknown without an SLO or requests.
	Latency model.Optional[Latency] `json:"latency"`
	// Traffic is the container's own, and unknown if no request was seen.
	Traffic model.Optional[Traffic] `json:"traffic"`
	// NotMeasured says why its SLO or its traffic is not measured. It is empty for an idle container with no SLO.
	NotMeasured string          `json:"not_measured,omitempty"`
	Pinned      []model.Knob    `json:"pinned"`
	Problems    []model.Problem `json:"problems"`
}

// Has reports whether the container has a problem of some kind.
func (c Container) Has(code model.ProblemCode) bool {
	return slices.ContainsFunc(c.Problems, func(p model.Problem) bool { return p.Code == code })
}

// Disk is a container's I/O in the last second, and its limits, by device.
type Disk struct {
	model.DiskUse
	Limits map[model.Device]model.IO `json:"limits,omitempty"`
	// Capped is set while the limits hold a cap of Trimtab's.
	Capped bool `json:"capped"`
}

// Resource is use against limit.
type Resource[T model.Quantity] struct {
	Used     model.Optional[T] `json:"used"`
	Limit    model.Limit[T]    `json:"limit"`
	Declared model.Limit[T]    `json:"declared"`
}

// Traffic describes a container's requests in the last 30 s.
type Traffic struct {
	Source slo.Source `json:"source"`
	// Rate is in requests a second.
	Rate float64 `json:"rate"`
	// The percentiles are unknown if every request was refused.
	P50MS     model.Optional[float64] `json:"p50_ms"`
	P99MS     model.Optional[float64] `json:"p99_ms"`
	ErrorRate float64                 `json:"error_rate"`
}

// Latency is a service's recent latency, at its SLO's quantile or else at p99.
type Latency struct {
	Percentile string                  `json:"percentile"`
	ObservedMS model.Optional[float64] `json:"observed_ms"`
	TargetMS   model.Optional[float64] `json:"target_ms"`
	// Slack is negative only on a miss, and zero if the latency may be over by chance.
	// It is unknown while requests fail, unless they are late too.
	Slack model.Optional[float64] `json:"slack"`
	// Source is unknown while nothing shows any requests.
	Source model.Optional[slo.Source] `json:"source"`
	// Requests counts the requests that were measured. Spans counts the service's entry spans, even if packets are the source.
	Requests int `json:"requests"`
	Spans    int `json:"spans"`
	// ErrorRate is the share of the requests that failed, were refused or are overdue.
	ErrorRate float64 `json:"error_rate"`
	// ShareOf names the entry service if the target is a share of that one's SLO.
	ShareOf string `json:"share_of,omitempty"`
}

// Pause is a pause that is in force.
type Pause struct {
	model.Pause
	// Node is the host that keeps a local pause, or empty if the coordinator keeps it.
	Node string `json:"node"`
}

// Same reports whether two descriptions are of one pause.
func (p Pause) Same(other Pause) bool {
	return p.Service == other.Service && p.Since.Equal(other.Since)
}

// Action is one entry of the history.
type Action struct {
	model.Action
	Node string `json:"node"`
	// Summary reads like "cpu 0.25 → 0.60: throttled in 8 of the last 10 periods".
	Summary string `json:"summary"`
}

// HistoryQuery picks actions. Its zero value asks for the latest few of all.
type HistoryQuery struct {
	Service string
	Since   time.Duration
	Limit   int
}

// DefaultHistoryLimit is used when a HistoryQuery's Limit is zero.
const DefaultHistoryLimit = 50

// History holds the latest actions that fit a query, the oldest first.
type History struct {
	Actions []Action `json:"actions"`
	// More is set if the limit cut earlier ones off.
	More bool `json:"more"`
	// Skipped counts the records, of any service, that were damaged or could not be stored.
	Skipped int64 `json:"skipped"`
}

// Explanation is the verdict on one service, with the evidence.
type Explanation struct {
	Service string      `json:"service"`
	Cause   model.Cause `json:"cause"`
	Reason  string      `json:"reason"`
	// Culprit is the neighbouring service that takes the CPU or the disk, if one does.
	Culprit string `json:"culprit,omitempty"`
	// Callee is the service at the end of the wait, if the cause is downstream and it is known.
	Callee string `json:"callee,omitempty"`
	// Also lists the other causes, if the service has several at once.
	Also   []diagnose.Factor `json:"also,omitempty"`
	Scaler scaler.Status     `json:"scaler"`
	// Replicas is set if the service has the label trimtab.replicas.max.
	Replicas   *Replicas   `json:"replicas,omitempty"`
	DryRun     bool        `json:"dry_run"`
	Containers []Container `json:"containers"`
	// Actions are the latest few, the oldest first.
	Actions []Action `json:"actions"`
}

// Error is the body of every refusal.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// List returns s, or an empty slice for a nil one, which JSON would write as null.
func List[S ~[]E, E any](s S) S {
	if s == nil {
		return S{}
	}
	return s
}
