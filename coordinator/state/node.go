package state

import (
	"iter"
	"time"

	"trimtab/model"
	"trimtab/model/headroom"
)

const (
	// GoneAfter is the silence after which a node is gone. It is still listed, but its figures decide nothing.
	GoneAfter = 10 * time.Second
	// ForgetAfter is the silence after which a node is no longer listed.
	ForgetAfter = time.Hour
	maxNodes    = 4096
)

// Node is an agent's latest report, less its spans, packets and actions.
type Node struct {
	model.Report
	// Heard is when the report came, by the coordinator's clock, since the agent's may be wrong.
	Heard     time.Time
	RecentUse headroom.Recent
	// Lifts lists the pins of `docker update` that the agent has yet to drop.
	Lifts []Lift
	// lastAction is the agent's latest action that is in the history.
	lastAction model.Action
}

// Gone reports whether the node has been silent for GoneAfter.
func (n *Node) Gone(now time.Time) bool { return now.Sub(n.Heard) >= GoneAfter }

// Cores returns the CPU that the node's containers can have in all.
func (n *Node) Cores() model.Optional[model.Cores] {
	cpus := model.Cores(len(n.Host.CPUs.CPUs()))
	if cpus == 0 {
		return model.Optional[model.Cores]{}
	}
	return model.Some(min(cpus, n.Ceiling.Or(cpus)))
}

// AllContainers yields the running containers, and then the stopped ones.
func (n *Node) AllContainers() iter.Seq[*model.ContainerReport] {
	return func(yield func(*model.ContainerReport) bool) {
		for i := range n.Containers {
			if !yield(&n.Containers[i]) {
				return
			}
		}
		for i := range n.Stopped {
			if !yield(&n.Stopped[i].ContainerReport) {
				return
			}
		}
	}
}

// ContainersOn yields the running and stopped containers of some nodes, each with its node.
func ContainersOn(nodes []Node) iter.Seq2[*model.ContainerReport, *Node] {
	return func(yield func(*model.ContainerReport, *Node) bool) {
		for i := range nodes {
			for c := range nodes[i].AllContainers() {
				if !yield(c, &nodes[i]) {
					return
				}
			}
		}
	}
}

// running yields the running containers of the live nodes. The caller holds mu.
func (s *State) running(now time.Time) iter.Seq[*model.ContainerReport] {
	return func(yield func(*model.ContainerReport) bool) {
		for _, n := range s.nodes {
			if n.Gone(now) {
				continue
			}
			for i := range n.Containers {
				if !yield(&n.Containers[i]) {
					return
				}
			}
		}
	}
}
