package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/internal/config"
	"trimtab/internal/docker"
)

// daemon is what up, agent, coordinator and gateway have in common while they run under one config.
type daemon struct {
	launch
	log     *slog.Logger
	metrics *prometheus.Registry
	stop    context.CancelCauseFunc
	// onServing is called, and serving set, once nothing more can keep it from starting.
	onServing func()
	serving   bool
}

func (s *supervisor) newDaemon(l launch) *daemon {
	d := &daemon{launch: l, log: l.logger(s.stderr), metrics: prometheus.NewRegistry()}
	d.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), s.reloadFailed)
	d.metrics.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "trimtab_log_dropped_lines_total", Help: "Log lines lost because standard error was not being read."},
		func() float64 { return float64(s.stderr.dropped.Load()) }))
	d.agent.Log, d.agent.Metrics = d.log, d.metrics
	return d
}

func (o *daemonOptions) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(o.logLevel)) // the flag takes only slog's names
	if o.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

func (d *daemon) coordinatorConfig() coordinator.Config {
	return coordinator.Config{
		StateDir: d.agent.StateDir, MaxServices: d.agent.MaxServices, Traces: d.agent.SpanLimits, Learning: d.learning, Scaler: d.scaler,
		Log: d.log, Metrics: d.metrics,
	}
}

// awaitDocker runs a wait for Docker, which calls waiting with each reason. Meanwhile the daemon
// takes signals and counts as ready, or `systemctl restart`, and an upgrade with it, would hang
// and then fail. After a signal it returns false, and perhaps no error.
func (d *daemon) awaitDocker(ctx context.Context, meanwhile string, wait func(waiting func(reason error)) error) (back bool, err error) {
	done, waited := make(chan struct{}), false
	defer close(done)
	err = wait(func(reason error) {
		if waited {
			d.log.Warn("still waiting for Docker", "error", reason)
			return
		}
		waited = true
		d.log.Warn("waiting for Docker; until it is back "+meanwhile, "error", reason)
		d.onServing()
		go reassureSystemd(done, func() error { return nil })
	})
	switch {
	case ctx.Err() != nil:
		d.serving = true // a stop, and not a config that failed to start
		return false, err
	case waited && err == nil:
		d.log.Info("Docker is back")
	}
	return err == nil, err
}

// newAgent waits until Docker meets need. After a signal meanwhile, it returns no agent and perhaps no error.
func (d *daemon) newAgent(ctx context.Context, need docker.Need) (*agent.Agent, error) {
	back, err := d.awaitDocker(ctx, "no limit is managed, and `trimtab restore` puts them back", func(waiting func(error)) error {
		return agent.AwaitEngine(ctx, d.agent, need, waiting)
	})
	if !back {
		return nil, err
	}
	return agent.New(ctx, d.agent)
}

// withJournal adds to a failure to start that an earlier agent's limits are still in force.
func (d *daemon) withJournal(err error) error {
	if err != nil && !d.serving && !errors.Is(err, agent.ErrRunning) && agent.HasJournal(d.agent.StateDir) {
		return fmt.Errorf("%w\nLimits that an earlier run changed are still in force; `trimtab restore` puts them back", err)
	}
	return err
}

// serve runs the API for as long as work takes, and stops the daemon if it fails. Alive is for systemd's watchdog.
func (d *daemon) serve(server *http.Server, alive, work func() error) error {
	failed := make(chan error, 2)
	defer server.Close()
	for _, listen := range []func() (net.Listener, error){d.plainListener, d.tlsListener} {
		listener, err := listen()
		if err != nil {
			return err
		} else if listener == nil {
			continue
		}
		defer listener.Close() // in case Serve has yet to take it over
		go func() {
			if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) && !errors.Is(err, http.ErrServerClosed) {
				failed <- fmt.Errorf("serve the API on %s: %w", listener.Addr(), err)
				d.stop(nil)
			}
		}()
	}

	d.serving = true
	d.onServing()
	done := make(chan struct{})
	defer close(done)
	go reassureSystemd(done, alive)
	err := work()
	select {
	case serveErr := <-failed:
		return errors.Join(serveErr, err)
	default:
		return err
	}
}

// plainListener returns nil if there is to be none, as does tlsListener.
func (d *daemon) plainListener() (net.Listener, error) {
	if d.listen == off {
		return nil, nil
	}
	listener, err := net.Listen("tcp", d.listen)
	switch {
	case err == nil:
		d.log.Info("serving the API and /metrics", "addr", listener.Addr().String(), "url", "http://"+listener.Addr().String())
		return listener, nil
	case d.sources["listen"] == config.FromDefault:
		d.log.Warn("running without the API, so `trimtab status` will not work; give another address with --listen", "error", err)
		return nil, nil
	}
	return nil, fmt.Errorf("serve the API: %w; give another address with --listen", err)
}

func (d *daemon) tlsListener() (net.Listener, error) {
	if d.tlsListen == off {
		if d.tlsCert != "" {
			d.log.Warn("--tls-cert is not used without --tls-listen")
		}
		return nil, nil
	}
	listener, err := tls.Listen("tcp", d.tlsListen, d.tls)
	if err != nil {
		return nil, fmt.Errorf("serve the API over TLS: %w; give another address with --tls-listen", err)
	}
	d.log.Info("serving the API and /metrics over TLS", "url", https+listener.Addr().String())
	return listener, nil
}
