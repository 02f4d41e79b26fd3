package advice

import (
	"trimtab/model"
	"trimtab/model/internal/margin"
)

// leastReserved is the least memory reservation that Docker accepts.
const leastReserved = 6 * model.MiB

func (r *Resource[T]) reserve(amount T) { r.Reservation = model.Some(min(amount, r.Limit.Or(amount))) }

// reserveCPU advises the mean use of the busiest hour. Lowering a reservation lets Swarm crowd the service, so it needs the same
// evidence and headroom as lowering a limit.
func (a *Service) reserveCPU(peak Day, s State) {
	mean, had := margin.RoundUp(max(peak.CPU.Mean, margin.BusyAbove)), a.CPU.Reserved.Or(0)
	switch {
	case had <= mean && peak.CPU.Need > 0:
		a.CPU.reserve(mean)
	case had > mean && !s.understated(peak):
		a.CPU.reserve(min(had, mean*model.Cores(peak.headroom(1))))
	}
}

// reserveMemory advises the peak of what cannot be reclaimed. In the first day it does so only where that is known to be no cut.
// Outside a Swarm it never is, since a declared reservation cannot be seen. No reservation is cut below the size that its heap may
// reach, since Swarm would give that memory to other tasks.
func (a *Service) reserveMemory(peak Day, heap model.Bytes) {
	had, seen := a.Memory.Reserved.Get()
	held := max(peak.Unreclaimable.CeilMiB(), leastReserved, min(had, heap.CeilMiB()))
	if a.MayCutMemory() || seen && had <= held {
		a.Memory.reserve(held)
	}
}

// kept returns the declared reservation if no other is advised, and otherwise zero.
func (r Resource[T]) kept() T {
	if r.Reservation.Known() {
		return 0
	}
	return r.Reserved.Or(0)
}
