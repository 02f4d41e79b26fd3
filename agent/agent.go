// Package agent runs one host's loops: it discovers containers, samples them,
// has packages cpu and sizing decide, applies the decisions and reports.
//
// One goroutine, the loop in loop.go, owns all state and makes every write to a
// cgroup. It never waits for Docker, the disk, the packet filters or the coordinator:
// each of those has a goroutine of its own, and meets the loop at a mailbox.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/agent/taps"
	"trimtab/cgroupctl"
	"trimtab/internal/docker"
	"trimtab/model"
	"trimtab/model/cpu"
	"trimtab/model/failure"
	"trimtab/model/sizing"
	"trimtab/tracing"
)

// StatsSource is where containers' samples come from.
type StatsSource string

// The sources. Docker's gives one sample a second, and costs far more.
const (
	SourceCgroup StatsSource = "cgroup"
	SourceDocker StatsSource = "docker"
)

// Config sets up an agent. StateDir, Log and Metrics are required.
type Config struct {
	Node     string
	StateDir string
	// DryRun decides and reports, but writes to no container.
	DryRun      bool
	StatsSource StatsSource
	// LatencySource is auto if empty. MaxConnections bounds those whose packets are timed in one network namespace.
	LatencySource  LatencySource
	MaxConnections int
	// Each span listener is "off", "HOST:PORT", or a port to open on loopback and on Docker's
	// bridges. Empty is off, unless Spans is set: it is then the usual port there, if that is free.
	Spans                                                  bool
	ZipkinListen, OTLPListen, OTLPGRPCListen, JaegerListen string
	// Forward names the backends that span batches are passed on to.
	Forward    tracing.Backends
	SpanLimits tracing.Limits
	// MaxServices bounds the services whose peaks and labels are remembered.
	MaxServices int
	// MemoryShrinkAfter is how long a service is watched before its memory limit
	// may go below where it started.
	MemoryShrinkAfter time.Duration
	// CPUWithout is for benchmarks.
	CPUWithout cpu.Ablation

	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// Uplink is the way to a coordinator.
type Uplink interface {
	Exchange(context.Context, model.Report) (model.Policy, error)
}

// ErrHandover is the cause to end Run's context with, to leave every limit and
// the journal in place for the next agent.
var ErrHandover = errors.New("handing over to the next agent")

// Agent manages the containers of one Docker engine.
type Agent struct {
	cfg     Config
	log     *slog.Logger
	mode    model.Mode
	engine  *docker.Engine
	cgroups *cgroupctl.Host // nil where containers' cgroups are out of reach
	local   bool            // the engine runs on this kernel
	// rewritesDevices is set where a change of memory makes systemd forget the devices that a hook added.
	rewritesDevices bool
	locks           []*os.File
	// swarmNode is empty outside a Swarm.
	swarmNode string

	disk    *diskWriter
	journal *journal
	learned *learned
	spans   *spanIntake
	packets packetTiming
	outbox  *outbox
	metrics *metrics

	// The loop's own state.
	host    *sizing.Host
	cpu     *cpu.Controller
	tracked []*tracked // by name
	// stopped holds the containers that do not run and may start, and sized both lists as sizing takes them.
	stopped  []*tracked
	sized    []*sizing.Container
	cpuInput []cpu.Container
	// histories are the snapshot's, with the declared limits. Ended holds the last run of those that no longer run.
	histories []failure.History
	ended     map[string]*tracked
	hostKills hostKills
	// ancestors holds the memory cgroups above the containers, by Docker's CgroupParent.
	ancestors map[string][]string
	// recording counts the calls to Docker whose outcome has yet to arrive on recorded.
	recording int
	recorded  chan recorded
	snapshot  docker.Snapshot
	ceiling   model.Limit[model.Cores]
	policy    model.Policy
	policyAt  time.Time
	brake     model.Pauses
	standing  hostProblems
	announcer announcer
	caps      diskCaps
	// background is the work that the loop starts and does not wait for.
	background sync.WaitGroup

	lastTick atomic.Pointer[time.Time]
	closing  sync.Once
}

// New connects to Docker, takes the locks, reads the state directory and opens
// the span listeners. It writes to no container. Run or Close releases all of it.
func New(ctx context.Context, cfg Config) (_ *Agent, err error) {
	if cfg.MaxServices <= 0 {
		cfg.MaxServices = 2000
	}
	if cfg.MemoryShrinkAfter <= 0 {
		cfg.MemoryShrinkAfter = 24 * time.Hour
	}
	a := &Agent{cfg: cfg, log: cfg.Log, outbox: newOutbox(), disk: newDiskWriter()}
	a.ended, a.ancestors, a.recorded = map[string]*tracked{}, map[string][]string{}, make(chan recorded, recordAtOnce)
	a.announcer = announcer{cfg.Log, map[problemKey]time.Time{}}
	defer func() {
		if err != nil {
			a.Close()
		}
	}()

	if a.engine, err = docker.Connect(ctx); err != nil {
		return nil, err
	}
	info, err := a.engine.Info(ctx)
	if err != nil {
		return nil, err
	}
	a.swarmNode = info.Swarm.NodeID
	a.chooseMode(info)
	if err := a.lock(info); err != nil {
		return nil, err
	}
	if a.journal, err = openJournal(cfg.StateDir, a.disk); err != nil {
		return nil, err
	}
	if a.learned, err = openLearned(cfg.StateDir, cfg.MaxServices, a.disk); err != nil {
		return nil, err
	}
	a.policy = a.learned.Policy
	a.standing.lasting = append(a.standing.lasting, a.learned.lost...)
	if a.spans, err = openSpanIntake(cfg, a.outbox); err != nil {
		return nil, err
	}
	a.host.Facts.SpansOff = !a.spans.listens("")
	a.packets.Follower = taps.NewFollower(cfg.MaxConnections, cfg.Log)
	a.metrics = newMetrics(a.outbox, a.packets.Collectors())
	if err := errors.Join(cfg.Metrics.Register(a.metrics), cfg.Metrics.Register(a.spans.receiver)); err != nil {
		return nil, fmt.Errorf("register the agent's metrics: %w", err)
	}
	return a, nil
}

// chooseMode finds out how far this process can act on the engine's containers.
func (a *Agent) chooseMode(info docker.Info) {
	var cannot error
	a.local = info.Local
	a.cgroups, cannot = reachCgroups(info)
	facts := model.Host{Memory: info.Memory}
	if a.cgroups != nil {
		facts = a.cgroups.Facts()
	}
	a.rewritesDevices = info.CgroupDriver == "systemd" && facts.Cgroups == "v2"
	a.host = sizing.NewHost(facts, a.cfg.MemoryShrinkAfter)
	a.cpu = cpu.NewController(facts, a.cfg.CPUWithout)

	switch {
	case cannot != nil:
		a.mode, a.cfg.StatsSource = model.ModeWatch, SourceDocker
		a.standing.lasting = append(a.standing.lasting, model.Problem{Code: model.ProblemCannotEnforce,
			Message: fmt.Sprintf("cannot enforce limits, so only watching, through Docker's stats API: %v", cannot)})
	case a.cfg.DryRun:
		a.mode = model.ModeDryRun
	default:
		a.mode = model.ModeEnforce
	}
}

// reachCgroups opens the cgroups of the engine's host, or says why this process
// cannot enforce limits there.
func reachCgroups(info docker.Info) (*cgroupctl.Host, error) {
	if !info.Local {
		return nil, errRemoteEngine
	}
	host, err := cgroupctl.NewHost()
	if err != nil {
		return nil, err
	}
	if err := host.Writable(); err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return host, nil
}

// Run manages containers until ctx ends. It then puts every limit back, unless
// the cause is ErrHandover, and sends a last report. An Agent runs only once.
func (a *Agent) Run(ctx context.Context, uplink Uplink) error {
	defer a.Close()
	a.log.Info("agent started", "mode", a.mode, "cgroups", a.host.Facts.Cgroups, "state_dir", a.cfg.StateDir)
	for _, gap := range a.host.Facts.Gaps {
		a.log.Info("this host lacks a control", "control", gap.Control, "effect", gap.Effect, "remedy", gap.Remedy)
	}

	var helpers sync.WaitGroup
	snapshots, policies := newMailbox[docker.Snapshot](), newMailbox[model.Policy]()
	helpers.Go(func() { a.engine.Follow(ctx, snapshots.put) })
	helpers.Go(func() { a.outbox.deliver(ctx, uplink, policies.put) })
	helpers.Go(func() { a.timePackets(ctx) })
	a.loop(ctx, snapshots, policies)

	// Restoring comes first: nothing that may be stuck stands in its way.
	var err error
	if errors.Is(context.Cause(ctx), ErrHandover) {
		a.log.Info("handing over: limits and journal stay for the next agent")
	} else {
		err = a.restoreAll(ctx, time.Now())
	}
	a.learned.save(time.Now(), a.policy)
	helpers.Wait()

	a.spans.stopListening()
	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), exchangeTimeout)
	defer cancel()
	a.report(time.Now())
	if _, lost := a.outbox.exchange(farewell, uplink); lost != nil {
		a.log.Warn("the last report did not reach the coordinator", "error", lost)
	}
	return err
}

// Hurry asks the coordinator for the policy now, and not at the next second.
func (a *Agent) Hurry() { a.outbox.hurry() }

// Healthy returns nil once the agent has reported, for as long as its loop runs.
func (a *Agent) Healthy() error {
	last := a.lastTick.Load()
	switch {
	case last == nil || !a.outbox.tried.Load():
		return errors.New("the agent is starting")
	case time.Since(*last) > 5*time.Second:
		return fmt.Errorf("the agent's loop last ran %v ago", time.Since(*last).Round(time.Second))
	}
	return nil
}

// Close is for an agent that will not run. After Run it does nothing.
func (a *Agent) Close() { a.closing.Do(a.close) }

// close releases whatever New got as far as opening. The locks go last, so that
// the next agent finds the files whole and the ports free.
func (a *Agent) close() {
	for _, t := range a.tracked {
		a.letGo(t)
	}
	a.background.Wait()
	if a.spans != nil {
		a.spans.close()
	}
	a.disk.close()
	if a.cgroups != nil {
		_ = a.cgroups.Close()
	}
	if a.engine != nil {
		_ = a.engine.Close()
	}
	for _, lock := range a.locks {
		_ = lock.Close()
	}
}

// mailbox holds the latest of a series of values, each of which outdates those
// before it. It has one sender, who never waits.
type mailbox[T any] chan T

func newMailbox[T any]() mailbox[T] { return make(mailbox[T], 1) }

func (m mailbox[T]) put(v T) {
	select {
	case <-m:
	default:
	}
	m <- v
}
