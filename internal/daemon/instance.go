package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/coordinator/notify"
	"trimtab/internal/address"
	"trimtab/internal/config"
	"trimtab/internal/docker"
)

// instance is one run of a daemon, under one config. A reload starts a new instance.
type instance struct {
	Options
	log     *slog.Logger
	metrics *prometheus.Registry
	stop    context.CancelCauseFunc
	// onServing is called, and serving set, once nothing more can keep it from starting.
	onServing func()
	serving   bool
}

func (s *supervisor) newInstance(o *Options) *instance {
	d := &instance{Options: *o, log: o.logger(s.stderr), metrics: prometheus.NewRegistry()}
	d.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), s.reloadFailed)
	d.metrics.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "trimtab_log_dropped_lines_total", Help: "Log lines lost because standard error was not being read."},
		func() float64 { return float64(s.stderr.dropped.Load()) }))
	d.Agent.Log, d.Agent.Metrics = d.log, d.metrics
	return d
}

func (d *instance) coordinatorConfig() coordinator.Config {
	return coordinator.Config{
		StateDir: d.Agent.StateDir, MaxServices: d.Agent.MaxServices, Traces: d.Agent.Spans.Limits, Learning: d.Learning, Scaler: d.Scaler,
		MaxTrendBytes: d.MaxTrendBytes, Notify: notify.Config{Receivers: d.receivers, Host: d.Agent.Node}, Log: d.log, Metrics: d.metrics,
	}
}

// awaitDocker runs a wait for Docker, which calls waiting with each reason. Meanwhile the daemon
// takes signals and tells systemd that it is ready. Otherwise `systemctl restart`, and an upgrade
// with it, would hang and then fail. After a signal it returns false, and perhaps no error.
func (d *instance) awaitDocker(ctx context.Context, meanwhile string, wait func(waiting func(reason error)) error) (back bool, err error) {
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
		go notifySystemd(done, func() error { return nil })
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
func (d *instance) newAgent(ctx context.Context, need docker.Need) (*agent.Agent, error) {
	back, err := d.awaitDocker(ctx, "no limit is managed, and `trimtab restore` puts them back", func(waiting func(error)) error {
		return agent.AwaitEngine(ctx, d.Agent, need, waiting)
	})
	if !back {
		return nil, err
	}
	return agent.New(ctx, d.Agent)
}

// withJournal adds to a failure to start that an earlier agent's limits are still in force.
func (d *instance) withJournal(err error) error {
	if err != nil && !d.serving && !errors.Is(err, agent.ErrRunning) && agent.HasJournal(d.Agent.StateDir) {
		return fmt.Errorf("%w\nLimits that an earlier run changed are still in force; `trimtab restore` puts them back", err)
	}
	return err
}

// serve runs the API for as long as work takes, and stops the daemon if the API fails.
// systemd's watchdog is fed while alive returns nil.
func (d *instance) serve(server *http.Server, alive, work func() error) error {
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
	go notifySystemd(done, alive)
	err := work()
	select {
	case serveErr := <-failed:
		return errors.Join(serveErr, err)
	default:
		return err
	}
}

// plainListener returns nil if there is to be none, as does tlsListener.
func (d *instance) plainListener() (net.Listener, error) {
	if d.Listen == address.Off {
		return nil, nil
	}
	listener, err := net.Listen("tcp", d.Listen)
	switch {
	case err == nil:
		d.log.Info("serving the API and /metrics", "addr", listener.Addr().String(), "url", "http://"+listener.Addr().String())
		return listener, nil
	case d.Conn.Sources["listen"] == config.FromDefault:
		d.log.Warn("running without the API, so `trimtab status` will not work; give another address with --listen", "error", err)
		return nil, nil
	}
	return nil, fmt.Errorf("serve the API: %w; give another address with --listen", err)
}

func (d *instance) tlsListener() (net.Listener, error) {
	if d.TLSListen == address.Off {
		if d.TLSCert != "" {
			d.log.Warn("--tls-cert is not used without --tls-listen")
		}
		return nil, nil
	}
	listener, err := tls.Listen("tcp", d.TLSListen, d.tls)
	if err != nil {
		return nil, fmt.Errorf("serve the API over TLS: %w; give another address with --tls-listen", err)
	}
	d.log.Info("serving the API and /metrics over TLS", "url", address.HTTPS+listener.Addr().String())
	return listener, nil
}
