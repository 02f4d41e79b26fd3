package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"trimtab/model/admission"
	"trimtab/model/simulate"
)

// acwrr reproduces the queues of the carry-on WRR paper.
type acwrr struct{}

func (acwrr) name() string                { return "acwrr" }
func (acwrr) declareFlags(*pflag.FlagSet) {}

func (acwrr) run(_ context.Context, s settings) (report, error) {
	all := simulate.Rounds(s.seed)
	rows := table{{"Enqueueing", "Discipline", "Delay of gold, silver, bronze", "Mean delay", "Latency", "Spread of makespans", "Delay against the paper's ACWRR", "Latency against it"}}
	for _, q := range all {
		paper := all[slices.IndexFunc(all, func(p simulate.Queues) bool {
			return p.Enqueueing == q.Enqueueing && p.Discipline == admission.PaperCarryOn
		})]
		rows = append(rows, []string{
			string(q.Enqueueing), "`" + string(q.Discipline) + "`", fmt.Sprintf("%.1f, %.1f, %.1f", q.Delay[0], q.Delay[1], q.Delay[2]), fmt.Sprintf("%.1f", q.MeanDelay),
			fmt.Sprintf("%.2f", q.Latency), fmt.Sprintf("%.0f", q.Spread), fmt.Sprintf("%.2f", q.MeanDelay/paper.MeanDelay), fmt.Sprintf("%.2f", q.Latency/paper.Latency),
		})
	}
	return report{
		method: "Simulated: 1,078 workloads of equal cost, with times in turns, as means of 200 seeds. With random enqueueing the paper has WRR at 1.387 × the delay and 1.138 × the latency, " +
			"with equal enqueueing at 0.955 ×, and with double at 22 ×.",
		tables: []table{rows}, raw: all,
	}, nil
}
