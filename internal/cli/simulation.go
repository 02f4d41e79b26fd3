package cli

import (
	"fmt"

	"trimtab/internal/command/simulation"
	"trimtab/internal/term"
)

// PrintSimulation prints both experiments as text. As JSON it prints v-MLP's, or carry-on WRR's if only that ran.
func PrintSimulation(out Output, s simulation.Result) error {
	switch {
	case out.Format != JSON:
		return Print(out, s, Simulation)
	case s.Streams == nil:
		return PrintJSON(out, s.Queues)
	}
	return PrintJSON(out, s.Runs())
}

// Simulation writes a table for each experiment that ran.
func Simulation(p *term.Page, s simulation.Result) {
	for i, stream := range s.Streams {
		if i == 0 {
			machines := "work-conserving machine"
			if stream.Allocating {
				machines = "allocating machine"
			}
			p.Line("v-MLP, simulated: %s of %s for %v, up to %g requests a second. The cost of contention is %g.",
				term.Count(stream.Machines, machines), term.Count(stream.Cores, "core"), stream.Duration, stream.Rate, stream.Contention)
			p.Line("L1 is a pulse, L2 fluctuates and L3 has wide peaks. A type's SLO is twice its p99 in an empty cluster.")
		}
		p.Gap()
		p.Line("Requests of %s volatility, with stage times × %.3g.", stream.Band, stream.Scale)
		p.Gap()
		rows := [][]string{{"PATTERN", "SCHEDULER", "P50 MS", "P99 MS", "VIOLATIONS", "UTILIZATION", "REQUESTS/S"}}
		for _, r := range stream.Runs {
			rows = append(rows, []string{
				string(r.Pattern), string(r.Scheduler), fmt.Sprintf("%.1f", r.P50), fmt.Sprintf("%.1f", r.P99),
				fmt.Sprintf("%.2f%%", 100*r.Violations), fmt.Sprintf("%.1f%%", 100*r.Utilization), fmt.Sprintf("%.1f", r.Throughput),
			})
		}
		p.Table("", rows)
	}
	if s.Queues != nil {
		p.Gap()
		p.Line("Carry-on WRR, simulated: 1,078 workloads and weights of 5:3:2. Times are in turns, for gold, silver and bronze.")
		p.Gap()
		rows := [][]string{{"ENQUEUEING", "DISCIPLINE", "DELAY", "MEAN DELAY", "LATENCY", "MAKESPAN", "SPREAD"}}
		for _, q := range s.Queues {
			rows = append(rows, []string{
				string(q.Enqueueing), string(q.Discipline), fmt.Sprintf("%.1f, %.1f, %.1f", q.Delay[0], q.Delay[1], q.Delay[2]), fmt.Sprintf("%.1f", q.MeanDelay),
				fmt.Sprintf("%.2f", q.Latency), fmt.Sprintf("%.0f, %.0f, %.0f", q.Makespan[0], q.Makespan[1], q.Makespan[2]), fmt.Sprintf("%.0f", q.Spread),
			})
		}
		p.Table("", rows, "SPREAD", "MAKESPAN")
	}
}
