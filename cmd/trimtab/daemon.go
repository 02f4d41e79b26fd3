package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/internal/config"
)

// daemon is what up, agent, coordinator and gateway have in common while they run.
type daemon struct {
	*cli
	*daemonOptions
	log     *slog.Logger
	metrics *prometheus.Registry
	stop    context.CancelCauseFunc
	// serving is set once nothing more can keep it from starting.
	serving bool
}

// runDaemon gives run a log, metrics and a context that ends on a signal.
func (c *cli) runDaemon(ctx context.Context, o *daemonOptions, run func(context.Context, *daemon) error) (err error) {
	stderr := newLogQueue(c.stderr)
	defer stderr.flush()
	d := &daemon{cli: c, daemonOptions: o, metrics: prometheus.NewRegistry()}
	if d.log, err = o.logger(stderr); err != nil {
		return err
	}
	if o.agent.Node == "" {
		if o.agent.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("read the host name: %w; give --node-name", err)
		}
	}
	d.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	d.metrics.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "trimtab_log_dropped_lines_total", Help: "Log lines lost because standard error was not being read."},
		func() float64 { return float64(stderr.dropped.Load()) }))
	o.agent.StateDir, o.agent.Log, o.agent.Metrics = c.stateDir(), d.log, d.metrics

	ctx, d.stop = context.WithCancelCause(ctx)
	defer d.stop(nil)
	stopOnSignal(ctx, d.stop, d.log)
	return run(ctx, d)
}

func (o *daemonOptions) logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	err := level.UnmarshalText([]byte(o.logLevel))
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})), err
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level})), err
}

func (d *daemon) coordinatorConfig() coordinator.Config {
	return coordinator.Config{
		StateDir: d.agent.StateDir, MaxServices: d.agent.MaxServices, Traces: d.agent.SpanLimits, Learning: d.learning, Scaler: d.scaler,
		Log: d.log, Metrics: d.metrics,
	}
}

// withJournal adds to a failure to start that an earlier agent's limits are still in force.
func (d *daemon) withJournal(err error) error {
	if err != nil && !d.serving && !errors.Is(err, agent.ErrRunning) && agent.HasJournal(d.agent.StateDir) {
		return fmt.Errorf("%w\nLimits that an earlier run changed are still in force; `trimtab restore` puts them back", err)
	}
	return err
}

// serve runs the API for as long as work takes, and stops the daemon if it fails.
func (d *daemon) serve(server *http.Server, work func() error) error {
	listener, err := d.listener()
	if err != nil {
		return err
	}
	failed := make(chan error, 1)
	if listener != nil {
		defer server.Close()
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				failed <- fmt.Errorf("serve the API on %s: %w", listener.Addr(), err)
				d.stop(nil)
			}
		}()
	}

	d.serving = true
	err = work()
	select {
	case serveErr := <-failed:
		return errors.Join(serveErr, err)
	default:
		return err
	}
}

// listener returns nil if there is to be no API.
func (d *daemon) listener() (net.Listener, error) {
	if d.listen == off {
		return nil, nil
	}
	listener, err := net.Listen("tcp", d.listen)
	switch {
	case err == nil:
		d.log.Info("serving the API and /metrics", "addr", listener.Addr().String())
		return listener, nil
	case d.sources["listen"] == config.FromDefault:
		d.log.Warn("running without the API, so `trimtab status` will not work; give another address with --listen", "error", err)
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
