// Package placement decides on which nodes Swarm tasks should run, and moves them there.
//
// demand.go and series.go keep what each service has used, and turn it into the Load of load.go. eligibility.go says which services
// of a Cluster may move. plan.go tries moves on the layout of layout.go, and option.go says which are due. initial.go places a
// new stack. migration.go takes one move through Swarm by temporarily overriding the service's replica count and constraints, which
// relies on what replicas.go knows of how Swarm scales a service down.
//
// consolidate.go finds the nodes that can be given up, by the bin packing of packing.go and the tests of tolerance.go and
// global.go, and holds.go says why the others stay. consolidation.go takes those nodes out of service, with the moves of
// emptying.go, and needed.go tells when one is needed again.
package placement

import (
	"slices"
	"time"

	"trimtab/model"
	"trimtab/model/replicas"
)

// Cluster is a Swarm with what agents have measured of it.
type Cluster struct {
	Nodes    []Node
	Services []Service
}

// Resources is an amount of CPU and of memory.
type Resources struct {
	CPU    model.Cores `json:"cpu"`
	Memory model.Bytes `json:"memory"`
}

// Node is one host of a Swarm.
type Node struct {
	ID, Hostname, Role, Addr string
	Platform                 Platform
	Labels, EngineLabels     map[string]string
	// Active is set if Swarm would give it a task: it is ready, and neither paused nor drained.
	Active bool
	// Drained is set if an operator has drained it.
	Drained bool
	// Size is what Swarm hands out to reservations.
	Size Resources
	// Generic is set if it also offers generic resources, such as GPUs.
	Generic bool
	// Version changes with anything about it.
	Version  uint64
	Standing Standing

	// Watched is set while its agent reports. The rest is known only then.
	Watched bool
	Ceiling model.Limit[model.Cores]
	// Others is the load of its containers that are not Swarm's.
	Others Load
	// Unmeasured is set if the demand of any of those is unknown.
	Unmeasured bool
	// Plain names those of them that are not Trimtab's own.
	Plain []string
}

// Standing is how far Trimtab has taken a node out of service. Its value is stored in a label of the node.
type Standing string

// The standings.
const (
	Untouched Standing = ""
	// Cordoned is Swarm's availability "pause": the node keeps its tasks, and gets no new ones.
	Cordoned Standing = "cordoned"
	Drained  Standing = "drained"
	// Overruled is a node that still has the label, though an operator has since changed its availability.
	Overruled Standing = "overruled"
)

func (n *Node) manager() bool { return n.Role == "manager" }

// Platform is what an image can run on. An empty part fits any node.
type Platform struct{ OS, Arch string }

// Storage is how far a service's data ties it to a host.
type Storage int

// The kinds of storage, the loosest first.
const (
	Stateless Storage = iota
	// Mounts are writable, and may or may not be the same on every host.
	Mounts
	// LocalVolume is a named volume that would be empty anywhere else.
	LocalVolume
)

// Rules are a service's own requirements for where it runs.
type Rules struct {
	Constraints []string `json:"constraints"`
	// Spread names the labels, such as node.labels.zone, whose values share its tasks evenly.
	Spread []string `json:"spread"`
	// MaxPerNode is zero for no maximum.
	MaxPerNode int `json:"max_per_node"`
	// HostPorts are published on the task's own host, as in "8080/tcp".
	HostPorts []string   `json:"host_ports"`
	Platforms []Platform `json:"-"`
}

// Spec is what a stack file and a running service both say.
type Spec struct {
	Name string `json:"name"`
	// Fixed says why its tasks are not Trimtab's to place, as in "it is a global service".
	Fixed    string    `json:"fixed"`
	Replicas int       `json:"replicas"`
	Reserved Resources `json:"reserved"`
	Limits   Resources `json:"limits"`
	Rules    Rules     `json:"rules"`
	Storage  Storage   `json:"storage"`
	// Generic is set if it reserves generic resources.
	Generic bool `json:"-"`
}

// Service is one Swarm service.
type Service struct {
	Spec
	ID string
	// Global is set if it runs a task on every node that suits it.
	Global bool
	// Version changes with anything about it, and Fingerprint only with its operator's spec.
	Version     uint64
	Fingerprint string
	// Release changes only with what its tasks run. Mark is set while its spec has a note of a count that Trimtab set.
	Release string
	Mark    model.Optional[replicas.Mark]
	// Replicated is set unless it is a global service, a job or a plugin.
	Replicated bool
	// Labels are the service's own, and TaskLabels those of its containers.
	Labels, TaskLabels model.RawLabels
	Declared           model.Declared
	Deployed           time.Time
	Endpoint           model.Endpoint
	// RolledOut is when it was created, or when its operator's latest rollout began, for as long as Swarm tells.
	RolledOut time.Time
	// RollingOut is set during an update or a rollback, a paused one too.
	RollingOut bool
	// Rollback is set if a move would overwrite a rollback target.
	Rollback bool
	// RolledBack is when a rollback began that may have had no earlier spec to return to.
	RolledBack time.Time
	// HealthCheck is set if its spec has one. Its image may have one even if not.
	HealthCheck bool
	// LimitedRestarts is set if its restart policy can leave a replica stopped.
	LimitedRestarts bool
	// Unstarted is set if it should always have a task running, and Swarm says that it has none. Only a list of services tells.
	Unstarted bool
	// PortsChanged is set if its latest update changed how it is published, and left its tasks' spec as it was.
	PortsChanged bool
	// Unmovable says what in its spec rules out a move.
	Unmovable string
	// Outdated is set from a check that found outdated tasks until the service's next update.
	Outdated bool
	// Override is set while a move has changed its spec. OverrideInRollback is set while the changed spec is its rollback target,
	// and no rollout is under way.
	Override           Override
	OverrideInRollback bool
	// Surged is set while the override asks Swarm for one task more than Replicas.
	Surged bool
	// Revertible is set while its rollback target is its spec from before the override.
	Revertible bool
	// Tasks are in the order of their slots.
	Tasks []Task

	// Load is what one task demands.
	Load model.Optional[Load]
	// Observed is how long its use has been measured.
	Observed time.Duration
	// Paused is set if a pause or a dry run covers any of its tasks.
	Paused bool
	// Peers are the services that it calls or is called by.
	Peers []Peer
}

// Peer is a service with its share of another's calls, in and out.
type Peer struct {
	Service string
	Share   float64
}

// TaskState is how far a task has come.
type TaskState int

// The states. Swarm counts a task as running once its health check passes.
const (
	Starting TaskState = iota
	Running
	Ended
)

// Health is what an agent says of a task's container.
type Health int

// The kinds of health.
const (
	// Unreported means that no live agent reports the container.
	Unreported Health = iota
	// Unchecked means that it has no health check, or that its agent is too old to say.
	Unchecked
	Passing
	Failing
)

// Task is one replica, or what is left of one.
type Task struct {
	ID, Container string
	// Slot numbers the replica. A task's replacement has the same slot.
	Slot   int
	Health Health
	// Node is empty until it has been scheduled.
	Node  string
	State TaskState
	// Wanted is set until Swarm means to stop it.
	Wanted bool
	// Removed is set from when Swarm scales it away until Swarm forgets it.
	Removed bool
	// Constraints are those with which it was made.
	Constraints []string
	// Error is Swarm's message on why the task ended or is stuck.
	Error string
}

// hosts returns the nodes of the tasks that Swarm wants, one entry for each task.
func (s *Service) hosts() (nodes []string) {
	for _, t := range s.Tasks {
		if t.live() && t.Node != "" {
			nodes = append(nodes, t.Node)
		}
	}
	return nodes
}

func (t Task) live() bool { return t.Wanted && t.State != Ended }

// pending reports whether a task waits for a node. One that a move keeps waiting does not count.
func (s *Service) pending() bool { return s.Override == "" && s.Unscheduled() > 0 }

// Unscheduled counts the tasks that Swarm has found no node for.
func (s *Service) Unscheduled() (count int) {
	for _, t := range s.Tasks {
		if t.live() && t.Node == "" {
			count++
		}
	}
	return count
}

// steady reports whether it runs all its replicas, and nothing else.
func (s *Service) steady() bool {
	return len(s.hosts()) == s.Replicas && !slices.ContainsFunc(s.Tasks, func(t Task) bool { return t.Wanted && t.State != Running })
}

// Find returns the service with an id, or nil.
func (c Cluster) Find(id string) *Service {
	if at := slices.IndexFunc(c.Services, func(s Service) bool { return s.ID == id }); at >= 0 {
		return &c.Services[at]
	}
	return nil
}
