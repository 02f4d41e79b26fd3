package model

import (
	"net/netip"
	"time"
)

// ExchangeVersion is the version of Report and Policy. Adding a field leaves
// it alone; a reader refuses a version above its own.
const ExchangeVersion = 1

// Mode is how far an agent can and may act.
type Mode string

// The modes.
const (
	ModeEnforce Mode = "enforce"
	ModeDryRun  Mode = "dry-run"
	// ModeWatch is an agent that cannot write to cgroups.
	ModeWatch Mode = "watch"
)

// Report is all that an agent tells its coordinator, about once a second.
// Actions, Spans and Packets are those since the last report that was answered; the
// rest is the whole present state.
type Report struct {
	Version int       `json:"version"`
	Node    string    `json:"node"`
	Time    time.Time `json:"time"`
	Mode    Mode      `json:"mode"`
	// Leaving is set in the last report of an agent that stops in good order.
	Leaving bool `json:"leaving,omitzero"`
	// Epoch is the highest epoch of any policy that the agent has seen.
	Epoch uint64 `json:"epoch"`
	// Revision acknowledges the catalog of that epoch which the agent holds.
	Revision uint64 `json:"revision,omitzero"`
	// SwarmNode is the host's id in Swarm, if it had one when the agent started.
	SwarmNode string `json:"swarm_node,omitempty"`
	Host      Host   `json:"host"`
	// Addresses are the host's own, at which other containers reach its published ports.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Ceiling is the quota of a parent cgroup that all its containers are under.
	Ceiling    Limit[Cores]      `json:"ceiling,omitzero"`
	Room       Optional[Room]    `json:"room,omitzero"`
	Containers []ContainerReport `json:"containers"`
	// Stopped holds the containers that are restarting, or that failed in the last
	// hour and have no successor on this host. They have problems, but no usage.
	Stopped []StoppedContainer `json:"stopped,omitempty"`
	// OOMKills has an entry for each service that has had one on this host lately.
	OOMKills []OOMKills `json:"oom_kills,omitempty"`
	Problems []Problem  `json:"problems"`
	// Pauses are those set on the host itself, without a coordinator.
	Pauses Pauses `json:"pauses"`
	// AppliedPauses are the pauses of the policy that the agent has carried out.
	AppliedPauses Pauses     `json:"applied_pauses,omitempty"`
	Actions       []Action   `json:"actions"`
	Spans         []Span     `json:"spans"`
	SpanCounts    SpanCounts `json:"span_counts"`
	// Sketches summarize the spans that the policy's sampling left out.
	Sketches []Sketch `json:"sketches,omitempty"`
	// Packets holds the readings of containers that had any traffic, oldest first.
	// A report whose answer was lost is sent again, so a reading may come twice.
	Packets []PacketReading `json:"packets,omitempty"`
}

// Sketch summarizes the durations of many spans by which requests entered one service.
type Sketch struct {
	// Like has the fields that the spans share, and no ids or times.
	Like Span `json:"like"`
	// Durations is a DDSketch in its own encoding.
	Durations []byte `json:"durations"`
}

// Room is what a host has left to hand out, after its reserve. It is negative
// once the reserve is being used.
type Room struct {
	// CPU is what nothing uses but batch work.
	CPU Cores `json:"cpu"`
	// Memory is what could back a further rise in limits.
	Memory Bytes `json:"memory"`
}

// SpanCounts are totals since an agent started.
type SpanCounts struct {
	Accepted int64 `json:"accepted"`
	// Rejected counts bad spans, and one for each request that was unreadable.
	Rejected int64 `json:"rejected"`
}

// ContainerReport is the state of one running container.
type ContainerReport struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Service   string `json:"service"`
	ShortName string `json:"short_name"`
	// Managed is set if the container has opted in with valid labels and the
	// agent is able to enforce them, or would be outside a dry run.
	Managed bool `json:"managed"`
	// Labels are the ones in force, and OwnLabels those on the container itself.
	Labels    Labels    `json:"labels"`
	OwnLabels RawLabels `json:"own_labels,omitempty"`
	Declared  Declared  `json:"declared"`
	Limits    Limits    `json:"limits"`
	// Heap and HeapFollowsLimit are as in Container.
	Heap             Bytes `json:"heap,omitzero"`
	HeapFollowsLimit bool  `json:"heap_follows_limit,omitzero"`
	// Agent is set if the reporting agent runs in it.
	Agent bool `json:"agent,omitzero"`
	// Writes is as in Container.
	Writes bool `json:"writes,omitzero"`
	// Unready, HealthCheck, Addresses, Published and Joins are as in Container.
	Unready     bool            `json:"unready,omitzero"`
	HealthCheck bool            `json:"health_check,omitzero"`
	Addresses   []Address       `json:"addresses,omitempty"`
	Published   []PublishedPort `json:"published,omitempty"`
	Joins       string          `json:"joins,omitempty"`
	// Listening holds the TCP ports that it listens on. It is known only where it shares its network namespace.
	Listening []uint16 `json:"listening,omitempty"`
	// Starting is set while the container is starting up, when its use says little of what it will need.
	Starting bool `json:"starting,omitzero"`
	// Stopping is as in Container.
	Stopping bool `json:"stopping,omitzero"`
	// Deployed is when the container was created. It is zero for a Swarm task, since Swarm also creates one after a crash.
	Deployed time.Time `json:"deployed,omitzero"`
	// Exit says how its latest run ended, as in "with status 1", if nobody asked for that and it was recent.
	Exit string `json:"exit,omitempty"`
	// Usage is unknown until two samples are in, and once they go stale.
	Usage Optional[Usage] `json:"usage"`
	// Disk is zero where the agent cannot read the container's cgroup.
	Disk DiskUse `json:"disk,omitzero"`
	// DiskCapped is set while Limits.Disk holds a cap of Trimtab's.
	DiskCapped bool `json:"disk_capped,omitzero"`
	// Timed is set while the agent times the container's packets, so a missing reading means no traffic. Otherwise Untimed gives the
	// reason.
	Timed   bool   `json:"timed,omitzero"`
	Untimed string `json:"untimed,omitempty"`
	// OOMKills counts the kills of all its runs.
	OOMKills int64 `json:"oom_kills,omitzero"`
	// Pinned lists the knobs that an operator's `docker update` has taken over.
	Pinned []Knob `json:"pinned"`
	// PinnedSince holds when the agent saw the update behind each pinned knob, if it knows.
	PinnedSince map[Knob]time.Time `json:"pinned_since,omitempty"`
	// Pin is the service's `trimtab pin`, as of the agent's latest policy.
	Pin      Pin       `json:"pin,omitzero"`
	Paused   bool      `json:"paused"`
	Problems []Problem `json:"problems"`
}
