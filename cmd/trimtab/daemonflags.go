package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/model"
	"trimtab/model/cpu"
	"trimtab/model/latency"
	"trimtab/model/profile"
	"trimtab/model/scaler"
	"trimtab/tracing"
	"trimtab/tracing/wire"
)

// daemonOptions are those of up, agent, coordinator and gateway, each of which has flags for a part.
type daemonOptions struct {
	agent     agent.Config
	learning  profile.Limits
	scaler    scaler.Config
	gateway   gatewayOptions
	listen    string
	logLevel  string
	logFormat string

	tlsListen, tlsCert, tlsKey string
	tls                        *tls.Config

	keys, gossipListen string
	join               []string
}

func (c *cli) daemonOptions(command *cobra.Command, listen, dryRun string) *daemonOptions {
	o := &daemonOptions{agent: agent.Config{SpanLimits: tracing.DefaultLimits()}, learning: profile.DefaultLimits()}
	flags := command.Flags()
	flags.BoolVar(&o.agent.DryRun, "dry-run", false, dryRun)
	c.stateDirFlag(command, "`directory` for the journal, history and tokens")
	flags.Var(newOption(&o.listen, "address", listen, listenAddress), "listen", "where to serve the dashboard, the API, /metrics and /healthz, or off")
	flags.Var(newOption(&o.tlsListen, "address", off, listenAddress), "tls-listen", "where to serve the same over TLS, as well")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "PEM `file` with the certificate chain for --tls-listen")
	flags.StringVar(&o.tlsKey, "tls-key", "", "PEM `file` with its private key (default the same file)")
	flags.StringVar(&o.agent.Node, "node-name", "", "this host's `name` in reports (default the host name)")
	flags.Var(count(&o.agent.MaxServices, latency.DefaultMaxServices), "max-services", "most services to keep measurements for")
	flags.Var(choice(&o.logLevel, "info", "debug", "info", "warn", "error"), "log-level", "least level to log")
	flags.Var(choice(&o.logFormat, "text", "text", "json"), "log-format", "form of the log, on standard error")
	return o
}

// load reads the certificates, and finds the faults that no single option shows.
func (o *daemonOptions) load() (err error) {
	if o.tlsListen != off {
		if o.tlsCert == "" {
			return errors.New("--tls-listen needs --tls-cert")
		}
		if o.tls, err = serverTLS(o.tlsCert, o.tlsKey); err != nil {
			return fmt.Errorf("read --tls-cert and --tls-key: %w", err)
		}
	}
	return o.gateway.load()
}

func (o *daemonOptions) agentFlags(flags *pflag.FlagSet) {
	flags.Var(choice(&o.agent.LatencySource, string(agent.LatencyAuto), string(agent.LatencyAuto), string(agent.LatencySpans)),
		"latency-source", "auto times every container's packets, and uses spans where those give no figure; spans times no packets")
	// The kernel sets memory aside in proportion to this, even for connections that never come.
	flags.Var(countUpTo(&o.agent.MaxConnections, wire.DefaultMaxConnections, 1<<18), "max-connections", "most connections to time in one network namespace")
	flags.BoolVar(&o.agent.Spans, "spans", false, "take spans on the usual ports, on loopback and Docker's bridges: Zipkin 9411, OTLP 4318 and 4317, Jaeger UDP 6831")
	flags.Var(newOption(&o.agent.ZipkinListen, "address", "", spanAddress), "zipkin-listen",
		"where to take Zipkin spans: HOST:PORT, a port on loopback and Docker's bridges, or off (default 9411 with --spans, else off)")
	flags.Var(newOption(&o.agent.OTLPListen, "address", "", spanAddress), "otlp-listen", "where to take OTLP over HTTP, spelled as for Zipkin (default 4318 with --spans, else off)")
	flags.Var(newOption(&o.agent.OTLPGRPCListen, "address", "", spanAddress), "otlp-grpc-listen", "where to take OTLP over gRPC (default 4317 with --spans, else off)")
	flags.Var(newOption(&o.agent.JaegerListen, "address", "", spanAddress), "jaeger-listen", "where to take Jaeger's Thrift over UDP (default 6831 with --spans, else off)")
	flags.Var(newOption(&o.agent.Forward.Zipkin, "url", "", backendURL), "zipkin-forward", "pass Zipkin batches on to this backend")
	flags.Var(newOption(&o.agent.Forward.OTLP, "url", "", backendURL), "otlp-forward", "pass OTLP batches on to this backend, over HTTP")
	flags.Var(newOption(&o.agent.Forward.Jaeger, "address", "", backendAddress), "jaeger-forward", "pass Jaeger datagrams on to this HOST:PORT")
	flags.Var(choice(&o.agent.StatsSource, string(agent.SourceCgroup), string(agent.SourceCgroup), string(agent.SourceDocker)),
		"stats-source", "where samples come from; docker is slower and costs more")
	flags.Var(newOption(&o.agent.CPUWithout, "mechanisms", "", cpuAblation), "cpu-without", "for benchmarks: switch off stretch, delay-slot or both")
	flags.Lookup("cpu-without").Hidden = true
	flags.Var(duration(&o.agent.MemoryShrinkAfter, "24h"), "memory-shrink-after", "how long a service is observed before its memory may go below where it started")
	flags.Var(size(&o.agent.SpanLimits.RequestBytes, o.agent.SpanLimits.RequestBytes), "max-span-bytes", "largest span request, after decompression")
}

func cpuAblation(text string) (without cpu.Ablation, _ error) {
	for _, name := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		switch model.Rule(name) {
		case model.RuleStretch:
			without.Stretch = true
		case model.RuleDelaySlot:
			without.DelaySlot = true
		default:
			return without, errors.New("want stretch, delay-slot, or both with a comma between")
		}
	}
	return without, nil
}

func (o *daemonOptions) coordinatorFlags(flags *pflag.FlagSet) {
	flags.Var(choice(&o.scaler.Policy, string(scaler.Trimtab), string(scaler.Trimtab), string(scaler.Evidence), string(scaler.Paper), string(scaler.Both)),
		"policy", "how baselines move; the last three are for comparison, and paper and both turn the fast loop off")
	flags.BoolVar(&o.scaler.FastLoopOff, "no-fast-loop", false, "for comparison: keep CPU and memory at their baselines, even ahead of an OOM kill")
	flags.Var(durationIn(&o.scaler.Window, "5s", 2*time.Second, time.Minute), "window", "length of the windows that the scaler labels and diagnoses")
	flags.Var(duration(&o.scaler.Stabilization, "5m"), "stabilization", "how long a service goes without a lasting miss before its baseline may fall")
	flags.Var(count(&o.agent.SpanLimits.TraceSpans, o.agent.SpanLimits.TraceSpans), "max-trace-spans", "most spans in a trace")
	flags.Var(count(&o.agent.SpanLimits.Depth, o.agent.SpanLimits.Depth), "max-trace-depth", "deepest nesting of spans")
	flags.Var(size(&o.agent.SpanLimits.PendingBytes, coordinator.DefaultPendingBytes), "max-pending-bytes", "memory for traces that may yet get more spans")
	flags.Var(count(&o.learning.RequestTypes, o.learning.RequestTypes), "max-request-types", "most request types for an entry service; the least busy are pooled")
	flags.Var(count(&o.learning.Stages, o.learning.Stages), "max-stages", "most stages in all graphs together")
}

func (o *daemonOptions) clusterFlags(flags *pflag.FlagSet, port int) {
	flags.StringVar(&o.keys, "key-file", defaultKeyFile, "`file` with the cluster's keys; it is read again when it changes")
	flags.Var(newOption(&o.gossipListen, "address", ":"+strconv.Itoa(port), gossipAddress), "gossip-listen",
		"where to gossip, over TCP and UDP; with no host, others are told Swarm's address for this one")
	flags.Var(list(&o.join, "addresses", seedAddress), "join",
		"HOST:PORT of a coordinator; repeat it, or use commas (default the Swarm's managers)")
}
