package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"trimtab/agent"
	"trimtab/internal/docker"
)

// supervisor turns signals into stops, handovers and reloads. A reload is a handover
// within the process, so every option can change and no limit dips.
type supervisor struct {
	stderr       *logQueue
	signals      chan os.Signal
	reload       func(context.Context) (*Options, error)
	reloadFailed prometheus.Gauge
}

// Run runs a daemon until a signal stops it, and logs to stderr. On SIGUSR2 it calls reload,
// which must read and load the options anew.
func Run(ctx context.Context, o *Options, stderr io.Writer, reload func(context.Context) (*Options, error)) error {
	s := supervisor{stderr: newLogQueue(stderr), reload: reload, signals: make(chan os.Signal, 8), reloadFailed: prometheus.NewGauge(prometheus.GaugeOpts{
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
	return s.supervise(ctx, o)
}

// supervise goes back to the old config if a new one does not start, as when its port is taken.
func (s *supervisor) supervise(ctx context.Context, first *Options) error {
	var previous *Options
	for current, reloaded := first, false; ; reloaded = true {
		d := s.newInstance(current)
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

// runUntilSignal returns the options to run with next, or nil if the daemon is to exit.
func (s *supervisor) runUntilSignal(ctx context.Context, d *instance, reloaded bool) (next *Options, err error) {
	ctx, d.stop = context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	d.onServing = sync.OnceFunc(func() { watcher.Go(func() { next = s.handleSignals(ctx, d) }) })
	// After a reload, signals wait until the new instance serves, since only a running agent puts limits back.
	if !reloaded {
		d.onServing()
	}
	err = d.run(ctx)
	d.stop(nil)
	watcher.Wait()
	return next, err
}

// handleSignals stops the instance on a signal. For a reload it returns the new options.
func (s *supervisor) handleSignals(ctx context.Context, d *instance) *Options {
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
		next, err := s.reload(ctx)
		if err == nil {
			err = next.checkReload(ctx, &d.Options)
		}
		if err != nil {
			s.refuse(d, err)
			continue
		}
		s.reloadFailed.Set(0)
		d.log.Info("reloading the config")
		// A dry run would leave the limits as they are, with nobody in charge.
		d.leave(!next.Agent.DryRun)
		return next
	}
}

// checkReload finds what would keep both the new config and the old from starting, while the old still runs.
func (o *Options) checkReload(ctx context.Context, old *Options) error {
	switch {
	case o.Agent.StateDir != old.Agent.StateDir:
		return errors.New("the journal is in the old state-dir; to change that, stop and start")
	case o.Role == Gateway:
		return nil
	case o.KeyFile != "":
		if err := o.checkKey(); err != nil {
			return err
		}
	}
	return docker.Ping(ctx)
}

// leave stops the instance. A handover leaves the limits in place for the next agent; any other stop puts them back.
func (d *instance) leave(handOver bool) {
	if handOver {
		d.stop(agent.ErrHandover)
	} else {
		d.stop(nil)
	}
}

func (s *supervisor) refuse(d *instance, why error) {
	s.reloadFailed.Set(1)
	d.log.Error("the reload failed, so the old config stays", "error", why)
}
