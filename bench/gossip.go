package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/gossip"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/fleet"
)

const (
	// The ports are below those that the kernel hands out.
	crowdAPI, crowdSeed, crowdFirstPort = "127.0.0.1:17380", "127.0.0.1:17383", 18000
	// warmFor fills most of the 30 s of latencies that the coordinator keeps, and lets incidents open.
	warmFor, steadyFor = 25 * time.Second, 15 * time.Second
	// keepsUp is the least share of its reports, one a second, that an agent must get answered.
	keepsUp = 0.95
)

// crowd runs many synthetic agents in this process, against a real coordinator on a core of its own.
type crowd struct{ sizes []int }

type crowdRun struct {
	// Join runs from the start until all have a policy. Status is the time that `trimtab status` takes, and Order that of a pause.
	Join, Status, Order time.Duration
	// Confirmed is set if every agent had acknowledged the pause when the call ended.
	Confirmed bool
	// ReportsPerSecond and BytesPerSecond are of one agent.
	ReportsPerSecond, BytesPerSecond float64
	// CPU is the coordinator's, and AgentsCPU that of all the synthetic agents.
	CPU, AgentsCPU model.Cores
	Memory         model.Bytes
	Lost           int64
	// Missing names what the coordinator's answers lacked.
	Missing []string
}

func (*crowd) name() string { return "gossip" }

func (b *crowd) declareFlags(flags *pflag.FlagSet) {
	flags.IntSliceVar(&b.sizes, "gossip-agents", []int{100, 300, 1000}, fmt.Sprint("`counts` of synthetic agents, in multiples of ", fleet.Step))
}

func (*crowd) replay(m json.RawMessage) (report, error) { return reportOn(m, crowdReport) }

func (b *crowd) run(ctx context.Context, s settings) (report, error) {
	if runtime.NumCPU() < 2 || slices.ContainsFunc(b.sizes, func(n int) bool { return n < 1 || n%fleet.Step != 0 }) {
		return report{}, fmt.Errorf("want two cores, and counts of agents that are multiples of %d", fleet.Step)
	}
	runs := map[int][]crowdRun{}
	err := withRig(ctx, func(r *rig) (err error) {
		if err := confine(ctx, fmt.Sprint("1-", runtime.NumCPU()-1)); err != nil {
			return err
		}
		defer func() {
			err = errors.Join(err, confine(context.WithoutCancel(ctx), fmt.Sprint("0-", runtime.NumCPU()-1)))
		}()
		// Each collection scans the stacks of some ten thousand goroutines, on the agents' one core.
		defer debug.SetGCPercent(debug.SetGCPercent(400))
		for repetition := range s.repetitions {
			for _, agents := range b.sizes {
				run, err := r.crowd(ctx, fleet.Fleet(agents), s.seed+uint64(repetition))
				if err != nil {
					return fmt.Errorf("with %d agents: %w", agents, err)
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
	return crowdReport(runs), nil
}

// confine moves every thread of this process to some CPUs.
func confine(ctx context.Context, cpus string) error {
	var err error
	// A thread that starts meanwhile may inherit the old set, and one that ends meanwhile fails the command.
	for range 2 {
		err = exec.CommandContext(ctx, "taskset", "--all-tasks", "--pid", "--cpu-list", cpus, strconv.Itoa(os.Getpid())).Run()
	}
	if err != nil {
		return fmt.Errorf("run taskset: %w", err)
	}
	return nil
}

func (r *rig) crowd(ctx context.Context, size fleet.Fleet, seed uint64) (run crowdRun, err error) {
	dir, err := os.MkdirTemp("", "trimtab-bench-")
	if err != nil {
		return run, err
	}
	defer os.RemoveAll(dir)
	keyFile := filepath.Join(dir, "key")
	daemon := exec.Command("taskset", "--cpu-list", "0",
		r.trimtab, "coordinator", "--config=", "--state-dir", dir, "--key-file", keyFile, "--listen", crowdAPI, "--gossip-listen", crowdSeed)
	daemon.Env = append(os.Environ(), "DOCKER_HOST="+r.Host())
	if err := errors.Join(os.WriteFile(keyFile, []byte(gossip.NewKey()), 0o600), daemon.Start()); err != nil {
		return run, err
	}
	defer func() { err = errors.Join(err, daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()) }()
	client := api.Client{Addr: crowdAPI, StateDir: dir}
	if err := await(ctx, "the coordinator answers", func() error { _, err := client.Status(ctx); return err }); err != nil {
		return run, err
	}

	began := time.Now()
	agents, err := startAgents(ctx, size, keyFile, seed)
	defer agents.stop()
	if err == nil {
		err = await(ctx, "all have a policy", agents.haveJoined)
	}
	if err != nil {
		return run, err
	}
	run.Join = time.Since(began)
	if err := errors.Join(load.Sleep(ctx, time.Until(began.Add(warmFor))), run.watch(ctx, daemon.Process.Pid, agents)); err != nil {
		return run, err
	}

	// A coordinator that is too busy to answer is a result, and no failure of the benchmark.
	began = time.Now()
	errStatus := exec.CommandContext(ctx, r.trimtab, "status", "--config=", "--addr", crowdAPI, "--state-dir", dir).Run()
	run.Status, run.Missing = time.Since(began), missing(ctx, client, size)
	if errStatus != nil {
		run.Missing = append(run.Missing, "the answer to `status`")
	}
	began = time.Now()
	paused, _ := client.Pause(ctx, api.PauseRequest{}) // it then counts as unconfirmed
	run.Order, run.Confirmed, run.Lost = time.Since(began), paused.Applied, agents.lost.Load()
	run.Memory, err = peakResident(daemon.Process.Pid)
	return run, err
}

// watch measures the steady state, in which nobody asks the coordinator anything.
func (r *crowdRun) watch(ctx context.Context, pid int, agents *syntheticAgents) (err error) {
	type totals struct{ seconds, cpu, agentsCPU, bytes, reports float64 }
	read := func() totals {
		cpu, errCPU := processTime(pid)
		own, errOwn := processTime(os.Getpid())
		text, errText := os.ReadFile("/sys/class/net/lo/statistics/tx_bytes")
		sent, errSent := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		err = errors.Join(err, errCPU, errOwn, errText, errSent)
		return totals{float64(time.Now().UnixMicro()) / 1e6, cpu.Seconds(), own.Seconds(), sent, float64(agents.answered.Load())}
	}
	before := read()
	errSleep := load.Sleep(ctx, steadyFor)
	after := read()
	seconds := after.seconds - before.seconds
	r.CPU, r.AgentsCPU = model.Cores((after.cpu-before.cpu)/seconds), model.Cores((after.agentsCPU-before.agentsCPU)/seconds)
	r.BytesPerSecond, r.ReportsPerSecond = (after.bytes-before.bytes)/seconds/float64(agents.size), (after.reports-before.reports)/seconds/float64(agents.size)
	return errors.Join(err, errSleep)
}

// missing compares the coordinator's answers with the fleet, to find a bounded table that has dropped some of it.
func missing(ctx context.Context, client api.Client, size fleet.Fleet) (lacks []string) {
	status, errStatus := client.Status(ctx)
	incidents, errIncidents := client.Incidents(ctx, "", 0)
	if err := errors.Join(errStatus, errIncidents); err != nil {
		return []string{fmt.Sprintf("an answer: %q", err)}
	}
	alive, timed := 0, 0
	for _, n := range status.Nodes {
		if n.State == api.NodeAlive {
			alive++
		}
	}
	for _, c := range status.Containers {
		if c.Traffic.Known() {
			timed++
		}
	}
	want := func(what string, got, all int) {
		if got < all {
			lacks = append(lacks, fmt.Sprintf("%d of %d %s", all-got, all, what))
		}
	}
	want("nodes", alive, int(size))
	want("containers' latencies", timed, int(size)*fleet.ContainersPerNode)
	want("incidents", len(incidents.Incidents), size.Troubled())
	for _, p := range status.Problems {
		if strings.HasSuffix(string(p.Code), "-limit") {
			lacks = append(lacks, p.Message)
		}
	}
	return lacks
}

func crowdReport(runs map[int][]crowdRun) report {
	sizes := slices.Sorted(maps.Keys(runs))
	rows := table{{"Agents"}, {"Coordinator's CPU, cores"}, {"Its CPU for a report, ms"}, {"Its peak memory, MiB"}, {"Reports a second from each agent"},
		{"KiB/s for each agent"}, {"All have a policy, s"}, {"`status`, s"}, {"A pause, until all have confirmed it, s"}, {"Failed reports"}, {"The synthetic agents' CPU, cores"}}
	perReport := func(agents int) series {
		return seriesOf(runs[agents], func(r crowdRun) float64 { return 1000 * float64(r.CPU) / r.ReportsPerSecond / float64(agents) })
	}
	var lacks []string
	for _, agents := range sizes {
		of := func(decimals int, quantity func(crowdRun) float64) string {
			return seriesOf(runs[agents], quantity).text(decimals)
		}
		for i, cell := range []string{
			strconv.Itoa(agents), of(2, func(r crowdRun) float64 { return float64(r.CPU) }), perReport(agents).text(2),
			of(0, func(r crowdRun) float64 { return float64(r.Memory) / float64(model.MiB) }), of(2, func(r crowdRun) float64 { return r.ReportsPerSecond }),
			of(1, func(r crowdRun) float64 { return r.BytesPerSecond / 1024 }), of(1, func(r crowdRun) float64 { return r.Join.Seconds() }),
			of(2, func(r crowdRun) float64 { return r.Status.Seconds() }), of(1, func(r crowdRun) float64 { return r.Order.Seconds() }),
			of(0, func(r crowdRun) float64 { return float64(r.Lost) }), of(2, func(r crowdRun) float64 { return float64(r.AgentsCPU) }),
		} {
			rows[i] = append(rows[i], cell)
		}
		for _, r := range runs[agents] {
			if lacks = append(lacks, r.Missing...); !r.Confirmed {
				lacks = append(lacks, fmt.Sprintf("a pause of %d agents went unconfirmed", agents))
			}
		}
	}
	least, most := sizes[0], sizes[len(sizes)-1]
	growth := perReport(most).over(perReport(least))
	rate := seriesOf(runs[most], func(r crowdRun) float64 { return r.ReportsPerSecond })
	dropped := "Nothing"
	if len(lacks) > 0 {
		dropped = strings.Join(slices.Compact(slices.Sorted(slices.Values(lacks))), "; ")
	}
	return report{
		method: fmt.Sprintf("Synthetic agents on loopback each report %d containers a second, with their packets' latencies and calls, to one real coordinator on one core. "+
			"Up to %d of them are gossip members. They all start at once. After %v, CPU and bytes are measured for %v; bytes are all that crossed loopback, headers included.",
			fleet.ContainersPerNode, mostMembers, warmFor, steadyFor),
		tables: []table{rows}, raw: runs,
		targets: []target{
			{fmt.Sprintf("One core answers %d agents each second", most), rate.text(2) + " reports a second from each", rate.median() >= keepsUp},
			{fmt.Sprintf("Linear: a report costs ≤ %g × as much among %d agents as among %d", flatWithin, most, least), growth.text(2) + " ×", growth.median() <= flatWithin},
			{"No node, latency, incident or confirmation is missing", dropped, len(lacks) == 0},
		},
	}
}
