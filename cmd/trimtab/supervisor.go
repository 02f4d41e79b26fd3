package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/agent"
	"trimtab/internal/docker"
)

// launch is a daemon's command with its options read, ready to run.
type launch struct {
	*cli
	*daemonOptions
	run func(context.Context, *daemon) error
}

// supervisor turns signals into stops, handovers and reloads. A reload is a handover
// within the process, so every option can change and no limit dips.
type supervisor struct {
	stderr       *logQueue
	signals      chan os.Signal
	reloadFailed prometheus.Gauge
}

// runDaemon gives run a log, metrics and a context that ends on a signal.
func (c *cli) runDaemon(ctx context.Context, o *daemonOptions, run func(context.Context, *daemon) error) (err error) {
	if err := o.load(); err != nil {
		c.started = false // its options disagree, which is wrong usage
		return err
	}
	if o.agent.StateDir = c.stateDir(); o.agent.Node == "" {
		if o.agent.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("read the host name: %w; give --node-name", err)
		}
	}
	if c.prepared != nil {
		c.prepared(launch{c, o, run})
		return nil
	}

	s := supervisor{stderr: newLogQueue(c.stderr), signals: make(chan os.Signal, 8), reloadFailed: prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "trimtab_config_reload_failed", Help: "1 if the latest reload was refused, so that the old config is in force.",
	})}
	defer s.stderr.flush()
	// The signals are never handed back, so that an impatient second one cannot kill the process while
	// it puts limits back. Nor may a reader of the log that goes away, as in `trimtab up 2>&1 | head`.
	signal.Ignore(syscall.SIGPIPE)
	signal.Notify(s.signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // as nohup asks
		signal.Notify(s.signals, syscall.SIGHUP)
	}
	return s.supervise(ctx, launch{c, o, run})
}

// prepare reads a daemon's command line, variables and config file as a start would.
// If the options disagree, the launch has only their sources.
func (c *cli) prepare(ctx context.Context, args []string) (l launch, err error) {
	l.cli = &cli{process: c.process, args: args, prepared: func(prepared launch) { l = prepared }}
	_, err = l.execute(ctx)
	return l, err
}

// supervise goes back to the old config if a new one does not start, as when its port is taken.
func (s *supervisor) supervise(ctx context.Context, first launch) error {
	var previous *launch
	for current, reloaded := &first, false; ; reloaded = true {
		d := s.newDaemon(*current)
		next, err := s.runUntilSignal(ctx, d, reloaded)
		switch {
		case next != nil:
			if err != nil {
				d.log.Warn("trouble on leaving the old config", "error", err)
			}
			previous, current = current, next
		case !d.serving && previous != nil:
			s.refuse(d, err)
			previous, current = nil, previous
		default:
			return err
		}
	}
}

// runUntilSignal returns the launch that is to follow, if any.
func (s *supervisor) runUntilSignal(ctx context.Context, d *daemon, reloaded bool) (next *launch, err error) {
	ctx, d.stop = context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	d.onServing = sync.OnceFunc(func() { watcher.Go(func() { next = s.obey(ctx, d) }) })
	// Between two configs a stop has to wait, for only a running agent puts limits back.
	if !reloaded {
		d.onServing()
	}
	err = d.run(ctx, d)
	d.stop(nil)
	watcher.Wait()
	return next, err
}

func (s *supervisor) obey(ctx context.Context, d *daemon) *launch {
	for {
		var got os.Signal
		select {
		case <-ctx.Done():
			return nil
		case got = <-s.signals:
		}
		if got != syscall.SIGUSR2 {
			d.leave(got == syscall.SIGUSR1)
			d.log.Info("stopping", "signal", got.String())
			return nil
		}
		next, err := d.prepare(ctx, d.args)
		if err == nil {
			err = next.canFollow(ctx, d.launch)
		}
		if err != nil {
			s.refuse(d, err)
			continue
		}
		s.reloadFailed.Set(0)
		d.log.Info("reloading the config")
		// A dry run would leave the limits as they are, with nobody in charge.
		d.leave(!next.agent.DryRun)
		return &next
	}
}

// canFollow finds what would keep both the new config and the old from starting, while the old still runs.
func (l launch) canFollow(ctx context.Context, old launch) error {
	switch {
	case l.agent.StateDir != old.agent.StateDir:
		return errors.New("the journal is in the old state-dir; to change that, stop and start")
	case l.gateway.alone:
		return nil
	case l.keys != "":
		if err := l.checkKey(); err != nil {
			return err
		}
	}
	return docker.Ping(ctx)
}

func (d *daemon) leave(handOver bool) {
	if handOver {
		d.stop(agent.ErrHandover)
	} else {
		d.stop(nil)
	}
}

func (s *supervisor) refuse(d *daemon, why error) {
	s.reloadFailed.Set(1)
	d.log.Error("the reload failed, so the old config stays", "error", why)
}
