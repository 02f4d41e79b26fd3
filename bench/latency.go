package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/pflag"

	"trimtab/bench/protocols/result"
	"trimtab/bench/protocols/servers"
	"trimtab/internal/load"
)

// Trimtab's figures cover the last 25 to 30 s. When they are read, that window holds the
// whole of one load, and neither the load before it nor the opening of its connections.
const (
	latencyPause   = 10 * time.Second
	latencySeconds = 20
	latencySettle  = 2500 * time.Millisecond
)

// latencies sets the latency that Trimtab reads from packets beside the client's own.
type latencies struct{ rate int }

// latencyRun is one server under one load.
type latencyRun struct {
	servers.Outcome
	Trimtab traffic `json:"trimtab"`
}

// latencyRow holds the repetitions of one server in one state.
type latencyRow struct {
	Server    string       `json:"server"`
	Throttled bool         `json:"throttled"`
	Runs      []latencyRun `json:"runs"`
}

// latencyRuns is all that the benchmark measured.
type latencyRuns struct {
	Rate int          `json:"rate"`
	Rows []latencyRow `json:"rows"`
}

func (*latencies) replay(m json.RawMessage) (report, error) { return reportOn(m, latencyReport) }

func (*latencies) name() string { return "latency" }

func (b *latencies) declareFlags(flags *pflag.FlagSet) {
	positiveVar(flags, &b.rate, "latency-rate", 100, "requests a second to each server")
}

func (b *latencies) run(ctx context.Context, s settings) (report, error) {
	dir, err := os.MkdirTemp("", "trimtab-bench-")
	if err != nil {
		return report{}, err
	}
	defer os.RemoveAll(dir)
	var rows []latencyRow
	err = withWeightedRig(ctx, s, func(r *rig) error {
		return r.withTrimtab(ctx, func(ctx context.Context, d *daemon) error {
			set, err := servers.Start(ctx, r.Engine, dir, b.rate)
			if err != nil {
				return err
			}
			for _, server := range set.Servers {
				rows = append(rows, latencyRow{Server: server.Title}, latencyRow{Server: server.Title, Throttled: true})
			}
			for n := range 2 * s.repetitions {
				repetition, state := n/2, n%2
				s.log.Info("latency", "repetition", repetition+1, "throttled", state == 1)
				runs, err := b.compare(ctx, d, set, state == 1, s.seed+uint64(repetition))
				if err != nil {
					return err
				}
				for i, run := range runs {
					rows[2*i+state].Runs = append(rows[2*i+state].Runs, run)
				}
			}
			return nil
		})
	})
	if err != nil {
		return report{}, err
	}
	return latencyReport(latencyRuns{b.rate, rows}), nil
}

// compare sends one load, and returns a run for each server in turn.
func (b *latencies) compare(ctx context.Context, d *daemon, set *servers.Set, throttled bool, seed uint64) ([]latencyRun, error) {
	if err := set.Throttle(ctx, throttled); err != nil {
		return nil, err
	}
	outcomes, err := set.Send(ctx, servers.Load{Seconds: latencySeconds, Seed: seed, Connections: b.rate * 3 / 4, Pause: latencyPause, BesideServers: true})
	if err != nil {
		return nil, err
	}
	if !throttled {
		// PostgreSQL takes more CPU for a request when it has many connections, so the throttled run is sized from this one.
		set.Calibrate(outcomes)
	}
	if err := load.Sleep(ctx, latencySettle); err != nil {
		return nil, err
	}
	timed, err := d.traffic(ctx)
	if err != nil {
		return nil, err
	}
	var runs []latencyRun
	for _, server := range set.Servers {
		runs = append(runs, latencyRun{outcomes[server.Name], timed[server.Name]})
	}
	return runs, nil
}

// agrees reports whether Trimtab's p99 is within 10% or 1 ms of one of the client's.
func (r latencyRun) agrees(p99 time.Duration) bool {
	client := milliseconds(p99)
	return r.Trimtab.Source == fromPackets && math.Abs(r.Trimtab.P99-client) <= max(0.1*client, 1)
}

func latencyReport(all latencyRuns) report {
	figures := table{{"Server", "State", "Periods throttled, %", "Client's p50, ms", "Trimtab's p50, ms", "Client's p99, ms", "Trimtab's p99, ms", "Trimtab − client, p99 ms", "Runs that agree"}}
	steps := table{{"p99, ms", "State", "Client's", "Without the generator's lag", "Without connecting", "Without the client's reading", "Without the rest of the answer", "Trimtab's"}}
	var runs []latencyRun
	for _, row := range all.Rows {
		runs = append(runs, row.Runs...)
		of := func(quantity func(latencyRun) float64) series { return seriesOf(row.Runs, quantity) }
		client, trimtab := of(func(r latencyRun) float64 { return milliseconds(r.Client.P99) }), of(func(r latencyRun) float64 { return r.Trimtab.P99 })
		state, decimals := "calm", 2
		if row.Throttled {
			state, decimals = "throttled", 1
		}
		agreeing, _ := agreement(row.Runs, func(c result.Client) time.Duration { return c.P99 })
		figures = append(figures, []string{
			row.Server, state,
			fmt.Sprintf("%.0f", of(func(r latencyRun) float64 { return 100 * float64(r.Throttled) / (10 * latencySeconds) }).median()),
			fmt.Sprintf("%.2f", of(func(r latencyRun) float64 { return milliseconds(r.Client.P50) }).median()),
			fmt.Sprintf("%.2f", of(func(r latencyRun) float64 { return r.Trimtab.P50 }).median()),
			client.text(decimals), trimtab.text(decimals), trimtab.minus(client).text(decimals), fmt.Sprintf("%d of %d", agreeing, len(row.Runs)),
		})
		cells := []string{row.Server, state}
		for _, p99 := range clientP99s {
			cell := "–"
			if median := of(func(r latencyRun) float64 { return milliseconds(p99(r.Client)) }).median(); median > 0 {
				cell = fmt.Sprintf("%.*f", decimals, median)
			}
			cells = append(cells, cell)
		}
		steps = append(steps, append(cells, fmt.Sprintf("%.*f", decimals, trimtab.median())))
	}
	cells := []string{"Runs that agree", ""}
	for _, p99 := range clientP99s {
		agreeing, measured := agreement(runs, p99)
		cells = append(cells, fmt.Sprintf("%d of %d", agreeing, measured))
	}
	steps = append(steps, append(cells, ""))

	agreesWith := func(want string, p99 func(result.Client) time.Duration) target {
		agreeing, measured := agreement(runs, p99)
		return target{want, fmt.Sprintf("In %d runs of %d", agreeing, measured), agreeing == measured && measured > 0}
	}
	var failed, erring int
	for _, r := range runs {
		if failed += r.Client.Misses(); r.Trimtab.ErrorRate > 0 {
			erring++
		}
	}
	return report{
		method: fmt.Sprintf("The servers run side by side, with no labels and no spans. Each gets %d requests a second for %d s, at random moments and with every other second three times as busy, from a container that shares their CPU at a far higher weight. "+
			"A throttled server has a quota of %.2f × its mean use. The client times each request from when it was due to the last byte of its answer. "+
			"Trimtab's figures are those of `trimtab status`, over the same requests.", all.Rate, latencySeconds, servers.Headroom),
		tables: []table{figures, steps}, raw: all,
		targets: []target{
			agreesWith("p99 within 10% or 1 ms of the client's", clientP99s[0]),
			agreesWith("The same, with the client's timed from its write to the answer's first byte", clientP99s[len(clientP99s)-1]),
			{"No failed request, by the client or by Trimtab", fmt.Sprintf("%d by the client; Trimtab shows errors in %d runs", failed, erring), failed+erring == 0},
		},
	}
}

// clientP99s are the client's timings of the same requests. Each leaves out one more step, and the last is what Trimtab means by latency.
var clientP99s = []func(result.Client) time.Duration{
	func(c result.Client) time.Duration { return c.P99 },
	func(c result.Client) time.Duration { return c.SentP99 },
	func(c result.Client) time.Duration { return c.FromWrite.Done },
	func(c result.Client) time.Duration { return c.FromWrite.LastByte },
	func(c result.Client) time.Duration { return c.FromWrite.FirstByte },
}

// agreement counts the runs in which Trimtab agrees with one of the client's timings, and those that have this timing.
func agreement(runs []latencyRun, p99 func(result.Client) time.Duration) (agreeing, measured int) {
	for _, r := range runs {
		if p99(r.Client) == 0 {
			continue
		}
		if measured++; r.agrees(p99(r.Client)) {
			agreeing++
		}
	}
	return agreeing, measured
}
