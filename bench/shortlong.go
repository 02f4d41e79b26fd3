package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/internal/load"
)

const (
	// shortLongSLO is the one SLO of each service, and so must suit its long requests.
	shortLongSLO = 2 * time.Second
	// shortLongHost is the engine's address on the containers' network, where the proxies listen.
	shortLongHost, shortLongSubnet = "10.7.0.1", "10.7.0.0/24"
	// The gateways learn, and HAProxy's maxconn is chosen, in trials of tuningSeconds at tuningLoad.
	tuningSeconds, tuningLoad = 8, 0.9
)

// The arms of short-long. Those from armArrival on are gateways.
const (
	armDirect = iota
	armHAProxy
	armArrival
	armTrimtab
)

// shortLong sends a mix of short and long requests to services that are nearly full.
type shortLong struct {
	seconds  int
	loads    []float64
	services []string
}

// shortLongResults is all that one invocation measured.
type shortLongResults struct {
	Seconds  int             `json:"seconds"`
	Loads    []float64       `json:"loads"`
	Arms     []string        `json:"arms"`
	Services []*mixedService `json:"services"`
}

// mixedRun is one service in one trial.
type mixedRun struct {
	Short load.Result `json:"short"`
	Long  load.Result `json:"long"`
}

func (*shortLong) name() string { return "short-long" }

func (b *shortLong) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.seconds, "short-long-seconds", 12, "length of a trial of short-long")
	flags.Float64SliceVar(&b.loads, "short-long-loads", []float64{0.8, 0.9, 0.95}, "loads of short-long, as shares of capacity")
	flags.StringSliceVar(&b.services, "short-long-services", []string{"gunicorn", "go"}, "services of short-long; gunicorn-cpu may take the place of go")
}

func (b *shortLong) run(ctx context.Context, s settings) (report, error) {
	services, err := pick("service of short-long", mixedServices(), b.services, func(s *mixedService) string { return s.Name })
	if err != nil {
		return report{}, err
	}
	if len(slices.DeleteFunc(slices.Clone(services), func(s *mixedService) bool { return s.Resource != "cpu" })) > 1 {
		return report{}, errors.New("go and gunicorn-cpu each need the services' core; name only one in --short-long-services")
	}
	results := shortLongResults{
		Seconds: b.seconds, Loads: b.loads, Services: services,
		Arms: []string{armDirect: "No proxy", armHAProxy: "HAProxy", armArrival: "Gateway, in order of arrival", armTrimtab: "Trimtab"},
	}
	dir, err := os.MkdirTemp("", "trimtab-bench-")
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(dir)
	err = withWeightedRig(ctx, s, func(r *rig) error {
		if _, err := r.Docker(ctx, "network", "create", "--subnet="+shortLongSubnet, b.name()); err != nil {
			return err
		}
		t := &shortLongTrials{shortLongResults: results, settings: s, rig: r}
		flags := []string{"--network=" + b.name(), "--cpuset-cpus=" + generatorCPU}
		for _, service := range t.Services {
			if err := service.start(ctx, r, b.name()); err != nil {
				return err
			}
			flags = append(flags, "--add-host="+service.host()+":"+shortLongHost)
		}
		commands, err := t.proxies(dir)
		if err != nil {
			return err
		}
		if t.generator, err = r.startGenerator(ctx, flags...); err != nil {
			return err
		}
		return r.withPrograms(ctx, commands, func() error { return t.measure(ctx) })
	})
	if err != nil {
		return report{}, err
	}
	return shortLongReport(results), nil
}

// withPrograms runs commands on the generator's CPU for as long as use takes.
func (r *rig) withPrograms(ctx context.Context, commands [][]string, use func() error) error {
	if len(commands) == 0 {
		return use()
	}
	return r.withProgram(ctx, append([]string{"taskset", "--cpu-list", generatorCPU}, commands[0]...), func(int) error {
		return r.withPrograms(ctx, commands[1:], use)
	})
}

// shortLongTrials is one invocation of the benchmark. Its services take their trials at the same time.
type shortLongTrials struct {
	shortLongResults
	settings
	rig       *rig
	generator *generator
}

func gatewayPort(arm int) string { return strconv.Itoa(8080 + arm) }

// haproxyPort is that of the proxy for a service that has the nth of its values of maxconn.
func haproxyPort(service, n int) string { return strconv.Itoa(8100 + 100*service + n) }

// proxies returns the commands of HAProxy and of the two gateways, which run throughout.
func (t *shortLongTrials) proxies(dir string) ([][]string, error) {
	var sections strings.Builder
	for i, s := range t.Services {
		for n, maxConn := range s.MaxConns {
			fmt.Fprintf(&sections, "listen %s-%d\n  bind %s:%s\n  balance leastconn\n  http-reuse always\n", s.Name, maxConn, shortLongHost, haproxyPort(i, n))
			for replica, address := range s.replicas {
				fmt.Fprintf(&sections, "  server replica-%d %s maxconn %d\n", replica, address, maxConn)
			}
		}
	}
	haproxy, err := haproxyWith(dir, sections.String())
	gateway := func(arm int, flags ...string) []string {
		return append([]string{t.rig.trimtab, "gateway", "--config=", "--state-dir", dir, "--listen=off", "--gateway-listen", shortLongHost + ":" + gatewayPort(arm)}, flags...)
	}
	return [][]string{haproxy, gateway(armArrival, "--gateway-order=arrival"), gateway(armTrimtab)}, err
}

func (t *shortLongTrials) measure(ctx context.Context) error {
	if err := t.tune(ctx); err != nil {
		return err
	}
	for _, s := range t.Services {
		for range t.Loads {
			s.Runs = append(s.Runs, make([][]mixedRun, len(t.Arms)))
		}
	}
	for n := range t.repetitions {
		for level, share := range t.Loads {
			for i := range t.Arms {
				arm := (n + level + i) % len(t.Arms)
				runs, err := t.try(ctx, arm, share, t.Seconds, t.seed+uint64(n))
				if err != nil {
					return err
				}
				for i, s := range t.Services {
					s.Runs[level][arm] = append(s.Runs[level][arm], runs[i])
				}
			}
		}
	}
	return nil
}

// tune gives each gateway a first load to learn from, and HAProxy the maxconn with the lowest p99 for short requests.
func (t *shortLongTrials) tune(ctx context.Context) error {
	for arm := armArrival; arm < len(t.Arms); arm++ {
		err := await(ctx, "a gateway answers", func() error {
			runs, err := t.try(ctx, arm, 0.1, 1, tuningSeed)
			for _, run := range runs {
				if run.Short.Failed > 0 {
					err = errors.New(run.Short.FirstError)
				}
			}
			return err
		})
		if err == nil {
			_, err = t.try(ctx, arm, tuningLoad, tuningSeconds, tuningSeed)
		}
		if err != nil {
			return err
		}
	}
	for n := range t.Services[0].MaxConns {
		for _, s := range t.Services {
			s.Chosen = n
		}
		runs, err := t.try(ctx, armHAProxy, tuningLoad, tuningSeconds, tuningSeed)
		if err != nil {
			return err
		}
		for i, s := range t.Services {
			s.Sweep = append(s.Sweep, runs[i])
		}
	}
	for _, s := range t.Services {
		tails := seriesOf(s.Sweep, mixedRun.shortTail)
		s.Chosen = slices.Index(tails, slices.Min(tails))
	}
	return nil
}

// try returns a run for each service.
func (t *shortLongTrials) try(ctx context.Context, arm int, share float64, seconds int, seed uint64) (runs []mixedRun, _ error) {
	var streams []stream
	for i, s := range t.Services {
		to := s.replicas
		if arm == armHAProxy {
			to = []string{net.JoinHostPort(s.host(), haproxyPort(i, s.Chosen))}
		} else if arm != armDirect {
			to = []string{net.JoinHostPort(s.host(), gatewayPort(arm))}
		}
		streams = append(streams, s.streams(to, share, seconds, seed*uint64(len(t.Services))+uint64(i))...)
	}
	results, err := t.generator.send(ctx, streams)
	if err != nil {
		return nil, err
	}
	for i, s := range t.Services {
		run := mixedRun{Short: results[2*i], Long: results[2*i+1]}
		runs = append(runs, run)
		t.log.Info("short-long", "service", s.Name, "arm", t.Arms[arm], "load", share, "short", run.Short.P99, "long", run.Long.P99, "missed", run.misses())
	}
	return runs, nil
}
