package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/internal/cli"
	"trimtab/internal/command/analyze"
	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing"
)

// analyzeOptions are those of analyze and profile.
type analyzeOptions struct {
	analyze.Options
	view cli.AnalysisView
}

func (c *app) analyzeCommand() *cobra.Command {
	o := analyzeOptions{Options: analyze.Options{Limits: tracing.DefaultLimits(), Learning: profile.DefaultLimits()}}
	// A one-off run can afford far more history than a daemon.
	o.Learning.Stages, o.Learning.Latencies = 100_000, 1_000_000
	command := &cobra.Command{
		Use:   "analyze FILE...",
		Short: "Find call graphs, latency and volatility in recorded traces",
		Long: `Read Zipkin v2, Jaeger or OTLP traces, as JSON or JSON Lines, gzipped or not, and
show each type of request with its latency, volatility and critical path. It needs
neither Docker nor the daemon. A FILE of - is standard input, and one that begins
with http:// or https:// is a Zipkin or Jaeger query.

A bad span is counted and skipped. If a FILE cannot be read to its end, the rest
is still reported, and the exit status is 1.`,
		Example: `  trimtab analyze traces.json.gz

  # Divide an SLO among one request's stages
  trimtab analyze traces.json.gz --request /checkout --slo 300ms --all-stages

  # From Jaeger to a picture
  trimtab analyze 'http://localhost:16686/api/traces?service=web&limit=500' --graph dot | dot -Tsvg >web.svg`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || slices.Contains(args, "") {
				return errors.New("analyze needs a FILE, a query URL, or - for standard input")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			report, err := analyze.Recorded(command.Context(), args, c.stdin, c.stderr, o.Options)
			return c.showAnalysis(report, err, o)
		},
	}
	c.formatFlag(command)
	flags := command.Flags()
	o.reportFlags(flags)
	flags.Var(count(&o.Learning.History, 10_000), "history", "how many recent traces of each request type to learn from")
	flags.Var(size(&o.Limits.RequestBytes, o.Limits.RequestBytes), "max-span-bytes", "largest single span")
	flags.Var(count(&o.Limits.TraceSpans, o.Limits.TraceSpans), "max-trace-spans", "most spans in a trace")
	flags.Var(count(&o.Limits.Depth, o.Limits.Depth), "max-trace-depth", "deepest nesting of spans")
	flags.Var(size(&o.Limits.PendingBytes, 256*model.MiB), "max-pending-bytes", "memory for traces that may yet get more spans")
	flags.Var(count(&o.Learning.Services, o.Learning.Services), "max-services", "most entry services")
	flags.Var(count(&o.Learning.RequestTypes, o.Learning.RequestTypes), "max-request-types", "most request types for an entry service; the least busy are pooled")
	flags.Var(count(&o.Learning.Stages, o.Learning.Stages), "max-stages", "most stages in all graphs together")
	return command
}

func (c *app) profileCommand() *cobra.Command {
	var o analyzeOptions
	command := &cobra.Command{
		Use:   "profile",
		Short: "Show the call graphs, latency and volatility learned from live traces",
		Long: `Show each type of request that the daemon has learned from live spans,
as ` + "`trimtab analyze`" + ` does for recorded ones. A trace counts 25 s after its last span.
The totals are since the daemon started; the request types outlast a restart.`,
		Example: `  trimtab profile
  trimtab profile --request /checkout --slo 300ms --all-stages`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error {
			report, err := analyze.Live(command.Context(), &c.conn, o.Options)
			return c.showAnalysis(report, err, o)
		},
	}
	o.reportFlags(command.Flags())
	c.clientFlags(command, forToken)
	return command
}

// reportFlags are those that analyze and profile share.
func (o *analyzeOptions) reportFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Request, "request", "", "show only the request types whose name holds this `text`, each in detail")
	flags.BoolVar(&o.view.AllStages, "all-stages", false, "list every stage, not only those on the critical path")
	flags.Var(newOption(&o.SLO, "objective", "", objective), "slo", "divide this among the stages; spelled as the label trimtab.slo")
	flags.Var(choice(&o.view.Graph, "", "mermaid", "dot"), "graph", "print the call graphs in place of the tables")
	flags.StringVar(&o.ProfileFile, "profile", "", "write all that was learned to this `file`, as JSON")
}

// showAnalysis is like show, and then saves the profile.
func (c *app) showAnalysis(report *analyze.Report, err error, o analyzeOptions) error {
	if report == nil {
		return err
	}
	o.view.AllRequests = o.Request != ""
	return errors.Join(err, cli.PrintAnalysis(c.out, *report, o.view), report.Save())
}
