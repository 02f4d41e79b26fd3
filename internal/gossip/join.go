package gossip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Missing coordinators are tried every joinEvery while none acts, and otherwise every rejoinEvery.
	joinEvery, rejoinEvery = time.Second, 10 * time.Second
	// undecryptable is part of memberlist's message for a wrong key, for which it has no error value.
	undecryptable = "no installed keys could decrypt"
)

// errWrongKey is wrapped by the failure to join a cluster that has another key.
var errWrongKey = errors.New("wrong key")

// keepJoined keeps joining the missing coordinators. That heals a partition, since memberlist never again tries a
// member that it has declared dead.
func (m *Mesh) keepJoined(ctx context.Context) {
	var last time.Time
	for tick := time.Tick(joinEvery); ; {
		if _, err := m.Acting(); err != nil || time.Since(last) >= rejoinEvery {
			last = time.Now()
			done := make(chan struct{})
			go func() { defer close(done); m.joinSeeds(m.config.Seeds(ctx)) }() // a join cannot be cancelled
			select {
			case <-ctx.Done():
				return
			case <-done:
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// joinSeeds joins each seed that is not a member yet, and records why if it reaches none.
func (m *Mesh) joinSeeds(seeds []string) {
	present := m.Members(Coordinator)
	errs := make([]error, len(seeds))
	var joins sync.WaitGroup
	for i, seed := range seeds {
		if !slices.ContainsFunc(present, func(c Member) bool { return c.Addr.String() == seed }) {
			joins.Go(func() { _, errs[i] = m.list.Join([]string{seed}) })
		}
	}
	joins.Wait()

	var failure error
	switch wrong := slices.IndexFunc(errs, func(err error) bool { return err != nil && strings.Contains(err.Error(), undecryptable) }); {
	case wrong >= 0:
		failure = fmt.Errorf("%w: the coordinator at %s does not accept the key in %s; copy that file from a host of the cluster", errWrongKey, seeds[wrong], m.config.KeyFile)
	case len(seeds) == 0:
		failure = errors.New("this host is in no Swarm that names its managers; give a coordinator's address with --join")
	case !slices.Contains(errs, nil):
		failure = fmt.Errorf("no coordinator answers at %s; start `trimtab coordinator` there, and open its port for TCP and UDP", strings.Join(seeds, ", "))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(failure, errWrongKey) && !errors.Is(m.joinErr, errWrongKey) {
		m.config.Log.Error(failure.Error())
	}
	m.joinErr = failure
}
