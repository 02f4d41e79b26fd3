package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"trimtab/tracing"
)

func (c *cli) profileCommand() *cobra.Command {
	var o analyzeOptions
	command := &cobra.Command{
		Use:   "profile",
		Short: "Show the call graphs, latency and volatility learned from live traces",
		Long: `Show each type of request that the daemon has learned from the spans it receives,
as ` + "`trimtab analyze`" + ` does for recorded ones. A trace counts 25 s after its last span.
The totals are since the daemon started; the request types outlast a restart.`,
		Example: `  trimtab profile
  trimtab profile --request /checkout --slo 300ms --all-stages
  trimtab profile --profile shop.json`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error { return c.profile(command.Context(), o) },
	}
	o.reportFlags(command.Flags())
	c.clientFlags(command, forToken)
	return command
}

func (c *cli) profile(ctx context.Context, o analyzeOptions) error {
	if err := mayHoldProfile(o.profile); err != nil {
		return err
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	live, err := client.Profile(ctx)
	if err != nil {
		return c.withRemedy(err)
	}
	counts := tracing.AssemblyCounts{Traces: live.Traces, Spans: live.Spans, Duplicates: live.Duplicates, Late: live.Late, Rejected: live.Rejected}
	result := analysisOf(tracing.Analysis{AssemblyCounts: counts, Profile: live.Profile}, o)
	switch {
	case o.request != "" && len(result.Requests) == 0:
		return fmt.Errorf("no request type has %q in its name; leave out --request to list them", o.request)
	case o.profile != "" && len(result.Requests) == 0:
		return fmt.Errorf("%s was not written: the daemon has learned no request type yet", o.profile)
	case o.graph != "" && c.format != "json":
		_, err = io.WriteString(c.stdout, result.Graph)
	default:
		err = report(c, result, func(p *page, a analysis) {
			if writeAnalysis(p, a, o); len(a.Requests) == 0 {
				p.line("Nothing is learned yet. A trace counts 25 s after its last span; `trimtab status` shows whether spans arrive.")
			}
			var traces int64
			for _, r := range live.Requests {
				traces += r.Count
			}
			if traces > live.Traces {
				p.line("The counts include %s from before the daemon last started.", counted(int(traces-live.Traces), "trace"))
			}
		})
	}
	if o.profile != "" {
		err = errors.Join(err, writeProfile(o.profile, live.Profile))
	}
	return err
}
