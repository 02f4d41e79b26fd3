// Package coordinator is the control plane. It takes in agents' reports, answers each with
// a policy, and serves the API.
//
// This package does only two things: it wires the packages below it, and it turns a report
// (exchange.go) into a policy (policy.go). None of those packages imports this one.
//
//	state       what is known of the cluster now; one owner, which hands out snapshots
//	store       coordinator.db, written in the background
//	trends      30 days of each service's use and latency, for charts
//	learn       profiles from spans, the scaler, and each service's use
//	incidents   what went wrong, when and why
//	notify      messages about incidents
//	election    which coordinator acts, and where it commits a change
//	membership  the other members of the cluster
//	swarm       the Swarm's services, the moves of their tasks, and their counts of replicas
//	view        the API's read-only answers
//	control     pause, pin and manage, and their opposites
//	httpapi     the API's routes and tokens
//	metrics     Prometheus collectors
//
// [Open] makes the coordinator of `trimtab up`, and [Join] that of `trimtab coordinator`.
// In both, a report is answered from memory: no lock that it needs is ever held across a
// call to the disk or to Docker.
package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/bbolt"

	"trimtab/coordinator/control"
	"trimtab/coordinator/dashboard"
	"trimtab/coordinator/election"
	"trimtab/coordinator/httpapi"
	"trimtab/coordinator/incidents"
	"trimtab/coordinator/learn"
	"trimtab/coordinator/membership"
	"trimtab/coordinator/metrics"
	"trimtab/coordinator/notify"
	"trimtab/coordinator/state"
	"trimtab/coordinator/store"
	"trimtab/coordinator/swarm"
	"trimtab/coordinator/trends"
	"trimtab/coordinator/view"
	"trimtab/internal/api"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/model/scaler"
	"trimtab/model/slo"
	"trimtab/tracing"
)

// DefaultPendingBytes is the usual memory for traces that may yet get more spans.
// It holds some 25,000 spans, and keeps a busy daemon near 60 MiB.
const DefaultPendingBytes = 8 * model.MiB

// Config is what a coordinator needs.
type Config struct {
	// StateDir must exist.
	StateDir string
	// MaxServices bounds the services whose latency is measured; zero is 2,000.
	MaxServices int
	// MaxTrendBytes bounds the disk space of the trends; zero is the default.
	MaxTrendBytes model.Bytes
	// Traces and Learning bound what is learned from spans; zero is the default.
	Traces   tracing.Limits
	Learning profile.Limits
	// Scaler takes its MaxServices from the field above.
	Scaler  scaler.Config
	Notify  notify.Config
	Log     *slog.Logger
	Metrics prometheus.Registerer

	// openDB is as in store.Config.
	openDB func(string, os.FileMode, *bbolt.Options) (*bbolt.DB, error)
}

// leadership is what differs between a coordinator that has no peers (election.Standalone)
// and one of several on Swarm managers (election.Lease).
type leadership interface {
	control.Committer
	incidents.Leader
	ObserveEpoch(seen uint64, firstReport bool)
	Fence(epoch uint64) error
	Baselines([]model.ContainerReport) map[string]scaler.Levels
}

// members is what differs between a coordinator in its agent's process (membership.Local)
// and one that agents reach over the network (membership.Gossip).
type members interface {
	view.Membership
	control.Membership
}

// Coordinator is safe for concurrent use. It has no lock, since its fields do not change once it is wired.
type Coordinator struct {
	config Config
	opened time.Time

	state     *state.State
	store     *store.Store
	profiler  *learn.Profiler
	scaler    *learn.Scaler
	usage     *learn.Usage
	meters    *learn.Meters
	trends    *trends.Store
	incidents *incidents.Recorder
	notifier  *notify.Notifier
	// supervisor has the loops that every mode runs. A Member adds its own.
	supervisor *supervisor

	guard  api.Guard
	tokens api.Tokens
	// tokenErrors lists the token files that could not be written.
	tokenErrors []model.Problem
	// hurry makes the agent in this process, if there is one, ask for its policy now.
	hurry func()

	// These depend on the mode, and are set by wire.
	leader   leadership
	members  members
	views    *view.Views
	commands *control.Commands
	handler  http.Handler
}

// Open starts a coordinator for one host, under a new epoch. A damaged or unwritable state
// directory is reported in the status and does not stop it; a store that is in use, or that
// a newer Trimtab wrote, does.
func Open(config Config) (*Coordinator, error) {
	c, err := load(config)
	if err != nil {
		return nil, err
	}
	c.wire(c.standalone(), membership.Local{}, httpapi.NoPlacement(), c.adviser())
	return c, nil
}

// load opens the state directory, and builds the parts that every mode has.
func load(config Config) (*Coordinator, error) {
	config.MaxServices = cmp.Or(config.MaxServices, slo.DefaultMaxServices)
	config.Traces.PendingBytes = cmp.Or(config.Traces.PendingBytes, DefaultPendingBytes)
	config.Learning = cmp.Or(config.Learning, profile.DefaultLimits())
	config.Learning.Services, config.Scaler.MaxServices = config.MaxServices, config.MaxServices

	db, durable, err := store.Open(store.Config{Dir: config.StateDir, Log: config.Log, OpenDB: config.openDB})
	if err != nil {
		return nil, err
	}
	c := &Coordinator{
		config:   config,
		opened:   time.Now(),
		store:    db,
		profiler: learn.NewProfiler(learn.ProfilerConfig{Traces: config.Traces, Profiles: config.Learning, Log: config.Log}, db),
		scaler:   learn.NewScaler(config.Scaler, db, config.Log),
		usage:    learn.NewUsage(db, config.MaxServices),
		trends:   trends.Open(trends.Config{StateDir: config.StateDir, MaxBytes: config.MaxTrendBytes, MaxServices: config.MaxServices, Log: config.Log}),
		hurry:    func() {},

		supervisor: &supervisor{log: config.Log, failing: map[string]error{}},
	}
	c.meters = learn.NewMeters(c.scaler, config.MaxServices)
	c.state = state.New(durable, config.MaxServices, c.profiler)
	c.incidents = incidents.NewRecorder(c.state, db, config.Log)
	c.notifier = notify.New(config.Notify, db, config.Log)
	c.tokens, c.tokenErrors = httpapi.LoadTokens(config.StateDir, config.Log)
	c.guard.Accept(func() []api.Tokens { return []api.Tokens{c.tokens} })

	durable = c.state.Update(func(d *state.Durable) { d.Epoch = state.NextEpoch(d.Epoch) })
	db.Save(durable, nil)
	db.Await(durable.Revision) // the status tells of a disk that is slow or fails

	if err := c.register(db, c.trends, metrics.State(c.state, c.incidents), metrics.Traces(c.profiler, c.state), metrics.Scaler(c.scaler), c.incidents, metrics.Notifications(c.notifier)); err != nil {
		_ = db.Close()
		return nil, err
	}
	return c, nil
}

// wire builds the parts that depend on the mode. It comes before the first report or request.
func (c *Coordinator) wire(leader leadership, members members, placement http.Handler, scaling control.Scaling) {
	c.leader, c.members = leader, members
	c.incidents.Leader = leader
	c.supervisor.loops = append(c.supervisor.loops, loop{"incidents", incidents.StepEvery, c.incidents.Step})
	c.notifier.Start(c.incidents)
	c.views = &view.Views{
		State: c.state, Profiler: c.profiler, Scaler: c.scaler, Usage: c.usage, Trends: c.trends, Store: c.store, Membership: members,
		TokenErrors: c.tokenErrors, Recorder: c.incidents, Notifier: c.notifier, Scaling: scaling,
	}
	c.commands = &control.Commands{
		State: c.state, Committer: leader, Store: c.store, Views: c.views, Usage: c.usage, Membership: members,
		Scaling: scaling, MaxServices: c.config.MaxServices, Log: c.config.Log,
	}
	c.handler = httpapi.Handler(c.views, c.commands, c, placement)
}

func (c *Coordinator) standalone() election.Standalone {
	return election.Standalone{State: c.state, Store: c.store, Scaler: c.scaler}
}

func (c *Coordinator) adviser() swarm.Adviser { return swarm.Adviser{State: c.state, Meters: c.meters} }

func (c *Coordinator) register(collectors ...prometheus.Collector) error {
	for _, collector := range collectors {
		if err := c.config.Metrics.Register(collector); err != nil {
			return fmt.Errorf("register the coordinator's metrics: %w", err)
		}
	}
	return nil
}

// Server returns an HTTP server for the dashboard, the API, /metrics from the gatherer,
// and /healthz, which fails while healthy does.
func (c *Coordinator) Server(gatherer prometheus.Gatherer, healthy func() error) *http.Server {
	return c.server(c.handler, gatherer, healthy)
}

func (c *Coordinator) server(handler http.Handler, gatherer prometheus.Gatherer, healthy func() error) *http.Server {
	return api.Site{Guard: &c.guard, API: handler, Pages: dashboard.Handler(), Metrics: gatherer, Healthy: healthy, Log: c.config.Log}.Server()
}

// FollowLabels is for a coordinator that serves one host. While that host is a Swarm manager,
// its services' labels count, until ctx ends. It returns after the first survey, so that no
// policy goes out without them.
func (c *Coordinator) FollowLabels(ctx context.Context) error {
	engine, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	surveyor := &swarm.Surveyor{Engine: engine, State: c.state}
	wait := surveyor.Poll(ctx)
	go func() {
		defer engine.Close()
		for sleep(ctx, wait) {
			wait = surveyor.Poll(ctx)
		}
	}()
	return nil
}

// Start runs the coordinator's loops until ctx ends or stop is called. Stop waits for them, and comes before Close.
func (c *Coordinator) Start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { c.supervisor.run(ctx) })
	return func() { cancel(); running.Wait() }
}

// Close writes what is still unsaved and releases the store.
func (c *Coordinator) Close() error {
	c.notifier.Close()
	c.profiler.Close()
	c.scaler.Close()
	c.trends.Close()
	c.usage.Save(time.Now())
	return c.store.Close()
}
