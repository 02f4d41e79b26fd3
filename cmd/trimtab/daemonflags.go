package main

import (
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/agent"
	"trimtab/agent/spans"
	"trimtab/coordinator"
	"trimtab/coordinator/gateway"
	"trimtab/coordinator/trends"
	"trimtab/internal/address"
	"trimtab/internal/daemon"
	"trimtab/model/admission"
	"trimtab/model/profile"
	"trimtab/model/route"
	"trimtab/model/scaler"
	"trimtab/model/slo"
	"trimtab/tracing"
	"trimtab/tracing/wire"
)

// daemonFlags adds the flags that every daemon has, and makes the command run the role.
func (c *app) daemonFlags(command *cobra.Command, role daemon.Role, listen, dryRun string) *daemon.Options {
	o := &daemon.Options{Role: role, Conn: &c.conn, Agent: agent.Config{Spans: spans.Config{Limits: tracing.DefaultLimits()}}, Learning: profile.DefaultLimits()}
	command.RunE = func(command *cobra.Command, _ []string) error { return c.runDaemon(command.Context(), o) }
	flags := command.Flags()
	flags.BoolVar(&o.Agent.DryRun, "dry-run", false, dryRun)
	c.stateDirFlag(command, "`directory` for the journal, history and tokens")
	flags.Var(newOption(&o.Listen, "address", listen, address.Listen), "listen", "where to serve the dashboard, the API, /metrics and /healthz, or off")
	flags.Var(newOption(&o.TLSListen, "address", address.Off, address.Listen), "tls-listen", "where to serve the same over TLS, as well")
	flags.StringVar(&o.TLSCert, "tls-cert", "", "PEM `file` with the certificate chain for --tls-listen")
	flags.StringVar(&o.TLSKey, "tls-key", "", "PEM `file` with its private key (default the same file)")
	flags.StringVar(&o.Agent.Node, "node-name", "", "this host's `name` in reports (default the host name)")
	flags.Var(count(&o.Agent.MaxServices, slo.DefaultMaxServices), "max-services", "most services to keep measurements for")
	flags.Var(choice(&o.LogLevel, "info", "debug", "info", "warn", "error"), "log-level", "least level to log")
	flags.Var(choice(&o.LogFormat, "text", "text", "json"), "log-format", "form of the log, on standard error")
	return o
}

func agentFlags(flags *pflag.FlagSet, o *daemon.Options) {
	flags.Var(choice(&o.Agent.LatencySource, string(agent.LatencyAuto), string(agent.LatencyAuto), string(agent.LatencySpans)),
		"latency-source", "auto times every container's packets, and uses spans where those give no figure; spans times no packets")
	// The kernel sets memory aside in proportion to this, even for connections that never come.
	flags.Var(countUpTo(&o.Agent.MaxConnections, wire.DefaultMaxConnections, 1<<18), "max-connections", "most connections to time in one network namespace")
	flags.BoolVar(&o.Agent.Spans.UsualPorts, "spans", false, "take spans on the usual ports, on loopback and Docker's bridges: Zipkin 9411, OTLP 4318 and 4317, Jaeger UDP 6831")
	flags.Var(newOption(&o.Agent.Spans.Zipkin, "address", "", address.Spans), "zipkin-listen",
		"for Zipkin spans: HOST:PORT, a port on loopback and Docker's bridges, or off (default 9411 with --spans, else off)")
	flags.Var(newOption(&o.Agent.Spans.OTLP, "address", "", address.Spans), "otlp-listen", "for OTLP over HTTP, spelled as for Zipkin (default 4318 with --spans, else off)")
	flags.Var(newOption(&o.Agent.Spans.OTLPGRPC, "address", "", address.Spans), "otlp-grpc-listen", "for OTLP over gRPC (default 4317 with --spans, else off)")
	flags.Var(newOption(&o.Agent.Spans.Jaeger, "address", "", address.Spans), "jaeger-listen", "for Jaeger's Thrift over UDP (default 6831 with --spans, else off)")
	flags.Var(newOption(&o.Agent.Spans.Forward.Zipkin, "url", "", address.BackendURL), "zipkin-forward", "copy Zipkin batches to this backend")
	flags.Var(newOption(&o.Agent.Spans.Forward.OTLP, "url", "", address.BackendURL), "otlp-forward", "copy OTLP batches to this backend, over HTTP")
	flags.Var(newOption(&o.Agent.Spans.Forward.Jaeger, "address", "", address.Backend), "jaeger-forward", "copy Jaeger datagrams to this HOST:PORT")
	flags.Var(choice(&o.Agent.StatsSource, string(agent.SourceCgroup), string(agent.SourceCgroup), string(agent.SourceDocker)),
		"stats-source", "where samples come from; docker is slower and costs more")
	flags.Var(newOption(&o.Agent.CPUWithout, "mechanisms", "", cpuAblation), "cpu-without", "for benchmarks: switch off stretch, delay-slot or both")
	flags.Lookup("cpu-without").Hidden = true
	flags.Var(duration(&o.Agent.MemoryShrinkAfter, "24h"), "memory-shrink-after", "how long a service is watched before its memory may go below its start")
	flags.Var(size(&o.Agent.Spans.Limits.RequestBytes, o.Agent.Spans.Limits.RequestBytes), "max-span-bytes", "largest span request, after decompression")
}

func coordinatorFlags(flags *pflag.FlagSet, o *daemon.Options) {
	notifyFlag(flags, &o.NotifyURLs)
	flags.Var(choice(&o.Scaler.Policy, string(scaler.Trimtab), string(scaler.Trimtab), string(scaler.Evidence), string(scaler.Paper), string(scaler.Both)),
		"policy", "how baselines move; the last three are for comparison, and paper and both turn the fast loop off")
	flags.BoolVar(&o.Scaler.FastLoopOff, "no-fast-loop", false, "for comparison: keep CPU and memory at their baselines, even ahead of an OOM kill")
	flags.Var(durationIn(&o.Scaler.Window, "5s", 2*time.Second, time.Minute), "window", "length of the windows that the scaler labels and diagnoses")
	flags.Var(duration(&o.Scaler.Stabilization, "5m"), "stabilization", "how long a service goes without a lasting miss before its baseline may fall")
	flags.Var(count(&o.Agent.Spans.Limits.TraceSpans, o.Agent.Spans.Limits.TraceSpans), "max-trace-spans", "most spans in a trace")
	flags.Var(count(&o.Agent.Spans.Limits.Depth, o.Agent.Spans.Limits.Depth), "max-trace-depth", "deepest nesting of spans")
	flags.Var(size(&o.Agent.Spans.Limits.PendingBytes, coordinator.DefaultPendingBytes), "max-pending-bytes", "memory for traces that may yet get more spans")
	flags.Var(size(&o.MaxTrendBytes, trends.DefaultMaxBytes), "max-trend-bytes", "disk space for the 30 days behind the charts; past it they lose detail, then their oldest days")
	flags.Var(count(&o.Learning.RequestTypes, o.Learning.RequestTypes), "max-request-types", "most request types for an entry service; the least busy are pooled")
	flags.Var(count(&o.Learning.Stages, o.Learning.Stages), "max-stages", "most stages in all graphs together")
}

func clusterFlags(flags *pflag.FlagSet, o *daemon.Options, port int) {
	flags.StringVar(&o.KeyFile, "key-file", defaultKeyFile, "`file` with the cluster's keys; it is read again when it changes")
	flags.Var(newOption(&o.GossipListen, "address", ":"+strconv.Itoa(port), address.Gossip), "gossip-listen",
		"where to gossip, over TCP and UDP; with no host, others are told Swarm's address for this one")
	flags.Var(list(&o.Join, "addresses", address.Seed), "join",
		"HOST:PORT of a coordinator; repeat it, or use commas (default the Swarm's managers)")
}

func gatewayFlags(flags *pflag.FlagSet, g *daemon.GatewayOptions, listen string) {
	flags.Var(newOption(&g.Listen, "address", listen, address.Listen), "gateway-listen", "where the gateway takes requests: HOST:PORT, a port on loopback, or off")
	flags.Var(list(&g.Trusted, "CIDR", address.Network), "trusted-clients", "clients whose X-Trimtab-Class and forwarding headers count, with commas")
	flags.Var(newOption(&g.Classes, "list", "gold=5,silver=3,bronze=2", route.ParseClasses), "classes", "request classes and their weights, the first served first")
	flags.Var(newOption(&g.Rules, "rules", "", func(text string) (route.Rules, error) {
		rules, err := route.ParseRules(text)
		return append(g.Rules, rules...), err
	}), "routes", "CLASS=[METHOD ][HOST]/PATH, with commas; the first match gives the class")
	flags.Var(choice(&g.Turns, "requests", "requests", "cost"), "turns", "what a class's weight counts: requests, or their predicted CPU time")
	flags.Var(choice(&g.Order, string(gateway.ShortFirst), string(gateway.ShortFirst), string(gateway.ByArrival)),
		"gateway-order", "whether long requests wait, inside their SLO, when they would delay short ones")
	flags.Var(count(&g.MaxWaiting, 1000), "gateway-max-queue", "most requests that wait in one class for one service")
	flags.Var(count(&g.MaxRequests, 10_000), "gateway-max-requests", "most requests that are open, streams included")
	flags.Var(duration(&g.Drain, "8s"), "gateway-drain", "how long open requests get after a stop")
	flags.StringVar(&g.Cert, "gateway-cert", "", "PEM `file` with a certificate chain, for the gateway to speak TLS")
	flags.StringVar(&g.Key, "gateway-key", "", "PEM `file` with its private key (default the same file)")
	flags.Var(choice(&g.Discipline, string(admission.CarryOn), string(admission.CarryOn), string(admission.PaperCarryOn), string(admission.Weighted), string(admission.Priority), string(admission.FIFO)),
		"discipline", "how classes take turns; all but the first are for comparison")
	flags.Var(choice(&g.Tickets, string(gateway.TicketsAuto), string(gateway.TicketsAuto), string(gateway.TicketsAlways), string(gateway.TicketsNever)),
		"gateway-tickets", "which services get a ticket for inner calls in their baggage; auto is those seen to make such calls")
	flags.Var(mechanisms(&g.With), "gateway-with", "turn on reorder, timelines, delay-slot, stretch or all, with commas; delay-slot and stretch bring timelines")
	flags.Var(mechanisms(&g.Without), "gateway-without", "take these away from --gateway-with; delay-slot and stretch go with timelines")
}
