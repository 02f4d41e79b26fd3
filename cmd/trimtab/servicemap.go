package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"trimtab/internal/api"
	"trimtab/model"
	"trimtab/model/calls"
)

func (c *cli) graphCommand() *cobra.Command {
	var language string
	command := &cobra.Command{
		Use:   "graph [SERVICE]",
		Short: "Show which service calls which, how often, and how long it waits",
		Long: `Show the service map: the TCP calls of the last 30 s, from packets, with no spans and
no labels. A callee that is no container is shown by its address. WAIT is the part of
the caller's latency that goes on those calls, so it is 0% for a background call.
With spans, ` + "`trimtab profile`" + ` adds the routes and stages of each request.`,
		Example: `  trimtab graph
  trimtab graph web
  trimtab graph --graph dot | dot -Tsvg >services.svg`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			return ask(c, func(client api.Client) (api.Graph, error) { return client.Graph(command.Context(), optional(args)) },
				func(p *page, g api.Graph) {
					if n, drawn := map[string]notation{"mermaid": mermaid, "dot": dot}[language]; drawn {
						p.text.WriteString(drawServices(n, g.Edges))
					} else {
						writeServiceMap(p, g.Edges)
					}
				})
		},
	}
	command.Flags().Var(choice(&language, "", "mermaid", "dot"), "graph", "print a graph in place of the table")
	c.clientFlags(command, forToken)
	return command
}

func writeServiceMap(p *page, edges []calls.Edge) {
	if len(edges) == 0 {
		p.line("No calls were seen in the last %.0f s. `trimtab status` says whether packets are timed.", calls.Window.Seconds())
		return
	}
	rows := [][]string{{"CALLER", "CALLEE", "CALLS/S", "P50", "P99", "ERRORS", "UNANSWERED", "WAIT"}}
	for _, e := range edges {
		rows = append(rows, []string{
			e.Caller, calleeName(e), fmt.Sprintf("%.1f", e.Rate), callLatency(e.P50), callLatency(e.P99),
			callShare(e.ErrorRate), strconv.Itoa(e.Unanswered), callShare(e.WaitShare),
		})
	}
	p.table("", rows)
}

func calleeName(e calls.Edge) string { return cmp.Or(e.Callee, "(others)") }

func callLatency(ms model.Optional[float64]) string {
	if value, known := ms.Get(); known {
		return model.Milliseconds(time.Duration(value * float64(time.Millisecond)))
	}
	return "-"
}

func callShare(share model.Optional[float64]) string {
	if value, known := share.Get(); known {
		return fmt.Sprintf("%.0f%%", 100*value)
	}
	return "-"
}

// drawServices makes an edge bold if most of its caller's latency goes on it, and dashed if none does.
func drawServices(n notation, edges []calls.Edge) string {
	var b strings.Builder
	b.WriteString(n.begin)
	ids := map[string]string{}
	id := func(name string) string {
		if ids[name] == "" {
			ids[name] = fmt.Sprint("s", len(ids))
			fmt.Fprintf(&b, n.node, ids[name], n.label(name))
		}
		return ids[name]
	}
	for _, e := range edges {
		edge, label := n.edge, fmt.Sprintf("%.1f/s", e.Rate)
		if share, known := e.WaitShare.Get(); share >= 0.5 {
			edge = n.criticalEdge
		} else if known && share == 0 {
			edge = n.asyncEdge
		}
		if e.P99.Known() {
			label += ", p99 " + callLatency(e.P99)
		}
		from, to := id(e.Caller), id(calleeName(e))
		fmt.Fprintf(&b, edge, from, to, n.label(label))
	}
	return b.String() + n.end
}
