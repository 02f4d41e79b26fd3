package main

import (
	"slices"
	"testing"
	"time"

	"trimtab/bench/protocols/result"
	"trimtab/bench/protocols/servers"
	"trimtab/internal/load"
	"trimtab/model"
)

func TestLatencyVerdicts(t *testing.T) {
	compared := func(millis, lag time.Duration, seen traffic) report {
		client := result.Client{Result: load.Result{P99: millis * time.Millisecond}, FromWrite: result.FromWrite{FirstByte: (millis - lag) * time.Millisecond}}
		return latencyReport(latencyRuns{Rows: []latencyRow{{Runs: []latencyRun{{servers.Outcome{Client: client}, seen}}}}})
	}
	// Untimed, a request takes 20 µs. A client in a container pays twice. One Redis is 4 µs slower than the other, and one pair is disturbed.
	costing := func(added float64, bpf model.Bytes) report {
		pairs := func(untimed, timed float64) redisPairs {
			speeds := func(added float64) redisSpeeds {
				pair := redisPair{Untimed: 1e6 / untimed, Timed: 1e6 / (timed + added)}
				return redisSpeeds{pair, pair}
			}
			return redisPairs{speeds(added), speeds(2 * added)}
		}
		half := func(untimed, timed float64) redisHalf {
			return redisHalf{append(slices.Repeat([]redisPairs{pairs(untimed, timed)}, 3), pairs(untimed, 100)), filterTime{1, 1}}
		}
		return latencyCostReport(latencyCosts{
			Redis: []redisCrossover{{half(20, 24), half(24, 20)}},
			Fleet: []footprint{{PeakRSS: 50 * model.MiB, BPF: bpf * model.MiB}},
		})
	}
	for name, c := range map[string]struct {
		report report
		want   []bool
	}{
		"within 1 ms":          {compared(2, 0, traffic{Source: fromPackets, P99: 1.1}), []bool{true, true, true}},
		"a lagging generator":  {compared(5, 3, traffic{Source: fromPackets, P99: 2}), []bool{false, true, true}},
		"within 10%":           {compared(100, 0, traffic{Source: fromPackets, P99: 109}), []bool{true, true, true}},
		"too low, with errors": {compared(100, 0, traffic{Source: fromPackets, P99: 89, ErrorRate: 0.01}), []bool{false, false, false}},
		"not measured":         {compared(1, 0, traffic{}), []bool{false, false, true}},
		"cheap":                {costing(1, 30), []bool{true, true, true, true, true}},
		"dear at both ends":    {costing(2, 31), []bool{true, true, false, false, false}},
	} {
		var got []bool
		for _, target := range c.report.targets {
			got = append(got, target.met)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("got the verdicts %v, want %v:%s", got, c.want, c.report.markdown(name))
		}
	}
}
