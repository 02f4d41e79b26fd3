package advice

// The rules in this file are about what Swarm sets aside for a service: its reservations, and its replicas.

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/model/internal/shell"
	"trimtab/model/placement"
)

const (
	// A reservation is far above use if it is over farAbove times the use, and the excess over all replicas is worth having.
	farAbove                      = 2
	leastExcessCPU    model.Cores = 0.1
	leastExcessMemory             = 64 * model.MiB

	// The replicas that stay are to be at most replicaLoad busy at the peak, and leastReplicas stay so that one can fail.
	replicaLoad   = 0.5
	leastReplicas = 2
)

// farAboveUse reports whether the declared reservation is far above the use.
func (r Resource[T]) farAboveUse(replicas int, leastExcess T) bool {
	had, used := r.Reserved.Or(0), r.Used.Or(0)
	return had > farAbove*used && (had-used)*T(replicas) >= leastExcess
}

// fall returns how far the advised reservation is below the declared one.
func (r Resource[T]) fall() T {
	had := r.Reserved.Or(0)
	return max(had-r.Reservation.Or(had), 0)
}

func lowerReservations(a *Service, state *State) (Suggestion, bool) {
	s := Suggestion{Kind: OverReserved}
	var reasons []string
	var lowered placement.Resources
	// On the first day the advised reservation is itself twice the use, and is not to be cut again and again.
	if a.CPU.farAboveUse(a.Replicas, leastExcessCPU) && a.CPU.fall()*model.Cores(a.Replicas) >= leastExcessCPU {
		lowered.CPU, s.Frees.CPU = a.CPU.Reservation.Or(0), a.CPU.fall()*model.Cores(a.Replicas)
		reasons = append(reasons, fmt.Sprintf("reserves %v cores and uses %v", a.CPU.Reserved.Or(0), a.CPU.Used.Or(0)))
	}
	if a.Memory.farAboveUse(a.Replicas, leastExcessMemory) {
		reason := fmt.Sprintf("reserves %v and peaked at %v", a.Memory.Reserved.Or(0), a.Memory.Used.Or(0))
		if a.Memory.fall() > 0 {
			lowered.Memory, s.Frees.Memory = a.Memory.Reservation.Or(0), a.Memory.fall()*model.Bytes(a.Replicas)
			reasons = append(reasons, reason)
		} else if !a.MayCutMemory() {
			reasons = append(reasons, reason+", but memory is not cut on less than a day's data")
		}
	}
	s.Reason, s.Command = strings.Join(reasons, "; "), a.updateReservations(lowered)
	return s, len(reasons) > 0 && !state.Job
}

// addReservations is for a Swarm service that reserves nothing, and which Swarm therefore adds to any node, however full.
func addReservations(a *Service, s *State) (Suggestion, bool) {
	if s.Job || a.CPU.Reserved != model.Some[model.Cores](0) || a.Memory.Reserved != model.Some[model.Bytes](0) {
		return Suggestion{}, false
	}
	advised := placement.Resources{CPU: a.CPU.Reservation.Or(0), Memory: a.Memory.Reservation.Or(0)}
	matters := advised.CPU*model.Cores(a.Replicas) >= leastExcessCPU || advised.Memory*model.Bytes(a.Replicas) >= leastExcessMemory
	return Suggestion{
		Kind: Unreserved, Command: a.updateReservations(advised),
		Reason: fmt.Sprintf("uses %v cores and %v", a.CPU.Used.Or(0), a.Memory.Used.Or(0)),
	}, matters
}

// updateReservations returns the command that sets the reservations that are not zero, if there are any.
func (a *Service) updateReservations(to placement.Resources) string {
	var flags string
	if to.CPU > 0 {
		flags += " --reserve-cpu=" + to.CPU.String()
	}
	if to.Memory > 0 {
		flags += " --reserve-memory=" + mebibytes(to.Memory)
	}
	if flags == "" {
		return ""
	}
	return shell.Command("docker service update"+flags, a.Service)
}

// removeReplicas goes by CPU alone, though a replica may also be limited in how many requests it serves at once. So where it can,
// it leaves the removal to replica scaling, which takes one away at a time and watches the latency.
func removeReplicas(a *Service, s *State) (Suggestion, bool) {
	spec, labels := s.Swarm, s.Containers[0].Labels
	load, measured := s.Load.Get()
	switch {
	case spec == nil || spec.Fixed != "" || !measured || labels.ReplicasMin.Known():
		return Suggestion{}, false
	// Replicas that keep data may be shards, or a quorum.
	case spec.Storage == placement.LocalVolume || labels.Class == model.Batch || s.MissingSLO || s.Failing:
		return Suggestion{}, false
	}
	// A program may have only one thread.
	peak, size := slices.Max(load.CPU[:]), min(a.CPU.Declared.Or(1), 1)
	needed := max(int(math.Ceil(float64(peak/size)/replicaLoad)), leastReplicas)
	idle := spec.Replicas - needed
	if idle <= 0 || needed > labels.ReplicasMax.Or(needed) {
		return Suggestion{}, false
	}
	command := fmt.Sprintf("%s=%d", shell.Command("docker service scale", a.Service), needed)
	if s.ScalesReplicas {
		command = a.manage(fmt.Sprintf("replicas.min=%d replicas.max=%d", needed, labels.ReplicasMax.Or(spec.Replicas)))
	}
	return Suggestion{
		Kind: IdleReplicas, Command: command,
		Reason: fmt.Sprintf("its %d replicas use %v cores in all at their peak, which %d can carry", spec.Replicas, peak, needed),
		Frees: placement.Resources{
			CPU:    spec.Reserved.CPU * model.Cores(idle),
			Memory: max(spec.Reserved.Memory, a.Memory.Used.Or(0)).CeilMiB() * model.Bytes(idle),
		},
	}, true
}
