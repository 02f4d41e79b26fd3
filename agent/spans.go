package agent

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"trimtab/model"
	"trimtab/tracing"
)

const problemSpansDropped model.ProblemCode = "spans-dropped"

// spanIntake is the agent's span listeners, one endpoint for each protocol.
type spanIntake struct {
	receiver       *tracing.Receiver
	outbox         *outbox
	endpoints      []*endpoint
	stopForwarding func()
	backends       tracing.Backends
}

func openSpanIntake(cfg Config, out *outbox) (*spanIntake, error) {
	r := tracing.NewReceiver(cfg.SpanLimits, out.addSpans, cfg.Log)
	r.AskBefore(out.hasRoom)
	stopForwarding, err := r.Forward(cfg.Forward)
	if err != nil {
		return nil, err
	}
	in := &spanIntake{r, out, []*endpoint{
		{flag: "--zipkin-listen", setting: cfg.ZipkinListen, port: 9411, serve: serveHTTP(r.Zipkin(), cfg.Log)},
		{flag: "--otlp-listen", setting: cfg.OTLPListen, port: 4318, serve: serveHTTP(r.OTLP(), cfg.Log)},
		{flag: "--otlp-grpc-listen", setting: cfg.OTLPGRPCListen, port: 4317, serve: serveHTTP(r.OTLPGRPC(), cfg.Log)},
		{flag: "--jaeger-listen", setting: cfg.JaegerListen, port: 6831, serve: serveUDP(r.ServeJaeger, cfg.Log)},
	}, stopForwarding, cfg.Forward}
	for _, e := range in.endpoints {
		if e.setting == "" && !cfg.Spans {
			e.setting = "off"
		}
		if err := e.open(); err != nil {
			in.close()
			return nil, err
		}
	}
	return in, nil
}

// follow keeps the listeners on Docker's bridges, as networks come and go.
func (in *spanIntake) follow(bridges []netip.Addr) {
	for _, e := range in.endpoints {
		e.follow(bridges)
	}
}

// listens reports whether an endpoint is on whose flag starts with prefix.
func (in *spanIntake) listens(prefix string) bool {
	return slices.ContainsFunc(in.endpoints, func(e *endpoint) bool { return strings.HasPrefix(e.flag, prefix) && !e.off() })
}

func (in *spanIntake) problems() []model.Problem {
	var ps problemList
	for _, e := range in.endpoints {
		ps.add(model.ProblemListener, "%v", e.err())
	}
	for _, pass := range []struct{ protocol, backend string }{{"zipkin", in.backends.Zipkin}, {"otlp", in.backends.OTLP}, {"jaeger", in.backends.Jaeger}} {
		if pass.backend != "" && !in.listens("--"+pass.protocol) {
			ps.add(model.ProblemListener, "%v", fmt.Errorf("--%[1]s-forward has nothing to pass on, since no port takes those spans; add --spans or --%[1]s-listen", pass.protocol))
		}
	}
	for _, err := range in.receiver.ForwardErrors() {
		ps.add(problemSpansDropped, "%v; check the backend that spans are forwarded to", err)
	}
	ps.add(problemSpansDropped, "%v", in.outbox.spanLoss())
	return ps
}

// stopListening comes before the last report, so that no span is acknowledged after it.
func (in *spanIntake) stopListening() {
	for _, e := range in.endpoints {
		e.close()
	}
}

func (in *spanIntake) close() {
	in.stopListening()
	in.stopForwarding()
}
