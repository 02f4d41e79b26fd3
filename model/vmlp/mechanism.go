package vmlp

import "slices"

// Mechanism is a part of v-MLP that can be switched off.
type Mechanism string

// The mechanisms, by their names in --gateway-with.
const (
	// Reorder serves a class in order of the reorder ratio, and not of arrival.
	Reorder Mechanism = "reorder"
	// Timelines reserves resources for a request's stages before it is admitted.
	Timelines Mechanism = "timelines"
	// DelaySlot gives the reservation of a late stage to work that waits.
	DelaySlot Mechanism = "delay-slot"
	// Stretch gives it to a stage that is running.
	Stretch Mechanism = "stretch"
)

// Mechanisms lists them all.
func Mechanisms() []Mechanism { return []Mechanism{Reorder, Timelines, DelaySlot, Stretch} }

// Off returns the mechanisms that --gateway-with and --gateway-without leave off. DelaySlot and Stretch
// need reservations, so asking for either turns Timelines on, and taking Timelines away turns both off.
func Off(with, without []Mechanism) (off []Mechanism) {
	heals := func(m Mechanism) bool { return (m == DelaySlot || m == Stretch) && !slices.Contains(without, m) }
	for _, m := range Mechanisms() {
		asked := slices.Contains(with, m) || m == Timelines && slices.ContainsFunc(with, heals)
		if !asked || slices.Contains(without, m) || heals(m) && slices.Contains(without, Timelines) {
			off = append(off, m)
		}
	}
	return off
}
