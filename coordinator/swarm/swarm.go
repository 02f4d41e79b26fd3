// Package swarm holds the coordinator's dealings with Swarm services. Each is a type of its
// own, and those that are loops have a Step method for the coordinator to call.
//
//   - [Surveyor] lists the services, for their labels, declared limits and addresses.
//   - [Checkpointer] copies to Swarm what the next acting coordinator will need.
//   - [Planner] answers requests for placement, and queues moves.
//   - [Mover] carries the queued moves out, and consolidations.
//   - [DrainWatcher] says when a node that was drained is needed again.
//   - [PortWatcher] says when a change of ports has not reached a moved task.
//   - [Autoscaler] sets the counts of replicas, and [Adviser] only says what they should be.
//
// What to move, and each step of a move, is decided in model/placement, and the counts in model/replicas.
package swarm

// pollDuty bounds the load on the managers: a poll takes at most one part in 20 of the time.
const pollDuty = 20
