package coordinator

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"trimtab/coordinator/election"
	"trimtab/coordinator/httpapi"
	"trimtab/coordinator/membership"
	"trimtab/internal/api"
	"trimtab/internal/docker"
)

// fakeSwarm is a Swarm's register, and the peers of a coordinator that hears from none.
type fakeSwarm struct {
	value string
	// stall makes each write wait for a receive from it, unless it is nil.
	stall chan struct{}
}

func (*fakeSwarm) IsLeader(context.Context, string) (bool, error) { return true, nil }
func (*fakeSwarm) Rank() int                                      { return 0 }
func (*fakeSwarm) Acts(context.Context, string, uint64) bool      { return false }

func (s *fakeSwarm) ReadStateConfig(context.Context) (docker.StateConfig, error) {
	return docker.StateConfig{Value: s.value}, nil
}

func (s *fakeSwarm) WriteStateConfig(_ context.Context, _ docker.StateConfig, value string) error {
	if s.stall != nil {
		s.stall <- struct{}{}
	}
	s.value = value
	return nil
}

// onSwarm returns a coordinator that stands by until its lease is first renewed.
func onSwarm(t *testing.T, swarm *fakeSwarm, node string) (fixture, *election.Lease) {
	f := open(t, t.TempDir())
	lease := election.NewLease(election.LeaseConfig{
		Node: node, Swarm: swarm, Peers: swarm, State: f.state, Scaler: f.scaler, Log: f.config.Log,
		Survey: func(context.Context) error { return nil },
	})
	f.wire(lease, membership.Local{}, httpapi.NoPlacement(), f.adviser())
	return f, lease
}

func TestNoReportWaitsForASwarmThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swarm := &fakeSwarm{}
		f, lease := onSwarm(t, swarm, "one")
		must(t, lease.Renew(t.Context()))

		swarm.stall = make(chan struct{})
		go f.order(api.PathPause, "{}", 200, "")
		synctest.Wait()
		if pauses := f.exchange(shop()).Pauses; len(pauses) > 0 {
			t.Errorf("a pause that Swarm has yet to store is in force: %v", pauses)
		}
		f.shows(api.PathStatus, "shop_web")
		f.shows("/metrics", "shop_web")

		<-swarm.stall
		synctest.Wait()
		if pauses := f.exchange(shop()).Pauses; len(pauses) != 1 {
			t.Errorf("once Swarm has stored it, the pauses are %v", pauses)
		}
	})
}

func TestOnlyTheHolderOfTheLeaseAnswersOrChangesAnything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swarm := &fakeSwarm{}
		first, firstLease := onSwarm(t, swarm, "one")
		second, secondLease := onSwarm(t, swarm, "two")
		refuses := func(f fixture, when string) {
			t.Helper()
			if _, err := f.Exchange(t.Context(), shop()); !errors.Is(err, election.ErrDeposed) {
				t.Errorf("%s: got %v, want a refusal", when, err)
			}
		}
		refuses(first, "before any claim")
		must(t, firstLease.Renew(t.Context()))
		before := first.exchange(shop()).Epoch
		first.order(api.PathPause, "{}", 200, "")

		must(t, secondLease.Renew(t.Context()))
		first.order(api.PathResume, "{}", 503, "no longer acts")
		refuses(first, "once deposed")
		if p := second.exchange(shop()); p.Epoch <= before || len(p.Pauses) != 1 {
			t.Errorf("the successor's policy is %+v, after epoch %d", p, before)
		}
		time.Sleep(5 * time.Second)
		refuses(second, "with no renewal")
	})
}
