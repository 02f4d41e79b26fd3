package advice

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"trimtab/model"
)

func TestReservationsFitEveryHostAndFallOnlyIfTheyMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		services, names := make([]Service, 4), []string{"0", "1", "2", "3"}
		for i := range services {
			services[i].Service = fmt.Sprint(i)
			services[i].CPU.Reservation = model.Some(model.Cores(rapid.IntRange(1, 150).Draw(t, "cpu")) / 100)
			services[i].Memory.Reservation = model.Some(model.Bytes(rapid.IntRange(6, 800).Draw(t, "memory")) * mib)
		}
		// The last may keep a reservation of its own, which six tasks of it do not outgrow.
		if last := &services[3]; rapid.Bool().Draw(t, "kept") {
			last.CPU, last.Memory = Resource[model.Cores]{Reserved: model.Some[model.Cores](0.3)}, Resource[model.Bytes]{Reserved: model.Some(150 * mib)}
		}
		var hosts []Host
		for range 2 {
			hosts = append(hosts, Host{CPU: 2, Memory: model.GiB, Services: rapid.SliceOfN(rapid.SampledFrom(names), 0, 6).Draw(t, "tasks")})
		}
		fits := func() bool {
			return !slices.ContainsFunc(hosts, func(h Host) bool {
				for _, name := range h.Services {
					s := services[slices.Index(names, name)]
					h.CPU, h.Memory = h.CPU-s.CPU.Reservation.Or(s.CPU.Reserved.Or(0)), h.Memory-s.Memory.Reservation.Or(s.Memory.Reserved.Or(0))
				}
				return h.CPU < -1e-6 || h.Memory < 0
			})
		}
		before, fitted := slices.Clone(services), fits()
		if FitReservations(services, hosts); !fits() || fitted && !slices.Equal(before, services) {
			t.Fatalf("%+v became %+v", before, services)
		}
	})
}
