package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"trimtab/bench/protocols/servers"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

const (
	// The requests of one measurement, which takes about a second.
	serialRequests, parallelRequests = 60_000, 100_000
	// fleetRate is the requests a second that each container of the fleet serves.
	fleetRate = 10
)

// latencyCost measures what timing packets adds to a request, and the memory that it takes.
type latencyCost struct{ containers, seconds int }

// redisSpeed is what redis-benchmark measured from one place, in requests a second.
type redisSpeed struct {
	// Serial is with one connection, and the client on Redis's CPU, so its inverse is the CPU time of a request.
	Serial float64 `json:"serial"`
	// Parallel is with 50 connections, and the client on another CPU.
	Parallel float64 `json:"parallel"`
}

// redisRun has the speeds of a client whose own packets are not timed, and of one whose calls are.
type redisRun struct {
	FromHost      redisSpeed `json:"from_host"`
	FromContainer redisSpeed `json:"from_container"`
}

// redisPair is two runs that were next to each other.
type redisPair struct {
	Untimed redisRun `json:"untimed"`
	Timed   redisRun `json:"timed"`
}

type latencyCosts struct {
	Redis []redisPair `json:"redis"`
	Fleet []footprint `json:"fleet"`
}

func (*latencyCost) name() string { return "latency-cost" }

func (b *latencyCost) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.containers, "latency-cost-containers", 100, "containers that serve requests while memory is measured")
	positiveVar(flags, &b.seconds, "latency-cost-seconds", 32, "how long they serve; Trimtab's windows are full after 30")
}

func (b *latencyCost) run(ctx context.Context, s settings) (report, error) {
	var costs latencyCosts
	err := withRig(ctx, func(r *rig) (err error) {
		if costs.Redis, err = redisPairs(ctx, r, s); err != nil {
			return err
		}
		costs.Fleet, err = b.fleet(ctx, r, s)
		return err
	})
	if err != nil {
		return report{}, err
	}
	return b.report(costs), nil
}

// redisPairs measures two pairs for each repetition, one in each order.
func redisPairs(ctx context.Context, r *rig, s settings) ([]redisPair, error) {
	redis, errRedis := r.RunProgram(ctx, "redis", []string{"--cpuset-cpus=0"}, "/usr/bin/redis-server", "--protected-mode", "no", "--save", "")
	_, errClient := r.RunProgram(ctx, "client", nil, "/usr/bin/sleep", "infinity")
	if err := errors.Join(errRedis, errClient); err != nil {
		return nil, fmt.Errorf("%w; this needs Debian's redis-server", err)
	}
	pairs := make([]redisPair, 2*s.repetitions)
	for n := range 2 * len(pairs) {
		pair, timed := &pairs[n/2], n%2 != n/2%2
		run, source := &pair.Untimed, "spans"
		if timed {
			run, source = &pair.Timed, "auto"
		}
		s.log.Info("latency-cost", "pair", n/2+1, "timed", timed)
		err := r.withTrimtab(ctx, func(ctx context.Context, d *daemon) (err error) {
			*run, err = measureRedis(ctx, d, redis, timed)
			return err
		}, "--latency-source="+source)
		if err != nil {
			return nil, err
		}
	}
	return pairs, r.remove(ctx, "redis", "client")
}

func measureRedis(ctx context.Context, d *daemon, redis *testbed.Container, timed bool) (run redisRun, err error) {
	// A filter that saw nothing would be cheap indeed.
	err = await(ctx, "Trimtab shows Redis", func() error {
		if _, err := d.rig.redisBenchmark(ctx, redis, nil, 0, 1, 100); err != nil {
			return err
		}
		all, err := d.traffic(ctx)
		if seen, listed := all[redis.Name]; err == nil && (!listed || timed != (seen.Source == fromPackets)) {
			return fmt.Errorf("its traffic is %+v", all)
		}
		return err
	})
	if err != nil {
		return run, err
	}
	speed := func(prefix ...string) (redisSpeed, error) {
		serial, errSerial := d.rig.redisBenchmark(ctx, redis, prefix, 0, 1, serialRequests)
		parallel, errParallel := d.rig.redisBenchmark(ctx, redis, prefix, runtime.NumCPU()-1, 50, parallelRequests)
		return redisSpeed{serial, parallel}, errors.Join(errSerial, errParallel)
	}
	if run.FromHost, err = speed(); err != nil {
		return run, err
	}
	run.FromContainer, err = speed("docker", "exec", "client")
	return run, err
}

// redisBenchmark returns the GETs a second of redis-benchmark on one CPU. A prefix is a command that runs it.
func (r *rig) redisBenchmark(ctx context.Context, redis *testbed.Container, prefix []string, cpu, connections, requests int) (float64, error) {
	argv := slices.Concat(prefix, strings.Fields(fmt.Sprintf("/usr/bin/taskset -c %d /usr/bin/redis-benchmark -h %s -t get -c %d -n %d --csv", cpu, redis.IP, connections, requests)))
	out, err := r.Command(ctx, argv[0], argv[1:]...).Output()
	if err != nil {
		return 0, fmt.Errorf("run redis-benchmark: %w", err)
	}
	rows, err := csv.NewReader(strings.NewReader(string(out))).ReadAll()
	if err != nil || len(rows) != 2 || len(rows[1]) < 2 {
		return 0, fmt.Errorf("read redis-benchmark's result %q: want a heading and one row", out)
	}
	return strconv.ParseFloat(rows[1][1], 64)
}

// fleet measures a new Trimtab in each repetition, beside containers that all serve requests.
func (b *latencyCost) fleet(ctx context.Context, r *rig, s settings) ([]footprint, error) {
	containers := make([]*testbed.Container, b.containers)
	err := inParallel(0, b.containers, func(i int) (err error) {
		containers[i], err = r.Run(ctx, "fleet-"+strconv.Itoa(i), []string{enable, "--label=trimtab.slo=1s"}, "serve", "--work=0")
		return err
	})
	if err != nil {
		return nil, err
	}
	var names []string
	urls := map[string]string{}
	for _, c := range containers {
		names, urls[c.Name] = append(names, c.Name), address(c)
	}
	footprints := make([]footprint, s.repetitions)
	for n := range footprints {
		s.log.Info("latency-cost", "containers", b.containers, "repetition", n+1)
		err := r.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
			if err := d.awaitManaged(ctx, names...); err != nil {
				return err
			}
			if _, err := (servers.Load{Seconds: b.seconds, Seed: s.seed + uint64(n)}).Send(ctx, r.Engine, fleetRate, urls); err != nil {
				return err
			}
			if err := load.Sleep(ctx, time.Second); err != nil {
				return err
			}
			timed, err := d.traffic(ctx)
			if err != nil {
				return err
			}
			if i := slices.IndexFunc(names, func(name string) bool { return timed[name].Source != fromPackets }); i >= 0 {
				return fmt.Errorf("the requests of %s were not timed", names[i])
			}
			footprints[n], err = footprintOf(d.pid)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return footprints, nil
}

func (b *latencyCost) report(costs latencyCosts) report {
	speeds := table{{"Packets are timed at", "µs a request, untimed", "µs added", "GETs a second, untimed", "GETs a second, timed", "Throughput kept"}}
	var targets []target
	for _, client := range []struct {
		timedAt string
		speed   func(redisRun) redisSpeed
	}{
		{"Redis", func(r redisRun) redisSpeed { return r.FromHost }},
		{"Redis and its client", func(r redisRun) redisSpeed { return r.FromContainer }},
	} {
		both := func(quantity func(redisSpeed) float64) (untimed, timed series) {
			return seriesOf(costs.Redis, func(p redisPair) float64 { return quantity(client.speed(p.Untimed)) }),
				seriesOf(costs.Redis, func(p redisPair) float64 { return quantity(client.speed(p.Timed)) })
		}
		before, after := both(func(s redisSpeed) float64 { return 1e6 / s.Serial })
		untimed, timed := both(func(s redisSpeed) float64 { return s.Parallel })
		added, kept := after.minus(before), timed.over(untimed)
		speeds = append(speeds, []string{client.timedAt, before.text(1), added.text(2), untimed.text(0), timed.text(0), kept.text(3)})
		targets = append(targets,
			target{"Timed at " + client.timedAt + ": ≤ 3 µs added to a request", fmt.Sprintf("%.2f µs", added.median()), added.median() <= 3},
			target{"Timed at " + client.timedAt + ": ≥ 90% of the throughput", fmt.Sprintf("%.1f%%", 100*kept.median()), kept.median() >= 0.9})
	}

	mib := func(part func(footprint) model.Bytes) series {
		return seriesOf(costs.Fleet, func(f footprint) float64 { return float64(part(f)) / float64(model.MiB) })
	}
	total := mib(footprint.total)
	memory := table{{"Containers", "Peak RSS, MiB", "The kernel's maps and programs, MiB", "In all, MiB"}, {
		strconv.Itoa(b.containers), mib(func(f footprint) model.Bytes { return f.PeakRSS }).text(1), mib(func(f footprint) model.Bytes { return f.BPF }).text(1), total.text(1),
	}}
	targets = append(targets, target{fmt.Sprintf("≤ 80 MiB at %d containers, in every run", b.containers), fmt.Sprintf("%.1f MiB", slices.Max(total)), slices.Max(total) <= 80})
	return report{
		method: fmt.Sprintf("redis-benchmark sends GETs to Redis, under `trimtab up` with and without `--latency-source spans`, in %d interleaved pairs. "+
			"The time added is from one connection, with client and server on one CPU. The throughput is from 50 connections, with a CPU for each side. "+
			"Memory is that of `trimtab up` after %d managed containers have each served %d requests a second for %d s.", len(costs.Redis), b.containers, fleetRate, b.seconds),
		tables: []table{speeds, memory}, targets: targets, raw: costs,
	}
}
