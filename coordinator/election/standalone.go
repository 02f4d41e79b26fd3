// Package election is leader election among coordinators: it settles which one acts, under
// which epoch, and where that one stores a change before the change counts.
//
// There are two modes with the same methods. On Swarm managers each coordinator has a
// [Lease], which is fenced by the version of one Swarm config. Anywhere else there is a
// single coordinator, which is [Standalone] and always acts.
package election

import (
	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/model"
	"trimtab/model/scaler"
)

// Standalone is a coordinator that has no peers.
type Standalone struct {
	State  *state.State
	Store  *store.Store
	Scaler *learn.Scaler
}

// ActingEpoch is never zero.
func (s Standalone) ActingEpoch() uint64 { return s.State.Durable().Epoch }

// ObserveEpoch raises the epoch at once if an agent has had it, or a higher one, from another coordinator.
func (s Standalone) ObserveEpoch(seen uint64, firstReport bool) {
	s.Store.Save(s.State.RaiseEpoch(seen, firstReport), nil)
}

// Fence passes every policy, since there is no successor to speak for.
func (Standalone) Fence(uint64) error { return nil }

// Baselines returns the scaler's latest for some containers.
func (s Standalone) Baselines(containers []model.ContainerReport) map[string]scaler.Levels {
	return s.Scaler.Levels(containers)
}

// Commit puts a change in force at once, because a pause must hold on a slow or full disk too.
// If the change is not on disk within 2 s, a warning says so.
func (s Standalone) Commit(change func(*state.Durable)) (warnings []string, err error) {
	changed := s.State.Update(change)
	s.Store.Save(changed, nil)
	return s.Store.Await(changed.Revision), nil
}
