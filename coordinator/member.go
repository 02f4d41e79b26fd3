package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/coordinator/dashboard"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/internal/gossip"
	"trimtab/model"
	"trimtab/model/latency"
)

// The defaults of a MemberConfig.
const (
	DefaultSpanRate     = 10_000
	DefaultMovesPerHour = 4
)

const resampleEvery = 5 * time.Second

const (
	problemSwarm    model.ProblemCode = "swarm"
	problemStandby  model.ProblemCode = "no-coordinator"
	problemNoReport model.ProblemCode = "no-report"
)

// MemberConfig sets up a coordinator that agents reach by gossip.
type MemberConfig struct {
	Config
	Node, KeyFile string
	// Listen is HOST:PORT, perhaps with no host. Join is empty for the Swarm's managers.
	Listen string
	Join   []string
	// SpanRate is how many spans a second agents may send in all. Zero is the default, as below.
	SpanRate int
	// DryRun moves no task.
	DryRun bool
	// MovesPerHour and Settle restrain the moves that nobody has approved.
	MovesPerHour int
	Settle       time.Duration
}

// Member is a Coordinator in a cluster. In a Swarm it is one of several, of which one acts.
type Member struct {
	c      *Coordinator
	config MemberConfig
	engine *docker.Engine
	mesh   *gossip.Mesh
	routes http.Handler

	// What only tend touches.
	tokens    api.Tokens
	accepted  map[string]int64
	resampled time.Time

	mu sync.Mutex
	// failing holds the last error of each loop that has one.
	failing map[string]error
}

// Join connects to Docker, opens the store and starts to gossip.
func Join(ctx context.Context, config MemberConfig) (_ *Member, err error) {
	m := &Member{config: config, failing: map[string]error{}}
	defer func() {
		if err != nil {
			_ = m.Close()
		}
	}()
	if m.engine, err = docker.Connect(ctx); err != nil {
		return nil, err
	}
	info, err := m.engine.Info(ctx)
	if err != nil {
		return nil, err
	}
	if info.Swarm.Member && !info.Swarm.Manager {
		return nil, errors.New("a coordinator runs on a Swarm manager, and this host is none; a worker needs only `trimtab agent`")
	}
	mesh := gossip.Config{Role: gossip.Coordinator, Node: config.Node, KeyFile: config.KeyFile, Log: config.Log}
	if err := mesh.Locate(ctx, m.engine, config.Listen, config.Join); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the state directory: %w; choose another with --state-dir", err)
	}
	if m.c, err = Open(config.Config); err != nil {
		return nil, err
	}
	if m.mesh, err = gossip.Open(mesh); err != nil {
		return nil, err
	}
	if m.c.member = m; info.Swarm.Manager {
		m.c.seat = newSeat(m, info.Swarm.NodeID)
	} else {
		m.c.publish(nil, &shared{})
	}
	m.c.guard.Accept(m.mesh.Tokens)
	m.routes = m.c.routes()
	m.serve()
	m.noteFailure("tend", m.tend())
	return m, config.Metrics.Register(newMemberCollector(m))
}

func (m *Member) serve() {
	gossip.Exchange.Serve(m.mesh, m.exchange)
	m.mesh.ServeRelayed(m.routes)
	ping.Serve(m.mesh, func(struct{}) (uint64, error) { return m.actingEpoch(), nil })
	if m.c.seat != nil {
		gossip.Copy.Serve(m.mesh, func(report model.Report) (struct{}, error) {
			err := m.c.take(time.Now(), &report)
			return struct{}{}, err
		})
	}
}

func (m *Member) exchange(report model.Report) (model.Policy, error) {
	policy, err := m.c.Exchange(context.Background(), report)
	if err != nil {
		return model.Policy{}, err
	}
	if s := m.c.seat; s != nil {
		if report.Epoch > s.outbid.Load() {
			s.outbid.Store(report.Epoch)
		}
		// Checked last: a coordinator deposed meanwhile must not speak under its successor's epoch.
		if policy.Epoch != m.actingEpoch() {
			return model.Policy{}, errDeposed
		}
	}
	return policy, nil
}

// actingEpoch is zero for a standby.
func (m *Member) actingEpoch() uint64 {
	if s := m.c.seat; s != nil {
		if !s.acts() {
			return 0
		}
		return s.epoch.Load()
	}
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	return m.c.state.Epoch
}

// Run does the member's work until ctx ends.
func (m *Member) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loop := func(name string, pace func() time.Duration, step func(context.Context) error) {
		loops.Go(func() {
			repeat(ctx, func() time.Duration {
				if err := step(ctx); ctx.Err() == nil && !errors.Is(err, docker.ErrChanged) && !errors.Is(err, errDeposed) {
					m.noteFailure(name, err)
				}
				return pace()
			})
		})
	}
	every := func(d time.Duration) func() time.Duration { return func() time.Duration { return d } }
	loop("tend", every(lookAtSeatEvery), func(context.Context) error { return m.tend() })
	s := m.c.seat
	if s == nil {
		return
	}
	whileActing := func(step func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if !s.acts() {
				return nil
			}
			return step(ctx)
		}
	}
	loop("seat", every(lookAtSeatEvery), func(ctx context.Context) error {
		defer func() { m.mesh.Announce(m.actingEpoch()) }()
		return s.look(ctx)
	})
	var began, ended time.Time
	loop("survey", every(surveyEvery), func(ctx context.Context) error {
		if rest := time.Since(ended); rest < surveyThrift*min(ended.Sub(began), time.Second) || rest < surveyAtLeisure && !s.acts() {
			return m.failure("survey")
		}
		began = time.Now()
		defer func() { ended = time.Now() }()
		return s.survey(ctx)
	})
	loop("keep", every(time.Second), whileActing(s.keep))
	loop("move", every(moveEvery), whileActing(s.mover.step))
}

// noteFailure logs a loop's error when it begins, and keeps it for the status.
func (m *Member) noteFailure(loop string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && m.failing[loop] == nil {
		m.c.log.Warn(err.Error())
	}
	if m.failing[loop] = err; err == nil {
		delete(m.failing, loop)
	}
}

func (m *Member) failure(loop string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.failing[loop]
}

// tend does the chores that need no Swarm.
func (m *Member) tend() error {
	m.mesh.Announce(m.actingEpoch())
	if since := time.Since(m.resampled); since >= resampleEvery {
		m.resample(since)
	}
	if tokens := m.mesh.Tokens()[0]; tokens != m.tokens {
		if err := saveTokens(m.config.StateDir, tokens); err != nil {
			return fmt.Errorf("save the tokens of the cluster's key: %w", err)
		}
		m.tokens = tokens
	}
	return nil
}

// resample goes by the spans that agents accept, before they leave any out.
func (m *Member) resample(since time.Duration) {
	var spans int64
	accepted := map[string]int64{}
	for _, n := range m.c.liveNodes() {
		accepted[n.Node] = n.SpanCounts.Accepted
		if before, known := m.accepted[n.Node]; known {
			spans += max(n.SpanCounts.Accepted-before, 0)
		}
	}
	m.accepted, m.resampled = accepted, time.Now()
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	m.c.sampling = latency.Share(float64(spans)/since.Seconds(), float64(cmp.Or(m.config.SpanRate, DefaultSpanRate)))
}

// Server is as a Coordinator's. A standby passes API requests on to the coordinator
// that acts, and answers reads itself while there is none.
func (m *Member) Server(metrics prometheus.Gatherer) *http.Server {
	relay := m.mesh.Relay(m.routes)
	either := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.actingEpoch() != 0 {
			m.routes.ServeHTTP(w, r)
		} else {
			relay(w, r)
		}
	})
	healthy := func() error { return m.failure("seat") }
	return api.Site{Guard: &m.c.guard, API: either, Pages: dashboard.Handler(), Metrics: metrics, Healthy: healthy, Log: m.c.log}.Server()
}

// Alive does not return while the coordinator is deadlocked. Trouble with Swarm is no reason for a watchdog to kill it.
func (m *Member) Alive() error {
	m.c.liveNodes()
	m.c.scaling.standing(time.Now(), "")
	return nil
}

// describe adds the cluster to a status.
func (m *Member) describe(s *api.Status) {
	m.c.mu.Lock()
	s.Cluster = &api.Cluster{Epoch: m.c.state.Epoch, Revision: m.c.catalog.revision, Sampling: m.c.sampling.Or(1)}
	m.c.mu.Unlock()
	add := func(code model.ProblemCode, format string, args ...any) {
		s.Problems = append(s.Problems, model.Problem{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if m.actingEpoch() != 0 {
		s.Cluster.Acting = m.config.Node
	} else {
		add(problemStandby, "no acting coordinator is in reach of %s, so this is a standby's view. Agents keep their last policy, and nothing can be changed", m.config.Node)
	}

	coordinators := m.mesh.Members(gossip.Coordinator)
	if m.c.seat == nil && len(coordinators) > 1 {
		add(problemSwarm, "outside a Swarm, coordinators share nothing; run only one")
	}
	reporting := map[string]bool{}
	for _, n := range s.Nodes {
		reporting[n.Name] = n.State == api.NodeAlive
	}
	for _, member := range slices.Concat(coordinators, m.mesh.Members(gossip.Agent)) {
		s.Cluster.Members = append(s.Cluster.Members, api.Member{Node: member.Node, Role: string(member.Role), Address: member.Addr.String(), Keys: api.List(member.Keys)})
		if member.Role == gossip.Agent && !reporting[member.Node] {
			add(problemNoReport, "the agent on %s gossips but does not report; unless it is starting, see its log, and open TCP port %d", member.Node, m.mesh.Self().Addr.Port())
		}
	}
	s.Problems = append(s.Problems, m.mesh.Problems()...)

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, loop := range slices.Sorted(maps.Keys(m.failing)) {
		add(problemSwarm, "%v", m.failing[loop])
	}
}

// Close leaves the cluster, and closes the store. Run must have returned.
func (m *Member) Close() (err error) {
	if m.mesh != nil {
		err = m.mesh.Close()
	}
	if m.c != nil {
		err = errors.Join(err, m.c.Close())
	}
	if m.engine != nil {
		_ = m.engine.Close()
	}
	return err
}
