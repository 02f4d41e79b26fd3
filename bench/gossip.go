package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/internal/load"
	"trimtab/model"
)

const (
	// The ports are below those that the kernel hands out.
	crowdAPI, crowdSeed, crowdFirstPort = "127.0.0.1:17380", "127.0.0.1:17383", 18000

	containersPerAgent, tracesPerReport, replicasPerService = 10, 10, 5
	steadyFor                                               = 30 * time.Second
)

// crowd runs many agents' gossip and reports in this process, against a real coordinator.
type crowd struct{}

type crowdRun struct {
	// Join runs from the start until all have a policy, and Order from a pause until all have it.
	Join, Order time.Duration
	// Known is the share of pairs of agents in which one knows of the other, at the end. Nothing depends on it.
	Known          float64
	BytesPerSecond float64
	CPU            model.Cores
	Memory         model.Bytes
	Lost           int64
}

func (crowd) name() string                { return "gossip" }
func (crowd) declareFlags(*pflag.FlagSet) {}

func (crowd) run(ctx context.Context, s settings) (report, error) {
	sizes, runs := []int{20, 200}, map[int][]crowdRun{}
	err := withRig(ctx, func(r *rig) error {
		for range s.repetitions {
			for _, agents := range sizes {
				run, err := r.crowd(ctx, agents)
				if err != nil {
					return err
				}
				runs[agents] = append(runs[agents], run)
				s.log.Info("gossip", "agents", agents, "run", fmt.Sprintf("%+v", run))
			}
		}
		return nil
	})
	if err != nil {
		return report{}, err
	}
	rows := table{{"Agents", "All have a policy, s", "An order reaches all, s", "KiB/s a node", "Coordinator, cores", "Its peak memory, MiB", "Failed reports", "Members known, %"}}
	for _, agents := range sizes {
		of := func(quantity func(crowdRun) float64) series { return seriesOf(runs[agents], quantity) }
		rows = append(rows, []string{strconv.Itoa(agents),
			of(func(r crowdRun) float64 { return r.Join.Seconds() }).text(1), of(func(r crowdRun) float64 { return r.Order.Seconds() }).text(1),
			of(func(r crowdRun) float64 { return r.BytesPerSecond / 1024 }).text(1), of(func(r crowdRun) float64 { return float64(r.CPU) }).text(3),
			of(func(r crowdRun) float64 { return float64(r.Memory) / float64(model.MiB) }).text(0), of(func(r crowdRun) float64 { return float64(r.Lost) }).text(0),
			of(func(r crowdRun) float64 { return 100 * r.Known }).text(3)})
	}
	return report{
		method: fmt.Sprintf("Agents' real gossip and uplink, on loopback, report %d synthetic containers and %d spans a second to one real coordinator. "+
			"They all start at once. Bytes are all that crossed loopback in %v, headers included, over the number of agents.",
			containersPerAgent, 2*tracesPerReport, steadyFor),
		tables: []table{rows}, raw: runs,
	}, nil
}

// puppet is an agent with made-up containers.
type puppet struct {
	mesh   *gossip.Mesh
	policy atomic.Pointer[model.Policy]
	lost   atomic.Int64
}

func (r *rig) crowd(ctx context.Context, agents int) (run crowdRun, err error) {
	dir, err := os.MkdirTemp("", "trimtab-bench-")
	if err != nil {
		return run, err
	}
	defer os.RemoveAll(dir)
	keyFile := filepath.Join(dir, "key")
	daemon := exec.Command(r.trimtab, "coordinator", "--config=", "--state-dir", dir, "--key-file", keyFile, "--listen", crowdAPI, "--gossip-listen", crowdSeed)
	daemon.Env = append(os.Environ(), "DOCKER_HOST="+r.Host())
	if err := errors.Join(os.WriteFile(keyFile, []byte(gossip.NewKey()), 0o600), daemon.Start()); err != nil {
		return run, err
	}
	defer func() { err = errors.Join(err, daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()) }()
	client := api.Client{Addr: crowdAPI, StateDir: dir}
	if err := await(ctx, "the coordinator answers", func() error { _, err := client.Status(ctx); return err }); err != nil {
		return run, err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	began, puppets, loopback := time.Now(), make([]puppet, agents), netip.AddrFrom4([4]byte{127, 0, 0, 1})
	for i := range puppets {
		p := &puppets[i]
		p.policy.Store(&model.Policy{})
		if p.mesh, err = gossip.Open(gossip.Config{
			Role: gossip.Agent, Node: "node" + strconv.Itoa(i), KeyFile: keyFile, Log: slog.New(slog.DiscardHandler),
			Listen: netip.AddrPortFrom(loopback, uint16(crowdFirstPort+i)), Advertise: loopback,
			Seeds: func(context.Context) []string { return []string{crowdSeed} },
		}); err != nil {
			return run, err
		}
		running.Go(func() { p.run(ctx, i, agents) })
	}
	all := func(pass func(*puppet) bool) func() error {
		return func() error {
			for i := range puppets {
				if !pass(&puppets[i]) {
					return fmt.Errorf("not so on node%d", i)
				}
			}
			return nil
		}
	}
	if err := await(ctx, "all have joined", all(func(p *puppet) bool { return p.policy.Load().Epoch > 0 })); err != nil {
		return run, err
	}
	run.Join = time.Since(began)

	if err := run.watch(ctx, daemon.Process.Pid, agents); err != nil {
		return run, err
	}
	began = time.Now()
	if _, err = client.Pause(ctx, api.PauseRequest{}); err == nil {
		err = await(ctx, "all are paused", all(func(p *puppet) bool { return len(p.policy.Load().Pauses) > 0 }))
	}
	run.Order = time.Since(began)
	for i := range puppets {
		run.Lost += puppets[i].lost.Load()
		run.Known += float64(len(puppets[i].mesh.Members(gossip.Agent))) / float64(agents*agents)
	}
	return run, err
}

func (r *crowdRun) watch(ctx context.Context, pid, agents int) (err error) {
	read := func() (time.Duration, float64) {
		cpu, errCPU := processTime(pid)
		text, errText := os.ReadFile("/sys/class/net/lo/statistics/tx_bytes")
		sent, errSent := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		err = errors.Join(err, errCPU, errText, errSent)
		return cpu, sent
	}
	cpu, sent := read()
	err = errors.Join(err, load.Sleep(ctx, steadyFor))
	cpuAfter, sentAfter := read()
	r.CPU, r.BytesPerSecond = model.Cores(float64(cpuAfter-cpu)/float64(steadyFor)), (sentAfter-sent)/steadyFor.Seconds()/float64(agents)
	memory, errMemory := peakResident(pid)
	r.Memory = memory
	return errors.Join(err, errMemory)
}

func (p *puppet) run(ctx context.Context, index, agents int) {
	defer p.mesh.Close()
	uplink, random := gossip.NewUplink(p.mesh), rand.New(rand.NewPCG(uint64(index), 0))
	services := agents * containersPerAgent / replicasPerService
	name := func(i int) string { return placedName((index*containersPerAgent + i) % services) }
	ids := make([]string, containersPerAgent)
	for i := range ids {
		ids[i] = fmt.Sprintf("%016x%016x%016x%016x", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
	}
	_ = load.Sleep(ctx, time.Duration(random.Int64N(int64(time.Second)))) // the loop below sees the end
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		held, now := *p.policy.Load(), time.Now()
		report := model.Report{
			Version: model.ExchangeVersion, Node: p.mesh.Self().Node, Time: now, Mode: model.ModeEnforce, Epoch: held.Epoch, Revision: held.Revision,
			Host: model.Host{CPUs: "0-7", Memory: 32 * model.GiB}, Room: model.Some(model.Room{CPU: 4, Memory: 8 * model.GiB}),
		}
		for i, id := range ids {
			report.Containers = append(report.Containers, puppetContainer(id, name(i), random))
		}
		for i := range tracesPerReport {
			took := time.Duration(1+random.Int64N(20_000)) * time.Microsecond
			root := model.Span{Trace: model.TraceID{Low: random.Uint64()}, ID: model.SpanID(random.Uint64()), Service: name(i), Name: "get /",
				Kind: model.KindServer, Start: now.Add(-2 * took), Duration: model.Some(2 * took)}
			child := root
			child.ID, child.Parent, child.Service, child.Duration = root.ID+1, root.ID, name(i+1), model.Some(took)
			report.Spans = append(report.Spans, root, child)
		}
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		policy, err := uplink.Exchange(attempt, report)
		if cancel(); err == nil {
			policy, err = policy.Supersede(held)
			p.policy.Store(&policy)
		}
		if err != nil {
			p.lost.Add(1)
		}
	}
}

func puppetContainer(id, service string, random *rand.Rand) model.ContainerReport {
	cpu, memory := model.Cores(random.Float64()/2), model.Bytes(random.Int64N(int64(200*model.MiB)))
	limits := model.Limits{CPU: model.LimitOf[model.Cores](1), Memory: model.LimitOf(512 * model.MiB)}
	return model.ContainerReport{
		ID: id, Name: service + "." + id[:25], Service: service, ShortName: service, Managed: true, Limits: limits,
		Labels:   model.Labels{Enable: true, Class: model.Silver, SLO: model.Some(model.SLO{Quantile: 0.99, Target: 200 * time.Millisecond})},
		Declared: model.Declared{CPU: limits.CPU, Memory: limits.Memory},
		Usage: model.Some(model.Usage{
			CPU: cpu, CPUPeak: model.Some(1.5 * cpu), Memory: memory, Unreclaimable: memory / 2, Charged: memory + memory/4,
			CPUPressure: model.Some(random.Float64() / 100), CPUTime: time.Duration(random.Int64N(int64(time.Hour))), Periods: random.Int64N(1e6),
			Traffic: model.Some(model.Traffic{Received: model.Bytes(random.Uint32()), Sent: model.Bytes(random.Uint32())}),
		}),
	}
}
