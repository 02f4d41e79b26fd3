package scaler

import (
	"slices"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// cpuRange returns the labels' range, and whether the quota is the scaler's to move.
func cpuRange(s *subject) (model.Range[model.Cores], bool) {
	r, limited := s.container.Labels.CPURange(s.container.Declared)
	// The kernel gives batch work only what is idle, whatever its quota.
	return r, limited && s.container.Labels.Class != model.Batch && s.obeys(model.KnobCPU)
}

func memoryRange(s *subject) (model.Range[model.Bytes], bool) {
	r, limited := s.container.Labels.MemoryRange(s.container.Declared)
	return r, limited && s.obeys(model.KnobMemory)
}

func (s *subject) obeys(k model.Knob) bool {
	c := s.container
	return c.Managed && !c.Paused && !slices.Contains(c.Pinned, k) && !slices.Contains(c.Pin.Knobs(), k)
}

func (s *subject) host() *hostTally { return s.tally.byID[s.container.ID].host }
func (s *subject) dryRun() bool     { return s.host().dryRun }

// room is a host's idle CPU, less what raised baselines may yet take up.
type room struct{ idle model.Cores }

func (r *replica) used() model.Cores { return model.Cores(r.cpu.value().Or(0)) }

// taken is the CPU that a replica has of its host without a baseline.
func (r *replica) taken() model.Cores {
	declared, _ := r.latest.Labels.CPURange(r.latest.Declared)
	return max(declared.Start, r.used())
}

func (r *round) countRoom() {
	r.room = map[*hostTally]*room{}
	for _, host := range r.frame.hosts {
		r.room[host] = &room{model.Cores(host.cpu.value().Or(0))}
	}
	for _, s := range r.subjects {
		if v := r.services[s.name]; v != nil {
			r.book(s, 0, v.CPU.Or(0))
		}
	}
}

// book charges hosts for the part of a baseline that is neither declared nor in use.
func (r *round) book(s *subject, from, to model.Cores) {
	for _, replica := range s.tally.replicas {
		r.room[replica.host].idle -= max(to-replica.taken(), 0) - max(from-replica.taken(), 0)
	}
}

// neighbours counts a service's replicas on each host.
func (t *tally) neighbours() map[*hostTally]int {
	count := map[*hostTally]int{}
	for _, replica := range t.replicas {
		count[replica.host]++
	}
	return count
}

// mostCPU is the highest quota that every host of the service can back now.
func (r *round) mostCPU(v *service, s *subject) model.Cores {
	allowed, _ := cpuRange(s)
	most, count := allowed.Max, s.tally.neighbours()
	for _, replica := range s.tally.replicas {
		most = min(most, max(replica.taken(), v.CPU.Or(0))+r.room[replica.host].idle/model.Cores(count[replica.host]))
	}
	return max(allowed.Clamp(max(margin.RoundDown(most), allowed.Start)), v.CPU.Or(0))
}

// mostMemory is mostCPU for memory. The agent has the last word on it, tick by tick.
func mostMemory(s *subject) model.Bytes {
	allowed, _ := memoryRange(s)
	most, count := allowed.Max, s.tally.neighbours()
	for _, replica := range s.tally.replicas {
		most = min(most, replica.latest.Limits.Memory.Or(most)+max(replica.host.memory, 0)/model.Bytes(count[replica.host]))
	}
	return allowed.Clamp(max(most, allowed.Start))
}
