package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/model/latency"
	"trimtab/model/profile"
	"trimtab/model/scaler"
	"trimtab/tracing"
)

type upOptions struct {
	agent     agent.Config
	learning  profile.Limits
	scaler    scaler.Config
	listen    string
	logLevel  string
	logFormat string
}

func (c *cli) upCommand() *cobra.Command {
	o := upOptions{agent: agent.Config{SpanLimits: tracing.DefaultLimits()}, learning: profile.DefaultLimits()}
	command := &cobra.Command{
		Use:   "up",
		Short: "Manage the containers on this host",
		Long: `Run the agent and the coordinator for one host, in the foreground. Containers with
the label trimtab.enable=true get limits that follow their needs; the rest are
only watched. Changing limits needs root.

SIGTERM, SIGINT and SIGHUP put every limit back and exit. SIGUSR1 exits and leaves
the limits for the next ` + "`trimtab up`" + ` to adopt, as in an upgrade.`,
		Example: `  sudo trimtab up

  # See what it would do, and change nothing
  sudo trimtab up --dry-run

  # Beside a Zipkin of your own, with /metrics open to holders of the read token
  sudo trimtab up --zipkin-listen 9412 --listen 0.0.0.0:7380`,
		Args: takes(""),
		RunE: func(command *cobra.Command, _ []string) error { return c.up(command.Context(), o) },
	}
	flags := command.Flags()
	flags.BoolVar(&o.agent.DryRun, "dry-run", false, "decide and explain, but change no limit")
	c.stateDirFlag(command, "`directory` for the journal, history and tokens")
	flags.Var(newOption(&o.listen, "address", api.DefaultAddr, listenAddress), "listen", "where to serve the API, /metrics and /healthz, or off")
	flags.Var(newOption(&o.agent.ZipkinListen, "address", "", spanAddress), "zipkin-listen",
		"where to take Zipkin spans: HOST:PORT, a port on loopback and Docker's bridges, or off (default 9411)")
	flags.Var(newOption(&o.agent.OTLPListen, "address", "", spanAddress), "otlp-listen", "where to take OTLP over HTTP, spelled as for Zipkin (default 4318)")
	flags.Var(newOption(&o.agent.OTLPGRPCListen, "address", "", spanAddress), "otlp-grpc-listen", "where to take OTLP over gRPC (default 4317)")
	flags.Var(newOption(&o.agent.JaegerListen, "address", "", spanAddress), "jaeger-listen", "where to take Jaeger's Thrift over UDP (default 6831)")
	flags.Var(newOption(&o.agent.Forward.Zipkin, "url", "", backendURL), "zipkin-forward", "pass Zipkin batches on to this backend")
	flags.Var(newOption(&o.agent.Forward.OTLP, "url", "", backendURL), "otlp-forward", "pass OTLP batches on to this backend, over HTTP")
	flags.Var(newOption(&o.agent.Forward.Jaeger, "address", "", backendAddress), "jaeger-forward", "pass Jaeger datagrams on to this HOST:PORT")
	flags.Var(choice(&o.agent.StatsSource, string(agent.SourceCgroup), string(agent.SourceCgroup), string(agent.SourceDocker)),
		"stats-source", "where samples come from; docker is slower and costs more")
	flags.StringVar(&o.agent.Node, "node-name", "", "this host's `name` in reports (default the host name)")
	flags.Var(duration(&o.agent.MemoryShrinkAfter, "24h"), "memory-shrink-after", "how long a service is observed before its memory may go below where it started")
	flags.Var(choice(&o.scaler.Policy, string(scaler.Trimtab), string(scaler.Trimtab), string(scaler.Evidence), string(scaler.Paper), string(scaler.Both)),
		"policy", "how baselines move; the last three are for comparison, and paper and both turn the fast loop off")
	flags.BoolVar(&o.scaler.FastLoopOff, "no-fast-loop", false, "for comparison: keep CPU and memory at their baselines, even ahead of an OOM kill")
	flags.Var(durationIn(&o.scaler.Window, "5s", 2*time.Second, time.Minute), "window", "length of the windows that the scaler labels and diagnoses")
	flags.Var(duration(&o.scaler.Stabilization, "5m"), "stabilization", "how long a service goes without a lasting miss before its baseline may fall")
	flags.Var(size(&o.agent.SpanLimits.RequestBytes, o.agent.SpanLimits.RequestBytes), "max-span-bytes", "largest span request, after decompression")
	flags.Var(count(&o.agent.SpanLimits.TraceSpans, o.agent.SpanLimits.TraceSpans), "max-trace-spans", "most spans in a trace")
	flags.Var(count(&o.agent.SpanLimits.Depth, o.agent.SpanLimits.Depth), "max-trace-depth", "deepest nesting of spans")
	flags.Var(size(&o.agent.SpanLimits.PendingBytes, coordinator.DefaultPendingBytes), "max-pending-bytes", "memory for traces that may yet get more spans")
	flags.Var(count(&o.learning.RequestTypes, o.learning.RequestTypes), "max-request-types", "most request types for an entry service; the rest are pooled")
	flags.Var(count(&o.learning.Stages, o.learning.Stages), "max-stages", "most stages in all graphs together")
	flags.Var(count(&o.agent.MaxServices, latency.DefaultMaxServices), "max-services", "most services to keep measurements for")
	flags.Var(choice(&o.logLevel, "info", "debug", "info", "warn", "error"), "log-level", "least level to log")
	flags.Var(choice(&o.logFormat, "text", "text", "json"), "log-format", "form of the log, on standard error")
	return command
}

// backendURL takes nothing for no backend, as does backendAddress.
func backendURL(text string) (string, error) {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("want a URL such as http://HOST:PORT")
	}
	return text, nil
}

func backendAddress(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return hostPort(text)
}

func (o upOptions) logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	err := level.UnmarshalText([]byte(o.logLevel))
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})), err
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})), err
}

func (c *cli) up(ctx context.Context, o upOptions) (err error) {
	stderr := newLogQueue(c.stderr)
	defer stderr.flush()
	log, err := o.logger(stderr)
	if err != nil {
		return err
	}
	if o.agent.Node == "" {
		if o.agent.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("read the host name: %w; give --node-name", err)
		}
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "trimtab_log_dropped_lines_total", Help: "Log lines lost because standard error was not being read."},
		func() float64 { return float64(stderr.dropped.Load()) }))
	o.agent.StateDir, o.agent.Log, o.agent.Metrics = c.stateDir(), log, metrics

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopOnSignal(ctx, stop, log)

	// The agent comes first: its locks give a second daemon the clearest refusal.
	// It changes nothing before Run, but an earlier one may have.
	running := false
	defer func() {
		if err != nil && !running && !errors.Is(err, agent.ErrRunning) && agent.HasJournal(o.agent.StateDir) {
			err = fmt.Errorf("%w\nLimits that an earlier run changed are still in force; `trimtab restore` puts them back", err)
		}
	}()
	host, err := agent.New(ctx, o.agent)
	if err != nil {
		return err
	}
	cluster, err := coordinator.Open(coordinator.Config{
		StateDir: o.agent.StateDir, MaxServices: o.agent.MaxServices, Traces: o.agent.SpanLimits, Learning: o.learning, Scaler: o.scaler,
		Log: log, Metrics: metrics,
	})
	if err != nil {
		return err
	}
	// This outlasts Run, whose last report holds the restorations.
	defer func() { err = errors.Join(err, cluster.Close()) }()

	listener, err := c.listen(o.listen, log)
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	if listener != nil {
		server := cluster.Server(metrics, host.Healthy)
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				failed <- fmt.Errorf("serve the API on %s: %w", listener.Addr(), err)
				stop(nil)
			}
		}()
	}

	running = true
	err = host.Run(ctx, cluster)
	select {
	case serveErr := <-failed:
		return errors.Join(serveErr, err)
	default:
		return err
	}
}

// listen returns nil if there is to be no API.
func (c *cli) listen(addr string, log *slog.Logger) (net.Listener, error) {
	if addr == off {
		return nil, nil
	}
	listener, err := net.Listen("tcp", addr)
	switch {
	case err == nil:
		log.Info("serving the API and /metrics", "addr", listener.Addr().String())
		return listener, nil
	case c.sources["listen"] == config.FromDefault:
		log.Warn("running without the API, so `trimtab status` will not work; give another address with --listen", "error", err)
		return nil, nil
	}
	return nil, fmt.Errorf("serve the API: %w; give another address with --listen", err)
}

// stopOnSignal never hands the signals back, so that an impatient second one
// cannot kill the process while it puts limits back.
func stopOnSignal(ctx context.Context, stop context.CancelCauseFunc, log *slog.Logger) {
	// Nor may a reader of the log that goes away, as in `trimtab up 2>&1 | head`.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	if !signal.Ignored(syscall.SIGHUP) { // as nohup asks
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-ctx.Done():
		case s := <-signals:
			if s == syscall.SIGUSR1 {
				stop(agent.ErrHandover)
			} else {
				stop(nil)
			}
			log.Info("stopping", "signal", s.String())
		}
	}()
}
