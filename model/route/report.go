package route

import (
	"fmt"
	"slices"

	"trimtab/model"
	"trimtab/model/admission"
)

// Report is all that a gateway tells its coordinator, about once a second.
type Report struct {
	Version int `json:"version"`
	// ID is unique to one run of a gateway.
	ID   string `json:"id"`
	Node string `json:"node"`
	// Demand is a moving average of the new requests that the gateway gets each second.
	Demand   float64         `json:"demand"`
	Classes  []string        `json:"classes"`
	Queues   []Queue         `json:"queues"`
	Problems []model.Problem `json:"problems"`
	// Healings are the delay slots and resource stretches since the last report. There are none without --gateway-with.
	Healings []Healing `json:"healings,omitempty"`
}

// Queue is the state of one service at one gateway.
type Queue struct {
	Service  string `json:"service"`
	Replicas int    `json:"replicas"`
	// Kinds counts the request types that have a profile.
	Kinds int `json:"kinds"`
	admission.Load
	// Shed counts the requests that were refused for lack of room in the last ShedWindow.
	Shed int `json:"shed"`
	// MakesCalls is set if the service has lately called another through this gateway.
	MakesCalls bool `json:"makes_calls,omitzero"`
}

// Healing is a delay slot that was filled, or a resource stretch that an agent is asked for.
type Healing struct {
	model.Healing
	// Service is the late service for a delay slot, and the one that gets the CPU for a resource stretch.
	Service string `json:"service"`
	Node    string `json:"node"`
}

// A report keeps at most maxProblems problems, of maxMessage characters each.
const maxProblems, maxMessage = 100, 1000

// Bounded returns the report with its names and problems cut to size, since status repeats them.
func (r Report) Bounded() Report {
	r.ID, r.Node, r.Demand = model.BoundName(r.ID), model.BoundName(r.Node), min(max(r.Demand, 0), 1e9)
	r.Classes, r.Queues, r.Problems = firstOf(r.Classes, maxClasses), slices.Clone(r.Queues), firstOf(r.Problems, maxProblems)
	for i, name := range r.Classes {
		r.Classes[i] = model.BoundName(name)
	}
	for i, q := range r.Queues {
		r.Queues[i].Service, r.Queues[i].Waiting = model.BoundName(q.Service), firstOf(q.Waiting, maxClasses)
	}
	for i, p := range r.Problems {
		r.Problems[i] = model.Problem{Code: model.ProblemCode(model.BoundName(string(p.Code))), Message: fmt.Sprintf("%.*s", maxMessage, p.Message)}
	}
	return r
}

func firstOf[T any](all []T, n int) []T { return slices.Clone(all[:min(len(all), n)]) }

// Share is one gateway's part of the capacity that all have. It follows demand, but a tenth is
// divided evenly, so that a gateway that has been idle can start.
func (r Report) Share(all []Report) float64 {
	var total float64
	for i := range all {
		total += all[i].Demand
	}
	if total <= 0 {
		return 1 / float64(len(all))
	}
	return 0.1/float64(len(all)) + 0.9*r.Demand/total
}
