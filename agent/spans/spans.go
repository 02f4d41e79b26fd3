// Package spans runs the agent's span listeners, for Zipkin, OTLP and Jaeger. It decides where they listen and bounds
// their connections. Package tracing decodes what arrives, and the outbox takes it to the coordinator.
package spans

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"trimtab/agent/outbox"
	"trimtab/model"
	"trimtab/tracing"
)

const problemSpansDropped model.ProblemCode = "spans-dropped"

// Config says which listeners to open.
type Config struct {
	// Each listener's setting is "off", "HOST:PORT", or a port to open on loopback and on Docker's bridges.
	Zipkin, OTLP, OTLPGRPC, Jaeger string
	// UsualPorts gives a listener with no setting its protocol's usual port, if that is free. Otherwise it is off.
	UsualPorts bool
	Forward    tracing.Backends
	Limits     tracing.Limits
}

// Listeners holds one endpoint for each span protocol. They all feed one Receiver.
type Listeners struct {
	Receiver       *tracing.Receiver
	outbox         *outbox.Outbox
	endpoints      []*endpoint
	stopForwarding func()
	backends       tracing.Backends
}

// Open starts the listeners. It fails if a port or an address that was asked for by name is taken.
func Open(cfg Config, out *outbox.Outbox, log *slog.Logger) (*Listeners, error) {
	r := tracing.NewReceiver(cfg.Limits, out.AddSpans, log)
	r.SetBackpressure(out.HasRoom)
	stopForwarding, err := r.Forward(cfg.Forward)
	if err != nil {
		return nil, err
	}
	l := &Listeners{r, out, []*endpoint{
		{flag: "--zipkin-listen", setting: cfg.Zipkin, port: 9411, serve: serveHTTP(r.Zipkin(), log)},
		{flag: "--otlp-listen", setting: cfg.OTLP, port: 4318, serve: serveHTTP(r.OTLP(), log)},
		{flag: "--otlp-grpc-listen", setting: cfg.OTLPGRPC, port: 4317, serve: serveHTTP(r.OTLPGRPC(), log)},
		{flag: "--jaeger-listen", setting: cfg.Jaeger, port: 6831, serve: serveUDP(r.ServeJaeger, log)},
	}, stopForwarding, cfg.Forward}
	for _, e := range l.endpoints {
		if e.setting == "" && !cfg.UsualPorts {
			e.setting = "off"
		}
		if err := e.open(); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

// Follow keeps the listeners on Docker's bridges, as networks come and go.
func (l *Listeners) Follow(bridges []netip.Addr) {
	for _, e := range l.endpoints {
		e.follow(bridges)
	}
}

// Listens reports whether a listener is on whose flag starts with prefix. The empty prefix matches any.
func (l *Listeners) Listens(prefix string) bool {
	return slices.ContainsFunc(l.endpoints, func(e *endpoint) bool { return strings.HasPrefix(e.flag, prefix) && !e.off() })
}

// Problems lists the ports that could not be opened, and the spans that were dropped or not forwarded.
func (l *Listeners) Problems() (problems []model.Problem) {
	add := func(code model.ProblemCode, err error) {
		if err != nil {
			problems = append(problems, model.Problem{Code: code, Message: err.Error()})
		}
	}
	for _, e := range l.endpoints {
		add(model.ProblemListener, e.err())
	}
	for _, pass := range []struct{ protocol, backend string }{{"zipkin", l.backends.Zipkin}, {"otlp", l.backends.OTLP}, {"jaeger", l.backends.Jaeger}} {
		if pass.backend != "" && !l.Listens("--"+pass.protocol) {
			add(model.ProblemListener, fmt.Errorf("--%[1]s-forward has nothing to pass on, since no port takes those spans; add --spans or --%[1]s-listen", pass.protocol))
		}
	}
	for _, err := range l.Receiver.ForwardErrors() {
		add(problemSpansDropped, fmt.Errorf("%w; check the backend that spans are forwarded to", err))
	}
	add(problemSpansDropped, l.outbox.SpanLoss())
	return problems
}

// StopListening closes the ports. The agent calls it before its last report, so that no span is acknowledged after that.
func (l *Listeners) StopListening() {
	for _, e := range l.endpoints {
		e.close()
	}
}

// Close closes the ports, and stops forwarding.
func (l *Listeners) Close() {
	l.StopListening()
	l.stopForwarding()
}
