package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/model"
	"trimtab/model/profile"
	"trimtab/tracing"
)

const (
	progressEvery   = 2 * time.Second
	maxProfileBytes = 256 * model.MiB
)

type analyzeOptions struct {
	limits    tracing.Limits
	learning  profile.Limits
	request   string
	allStages bool
	slo       model.Optional[model.SLO]
	graph     string
	profile   string
}

func (c *cli) analyzeCommand() *cobra.Command {
	o := analyzeOptions{limits: tracing.DefaultLimits(), learning: profile.DefaultLimits()}
	// A one-off run can afford far more history than a daemon.
	o.learning.Stages, o.learning.Latencies = 100_000, 1_000_000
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

  # One type of request, with a 300 ms objective divided among its stages
  trimtab analyze traces.json.gz --request /checkout --slo 300ms --all-stages

  # From Jaeger to a picture
  trimtab analyze 'http://localhost:16686/api/traces?service=web&limit=500' --graph dot | dot -Tsvg >web.svg`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || slices.Contains(args, "") {
				return errors.New("analyze needs a FILE, a query URL, or - for standard input")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error { return c.analyze(command.Context(), args, o) },
	}
	c.formatFlag(command)
	flags := command.Flags()
	o.reportFlags(flags)
	flags.Var(count(&o.learning.History, 10_000), "history", "how many of each request type's last traces its graph is learned from")
	flags.Var(size(&o.limits.RequestBytes, o.limits.RequestBytes), "max-span-bytes", "largest single span")
	flags.Var(count(&o.limits.TraceSpans, o.limits.TraceSpans), "max-trace-spans", "most spans in a trace")
	flags.Var(count(&o.limits.Depth, o.limits.Depth), "max-trace-depth", "deepest nesting of spans")
	flags.Var(size(&o.limits.PendingBytes, 256*model.MiB), "max-pending-bytes", "memory for traces that may yet get more spans")
	flags.Var(count(&o.learning.Services, o.learning.Services), "max-services", "most entry services")
	flags.Var(count(&o.learning.RequestTypes, o.learning.RequestTypes), "max-request-types", "most request types for an entry service; the least busy are pooled")
	flags.Var(count(&o.learning.Stages, o.learning.Stages), "max-stages", "most stages in all graphs together")
	return command
}

// reportFlags are those that analyze and profile share.
func (o *analyzeOptions) reportFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.request, "request", "", "show only the request types whose name holds this `text`, each in detail")
	flags.BoolVar(&o.allStages, "all-stages", false, "list every stage, not only those on the critical path")
	flags.Var(newOption(&o.slo, "objective", "", objective), "slo", "divide this among the stages; spelled as the label trimtab.slo")
	flags.Var(choice(&o.graph, "", "mermaid", "dot"), "graph", "print the call graphs in place of the tables")
	flags.StringVar(&o.profile, "profile", "", "write all that was learned to this `file`, as JSON")
}

func objective(text string) (model.Optional[model.SLO], error) {
	labels, faults := model.ParseLabels(model.OwnLabels(map[string]string{"trimtab.slo": text}), model.Declared{})
	if len(faults) > 0 || !labels.SLO.Known() {
		return labels.SLO, errors.New("want a time with its unit, such as 200ms or p95=80ms")
	}
	return labels.SLO, nil
}

func (c *cli) analyze(ctx context.Context, inputs []string, o analyzeOptions) error {
	if err := mayHoldProfile(o.profile); err != nil {
		return err
	}
	analyzer := tracing.NewAnalyzer(o.limits, o.learning)
	stopProgress := c.showProgress(analyzer)
	var unread error
	for _, input := range inputs {
		unread = errors.Join(unread, c.readTraces(ctx, analyzer, input))
	}
	found := analyzer.Finish()
	stopProgress()
	if unread != nil && analyzer.SpansRead() == 0 {
		return unread
	}
	for _, warning := range warningsOf(found) {
		fmt.Fprintln(c.stderr, "trimtab: warning:", plain(warning))
	}

	result := analysisOf(found, o)
	if o.request != "" && len(result.Requests) == 0 {
		return errors.Join(unread, fmt.Errorf("no request type has %q in its name; leave out --request to list them", o.request))
	}
	var err error
	if o.graph != "" && c.format != "json" {
		_, err = io.WriteString(c.stdout, result.Graph)
	} else {
		err = report(c, result, func(p *page, a analysis) { writeAnalysis(p, a, o) })
	}
	if o.profile != "" && unread != nil {
		unread = errors.Join(unread, fmt.Errorf("%s was not written, since it would lack those traces", o.profile))
	} else if o.profile != "" {
		err = errors.Join(err, writeProfile(o.profile, found.Profile))
	}
	return errors.Join(unread, err)
}

func (c *cli) readTraces(ctx context.Context, analyzer *tracing.Analyzer, input string) error {
	switch {
	case input == "-":
		return analyzer.Read("<stdin>", c.stdin)
	case strings.HasPrefix(input, "http://") || strings.HasPrefix(input, "https://"):
		return analyzer.Fetch(ctx, input)
	}
	file, err := os.Open(input)
	if errors.Is(err, os.ErrNotExist) && strings.Contains(input, "/api/") {
		return fmt.Errorf("%w; a query must begin with http:// or https://", err)
	} else if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory; name the files in it", input)
	}
	return analyzer.Read(input, file)
}

// showProgress is silent for work that is soon done.
func (c *cli) showProgress(analyzer *tracing.Analyzer) (stop func()) {
	done := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		for wait := progressEvery; ; wait = min(wait+time.Second, 10*time.Second) {
			select {
			case <-done:
				return
			case <-time.After(wait):
				fmt.Fprintf(c.stderr, "trimtab: read %s so far\n", counted(int(analyzer.SpansRead()), "span"))
			}
		}
	})
	return func() {
		close(done)
		printer.Wait()
	}
}

func warningsOf(found tracing.Analysis) []string {
	warnings := found.Warnings
	if found.Late > 0 {
		warnings = append(warnings, counted(int(found.Late), "span")+" came after memory had run out for their trace; raise --max-pending-bytes")
	}
	for _, r := range found.Profile.Requests {
		if r.Route == profile.Pooled {
			warnings = append(warnings, fmt.Sprintf("%s has too many request types, so the least busy are pooled; raise --max-request-types", r.Service))
		}
		if r.Truncated > 0 {
			warnings = append(warnings, fmt.Sprintf("the graph of %s is cut short, at %d stages or at --max-stages", r.Name(), profile.MaxTypeStages))
		}
	}
	return warnings
}

// mayHoldProfile keeps `--profile *.json` from overwriting a file of traces.
func mayHoldProfile(path string) error {
	if info, _ := os.Stat(path); info == nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	if _, err := readProfile(path); errors.Is(err, os.ErrPermission) {
		return err
	} else if err != nil {
		return fmt.Errorf("%s exists and is not a profile of this version; remove it, or give --profile another file", path)
	}
	return nil
}

func writeProfile(path string, p profile.Profile) error {
	data, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("write the profile: %w", err)
	}
	return nil
}
