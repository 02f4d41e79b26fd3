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
// than a host has, and Swarm would leave the task that does not fit pending.
func FitReservations(services []Service, hosts []Host) {
	byName := make(map[string]Service, len(services))
	for _, s := range services {
		byName[s.Service] = s
	}
	for _, host := range hosts {
		var cpu model.Cores
		var memory model.Bytes
		for _, name := range host.Services {
			cpu, memory = cpu+byName[name].CPU.Reservation.Or(0), memory+byName[name].Memory.Reservation.Or(0)
		}
		for i := range services {
			s := &services[i]
			if !slices.Contains(host.Services, s.Service) {
				continue
			}
			if advised := byName[s.Service].CPU.Reservation.Or(0); host.CPU > 0 && margin.RoundUp(cpu) > host.CPU {
				s.CPU.reserveAtMost(margin.RoundDown(advised*host.CPU/cpu), margin.BusyAbove)
			}
			if advised := byName[s.Service].Memory.Reservation.Or(0); host.Memory > 0 && memory > host.Memory {
				s.Memory.reserveAtMost(model.Bytes(float64(advised)*float64(host.Memory)/float64(memory))/model.MiB*model.MiB, leastReserved)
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
