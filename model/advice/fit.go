package advice

import (
	"slices"

	"trimtab/model"
	"trimtab/model/internal/margin"
)

// Host is what one host has to reserve from. An amount of zero is unknown.
type Host struct {
	CPU    model.Cores
	Memory model.Bytes
	// Services names the service of each of its containers.
	Services []string
}

// FitReservations lowers reservations in proportion, until those of each host's present
// containers fit it. Services peak at different times, so their peaks can add up to more
// than a host has, and Swarm would leave the task that does not fit pending. A declared reservation
// for which no other is advised keeps its room.
func FitReservations(services []Service, hosts []Host) {
	byName := make(map[string]Service, len(services))
	for _, s := range services {
		byName[s.Service] = s
	}
	for _, host := range hosts {
		var cpu model.Cores
		var memory model.Bytes
		freeCPU, freeMemory := host.CPU, host.Memory
		for _, name := range host.Services {
			freeCPU, freeMemory = freeCPU-byName[name].CPU.kept(), freeMemory-byName[name].Memory.kept()
			cpu, memory = cpu+byName[name].CPU.Reservation.Or(0), memory+byName[name].Memory.Reservation.Or(0)
		}
		for i := range services {
			s := &services[i]
			if !slices.Contains(host.Services, s.Service) {
				continue
			}
			if advised := byName[s.Service].CPU.Reservation.Or(0); host.CPU > 0 && advised > 0 && margin.RoundUp(cpu) > freeCPU {
				s.CPU.reserveAtMost(margin.RoundDown(advised*freeCPU/cpu), margin.BusyAbove)
			}
			if advised := byName[s.Service].Memory.Reservation.Or(0); host.Memory > 0 && advised > 0 && memory > freeMemory {
				s.Memory.reserveAtMost(model.Bytes(float64(advised)*float64(freeMemory)/float64(memory))/model.MiB*model.MiB, leastReserved)
			}
		}
	}
}

// reserveAtMost lowers the reservation to most, or drops it if that is under the least that can be declared.
func (r *Resource[T]) reserveAtMost(most, least T) {
	switch {
	case most >= r.Reservation.Or(0):
	case most < least:
		r.Reservation = model.Optional[T]{}
	default:
		r.Reservation = model.Some(most)
	}
}
