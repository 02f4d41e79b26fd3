package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/api"
	"trimtab/internal/load"
	"trimtab/test/testbed"
)

const (
	harmlessLimit = "--cpus=0.25"
	harmlessWork  = "--work=2ms"
	// writesWindow is the time in which an idle or steady service may have mostWrites.
	writesWindow = 10 * time.Minute
	mostWrites   = 2
)

// A pattern is the load on one managed service and its unmanaged twin.
type pattern struct {
	name  string
	curve func(seconds int) load.Curve
	// quiet is set if the service should cause next to no writes.
	quiet bool
}

// patterns has a steady load at a fifth of the limit, and bursts a little over it.
var patterns = []pattern{
	{"idle", func(seconds int) load.Curve { return make(load.Curve, seconds) }, true},
	{"steady", func(seconds int) load.Curve { return slices.Repeat(load.Curve{20}, seconds) }, true},
	{"bursty", func(seconds int) load.Curve { return bursts(65, seconds) }, false},
}

// agentState is what has become of the agent by the time that a run is measured.
type agentState string

const (
	agentRunning agentState = "running"
	agentPaused  agentState = "paused"
	agentStopped agentState = "stopped"
	agentKilled  agentState = "killed"
)

var agentStates = []agentState{agentRunning, agentPaused, agentStopped, agentKilled}

// harmless checks that a managed service is never worse off than a twin with the same declared limit.
type harmless struct {
	seconds int
	states  []string
}

// harmlessRun is one state of the agent, once.
type harmlessRun struct {
	State   agentState `json:"state"`
	Seconds int        `json:"seconds"`
	// Managed and Twin are in the order of patterns.
	Managed []harm `json:"managed"`
	Twin    []harm `json:"twin"`
}

// harm is what one container suffered.
type harm struct {
	Load      load.Result   `json:"load"`
	Throttled time.Duration `json:"throttled_ns"`
	// Writes describes each change in the history since the agent started. It is taken only of a running agent.
	Writes []string `json:"writes,omitempty"`
}

func (*harmless) name() string { return "harmless" }

func (b *harmless) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "harmless-seconds", 18, "how long a running agent is measured, and its writes counted; the target is for 600")
	flags.StringSliceVar(&b.states, "harmless-states", []string{"running", "paused", "stopped", "killed"}, "states of the agent to run")
}

func (b *harmless) run(ctx context.Context, s settings) (report, error) {
	states, err := pick("state", agentStates, b.states, func(s agentState) string { return string(s) })
	if err != nil {
		return report{}, err
	}
	var runs []harmlessRun
	for n := range s.repetitions {
		// A killed agent leaves its limits behind, so it goes last, and each repetition has new containers.
		err := withWeightedRig(ctx, s, func(r *rig) error {
			p, err := startPairs(ctx, r, s.seed+uint64(n))
			if err != nil {
				return err
			}
			for _, state := range agentStates {
				if !slices.Contains(states, state) {
					continue
				}
				run := harmlessRun{State: state, Seconds: len(burstCycle)}
				if state == agentRunning {
					run.Seconds = b.seconds
				}
				s.log.Info("harmless", "repetition", n+1, "agent", state)
				if err := r.withTrimtab(ctx, func(_ context.Context, d *daemon) error { return p.runState(ctx, d, &run) }); err != nil {
					return fmt.Errorf("%s: %w", state, err)
				}
				runs = append(runs, run)
			}
			return nil
		})
		if err != nil {
			return report{}, err
		}
	}
	return harmlessReport(runs), nil
}

// pairs is a managed service and an unmanaged twin for each pattern. Both get the same requests.
type pairs struct {
	*generator
	seed uint64
	// containers has the managed ones, and then their twins.
	containers []*testbed.Container
}

func startPairs(ctx context.Context, r *rig, seed uint64) (_ *pairs, err error) {
	p := &pairs{seed: seed, containers: make([]*testbed.Container, 2*len(patterns))}
	if p.generator, err = r.startGenerator(ctx); err != nil {
		return nil, err
	}
	return p, inParallel(0, len(p.containers), func(i int) (err error) {
		name, flags := patterns[i%len(patterns)].name, []string{harmlessLimit, enable, "--label=trimtab.slo=500ms"}
		if i >= len(patterns) {
			name, flags = name+"-twin", []string{harmlessLimit}
		}
		p.containers[i], err = r.serve(ctx, name, flags, harmlessWork)
		return err
	})
}

// runState lets the agent see a burst and the calm after it, so that it has done what it would, and then puts it in the run's state.
func (p *pairs) runState(ctx context.Context, d *daemon, run *harmlessRun) error {
	if err := d.awaitManaged(ctx, namesOf(p.containers[:len(patterns)])...); err != nil {
		return err
	}
	_, err := p.offer(ctx, len(burstCycle))
	if err != nil {
		return err
	}
	switch run.State {
	case agentRunning:
	case agentPaused:
		_, err = d.ask(ctx, "pause", "--state-dir", d.stateDir)
	case agentStopped:
		err = d.end(syscall.SIGTERM)
	case agentKilled:
		err = d.end(syscall.SIGKILL)
	}
	if err != nil {
		return err
	}
	harms, err := p.offer(ctx, run.Seconds)
	if err != nil {
		return err
	}
	run.Managed, run.Twin = harms[:len(patterns)], harms[len(patterns):]
	if run.State != agentRunning {
		return nil
	}
	for i := range run.Managed {
		var history api.History
		out, err := d.ask(ctx, "history", p.containers[i].Name, "--limit=1000", "--format=json")
		if err := errors.Join(err, json.Unmarshal(out, &history)); err != nil {
			return err
		}
		for _, action := range history.Actions {
			run.Managed[i].Writes = append(run.Managed[i].Writes, action.Summary)
		}
	}
	return nil
}

func (p *pairs) offer(ctx context.Context, seconds int) ([]harm, error) {
	var streams []stream
	harms := make([]harm, len(p.containers))
	for i, c := range p.containers {
		before, err := throttledTime(c)
		if err != nil {
			return nil, err
		}
		harms[i].Throttled = -before
		streams = append(streams, stream{rootOf(c), patterns[i%len(patterns)].curve(seconds), p.seed})
	}
	results, err := p.send(ctx, streams)
	if err != nil {
		return nil, err
	}
	for i, c := range p.containers {
		after, err := throttledTime(c)
		if err != nil {
			return nil, err
		}
		harms[i].Load, harms[i].Throttled = results[i], harms[i].Throttled+after
	}
	return harms, nil
}

func throttledTime(c *testbed.Container) (time.Duration, error) {
	file, err := c.CgroupFile("cpu.stat")
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if unit, found := map[string]time.Duration{"throttled_time": time.Nanosecond, "throttled_usec": time.Microsecond}[key]; found {
			n, err := strconv.ParseInt(value, 10, 64)
			return time.Duration(n) * unit, err
		}
	}
	return 0, fmt.Errorf("%s has no throttled time", file)
}

// noWorse allows for chance, since two containers under one limit are never throttled quite alike: a tenth, and one period.
func noWorse(managedMS, twinMS float64) bool { return managedMS <= 1.1*twinMS+100 }

func harmlessReport(all []harmlessRun) report {
	t := table{{"Agent", "Service", "Failed", "Its twin", "Throttled, ms", "Its twin", "p99 ms", "Its twin", "Writes"}}
	var targets []target
	for _, state := range agentStates {
		runs := slices.DeleteFunc(slices.Clone(all), func(r harmlessRun) bool { return r.State != state })
		if len(runs) == 0 {
			continue
		}
		name, worse, writes := string(state), []string{}, 0.0
		for i, p := range patterns {
			both := func(of func(harm) float64) (managed, twin series) {
				return seriesOf(runs, func(r harmlessRun) float64 { return of(r.Managed[i]) }), seriesOf(runs, func(r harmlessRun) float64 { return of(r.Twin[i]) })
			}
			failed, twinFailed := both(func(h harm) float64 { return float64(h.Load.Misses()) })
			throttled, twinThrottled := both(func(h harm) float64 { return milliseconds(h.Throttled) })
			p99, twinP99 := both(func(h harm) float64 { return p99Of(h.Load) })
			written, _ := both(func(h harm) float64 { return float64(len(h.Writes)) })
			row := []string{name, p.name, failed.text(0), twinFailed.text(0), throttled.text(0), twinThrottled.text(0), "–", "–", "–"}
			if runs[0].Managed[i].Load.Requests > 0 {
				row[6], row[7] = p99.text(0), twinP99.text(0)
			}
			if state == agentRunning {
				row[8] = written.text(0)
			}
			if p.quiet {
				writes = max(writes, slices.Max(written))
			}
			if slices.Max(failed.minus(twinFailed)) > 0 || !noWorse(throttled.median(), twinThrottled.median()) {
				worse = append(worse, p.name)
			}
			t, name = append(t, row), ""
		}
		got := "no service is worse off"
		if len(worse) > 0 {
			got = "worse off: " + strings.Join(worse, ", ")
		}
		targets = append(targets, target{"Agent " + string(state) + ": no more failures or throttled time than the twin", got, len(worse) == 0})
		if state == agentRunning {
			targets = append(targets, writesTarget(writes, time.Duration(len(burstCycle)+runs[0].Seconds)*time.Second))
		}
	}
	return report{
		method: "Each service has a limit of 0.25 cores, and a twin with no labels that gets the same requests. The agent sees one burst, and is then left running, paused, stopped or killed. " +
			"Throttled time may exceed the twin's by a tenth and one period, which is chance.",
		tables: []table{t}, targets: targets, raw: all,
	}
}

// writesTarget claims no more than the time that was watched.
func writesTarget(writes float64, watched time.Duration) target {
	want := fmt.Sprintf("≤ %d writes for an idle or steady service in %v", mostWrites, watched)
	if watched < writesWindow {
		want += fmt.Sprintf(", which is short of the target's %.0f minutes", writesWindow.Minutes())
	}
	return target{want, fmt.Sprintf("at most %.0f", writes), writes <= mostWrites}
}
