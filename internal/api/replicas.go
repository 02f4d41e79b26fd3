package api

import (
	"fmt"

	"trimtab/model"
	"trimtab/model/replicas"
)

// KnobReplicas names a service's count of replicas in an UnpinRequest. It is no knob of any container.
const KnobReplicas model.Knob = "replicas"

// Replicas describes the count of a service that has the label trimtab.replicas.max.
type Replicas struct {
	Service  string `json:"service"`
	Count    int    `json:"count"`
	Declared int    `json:"declared"`
	Min      int    `json:"min"`
	Max      int    `json:"max"`
	// Pinned is set while an operator's count wins.
	Pinned bool `json:"pinned"`
	// Want is the count that the evidence in Reason calls for, or else Count.
	Want   int    `json:"want"`
	Reason string `json:"reason"`
	// Obstacle says why it does not get that count, or why more replicas would not help it.
	Obstacle string `json:"obstacle"`
	// Step is the latest, or null.
	Step *replicas.Step `json:"step"`
}

// Advice says what the count should be and why it is not, or is empty if there is nothing to say.
func (r Replicas) Advice() string {
	switch {
	case r.Want != r.Count && r.Obstacle != "":
		return fmt.Sprintf("it should have %d replicas and has %d, since %s. The evidence: %s", r.Want, r.Count, r.Obstacle, r.Reason)
	case r.Obstacle != "":
		return "its count is not changed, since " + r.Obstacle
	}
	return ""
}

// Problem returns one if the service needs replicas that it does not get, or has lately had some that did not help.
func (r Replicas) Problem() (model.Problem, bool) {
	undone := r.Step != nil && r.Step.Outcome == replicas.Undone && r.Step.To > r.Step.From && !r.Pinned
	return model.Problem{Code: model.ProblemReplicas, Message: r.Service + ": " + r.Advice()}, r.Obstacle != "" && (r.Want > r.Count || undone)
}
