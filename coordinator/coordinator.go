// Package coordinator holds the view across hosts. It takes in agents' reports,
// answers each with a policy, keeps what must outlive a restart, and serves the API.
//
// A report comes in at exchange.go, teaches learning.go, scaling.go and ledger.go, and
// is answered in policy.go. In a cluster it arrives through member.go.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/calls"
	"trimtab/model/explain"
	"trimtab/model/headroom"
	"trimtab/model/latency"
	"trimtab/model/profile"
	"trimtab/model/scaler"
	"trimtab/model/trend"
	"trimtab/tracing"
)

const (
	// goneAfter is the silence after which a node's figures are no longer believed.
	goneAfter = 10 * time.Second
	// forgetAfter is the silence after which a node leaves the view.
	forgetAfter = time.Hour
	maxNodes    = 4096
)

// Config is what a coordinator needs.
type Config struct {
	// StateDir must exist.
	StateDir string
	// MaxServices bounds the services whose latency is measured; zero is 2,000.
	MaxServices int
	// Traces and Learning bound what is learned from spans; zero is the default.
	Traces   tracing.Limits
	Learning profile.Limits
	// Scaler's MaxServices is that of the Config.
	Scaler  scaler.Config
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	log          *slog.Logger
	maxServices  int
	opened       time.Time
	guard        api.Guard
	gatewayToken string
	// untokened tells of tokens that could not be saved.
	untokened []model.Problem
	store     *store
	learning  *learning
	scaling   *scaling
	calls     *callStore
	ledger    *ledger
	trends    trends
	// member is nil under `trimtab up`, and seat is nil outside a Swarm too.
	member *Member
	seat   *seat

	// mu is never held across disk or network I/O.
	mu       sync.Mutex
	state    state
	nodes    map[string]node
	tracker  *latency.Tracker
	catalog  catalog
	gateways gateways
	// sampling is as in a policy.
	sampling model.Optional[float64]
	// sweptAt is when silent nodes were last looked for.
	sweptAt time.Time
	// shortages holds each service's latest, for as long as it can show in latency.
	shortages map[string]explain.Shortage
	// liftedAt holds the latest orders to lift the pins of `docker update`, for reportLag.
	liftedAt map[serviceKnob]time.Time
	// lastOverLimit is when a span was last dropped for maxServices.
	lastOverLimit time.Time
}

// node is an agent's latest report, less its spans and actions.
type node struct {
	model.Report
	// heard is by the coordinator's clock, since the agent's may be anywhere.
	heard time.Time
	// lastAction is the latest of its actions that the history has.
	lastAction model.Action
	recentUse  headroom.Recent
	// lifts is replaced and never changed, so a copy of a node is a snapshot.
	lifts []lift
}

func (n node) gone(now time.Time) bool { return now.Sub(n.heard) >= goneAfter }

// everyContainer yields the running containers, and then the stopped ones.
func (n *node) everyContainer() iter.Seq[*model.ContainerReport] {
	return func(yield func(*model.ContainerReport) bool) {
		for i := range n.Containers {
			if !yield(&n.Containers[i]) {
				return
			}
		}
		for i := range n.Stopped {
			if !yield(&n.Stopped[i].ContainerReport) {
				return
			}
		}
	}
}

// containersOn yields every container of the nodes, each with its node.
func containersOn(nodes []node) iter.Seq2[*model.ContainerReport, *node] {
	return func(yield func(*model.ContainerReport, *node) bool) {
		for i := range nodes {
			for c := range nodes[i].everyContainer() {
				if !yield(c, &nodes[i]) {
					return
				}
			}
		}
	}
}

// Open takes charge under a new epoch. A damaged or unwritable state directory
// is reported in the status and does not stop it; a store that is in use, or
// that a newer Trimtab wrote, does.
func Open(config Config) (*Coordinator, error) {
	if config.MaxServices == 0 {
		config.MaxServices = latency.DefaultMaxServices
	}
	config.Traces.PendingBytes = cmp.Or(config.Traces.PendingBytes, DefaultPendingBytes)
	config.Learning = cmp.Or(config.Learning, profile.DefaultLimits())
	config.Learning.Services = config.MaxServices
	store, stored, err := openStore(config.StateDir, config.Log)
	if err != nil {
		return nil, err
	}
	c := &Coordinator{
		log:         config.Log,
		maxServices: config.MaxServices,
		opened:      time.Now(),
		gateways:    gateways{heard: map[string]gateway{}, healings: map[healingKey]healing{}},
		store:       store,
		calls:       &callStore{tracker: calls.NewTracker(config.MaxServices)},
		trends:      trends{book: trend.NewBook(config.MaxServices + 1)},
		state:       stored,
		nodes:       map[string]node{},
		tracker:     latency.NewTracker(config.MaxServices),
		shortages:   map[string]explain.Shortage{},
		liftedAt:    map[serviceKnob]time.Time{},
	}
	var tokens api.Tokens
	tokens, c.untokened = loadTokens(config.StateDir, config.Log)
	c.gatewayToken = tokens.Gateway
	c.guard.Accept(func() []api.Tokens { return []api.Tokens{tokens} })
	c.state.Epoch = nextEpoch(stored.Epoch)
	c.state.revision++
	c.learning = newLearning(config, store)
	c.scaling = openScaling(config, store)
	c.ledger = openLedger(store, config.MaxServices)
	c.store.save(c.state, nil)
	c.store.awaitState(c.state.revision) // the status tells of a disk that is slow or fails

	register := config.Metrics.Register
	if err := errors.Join(register(newCollector(c)), register(store.losses), register(newTraceCollector(c)), register(newScalerCollector(c.scaling))); err != nil {
		_ = store.close()
		return nil, fmt.Errorf("register the coordinator's metrics: %w", err)
	}
	return c, nil
}

// nextEpoch keeps rising, by the clock, even if the last one was lost.
func nextEpoch(last uint64) uint64 { return max(after(last), uint64(max(time.Now().Unix(), 0))) }

func after(epoch uint64) uint64 { return min(epoch, math.MaxUint64-1) + 1 }

// Close writes what is still unsaved and releases the store.
func (c *Coordinator) Close() error {
	c.learning.close()
	c.scaling.close()
	c.ledger.save(time.Now())
	return c.store.close()
}

// changeState makes a change. In a Swarm, one that Swarm has not stored is not made.
// Elsewhere an operator's orders must hold on a slow or full disk too, so the change
// takes effect at once, and a failure to save it soon comes back as a warning.
func (c *Coordinator) changeState(change func(*state)) (warnings []string, err error) {
	if c.seat != nil {
		if err := c.seat.update(context.Background(), func(s *shared) { change(&s.state) }); err != nil {
			return nil, api.Unavailable(err)
		}
		return []string{}, nil
	}
	c.mu.Lock()
	change(&c.state)
	c.state.revision++
	state := c.state
	c.mu.Unlock()

	c.store.save(state, nil)
	return c.store.awaitState(state.revision), nil
}

// allNodes includes the gone ones, which may be named but have no say.
func (c *Coordinator) allNodes() []node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.nodes))
}

func (c *Coordinator) liveNodes() []node {
	now := time.Now()
	return slices.DeleteFunc(c.allNodes(), func(n node) bool { return n.gone(now) })
}
