package scaler

import (
	"slices"

	"trimtab/model"
	"trimtab/model/diagnose"
	"trimtab/model/internal/margin"
)

// cpuRange returns the labels' range, and whether the quota is the scaler's to move.
func cpuRange(s *diagnose.Subject) (model.Range[model.Cores], bool) {
	r, limited := s.Container.Labels.CPURange(s.Container.Declared)
	// The kernel gives batch work only what is idle, whatever its quota.
	return r, limited && s.Container.Labels.Class != model.Batch && adjustable(s, model.KnobCPU)
}

func memoryRange(s *diagnose.Subject) (model.Range[model.Bytes], bool) {
	r, limited := s.Container.Labels.MemoryRange(s.Container.Declared)
	return r, limited && adjustable(s, model.KnobMemory)
}

// adjustable reports whether the scaler may move a knob: the service is managed, and neither paused nor pinned.
func adjustable(s *diagnose.Subject, k model.Knob) bool {
	c := s.Container
	return c.Managed && !c.Paused && !slices.Contains(c.Pinned, k) && !slices.Contains(c.Pin.Knobs(), k)
}

// taken returns the CPU that a replica has without a baseline: its declared limit, or its use if that is more.
func taken(r *diagnose.Replica) model.Cores {
	declared, _ := r.Latest.Labels.CPURange(r.Latest.Declared)
	return max(declared.Start, r.Used())
}

func (r *round) countRoom() {
	r.spareCPU = map[*diagnose.Host]model.Cores{}
	for _, host := range r.frame.hosts {
		r.spareCPU[host] = model.Cores(host.SpareCPU.Value().Or(0))
	}
	for _, s := range r.Subjects {
		if v := r.services[s.Name]; v != nil {
			r.reserve(s, 0, v.CPU.Or(0))
		}
	}
}

// reserve charges hosts for a change of baseline, as far as that CPU is neither declared nor in use.
func (r *round) reserve(s *diagnose.Subject, from, to model.Cores) {
	for _, replica := range s.Tally.Replicas {
		r.spareCPU[replica.Host] -= max(to-taken(replica), 0) - max(from-taken(replica), 0)
	}
}

// replicasByHost counts a service's replicas on each host.
func replicasByHost(t *diagnose.Tally) map[*diagnose.Host]int {
	count := map[*diagnose.Host]int{}
	for _, replica := range t.Replicas {
		count[replica.Host]++
	}
	return count
}

// mostCPU is the highest quota that every host of the service can back now.
func (r *round) mostCPU(v *service, s *diagnose.Subject) model.Cores {
	allowed, _ := cpuRange(s)
	most, count := allowed.Max, replicasByHost(s.Tally)
	for _, replica := range s.Tally.Replicas {
		most = min(most, max(taken(replica), v.CPU.Or(0))+r.spareCPU[replica.Host]/model.Cores(count[replica.Host]))
	}
	return max(allowed.Clamp(max(margin.RoundDown(most), allowed.Start)), v.CPU.Or(0))
}

// mostMemory is mostCPU for memory. The agent checks the host's room again before it raises a limit.
func mostMemory(s *diagnose.Subject) model.Bytes {
	allowed, _ := memoryRange(s)
	most, count := allowed.Max, replicasByHost(s.Tally)
	for _, replica := range s.Tally.Replicas {
		most = min(most, replica.Latest.Limits.Memory.Or(most)+max(replica.Host.SpareMemory, 0)/model.Bytes(count[replica.Host]))
	}
	return allowed.Clamp(max(most, allowed.Start))
}
