package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/election"
	"trimtab/coordinator/httpapi"
	"trimtab/coordinator/membership"
	"trimtab/coordinator/metrics"
	"trimtab/coordinator/swarm"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/internal/gossip"
	"trimtab/model"
)

// The defaults of a MemberConfig.
const (
	DefaultSpanRate     = 10_000
	DefaultMovesPerHour = 4
)

// These loops are looked up by name.
const housekeepLoop, electionLoop = "housekeep", "election"

// MemberConfig sets up a coordinator that agents reach by gossip.
type MemberConfig struct {
	Config
	Node, KeyFile string
	// Listen is HOST:PORT, perhaps with no host. If Join is empty, the Swarm's managers are joined.
	Listen string
	Join   []string
	// SpanRate is how many spans a second agents may send in all; zero is the default.
	SpanRate int
	// DryRun moves no task, and changes no count of replicas.
	DryRun bool
	// MovesPerHour and Settle restrain automatic moves, as in swarm.NewMover; zero MovesPerHour is the default.
	MovesPerHour int
	Settle       time.Duration
}

// Member is a Coordinator in a cluster. In a Swarm it is one of several, of which one acts
// while the others stand by, and learn from copies of the reports.
type Member struct {
	c          *Coordinator
	config     MemberConfig
	engine     *docker.Engine
	gossip     *membership.Gossip
	supervisor *supervisor

	// Only housekeep uses these.
	sampler     membership.Sampler
	savedTokens api.Tokens
}

// Join connects to Docker, opens the store and starts to gossip.
func Join(ctx context.Context, config MemberConfig) (_ *Member, err error) {
	closeOnError := func(c io.Closer) {
		if err != nil {
			_ = c.Close()
		}
	}
	engine, err := docker.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer closeOnError(engine)
	info, err := engine.Info(ctx)
	if err != nil {
		return nil, err
	}
	if info.Swarm.Member && !info.Swarm.Manager {
		return nil, errors.New("a coordinator runs on a Swarm manager, and this host is none; a worker needs only `trimtab agent`")
	}
	meshConfig := gossip.Config{Role: gossip.Coordinator, Node: config.Node, KeyFile: config.KeyFile, Log: config.Log}
	if err := meshConfig.Locate(ctx, engine, config.Listen, config.Join); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the state directory: %w; choose another with --state-dir", err)
	}
	c, err := load(config.Config)
	if err != nil {
		return nil, err
	}
	defer closeOnError(c)
	mesh, err := gossip.Open(meshConfig)
	if err != nil {
		return nil, err
	}
	defer closeOnError(mesh)

	m := newMember(c, config, engine, mesh)
	if info.Swarm.Manager {
		err = m.wireSwarm(info.Swarm.NodeID)
	} else {
		c.state.SetSwarmServices(nil)
		c.wire(c.standalone(), m.gossip, httpapi.NoPlacement(), c.adviser())
	}
	if err := errors.Join(err, c.register(metrics.Members(m.gossip))); err != nil {
		return nil, err
	}
	c.guard.Accept(mesh.Tokens)
	gossip.Exchange.Serve(mesh, func(report model.Report) (model.Policy, error) { return c.Exchange(context.Background(), report) })
	mesh.ServeRelayed(c.handler)
	m.gossip.ServePings()
	m.supervisor.note(housekeepLoop, m.housekeep(ctx))
	return m, nil
}

func newMember(c *Coordinator, config MemberConfig, engine *docker.Engine, mesh *gossip.Mesh) *Member {
	m := &Member{c: c, config: config, engine: engine, sampler: membership.Sampler{State: c.state, Rate: cmp.Or(config.SpanRate, DefaultSpanRate)}}
	m.supervisor = c.supervisor
	m.supervisor.loops = append(m.supervisor.loops, loop{housekeepLoop, 500 * time.Millisecond, m.housekeep})
	m.gossip = &membership.Gossip{
		Mesh: mesh, Node: config.Node, State: c.state,
		ActingEpoch: func() uint64 { return c.leader.ActingEpoch() }, Failures: m.supervisor.failures,
	}
	return m
}

// wireSwarm adds what only a Swarm manager runs: the election, and the loops of package swarm.
func (m *Member) wireSwarm(nodeID string) error {
	c, log := m.c, m.config.Log
	surveyor := &swarm.Surveyor{Engine: m.engine, State: c.state}
	lease := election.NewLease(election.LeaseConfig{
		Node: m.config.Node, NodeID: nodeID, Swarm: m.engine, Peers: m.gossip, State: c.state, Scaler: c.scaler, Survey: surveyor.Survey, Log: log,
	})
	checkpointer := swarm.Checkpointer{Lease: lease, State: c.state, Scaler: c.scaler, MaxServices: c.config.MaxServices}
	planner := &swarm.Planner{
		Engine: m.engine, Lease: lease, State: c.state, Profiler: c.profiler, Usage: c.usage, DryRun: m.config.DryRun, Log: log,
	}
	mover := swarm.NewMover(planner, cmp.Or(m.config.MovesPerHour, DefaultMovesPerHour), m.config.Settle)
	autoscaler := &swarm.Autoscaler{Planner: planner, Meters: c.meters, Store: c.store}
	drained, ports := &swarm.DrainWatcher{Planner: planner}, &swarm.PortWatcher{Planner: planner}

	acting := func() bool { return lease.ActingEpoch() != 0 }
	whileActing := func(step func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if !acting() {
				return nil
			}
			return step(ctx)
		}
	}
	m.supervisor.loops = append(m.supervisor.loops,
		loop{electionLoop, election.RenewEvery, func(ctx context.Context) error {
			defer m.gossip.Announce()
			return lease.Renew(ctx)
		}},
		loop{"survey", time.Second, func(ctx context.Context) error { return surveyor.Step(ctx, acting()) }},
		loop{"checkpoint", time.Second, whileActing(checkpointer.Step)},
		loop{"move", 500 * time.Millisecond, whileActing(mover.Step)},
		loop{"drained", 3 * time.Second, whileActing(drained.Step)},
		loop{"ports", time.Second, whileActing(ports.Step)},
		loop{"replicas", 500 * time.Millisecond, autoscaler.Step},
	)
	m.gossip.InSwarm, c.incidents.SwarmNodes = true, m.engine.Nodes
	m.gossip.Problems = func() []model.Problem { return append(drained.Problems(), ports.Problems()...) }
	c.wire(lease, m.gossip, httpapi.Placement(planner), autoscaler)
	gossip.Copy.Serve(m.gossip.Mesh, func(report model.Report) (struct{}, error) {
		_, err := c.observe(time.Now(), &report)
		return struct{}{}, err
	})
	return c.register(metrics.Moves(mover))
}

// Run runs the member's loops until ctx ends.
func (m *Member) Run(ctx context.Context) { m.supervisor.run(ctx) }

// housekeep does the periodic work that needs no Swarm.
func (m *Member) housekeep(context.Context) error {
	m.gossip.Announce()
	m.sampler.Step()
	if tokens := m.gossip.Mesh.Tokens()[0]; tokens != m.savedTokens {
		if err := httpapi.SaveTokens(m.config.StateDir, tokens); err != nil {
			return fmt.Errorf("save the tokens of the cluster's key: %w", err)
		}
		m.savedTokens = tokens
	}
	return nil
}

// Server is like a Coordinator's, and is healthy while the election works. A standby passes
// API requests on to the coordinator that acts, and answers reads itself while there is none.
func (m *Member) Server(gatherer prometheus.Gatherer) *http.Server {
	relay := m.gossip.Mesh.Relay(m.c.handler)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.c.leader.ActingEpoch() != 0 {
			m.c.handler.ServeHTTP(w, r)
		} else {
			relay(w, r)
		}
	})
	return m.c.server(handler, gatherer, func() error { return m.supervisor.failure(electionLoop) })
}

// Alive is for a watchdog. It takes the state's and the scaler's locks, so it does not return
// while the coordinator is deadlocked. Trouble with Swarm is no reason to kill the coordinator.
func (m *Member) Alive() error {
	m.c.state.Durable()
	m.c.scaler.Status(time.Now(), "")
	return nil
}

// Close leaves the cluster, and closes the store. Run must have returned.
func (m *Member) Close() error {
	defer m.engine.Close()
	return errors.Join(m.gossip.Mesh.Close(), m.c.Close())
}
