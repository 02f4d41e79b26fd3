// Bench measures the real trimtab binary, on its default settings, against real
// containers on private Docker engines. It needs root and a quiet machine.
//
//	go run ./bench [flags] [latency|latency-cost|capacity|capacity-shift|harmless|relief|agent-cost|crowded|disk|memory-ramp|ingest|trees|diagnosis|memory|rising|placement|consolidate|replicas|failover|gossip|proxy|overload|short-long|v-mlp|calibration|acwrr|trends|soak]...
//
// Markdown goes to standard output, progress to standard error, and every
// measurement to a JSON file. A missed target is reported, and is not an error.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"trimtab/model"
)

// quiet is the most CPU that other work may use without a warning in the report.
const quiet = 0.25

// A benchmark is one file of this package, and one entry in the list in benchmarks.
type benchmark interface {
	name() string
	declareFlags(*pflag.FlagSet)
	run(context.Context, settings) (report, error)
}

// settings apply to every benchmark.
type settings struct {
	repetitions  int
	seed         uint64
	page         string
	engineWeight int
	log          *slog.Logger
}

func benchmarks() []benchmark {
	return []benchmark{new(latencies), new(latencyCost), new(capacity), new(capacityShift), new(harmless), new(relief), new(agentCost), new(crowded), new(diskBench), new(memoryRamp), new(ingest), boosting{}, new(diagnosis), new(memorySaved), new(rising),
		placing{}, new(consolidating), new(scaling), failover{}, new(crowd), proxying{}, new(overload), new(shortLong), new(vmlp), new(calibration), acwrr{}, new(trendBench), new(soak)}
}

func main() {
	if slices.Equal(os.Args[1:], []string{generatorCommand}) {
		fmt.Fprintln(os.Stderr, "bench:", serveGenerator())
		os.Exit(1)
	}
	all := benchmarks()
	s := settings{log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	flags := pflag.NewFlagSet("bench", pflag.ExitOnError)
	positiveVar(flags, &s.repetitions, "repetitions", 3, "times that each arm runs")
	positiveVar(flags, &s.engineWeight, "engine-weight", 1, "for a rough run on a busy machine: how many times the usual CPU weight the containers of latency, capacity, crowded and harmless get")
	flags.Uint64Var(&s.seed, "seed", 1, "seed of the load and of random phases")
	dir := flags.String("out", "build/bench", "directory for the raw measurements; with --page, "+resultsDir)
	replay := flags.Bool("replay", false, "measure nothing, and make the reports again from the raw measurements in --out")
	flags.StringVar(&s.page, "page", "", "Markdown `file` whose tables and plots to rewrite, such as docs/benchmarks.md")
	for _, b := range all {
		b.declareFlags(flags)
	}
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	if s.page != "" && !flags.Changed("out") {
		*dir = resultsDir
	}
	chosen, err := pick("benchmark", all, flags.Args(), benchmark.name)
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	if *replay {
		err = replayAll(chosen, s.page, *dir)
	} else {
		err = runAll(ctx, chosen, s, *dir)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// pick returns the things that have the given names, or all of them if no name is given.
func pick[T any](kind string, all []T, names []string, nameOf func(T) string) ([]T, error) {
	if len(names) == 0 {
		return all, nil
	}
	var known []string
	for _, thing := range all {
		known = append(known, nameOf(thing))
	}
	var chosen []T
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("no %s is called %q; there are %s", kind, name, strings.Join(known, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// runAll carries on past a benchmark that fails, since the others take long
// enough that nobody will be watching.
func runAll(ctx context.Context, benchmarks []benchmark, s settings, dir string) error {
	if os.Geteuid() != 0 {
		return errors.New("private Docker engines need root: run this with sudo")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	host, err := describeMachine(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("Measured on %s. Figures are medians of %d repetitions, with their range.\n", host, s.repetitions)

	var failures []error
	for _, b := range benchmarks {
		began := time.Now()
		others, err := awaitQuietFor(ctx, b)
		if err != nil {
			return err
		}
		r, err := b.run(ctx, s)
		if err == nil {
			if others > quiet {
				r.method += fmt.Sprintf("\n\n**The machine was not quiet: other work was using %v cores at the start. Do not rely on these figures.**", others)
			}
			fmt.Print(r.markdown(b.name()))
			err = r.save(dir, b.name(), host)
		}
		switch {
		case err != nil || s.page == "":
		case others > quiet:
			err = errors.New("the machine was not quiet, so the page keeps its figures")
		default:
			err = r.publish(s.page, b.name())
		}
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", b.name(), err))
		}
		s.log.Info("ended", "benchmark", b.name(), "ok", err == nil, "took", time.Since(began).Round(time.Second))
	}
	return errors.Join(failures...)
}

// A simulation is a benchmark whose figures do not depend on what else the machine does.
type simulation interface{ simulated() }

func awaitQuietFor(ctx context.Context, b benchmark) (model.Cores, error) {
	if _, is := b.(simulation); is {
		return 0, nil
	}
	return awaitQuiet(ctx)
}

// positive is a flag that counts from one.
type positive int

func (p *positive) Type() string   { return "int" }
func (p *positive) String() string { return strconv.Itoa(int(*p)) }

func (p *positive) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return errors.New("want a whole number from 1")
	}
	*p = positive(n)
	return nil
}

func positiveVar(flags *pflag.FlagSet, p *int, name string, value int, usage string) {
	*p = value
	flags.Var((*positive)(p), name, usage)
}
