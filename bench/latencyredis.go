package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"trimtab/test/testbed"
)

// The requests of one measurement, which takes about 0.2 s. A virtual machine's speed drifts by more than the
// filter costs, but little in so short a time.
const serialRequests, parallelRequests = 6_000, 10_000

// redisPair has the GETs a second of two measurements that were next to each other.
type redisPair struct {
	Untimed float64 `json:"untimed"`
	Timed   float64 `json:"timed"`
}

// redisSpeeds is what redis-benchmark measured from one place.
type redisSpeeds struct {
	// Serial is with one connection, and the client on Redis's CPU, so its inverse is the CPU time of a request.
	Serial redisPair `json:"serial"`
	// Parallel is with 50 connections, and the client on another CPU.
	Parallel redisPair `json:"parallel"`
}

// redisPairs has the speeds of a client whose own packets are not timed, and of one whose calls are.
type redisPairs struct {
	FromHost      redisSpeeds `json:"from_host"`
	FromContainer redisSpeeds `json:"from_container"`
}

// filterTime is what the kernel has counted for a process's eBPF programs.
type filterTime struct {
	Time    time.Duration `json:"time_ns"`
	Packets int64         `json:"packets"`
}

// redisHalf is what was measured while one of two Redis servers was timed.
type redisHalf struct {
	Pairs  []redisPairs `json:"pairs"`
	Filter filterTime   `json:"filter"`
}

// A redisCrossover times each of two servers in turn, so that a difference between the servers themselves cancels.
type redisCrossover [2]redisHalf

// typical returns the mean of a quantity over both halves, without each one's highest and lowest quarter.
// A median would move in steps, since redis-benchmark counts whole milliseconds.
func (c redisCrossover) typical(quantity func(redisPairs) float64) (mean float64) {
	for _, half := range c {
		sorted := slices.Sorted(slices.Values(seriesOf(half.Pairs, quantity)))
		middle := sorted[len(sorted)/4 : len(sorted)-len(sorted)/4]
		for _, value := range middle {
			mean += value / float64(len(c)*len(middle))
		}
	}
	return mean
}

// redisHost is an engine with Redis, and with an idle container from whose network a client can call it.
type redisHost struct {
	*rig
	redis, client *testbed.Container
}

// crossRedis measures a crossover for each repetition.
func crossRedis(ctx context.Context, rigs [2]*rig, s settings, pairs int) ([]redisCrossover, error) {
	var hosts [2]redisHost
	for i, r := range rigs {
		redis, errRedis := r.RunProgram(ctx, "redis", []string{"--cpuset-cpus=0"}, "/usr/bin/redis-server", "--protected-mode", "no", "--save", "")
		client, errClient := r.Run(ctx, "client", nil, "idle")
		if err := errors.Join(errRedis, errClient); err != nil {
			return nil, fmt.Errorf("%w; this needs Debian's redis-server", err)
		}
		hosts[i] = redisHost{r, redis, client}
	}
	crossovers, random := make([]redisCrossover, s.repetitions), rand.New(rand.NewPCG(s.seed, 0))
	for n := range 2 * len(crossovers) {
		s.log.Info("latency-cost", "repetition", n/2+1, "half", n%2+1)
		half, timed, untimed := &crossovers[n/2][n%2], hosts[n%2], hosts[1-n%2]
		err := untimed.under(ctx, "spans", func(ctx context.Context, _ *daemon) error {
			return timed.under(ctx, "auto", func(ctx context.Context, d *daemon) (err error) {
				half.Pairs = make([]redisPairs, pairs)
				for i := range half.Pairs {
					if err := half.Pairs[i].measure(ctx, timed, untimed, random); err != nil {
						return err
					}
				}
				half.Filter, err = timed.filterTime(ctx, d)
				return err
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return crossovers, rigs[0].remove(ctx, "redis", "client")
}

// under runs `trimtab up` with a source of latency, and calls use once that is in effect.
func (h redisHost) under(ctx context.Context, source string, use func(context.Context, *daemon) error) error {
	return h.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
		// A filter that saw nothing would be cheap indeed.
		err := await(ctx, "Trimtab shows Redis", func() error {
			if _, err := h.speed(ctx, redisLoad{connections: 1, requests: 100}); err != nil {
				return err
			}
			all, err := d.traffic(ctx)
			if seen, listed := all[h.redis.Name]; err == nil && (!listed || (source == "auto") != (seen.Source == fromPackets)) {
				return fmt.Errorf("its traffic is %+v", all)
			}
			return err
		})
		if err != nil {
			return err
		}
		return use(ctx, d)
	}, "--latency-source="+source)
}

// redisLoad is one run of redis-benchmark, on one CPU.
type redisLoad struct {
	fromContainer              bool
	cpu, connections, requests int
}

// measure takes each pair in a random order.
func (p *redisPairs) measure(ctx context.Context, timed, untimed redisHost, random *rand.Rand) error {
	last := runtime.NumCPU() - 1
	for _, m := range []struct {
		pair *redisPair
		load redisLoad
	}{
		{&p.FromHost.Serial, redisLoad{false, 0, 1, serialRequests}},
		{&p.FromContainer.Serial, redisLoad{true, 0, 1, serialRequests}},
		{&p.FromHost.Parallel, redisLoad{false, last, 50, parallelRequests}},
		{&p.FromContainer.Parallel, redisLoad{true, last, 50, parallelRequests}},
	} {
		hosts, speeds := [2]redisHost{timed, untimed}, [2]*float64{&m.pair.Timed, &m.pair.Untimed}
		for _, i := range random.Perm(2) {
			speed, err := hosts[i].speed(ctx, m.load)
			if err != nil {
				return err
			}
			*speeds[i] = speed
		}
	}
	return nil
}

// speed returns the GETs a second of a load.
func (h redisHost) speed(ctx context.Context, l redisLoad) (float64, error) {
	command := fmt.Sprintf("taskset -c %d redis-benchmark -h %s -t get -c %d -n %d --csv", l.cpu, h.redis.IP, l.connections, l.requests)
	if l.fromContainer {
		command = fmt.Sprintf("nsenter --target %d --net %s", h.client.PID, command)
	}
	argv := strings.Fields(command)
	out, err := h.Command(ctx, argv[0], argv[1:]...).Output()
	if err != nil {
		return 0, fmt.Errorf("run redis-benchmark: %w", err)
	}
	rows, err := csv.NewReader(strings.NewReader(string(out))).ReadAll()
	if err != nil || len(rows) != 2 || len(rows[1]) < 2 {
		return 0, fmt.Errorf("read redis-benchmark's result %q: want a heading and one row", out)
	}
	return strconv.ParseFloat(rows[1][1], 64)
}

var runStatistics = regexp.MustCompile(`run_time_ns:\s+(\d+)\nrun_cnt:\s+(\d+)`)

// filterTime sends one more load with the kernel's statistics on. They take time themselves, so they are off for the pairs.
func (h redisHost) filterTime(ctx context.Context, d *daemon) (total filterTime, err error) {
	statistics, err := ebpf.EnableStats(unix.BPF_STATS_RUN_TIME)
	if err != nil {
		return total, fmt.Errorf("turn on the kernel's statistics for eBPF: %w", err)
	}
	_, err = h.speed(ctx, redisLoad{connections: 1, requests: 5 * serialRequests})
	files, errFiles := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", d.pid))
	if err = errors.Join(err, errFiles, statistics.Close()); err != nil {
		return total, err
	}
	for _, file := range files {
		info, _ := os.ReadFile(file) // a descriptor that has been closed is no program's
		if match := runStatistics.FindStringSubmatch(string(info)); match != nil {
			nanoseconds, _ := strconv.ParseInt(match[1], 10, 64) // the pattern admits only digits
			packets, _ := strconv.ParseInt(match[2], 10, 64)
			total.Time, total.Packets = total.Time+time.Duration(nanoseconds), total.Packets+packets
		}
	}
	if total.Packets == 0 {
		return total, errors.New("the kernel counted no run of the packet filter")
	}
	return total, nil
}
