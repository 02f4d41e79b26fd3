package advice

import (
	"cmp"
	"fmt"
	"slices"

	"trimtab/model"
	"trimtab/model/internal/shell"
	"trimtab/model/placement"
)

// Kind is the stable name of a kind of suggestion.
type Kind string

// The kinds, in the order in which they are listed. The first two free hardware.
const (
	OverReserved Kind = "over-reserved"
	IdleReplicas Kind = "idle-replicas"
	Leak         Kind = "leak"
	Batch        Kind = "batch"
	MemoryLimit  Kind = "memory-limit"
	Unreserved   Kind = "unreserved"
	SetSLO       Kind = "slo"
)

// Suggestion is one thing that an operator could do about one service.
type Suggestion struct {
	Kind    Kind   `json:"kind"`
	Service string `json:"service"`
	Reason  string `json:"reason"`
	// Command carries the suggestion out in a shell. It is empty if the service must be watched for longer first.
	Command string `json:"command"`
	// Frees is what the command would leave to other tasks, over all replicas.
	Frees placement.Resources `json:"frees"`
}

// A rule returns a suggestion for a service, or false if it has none.
type rule func(*Service, *State) (Suggestion, bool)

// Suggest lists what could be done about some services, once their reservations have been fitted. Suggestions are in order of kind,
// and then those that free the most come first, or else those of the services that use the most.
func Suggest(services []Service, states map[string]*State) []Suggestion {
	services = slices.Clone(services)
	slices.SortStableFunc(services, func(a, b Service) int { return cmp.Compare(worth(b.used()), worth(a.used())) })
	all := []Suggestion{}
	for _, rule := range []rule{lowerReservations, removeReplicas, containLeak, makeBatch, limitMemory, addReservations, setSLO} {
		first := len(all)
		for i := range services {
			a, s := &services[i], states[services[i].Service]
			// A service that is advised only for an OOM kill has no use on record.
			if !a.CPU.Used.Known() {
				continue
			}
			if suggestion, made := rule(a, s); made {
				suggestion.Service = a.Service
				all = append(all, suggestion)
			}
		}
		slices.SortStableFunc(all[first:], func(a, b Suggestion) int { return cmp.Compare(worth(b.Frees), worth(a.Frees)) })
	}
	return all
}

// worth counts 4 GiB as one core, which is the ratio of a usual server.
func worth(r placement.Resources) float64 {
	return float64(r.CPU) + float64(r.Memory)/float64(4*model.GiB)
}

func (a *Service) used() placement.Resources {
	return placement.Resources{CPU: a.CPU.Used.Or(0), Memory: a.Memory.Used.Or(0)}
}

func (a *Service) manage(labels string) string {
	return shell.Command("sudo trimtab manage", a.Service) + " " + labels
}

// mebibytes spells a size as Docker's flags and the labels take it.
func mebibytes(b model.Bytes) string { return fmt.Sprintf("%dm", b.CeilMiB()/model.MiB) }
