package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"trimtab/coordinator/gateway"
	"trimtab/internal/api"
	"trimtab/model/admission"
	"trimtab/model/route"
	"trimtab/model/vmlp"
)

var errGatewayOff = errors.New("with --gateway-listen off there is nothing to run")

type gatewayOptions struct {
	gateway.Config
	listen, cert, key, turns string
	coordinators             []string
	// alone is set for `trimtab gateway`, which can do without Docker.
	alone bool
}

func (c *cli) gatewayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "gateway",
		Short: "Proxy HTTP to labelled services, and queue by class when they are full",
		Long: `Run a reverse proxy for the services with the label trimtab.http.port. While a service can
meet its trimtab.slo, nothing is shed. Once it is full, requests queue by class, and those
that can no longer meet the SLO get 503.

Replicas and profiles come from the coordinator at --addr. Without one, replicas come from
Docker. ` + "`trimtab up --gateway-listen`" + ` runs the same gateway. It needs no root.`,
		Example: `  trimtab gateway --gateway-listen :8080 --routes 'gold=/checkout, bronze=/search'

  # Behind a proxy that sets X-Trimtab-Class
  trimtab gateway --trusted-clients 172.18.0.2/32

  # As a Swarm service
  trimtab gateway --addr 10.0.0.5,10.0.0.6 --token-file /run/secrets/gateway.token`,
		Args: takes(""),
	}
	flags := command.Flags()
	o := c.daemonOptions(command, api.DefaultGatewayAddr, "proxy, but queue and shed nothing")
	flags.Lookup("state-dir").Usage, flags.Lookup("listen").Usage = forToken, "where to serve /metrics and /healthz, or off"
	flags.Lookup("max-services").Hidden = true
	g := &o.gateway
	g.alone = true
	g.flags(flags, ":8080")
	flags.Var(list(&g.coordinators, "addresses", coordinatorAddress), "addr", "HOST:PORT of each coordinator's API, with commas (default "+api.DefaultAddr+")")
	c.tokenFlags(flags)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return c.runDaemon(command.Context(), o, func(ctx context.Context, d *daemon) error { return d.runGateway(ctx) })
	}
	return command
}

func (g *gatewayOptions) flags(flags *pflag.FlagSet, listen string) {
	flags.Var(newOption(&g.listen, "address", listen, listenAddress), "gateway-listen", "where the gateway takes requests: HOST:PORT, a port on loopback, or off")
	flags.Var(list(&g.Trusted, "CIDR", network), "trusted-clients", "clients whose X-Trimtab-Class and forwarding headers count, with commas")
	flags.Var(newOption(&g.Classes, "list", "gold=5,silver=3,bronze=2", route.ParseClasses), "classes", "request classes and their weights, the first served first")
	flags.Var(newOption(&g.Rules, "rules", "", func(text string) (route.Rules, error) {
		rules, err := route.ParseRules(text)
		return append(g.Rules, rules...), err
	}), "routes", "CLASS=[METHOD ][HOST]/PATH, with commas; the first that fits gives the class")
	flags.Var(choice(&g.turns, "requests", "requests", "cost"), "turns", "what a class's weight counts: requests, or their predicted CPU time")
	flags.Var(count(&g.MaxWaiting, 1000), "gateway-max-queue", "most requests that wait in one class for one service")
	flags.Var(count(&g.MaxRequests, 10_000), "gateway-max-requests", "most requests that are open, streams included")
	flags.Var(duration(&g.Drain, "8s"), "gateway-drain", "how long open requests get after a stop")
	flags.StringVar(&g.cert, "gateway-cert", "", "PEM `file` with a certificate chain, for the gateway to speak TLS")
	flags.StringVar(&g.key, "gateway-key", "", "PEM `file` with its private key (default the same file)")
	flags.Var(choice(&g.Discipline, string(admission.CarryOn), string(admission.CarryOn), string(admission.PaperCarryOn), string(admission.Weighted), string(admission.Priority), string(admission.FIFO)),
		"discipline", "how classes take turns; all but the first are for comparison")
	flags.Var(choice(&g.Tickets, string(gateway.TicketsAuto), string(gateway.TicketsAuto), string(gateway.TicketsAlways), string(gateway.TicketsNever)),
		"gateway-tickets", "which services get a ticket for inner calls in their baggage; auto is those seen to make such calls")
	flags.Var(mechanisms(&g.With), "gateway-with", "turn on reorder, timelines, delay-slot, stretch or all, with commas; delay-slot and stretch bring timelines")
	flags.Var(mechanisms(&g.Without), "gateway-without", "take these away from --gateway-with; delay-slot and stretch go with timelines")
}

func mechanisms(target *[]vmlp.Mechanism) pflag.Value {
	return newOption(target, "mechanisms", "", func(text string) ([]vmlp.Mechanism, error) {
		named := *target
		for name := range items(strings.ToLower(text)) {
			switch m := vmlp.Mechanism(name); {
			case name == "all":
				named = append(named, vmlp.Mechanisms()...)
			case slices.Contains(vmlp.Mechanisms(), m):
				named = append(named, m)
			default:
				return nil, errors.New("want reorder, timelines, delay-slot, stretch or all")
			}
		}
		return named, nil
	})
}

func (g *gatewayOptions) load() (err error) {
	switch {
	case g.listen == off && g.alone:
		return errGatewayOff
	case g.listen == off || g.listen == "":
		return nil
	case g.cert != "" || g.key != "":
		if g.TLS, err = serverTLS(g.cert, g.key); err != nil {
			return fmt.Errorf("read --gateway-cert and --gateway-key: %w", err)
		}
	}
	return g.Rules.Check(g.Classes)
}

// openGateway also listens, so that a port that is taken is refused before anything runs.
func (d *daemon) openGateway(secret string) (*gateway.Gateway, net.Listener, error) {
	config := d.gateway.Config
	config.Node, config.DryRun, config.ByCost = d.agent.Node, d.agent.DryRun, d.gateway.turns == "cost"
	config.Secret, config.Verifiers, config.Log, config.Metrics = secret, gateway.HostVerifiers(), d.log, d.metrics
	g, err := gateway.New(config)
	if err != nil {
		return nil, nil, err
	}
	listener, err := net.Listen("tcp", d.gateway.listen)
	if err != nil {
		return nil, nil, fmt.Errorf("open the gateway: %w; give another address with --gateway-listen", err)
	}
	return g, listener, nil
}

func (d *daemon) runGateway(ctx context.Context) error {
	addrs := d.gateway.coordinators
	if len(addrs) == 0 {
		addrs = []string{api.DefaultAddr}
	}
	var sources []gateway.Source
	var secret string
	for _, d.addr = range addrs {
		client, err := d.client()
		if err != nil {
			return err
		}
		sources, secret = append(sources, client.Routes), cmp.Or(secret, client.TokenFor(http.MethodPost, api.PathGateway))
	}
	g, listener, err := d.openGateway(secret)
	if err != nil {
		return err
	}
	defer listener.Close()
	site := api.Site{Guard: new(api.Guard), Metrics: d.metrics, Healthy: g.Healthy, Log: d.log}
	site.API = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		api.Refuse(w, &api.Error{Status: http.StatusNotFound, Message: "a gateway has only /metrics and /healthz; ask the coordinator"})
	})
	if secret != "" {
		site.Guard.Accept(func() []api.Tokens { return []api.Tokens{{Gateway: secret}} })
	}
	return d.serve(site.Server(), g.Healthy, func() error { return g.Serve(ctx, listener, gateway.OrDocker(ctx, gateway.FirstOf(sources...), d.log)) })
}
