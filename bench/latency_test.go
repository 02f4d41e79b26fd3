package main

import (
	"slices"
	"testing"
	"time"

	"trimtab/bench/protocols/servers"
	"trimtab/internal/load"
	"trimtab/model"
)

func TestLatencyVerdicts(t *testing.T) {
	compared := func(millis, lag time.Duration, seen traffic) report {
		run := latencyRun{servers.Outcome{Client: load.Result{P99: millis * time.Millisecond, SentP99: (millis - lag) * time.Millisecond}}, seen}
		return new(latencies).report([]latencyRow{{Runs: []latencyRun{run}}})
	}
	// Untimed, a request takes 10 µs. A client in a container pays twice.
	costing := func(added float64, bpf model.Bytes) report {
		speed := func(added float64) redisSpeed { return redisSpeed{1e6 / (10 + added), 1e6 / (20 + added)} }
		return new(latencyCost).report(latencyCosts{
			Redis: []redisPair{{Untimed: redisRun{speed(0), speed(0)}, Timed: redisRun{speed(added), speed(2 * added)}}},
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
