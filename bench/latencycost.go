package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"trimtab/bench/protocols/servers"
	"trimtab/internal/load"
	"trimtab/model"
	"trimtab/test/testbed"
)

// fleetRate is the requests a second that each container of the fleet serves.
const fleetRate = 10

// latencyCost measures what timing packets adds to a request, and the memory that it takes.
type latencyCost struct{ pairs, containers, seconds int }

type latencyCosts struct {
	// Redis and Fleet are by repetition.
	Redis      []redisCrossover `json:"redis"`
	Fleet      []footprint      `json:"fleet"`
	Containers int              `json:"containers"`
	Seconds    int              `json:"seconds"`
}

func (*latencyCost) replay(m json.RawMessage) (report, error) { return reportOn(m, latencyCostReport) }

func (*latencyCost) name() string { return "latency-cost" }

func (b *latencyCost) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.pairs, "latency-cost-pairs", 10, "pairs of measurements of Redis in each half of a repetition")
	positiveVar(flags, &b.containers, "latency-cost-containers", 100, "containers that serve requests while memory is measured")
	positiveVar(flags, &b.seconds, "latency-cost-seconds", 32, "how long they serve; Trimtab's windows are full after 30")
}

func (b *latencyCost) run(ctx context.Context, s settings) (report, error) {
	costs := latencyCosts{Containers: b.containers, Seconds: b.seconds}
	err := withWeightedRig(ctx, s, func(r *rig) (err error) {
		err = withWeightedRig(ctx, s, func(other *rig) (err error) {
			costs.Redis, err = crossRedis(ctx, [2]*rig{r, other}, s, b.pairs)
			return err
		})
		if err == nil {
			costs.Fleet, err = b.fleet(ctx, r, s)
		}
		return err
	})
	if err != nil {
		return report{}, err
	}
	return latencyCostReport(costs), nil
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

func latencyCostReport(costs latencyCosts) report {
	speeds := table{{"Packets are timed at", "µs a request, untimed", "µs added", "GETs a second, untimed", "GETs a second, timed", "Throughput kept"}}
	var targets []target
	for _, client := range []struct {
		timedAt string
		speed   func(redisPairs) redisSpeeds
	}{
		{"Redis", func(p redisPairs) redisSpeeds { return p.FromHost }},
		{"Redis and its client", func(p redisPairs) redisSpeeds { return p.FromContainer }},
	} {
		typical := func(quantity func(redisSpeeds) float64) series {
			return seriesOf(costs.Redis, func(c redisCrossover) float64 {
				return c.typical(func(p redisPairs) float64 { return quantity(client.speed(p)) })
			})
		}
		before := typical(func(s redisSpeeds) float64 { return 1e6 / s.Serial.Untimed })
		added := typical(func(s redisSpeeds) float64 { return 1e6/s.Serial.Timed - 1e6/s.Serial.Untimed })
		untimed, timed := typical(func(s redisSpeeds) float64 { return s.Parallel.Untimed }), typical(func(s redisSpeeds) float64 { return s.Parallel.Timed })
		kept := typical(func(s redisSpeeds) float64 { return s.Parallel.Timed / s.Parallel.Untimed })
		speeds = append(speeds, []string{client.timedAt, before.text(1), added.text(2), untimed.text(0), timed.text(0), kept.text(3)})
		targets = append(targets,
			target{"Timed at " + client.timedAt + ": ≤ 3 µs added to a request", fmt.Sprintf("%.2f µs", added.median()), added.median() <= 3},
			target{"Timed at " + client.timedAt + ": ≥ 90% of the throughput", fmt.Sprintf("%.1f%%", 100*kept.median()), kept.median() >= 0.9})
	}

	perPacket := seriesOf(costs.Redis, func(c redisCrossover) float64 {
		return float64(c[0].Filter.Time+c[1].Filter.Time) / float64(c[0].Filter.Packets+c[1].Filter.Packets)
	})
	filter := table{{"The filter's run time, by the kernel's statistics", "ns"}, {"For one of Redis's packets", perPacket.text(0)}}

	mib := func(part func(footprint) model.Bytes) series {
		return seriesOf(costs.Fleet, func(f footprint) float64 { return float64(part(f)) / float64(model.MiB) })
	}
	total := mib(footprint.total)
	memory := table{{"Containers", "Peak RSS, MiB", "The kernel's maps and programs, MiB", "In all, MiB"}, {
		strconv.Itoa(costs.Containers), mib(func(f footprint) model.Bytes { return f.PeakRSS }).text(1), mib(func(f footprint) model.Bytes { return f.BPF }).text(1), total.text(1),
	}}
	targets = append(targets, target{fmt.Sprintf("≤ 80 MiB at %d containers, in every run", costs.Containers), fmt.Sprintf("%.1f MiB", slices.Max(total)), slices.Max(total) <= 80})
	return report{
		method: fmt.Sprintf("redis-benchmark sends GETs to two Redis servers in turn, each under its own `trimtab up`, one of them with `--latency-source spans`. "+
			"A repetition has %d short pairs, and as many again with the servers' roles swapped. "+
			"The time added is from one connection, with client and server on one CPU. The throughput is from 50 connections, with a CPU for each side. "+
			"Memory is that of `trimtab up` after %d managed containers have each served %d requests a second for %d s.", len(costs.Redis[0][0].Pairs), costs.Containers, fleetRate, costs.Seconds),
		tables: []table{speeds, filter, memory}, targets: targets, raw: costs,
	}
}
