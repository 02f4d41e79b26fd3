package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"trimtab/internal/plot"
	"trimtab/model/simulate"
)

func (s simulation) write(p *page) {
	if s.Experiment != nil {
		p.line("v-MLP, simulated: %s of %s for %v, up to %g requests a second, stage times × %.3g.",
			counted(s.Machines, "machine"), counted(s.Cores, "core"), s.Duration, s.Rate, s.Scale)
		p.line("L1 is a pulse, L2 fluctuates and L3 has wide peaks. A type's SLO is twice its p99 in an empty cluster.")
		p.gap()
		rows := [][]string{{"PATTERN", "SCHEDULER", "P50 MS", "P99 MS", "VIOLATIONS", "UTILIZATION", "REQUESTS/S"}}
		for _, r := range s.results {
			rows = append(rows, []string{
				string(r.Pattern), string(r.Scheduler), fmt.Sprintf("%.1f", r.P50), fmt.Sprintf("%.1f", r.P99),
				fmt.Sprintf("%.2f%%", 100*r.Violations), fmt.Sprintf("%.1f%%", 100*r.Utilization), fmt.Sprintf("%.1f", r.Throughput),
			})
		}
		p.table("", rows)
	}
	if s.queues != nil {
		p.gap()
		p.line("Carry-on WRR, simulated: 1,078 workloads and weights of 5:3:2. Times are in turns, for gold, silver and bronze.")
		p.gap()
		rows := [][]string{{"ENQUEUEING", "DISCIPLINE", "DELAY", "MEAN DELAY", "LATENCY", "MAKESPAN", "SPREAD"}}
		for _, q := range s.queues {
			rows = append(rows, []string{
				string(q.Enqueueing), string(q.Discipline), fmt.Sprintf("%.1f, %.1f, %.1f", q.Delay[0], q.Delay[1], q.Delay[2]), fmt.Sprintf("%.1f", q.MeanDelay),
				fmt.Sprintf("%.2f", q.Latency), fmt.Sprintf("%.0f, %.0f, %.0f", q.Makespan[0], q.Makespan[1], q.Makespan[2]), fmt.Sprintf("%.0f", q.Spread),
			})
		}
		p.table("", rows)
	}
}

func (s simulation) save(dir string) error {
	var errs []error
	save := func(name string, data []byte, err error) {
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	var tables page
	s.write(&tables)
	save("tables.txt", []byte(tables.text.String()), nil)

	if s.Experiment != nil {
		data, err := json.MarshalIndent(s.results, "", "  ")
		save("v-mlp.json", data, err)
		tail := plot.Chart{Title: "p99 latency, simulated", Unit: "ms"}
		for _, pattern := range simulate.Patterns() {
			use := plot.Chart{Title: "Utilization under " + string(pattern) + ", simulated", Unit: "%", Labels: []string{"0 s", (s.Duration / 2).String(), s.Duration.String()}}
			tail.Labels = append(tail.Labels, string(pattern))
			for _, r := range s.results {
				if r.Pattern == pattern {
					tail.Add(string(r.Scheduler), r.P99)
					for _, share := range r.Curve {
						use.Add(string(r.Scheduler), 100*share)
					}
				}
			}
			save("utilization-"+string(pattern)+".svg", use.Lines(), nil)
		}
		save("p99.svg", tail.Bars(), nil)
	}
	if s.queues != nil {
		data, err := json.MarshalIndent(s.queues, "", "  ")
		save("acwrr.json", data, err)
		delay := plot.Chart{Title: "Mean delay, simulated", Unit: "turns"}
		for i, q := range s.queues {
			if delay.Add(string(q.Discipline), q.MeanDelay); i == 0 || q.Enqueueing != s.queues[i-1].Enqueueing {
				delay.Labels = append(delay.Labels, string(q.Enqueueing))
			}
		}
		save("delay.svg", delay.Bars(), nil)
	}
	return errors.Join(errs...)
}
