package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/coordinator"
	"trimtab/internal/api"
	"trimtab/internal/docker"
)

const changeNoLimit = "decide and explain, but change no limit"

func (c *cli) upCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "up",
		Short: "Manage the containers on this host",
		Long: `Run the agent and the coordinator for one host, in the foreground. Containers with
the label trimtab.enable=true get limits that follow their needs; the rest are
only watched. Changing limits needs root.

SIGTERM, SIGINT and SIGHUP put every limit back and exit. SIGUSR1 exits and leaves
the limits for the next ` + "`trimtab up`" + ` to adopt, as in an upgrade. SIGUSR2 reloads
the config file. The dashboard is at http://127.0.0.1:7380.`,
		Example: `  sudo trimtab up

  # See what it would do, and change nothing
  sudo trimtab up --dry-run

  # With the gateway, for services that have the label trimtab.http.port
  sudo trimtab up --gateway-listen :8080

  # Also take spans, on the usual ports of Zipkin, OTLP and Jaeger
  sudo trimtab up --spans

  # Beside a Zipkin of your own, with /metrics open to holders of the read token
  sudo trimtab up --zipkin-listen 9412 --listen 0.0.0.0:7380`,
		Args: takes(""),
	}
	o := c.daemonOptions(command, api.DefaultAddr, changeNoLimit)
	o.agentFlags(command.Flags())
	o.coordinatorFlags(command.Flags())
	o.gateway.flags(command.Flags(), off)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return c.runDaemon(command.Context(), o, func(ctx context.Context, d *daemon) error { return d.up(ctx) })
	}
	return command
}

func (d *daemon) up(ctx context.Context) (err error) {
	// The agent comes first: its locks give a second daemon the clearest refusal.
	// It changes nothing before Run, but an earlier one may have.
	defer func() { err = d.withJournal(err) }()
	host, err := d.newAgent(ctx, docker.NeedEngine)
	if host == nil {
		return err
	}
	defer host.Close()
	cluster, err := coordinator.Open(d.coordinatorConfig())
	if err != nil {
		return err
	}
	// This outlasts Run, whose last report holds the restorations.
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := cluster.FollowLabels(ctx); err != nil {
		return err
	}
	server := cluster.Server(d.metrics, host.Healthy)
	if d.gateway.listen == off {
		return d.serve(server, host.Healthy, func() error { return host.Run(ctx, cluster) })
	}
	g, listener, err := d.openGateway(cluster.GatewayToken())
	if err != nil {
		return err
	}
	defer listener.Close()
	cluster.HurryWith(host.Hurry)
	return d.serve(server, host.Healthy, func() error {
		// At a stop, limits go back while the gateway drains. At a handover the next
		// agent cannot start before the drain ends, so this one runs until then.
		agentCtx, stopAgent := context.WithCancelCause(context.WithoutCancel(ctx))
		defer stopAgent(nil)
		context.AfterFunc(ctx, func() {
			if !errors.Is(context.Cause(ctx), agent.ErrHandover) {
				stopAgent(nil)
			}
		})
		served := make(chan error, 1)
		go func() {
			served <- g.Serve(ctx, listener, cluster.Routes)
			d.stop(nil)
			stopAgent(context.Cause(ctx))
		}()
		return errors.Join(host.Run(agentCtx, cluster), <-served)
	})
}
