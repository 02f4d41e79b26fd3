package route

import (
	"trimtab/model"
	"trimtab/model/schedule"
)

// Report is all that a gateway tells its coordinator, about once a second.
type Report struct {
	Version int `json:"version"`
	// ID tells one run of a gateway from all others.
	ID   string `json:"id"`
	Node string `json:"node"`
	// Demand is the requests a second that it has lately been offered.
	Demand   float64         `json:"demand"`
	Classes  []string        `json:"classes"`
	Queues   []Queue         `json:"queues"`
	Problems []model.Problem `json:"problems"`
	// Healings are those since the last report.
	Healings []Healing `json:"healings,omitempty"`
}

// Queue is the state of one service at one gateway.
type Queue struct {
	Service  string `json:"service"`
	Replicas int    `json:"replicas"`
	// Kinds counts the request types that have a profile.
	Kinds int `json:"kinds"`
	schedule.Load
}

// Healing is a delay slot that was filled, or CPU that a running stage is to be lent.
type Healing struct {
	model.Healing
	// Service is the late one for a delay slot, and the borrower for a stretch.
	Service string `json:"service"`
	Node    string `json:"node"`
}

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
