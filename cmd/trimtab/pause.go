package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"trimtab/agent"
	"trimtab/internal/api"
	"trimtab/internal/config"
	"trimtab/model"
)

const (
	// glanceTime is how long the local brake waits for a daemon, which may be hung.
	glanceTime = 2 * time.Second
	// noticeTime is well over what a running agent takes to report a local pause.
	noticeTime = 5 * time.Second

	forBrake = "`directory` that holds the local brake and the admin token"
)

type paused struct {
	api.Paused
	// Local is set for a pause that is kept in the state directory.
	Local bool `json:"local"`
	// Restored is what the command itself put back, with no daemon running.
	Restored []restoration `json:"restored"`
}

func (c *cli) pauseCommand() *cobra.Command {
	var request api.PauseRequest
	var lasts time.Duration
	command := &cobra.Command{
		Use:   "pause [SERVICE]",
		Short: "Freeze limits where they are, or put them back",
		Long: `Stop changing the limits of one service, or of all. A pause survives restarts.

As root, or with --state-dir, this sets the local brake: a file in the state
directory, which works whether or not a daemon runs. Otherwise, or with --addr, it
asks the daemon, and needs the admin token. In a cluster, root too asks the acting
coordinator first, since the local brake holds on one host only.`,
		Example: `  # Freeze everything
  sudo trimtab pause

  # Put one service back at its declared limits for two hours
  sudo trimtab pause web --restore --for 2h

  trimtab pause --addr 10.0.0.5:7380 --token-file admin.token`,
		Args: takes("[SERVICE]"),
		RunE: func(command *cobra.Command, args []string) error {
			request.Service, request.Seconds = optional(args), lasts.Seconds()
			if c.brakeIsLocal() {
				return c.pauseLocally(command.Context(), request)
			}
			return c.pauseAtDaemon(command.Context(), request)
		},
	}
	command.Flags().BoolVar(&request.Restore, "restore", false, "put the original limits back instead of freezing the present ones")
	command.Flags().Var(duration(&lasts, ""), "for", "resume after this long, such as 30m or 2h (default never)")
	c.clientFlags(command, forBrake)
	return command
}

// brakeIsLocal lets the more direct of --addr and --state-dir decide, so that an
// address in the config file cannot put the local brake out of reach.
func (c *cli) brakeIsLocal() bool {
	if c.sources["addr"] == config.FromDefault && c.root {
		return true
	}
	return c.sources["state-dir"] > c.sources["addr"]
}

func (c *cli) pauseAtDaemon(ctx context.Context, request api.PauseRequest, warnings ...string) error {
	return ask(c, func(client api.Client) (paused, error) {
		answer, err := client.Pause(ctx, request)
		answer.Warnings = append(answer.Warnings, warnings...)
		return paused{Paused: answer, Restored: []restoration{}}, err
	}, writePaused)
}

func (c *cli) pauseLocally(ctx context.Context, request api.PauseRequest) error {
	// A brake in a directory that no daemon reads would only seem to hold.
	dir := c.stateDir()
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("pause: there is no state directory %s; give the daemon's --state-dir, or its --addr", dir)
	}
	result := paused{Paused: api.Paused{Warnings: []string{}}, Local: true, Restored: []restoration{}}
	status, unasked := c.glance(ctx)
	if _, keyless := os.Stat(c.keyFile); status.Cluster != nil || unasked != nil && keyless == nil {
		warning, done, err := c.pauseCluster(ctx, request, status)
		if done {
			return err
		}
		result.Warnings = append(result.Warnings, warning)
	}
	if request.Service != "" && unasked == nil {
		target, err := status.Find(request.Service)
		if err != nil {
			return err
		}
		request.Service = target.Name
	} else if request.Service != "" {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the name %q was not checked: %v", request.Service, unasked))
	}

	result.Pause.Pause = request.Pause(time.Now())
	if err := agent.Pause(dir, result.Pause.Pause); err != nil {
		// A full disk is just when a brake may be needed, and the daemon can hold one in memory.
		if unasked == nil && c.pauseAtDaemon(ctx, request, fmt.Sprintf("the daemon keeps this pause, since the local brake failed: %v", err)) == nil {
			return nil
		}
		return c.withSudo(err)
	}
	var restoreErr error
	if request.Restore {
		// A running agent does this itself when it sees the pause.
		results, err := agent.Restore(ctx, agent.RestoreOptions{StateDir: dir, Service: request.Service})
		if result.Restored = describeRestorations(results); err != nil && !errors.Is(err, agent.ErrRunning) {
			restoreErr = fmt.Errorf("the pause is set, but the limits are not back: %w", err)
		}
	}
	noticed := func(s api.Status) bool {
		until, ends := result.Pause.Until.Get()
		return ends && time.Now().After(until) || slices.ContainsFunc(s.Pauses, result.Pause.Same)
	}
	if unasked == nil && !c.await(ctx, noticed) {
		result.Warnings = append(result.Warnings, fmt.Sprintf("the daemon at %s has not taken the pause up; is %s its --state-dir?", c.addr, dir))
	}
	if request.Restore && unasked == nil {
		result.Warnings = append(result.Warnings, c.notRestored(ctx)...)
	}
	return errors.Join(report(c, result, writePaused), restoreErr, incomplete(result.Restored))
}

// pauseCluster is for whoever pulls the brake on a cluster's host. They mean all of it,
// unless they name a directory. If the local brake is still due, it says why.
func (c *cli) pauseCluster(ctx context.Context, request api.PauseRequest, status api.Status) (warning string, done bool, _ error) {
	if c.sources["state-dir"] == config.FromFlag {
		return "this pause holds on this host only; without --state-dir, it holds on the whole cluster", false, nil
	}
	answer, err := fetch(c, func(client api.Client) (api.Paused, error) { return client.Pause(ctx, request) })
	if err != nil {
		return fmt.Sprintf("this pause holds on this host only, since no coordinator took it: %v", err), false, nil
	}
	host, _ := os.Hostname()
	if !slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == host && n.State == api.NodeAlive }) {
		return "the cluster is paused, and so is this host's local brake, since its agent may not hear of that", false, nil
	}
	for _, n := range status.Nodes {
		if n.State == api.NodeGone {
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("the agent on %s is out of reach; to brake it now, run this there", n.Name))
		}
	}
	return "", true, report(c, paused{Paused: answer, Restored: []restoration{}}, writePaused)
}

// notRestored lists what a running agent could not put back on paused containers.
func (c *cli) notRestored(ctx context.Context) (warnings []string) {
	status, _ := c.glance(ctx) // with no answer there is nothing to add
	for _, container := range status.Containers {
		for _, p := range container.Problems {
			if container.Paused && (p.Code == model.ProblemOutgrown || p.Code == model.ProblemWriteFailed) {
				warnings = append(warnings, container.Name+": "+p.Message)
			}
		}
	}
	return warnings
}

// glance asks the daemon for its status, if one is there to give it at once.
func (c *cli) glance(ctx context.Context) (api.Status, error) {
	client, err := c.client()
	if err != nil {
		return api.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTime)
	defer cancel()
	status, err := client.Status(ctx)
	if err == nil && !slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.State == api.NodeAlive }) {
		return status, fmt.Errorf("no agent reports to the daemon at %s", c.addr)
	}
	return status, err
}

// await reports whether the daemon's status came to pass a test in good time.
func (c *cli) await(ctx context.Context, test func(api.Status) bool) bool {
	for deadline := time.Now().Add(noticeTime); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if status, err := c.glance(ctx); err == nil && test(status) {
			return true
		}
	}
	return false
}

func writePaused(p *page, r paused) {
	p.line("Paused %s. Lift it with `%s`.", describePause(r.Pause), resumeCommandFor(r.Pause))
	writeRestorations(p, r.Restored, false)
	writeWarnings(p, r.Warnings)
}

func writeWarnings(p *page, warnings []string) {
	p.gap()
	for _, warning := range warnings {
		p.line("Warning: %s", warning)
	}
}

func describePause(p api.Pause) string {
	text := subject(p) + " with limits frozen"
	if p.Restore {
		text = subject(p) + " at the original limits"
	}
	if until, ends := p.Until.Get(); ends {
		text += ", until " + clock(until)
	}
	return text
}

func subject(p api.Pause) string { return cmp.Or(p.Service, "every service") }

func resumeCommandFor(p api.Pause) string {
	if p.Service == "" {
		return "trimtab resume"
	}
	return "trimtab resume " + p.Service
}
