package election

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"trimtab/coordinator/learn"
	"trimtab/coordinator/state"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/election"
	"trimtab/model/scaler"
)

const (
	// RenewEvery is how often Renew should be called.
	RenewEvery = 500 * time.Millisecond
	// swarmTimeout bounds a call to a Swarm that may be between leaders.
	swarmTimeout = 4 * time.Second
)

// ErrDeposed is the refusal of a coordinator that does not hold the epoch.
var ErrDeposed = errors.New("this coordinator no longer acts; try again")

// Swarm stores the cluster state, in a register that refuses a write based on a stale read.
type Swarm interface {
	IsLeader(ctx context.Context, nodeID string) (bool, error)
	ReadStateConfig(context.Context) (docker.StateConfig, error)
	WriteStateConfig(ctx context.Context, read docker.StateConfig, value string) error
}

// Peers are the coordinators that gossip knows of.
type Peers interface {
	// Rank returns this coordinator's position among the live ones.
	Rank() int
	// Acts reports whether the coordinator on a node answers that it acts under an epoch.
	Acts(ctx context.Context, node string, epoch uint64) bool
}

// LeaseConfig is what a lease needs.
type LeaseConfig struct {
	// Node is this coordinator's name in gossip, and NodeID its host's id in the Swarm.
	Node, NodeID string
	Swarm        Swarm
	Peers        Peers
	State        *state.State
	Scaler       *learn.Scaler
	// Survey lists the Swarm's services. It must succeed before a claim, because a policy
	// without the services' labels would have agents stop managing them all.
	Survey func(context.Context) error
	Log    *slog.Logger
}

// Lease is one coordinator's right to act in a Swarm. It claims that right by writing a new
// epoch to the cluster state, and keeps it for 5 s after each read that shows the same epoch.
// Every write carries the version that was read, and is made only under the writer's own
// epoch, so a deposed coordinator can change nothing.
type Lease struct {
	config    LeaseConfig
	candidate election.Candidate

	// register is held across Docker calls, from a read of the cluster state until the result
	// has been adopted. Reports therefore never take it, and use only the atomic fields below.
	register sync.Mutex
	stored   atomic.Pointer[ClusterState]
	// claimed is the last epoch that this coordinator claimed, and highestSeen the highest that an agent has reported.
	claimed, highestSeen atomic.Uint64
	// renewed is when Swarm last showed the claimed epoch. It is nil on a standby.
	renewed atomic.Pointer[time.Time]
}

// NewLease starts as a standby. Until Swarm has a cluster state, the coordinator's own is used.
func NewLease(config LeaseConfig) *Lease {
	l := &Lease{config: config}
	own := ClusterState{Durable: config.State.Durable(), Baselines: config.Scaler.Baselines()}
	own.Epoch = 0
	l.stored.Store(&own)
	config.State.SetStoredLimits(own.Baselines, nil)
	config.Scaler.Adopt(own.Baselines, false)
	return l
}

// ActingEpoch is zero on a standby, and once the lease has run out.
func (l *Lease) ActingEpoch() uint64 {
	if renewed := l.renewed.Load(); renewed == nil || time.Since(*renewed) >= election.Lease {
		return 0
	}
	return l.claimed.Load()
}

// ObserveEpoch notes an agent's epoch. If that is above the cluster's, the next Renew claims a higher one.
func (l *Lease) ObserveEpoch(seen uint64, _ bool) {
	if seen > l.highestSeen.Load() {
		l.highestSeen.Store(seen)
	}
}

// Fence refuses a policy's epoch unless this coordinator still acts under it. One that was
// deposed while it made the policy must not speak under its successor's epoch. A standby's epoch is 0.
func (l *Lease) Fence(epoch uint64) error {
	if epoch == 0 || epoch != l.ActingEpoch() {
		return ErrDeposed
	}
	return nil
}

// Baselines returns, for some containers, only baselines that Swarm has stored, so that a failover undoes none.
func (l *Lease) Baselines(containers []model.ContainerReport) map[string]scaler.Levels {
	stored := l.Stored().Baselines
	return scaler.LevelsFrom(func(service string) scaler.SharedBaseline { return stored[service] }, containers)
}

// Stored returns the cluster state as it was last read. The caller must not change it.
func (l *Lease) Stored() *ClusterState { return l.stored.Load() }

// Commit is Update for a change to the pauses or pins. It never has warnings.
func (l *Lease) Commit(change func(*state.Durable)) (warnings []string, err error) {
	if err := l.Update(context.Background(), func(s *ClusterState) { change(&s.Durable) }); err != nil {
		return nil, api.Unavailable(err)
	}
	return []string{}, nil
}

// Update stores a change in Swarm, and only then puts it in force.
func (l *Lease) Update(ctx context.Context, change func(*ClusterState)) error {
	l.register.Lock()
	defer l.register.Unlock()
	ctx, cancel := context.WithTimeout(ctx, swarmTimeout)
	defer cancel()
	began := time.Now()
	register, stored, err := l.read(ctx)
	if err != nil {
		return err
	}
	if !l.holds(&stored) {
		return ErrDeposed
	}
	change(&stored)
	if err := l.write(ctx, register, &stored); err != nil {
		return err
	}
	l.adopt(began, stored)
	return nil
}

// Renew reads the cluster state, which extends the lease if this coordinator holds it,
// and claims the next epoch if it should. Only one goroutine may call it.
func (l *Lease) Renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, swarmTimeout)
	defer cancel()
	leads, err := l.config.Swarm.IsLeader(ctx, l.config.NodeID)
	if err != nil {
		return err
	}
	l.register.Lock()
	_, stored, err := l.read(ctx)
	l.register.Unlock()
	if err != nil {
		return err
	}
	o := election.Observation{Leads: leads, Epoch: stored.Epoch, Holds: l.holds(&stored), Rank: l.config.Peers.Rank()}
	if !o.Holds {
		o.Heard, o.MoreAgents = l.config.Peers.Acts(ctx, stored.Holder, stored.Epoch), len(l.config.State.LiveNodes())-stored.Agents
	}
	if l.candidate.ShouldClaim(time.Now(), o) || o.Holds && l.highestSeen.Load() > stored.Epoch {
		return l.claim(ctx, o)
	}
	return nil
}

func (l *Lease) claim(ctx context.Context, o election.Observation) error {
	if err := l.config.Survey(ctx); err != nil {
		return err
	}
	l.register.Lock()
	defer l.register.Unlock()
	register, stored, err := l.read(ctx)
	if err != nil || stored.Epoch != o.Epoch {
		return err // nil if another coordinator claimed first
	}
	stored.Epoch = state.NextEpoch(max(o.Epoch, l.highestSeen.Load()))
	stored.Holder, stored.Agents = l.config.Node, len(l.config.State.LiveNodes())
	if err := l.write(ctx, register, &stored); err != nil {
		return err
	}
	l.claimed.Store(stored.Epoch)
	l.adopt(time.Now(), stored)
	l.config.Log.Info("acting", "epoch", stored.Epoch, "on_swarm_leader", o.Leads)
	return nil
}

func (l *Lease) holds(stored *ClusterState) bool {
	return stored.Epoch != 0 && stored.Epoch == l.claimed.Load()
}

// read returns the cluster state, and adopts it. The caller holds register.
func (l *Lease) read(ctx context.Context) (docker.StateConfig, ClusterState, error) {
	began := time.Now()
	register, err := l.config.Swarm.ReadStateConfig(ctx)
	stored := *l.Stored()
	stored.Epoch = 0 // if the config is not found, the next claim writes all the rest again
	if err == nil && register.Value != "" {
		stored, err = decode(register.Value)
	}
	if err == nil {
		l.adopt(began, stored)
	}
	return register, stored, err
}

func (l *Lease) write(ctx context.Context, register docker.StateConfig, stored *ClusterState) error {
	value, err := stored.encode()
	if err != nil || value == register.Value {
		return err
	}
	return l.config.Swarm.WriteStateConfig(ctx, register, value)
}

// adopt puts a cluster state in force. A coordinator stops acting before it takes on
// another's state, and starts acting only once its own is wholly in place.
func (l *Lease) adopt(readAt time.Time, stored ClusterState) {
	l.stored.Store(&stored)
	holds := l.holds(&stored)
	if !holds {
		if l.renewed.Swap(nil) != nil {
			l.config.Log.Info("standing by", "acting", stored.Holder, "epoch", stored.Epoch)
		}
		l.config.Scaler.Adopt(stored.Baselines, false)
	}
	l.config.State.SetStoredLimits(stored.Baselines, stored.Outgrown)
	l.config.State.Adopt(stored.Durable)
	if holds {
		if l.renewed.Load() == nil {
			l.config.Scaler.Adopt(stored.Baselines, true)
		}
		l.renewed.Store(&readAt)
	}
}
