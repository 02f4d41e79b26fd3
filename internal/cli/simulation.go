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
	case s.Experiment == nil:
		return PrintJSON(out, s.Queues)
	}
	return PrintJSON(out, s.Runs)
}

// Simulation writes a table for each experiment that ran.
func Simulation(p *term.Page, s simulation.Result) {
	if s.Experiment != nil {
		p.Line("v-MLP, simulated: %s of %s for %v, up to %g requests a second, stage times × %.3g.",
			term.Count(s.Machines, "machine"), term.Count(s.Cores, "core"), s.Duration, s.Rate, s.Scale)
		p.Line("L1 is a pulse, L2 fluctuates and L3 has wide peaks. A type's SLO is twice its p99 in an empty cluster.")
		p.Gap()
		rows := [][]string{{"PATTERN", "SCHEDULER", "P50 MS", "P99 MS", "VIOLATIONS", "UTILIZATION", "REQUESTS/S"}}
		for _, r := range s.Runs {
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
